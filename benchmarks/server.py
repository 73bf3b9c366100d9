"""`divedoc serve` on loopback: its own time for each request, and many clients at once."""

import io
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from PIL import Image

from divedoc import Answer, DIVEdocProcessor, StubForConditionalGeneration, embedded_processor
from divedoc.tools.server.app import create_app

from .harness import Bench, draw_page, race, table
from .instant_model import InstantModel
from .loopback import CHAT, JSON, Received, Request, ask, chat, connect, receive, serving

QUESTION = "What is the total amount due?"
NEW_TOKENS = 8
CLIENTS = 16


def encoded(pages: Sequence[Image.Image], format: str) -> bytes:
    content = io.BytesIO()
    pages[0].save(content, format, **({"save_all": True, "append_images": pages[1:]} if pages[1:] else {}))
    return content.getvalue()


def exchange(connection: HTTPConnection, request: Request) -> Received:
    connection.request(*request)
    return receive(connection)


def succeed(connection: HTTPConnection, request: Request) -> None:
    if (received := exchange(connection, request)).status != 200:
        raise RuntimeError(received.body)


def route_costs(bench: Bench) -> str:
    """At 10x, a request has ten pages or, where it is streamed, ten times the new tokens."""
    processor = DIVEdocProcessor.from_pretrained(bench.release)
    page = draw_page(1700, 2200, colour=False).convert("L")
    png = encoded([page], "PNG")

    def requests(n: int) -> dict[str, Request]:
        tiff = encoded([page.convert("1")] * n, "TIFF")
        return {
            "`POST /ask`, a TIFF page": ask(tiff, QUESTION, max_new_tokens=NEW_TOKENS),
            "with `preview` and `stream`": ask(tiff, QUESTION, max_new_tokens=NEW_TOKENS, preview=True, stream=True),
            "Chat, a PNG page": chat(QUESTION, *[png] * n, max_tokens=NEW_TOKENS),
            "Chat, a PDF page": chat(QUESTION, encoded([page] * n, "PDF"), max_tokens=NEW_TOKENS),
            "Chat, a PNG page, 8 tokens streamed": chat(QUESTION, png, max_tokens=NEW_TOKENS * n, stream=True),
        }

    small, large = requests(1), requests(10)
    with serving(create_app(processor, InstantModel.from_processor(processor))) as port, closing(connect(port)) as link:
        rows: list[list[Any]] = [
            [f"`GET {path}`", *race(partial(succeed, link, Request("GET", path))), ""]
            for path in ("/health", "/v1/models", "/")
        ]
        rows += [[name, *race(*(partial(succeed, link, each[name]) for each in (small, large)))] for name in small]
    return table(["Request, outside the model", "ms", "At 10x"], rows)


class Case(NamedTuple):
    request: Request
    is_right: Callable[[Received], bool]


def matches(answer: Answer, received: Received) -> bool:
    """Whether a reply from either route, whole or streamed, holds this answer."""
    if received.status != 200:
        return False
    is_stream = received.headers["Content-Type"].startswith("text/event-stream")
    events = received.events() if is_stream else [received.json()]
    if "answer" in events[-1]:
        last, text = events[-1], events[-1]["answer"]
    else:
        choices = [event["choices"][0] for event in events]
        messages = [choice["delta" if is_stream else "message"] for choice in choices]
        last, text = choices[-1], "".join(message.get("content", "") for message in messages)
    is_close = math.isclose(last["confidence"], answer.confidence, rel_tol=1e-4)
    return is_close and (text, last["page_index"]) == (answer.text, answer.page_index)


def refuses(status: int, words: str, received: Received) -> bool:
    return received.status == status and words in received.json()["error"]["message"]


