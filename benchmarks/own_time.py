"""Our own time for a full-size page in `extract` and `serve`, beside a plain call on the same file."""

import io
import shutil
import time
from contextlib import closing, redirect_stderr
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

from divedoc import DIVEdocProcessor
from divedoc.tools.jobs.checkpoints import Checkpoint
from divedoc.tools.jobs.extraction import Extraction
from divedoc.tools.jobs.worker import Worker
from divedoc.tools.server.app import create_app

from .harness import Bench, race_over, table
from .instant_model import InstantModel
from .loopback import Request, ask, chat, connect, serving
from .server import NEW_TOKENS, QUESTION, succeed

COPIES = 6  # of each file in its folder


def own_time(bench: Bench) -> str:
    """The server's times include those of its client, which runs in the same process."""
    processor, folder = DIVEdocProcessor.from_pretrained(bench.release), bench.release.with_name("instant")
    model = InstantModel.from_processor(processor)
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    checkpoint = Checkpoint(str(folder))
    worker = Worker(checkpoint, *checkpoint.placement("cpu"), NEW_TOKENS)
    files = bench.files + bench.pdfs
    inboxes = {file: _copies(file, folder / "inboxes" / file.stem) for file in files}
    uploads = {file: ask(file.read_bytes(), QUESTION, max_new_tokens=NEW_TOKENS) for file in files}
    chats = {file: chat(QUESTION, file.read_bytes(), max_tokens=NEW_TOKENS) for file in files}

    def extract(file: Path) -> None:
        with redirect_stderr(io.StringIO()):
            Extraction([str(inboxes[file])], {"total": QUESTION}, worker, folder / f"{time.time_ns()}.csv").run()

    with (
        patch.object(checkpoint, "load", return_value=model),
        serving(create_app(processor, model)) as port,
    ):
        times = race_over(
            files,
            lambda file: processor(file, QUESTION, return_tensors="pt"),
            extract,
            lambda file: request(port, uploads[file]),
            lambda file: request(port, chats[file]),
            rounds=5,
        )
    rows = []
    for column, (name, count) in enumerate([("`extract`", COPIES), ("`POST /ask`", 1), ("Chat completions", 1)], 1):
        ratios = {file.name: own[column] / count / own[0] for file, own in zip(files, times, strict=True)}
        worst = max(ratios, key=ratios.__getitem__)
        over = sum(ratio > 1.5 for ratio in ratios.values())
        rows.append([name, f"{geometric_mean(ratios.values()):.2f}x", over, f"{ratios[worst]:.2f}x ({worst})"])
    return table([f"Beside a plain call, on {len(files)} files", "Mean", "Files over 1.5x", "Worst"], rows)


def request(port: int, content: Request) -> None:
    """On a new connection, since the server closes one that lies idle during the other contestants' turns."""
    with closing(connect(port)) as link:
        succeed(link, content)


def _copies(file: Path, folder: Path) -> Path:
    """Each ends in other padding, since `extract` asks only once about files with the same content."""
    folder.mkdir(parents=True)
    for number in range(COPIES):
        copy = shutil.copyfile(file, folder / f"{number}{file.suffix}")
        with copy.open("ab") as stream:
            stream.write(b"\n" * number)
    return folder