def mixed_cases(processor: DIVEdocProcessor, model: Any, count: int) -> list[Case]:
    """Every tenth is bad. The server must allow NEW_TOKENS new tokens, and bodies of 1 MiB."""
    pages = [draw_page(300 + 20 * number, 400, colour=number % 2 == 0) for number in range(3)]
    png = encoded(pages[:1], "PNG")
    documents = [png, encoded(pages[1:2], "JPEG"), encoded(pages[2:], "TIFF"), encoded(pages[:2], "PDF")]
    questions = [f"What is in line {number}?" for number in range(5)]
    answers = partial(processor.answer, model, questions=questions, max_new_tokens=NEW_TOKENS)
    good = [
        Case(request, partial(matches, answer))
        for content in documents
        for question, answer in zip(questions, answers(content), strict=True)
        for stream in (False, True)
        for request in (ask(content, question, stream=stream, preview=stream), chat(question, content, stream=stream))
    ]
    faults = [
        (ask(b"Dear all", QUESTION, "notes.txt"), 400, "notes.txt"),
        (ask(png[: len(png) // 2], QUESTION, "cut.png"), 400, "cut.png"),
        (ask(png, None), 400, "question is missing"),
        (ask(bytes(2**20 + 1), QUESTION), 413, "1 MiB"),
        (chat(QUESTION, documents[3][:300]), 400, "scan.pdf"),
        (chat(QUESTION, *["data:,"] * 33), 413, "32 pages"),
        (chat(QUESTION, "page.png"), 400, "reads no files"),
        (chat(QUESTION * 400, png, stream=True), 400, "no room"),
        (chat(QUESTION, png, max_tokens=10**6), 400, "new tokens"),
        (chat(QUESTION, png, model="other"), 404, "not served"),
        (Request("POST", CHAT, b'{"messages": [', JSON), 400, "Invalid JSON"),
    ]
    bad = [Case(request, partial(refuses, status, words)) for request, status, words in faults]
    chance = random.Random(0)
    return [bad[number // 10 % len(bad)] if number % 10 == 9 else chance.choice(good) for number in range(count)]


def wrong_replies(port: int, cases: Sequence[Case]) -> list[Received]:
    """The clients share the cases, and each keeps one connection open."""

    def client(own: Sequence[Case]) -> list[Received]:
        with closing(connect(port)) as link:
            return [received for case in own if not case.is_right(received := exchange(link, case.request))]

    with ThreadPoolExecutor(CLIENTS) as clients:
        found = clients.map(client, [cases[start::CLIENTS] for start in range(CLIENTS)])
        return [received for wrong in found for received in wrong]


def many_clients(bench: Bench, count: int = 2000, rounds: int = 5) -> str:
    """The real command in a process of its own, with a toy whose answers depend on the page and the question."""
    folder, processor = bench.release.with_name("served"), embedded_processor(size=64, image_seq_length=4)
    model = StubForConditionalGeneration.from_processor(processor).eval()
    for name, weight in model.named_parameters():
        weight.data *= 8 if weight.ndim == 2 and "embed_tokens" not in name else 1
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    cases, step = mixed_cases(processor, model, count), count // rounds
    rows = []
    with start_server(folder) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])  # type: ignore[union-attr]
            for done in range(step, count + 1, step):
                start = time.perf_counter()
                wrong = wrong_replies(port, cases[done - step : done])
                rows.append([done, len(wrong), step / (time.perf_counter() - start), *megabytes(server.pid)])
        finally:
            server.terminate()
    header = [f"Requests from {CLIENTS} clients", "Wrong replies", "Requests a second", "Server, MB", "PDF helpers, MB"]
    return table(header, rows)


def start_server(folder: Path) -> subprocess.Popen[str]:
    options = ["--model", folder, "--port", 0, "--max-new-tokens", NEW_TOKENS, "--max-body-mib", 1]
    program = [sys.executable, "-m", "divedoc", "serve", *map(str, options)]
    return subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def megabytes(pid: int) -> tuple[float, float]:
    """Of a process, and of all its children."""
    process = psutil.Process(pid)
    return process.memory_info().rss / 1e6, sum(each.memory_info().rss for each in process.children(True)) / 1e6


def server(bench: Bench) -> str:
    return "\n\n".join(part(bench) for part in (route_costs, many_clients))
