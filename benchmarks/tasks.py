"""The work around a model: answering, scoring, masks, pictures and recorded cases. The model is the toy."""

import io
import json
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from divedoc import DIVEdocForConditionalGeneration, DIVEdocProcessor, StubForConditionalGeneration
from divedoc.regions.codec import MaskCodec
from divedoc.tools.cli.app import app

from .harness import Bench, draw_page, race, table

NEW_TOKENS = 8
MODEL_METHODS = ("generate", "get_image_features", "from_pretrained")


def command(*arguments: object) -> None:
    """In this process, so that the time is not that of importing torch."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        app(list(map(str, arguments)), standalone_mode=False)


def evaluate(rows: Path, model: Path) -> None:
    out = rows.with_name(str(time.time_ns()))
    command("evaluate", rows, "-o", out, "--model", model, "--max-new-tokens", NEW_TOKENS)


def extract(folder: Path, model: Path) -> None:
    out, fields = folder / f"{time.time_ns()}.xlsx", ["--field", "total=Total?", "--field", "date=Date?"]
    command("extract", folder / "*.png", *fields, "-o", out, "--model", model, "--max-new-tokens", NEW_TOKENS)


def write_table(folder: Path, pages: int) -> Path:
    folder.mkdir()
    page = draw_page(1700, 2200, colour=False).convert("L")
    for number in range(pages):
        page.rotate(number).save(folder / f"{number}.png")
    page.save(folder / "all.pdf", save_all=True, append_images=[page] * (pages - 1), resolution=200)
    rows = [{"image": f"{k // 4}.png", "question": f"Line {k}?", "answers": ["9.50"]} for k in range(4 * pages)]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return folder / "rows.jsonl"


def cases(toy: Path, rows: Path, n: int) -> dict[str, Callable[[], Any]]:
    processor, model = DIVEdocProcessor.from_pretrained(toy), DIVEdocForConditionalGeneration.from_pretrained(toy)
    page, pdf, recorded = draw_page(1700, 2200, colour=True), rows.with_name("all.pdf"), rows.with_name("cases.json")
    codec = toy / "codec.npz"
    regions = [{"mask": [(9 * k, 9), (9 * k + 300, 200), (9 * k, 400)], "label": "total"} for k in range(10 * n)]
    text = processor.encode_regions(regions, page.size, codec)
    found, masks = processor.decode_regions(text, page.size), processor.decode_masks(text, page.size, codec)
    shapes: list[dict[str, Any]] = [
        {"question": "Who?", "answers": "['Me', 'I']"},
        {"instruction": "Who?", "input": "", "output": "Me"},
        {"texts": [{"user": "Who?", "assistant": "Me"}]},
        {"ground_truth": json.dumps({"gt_parse": {"question": "Who?", "answer": "Me"}})},
    ]
    return {
        "`answer`, 2 pages": partial(processor.answer, model, pdf, "Who?", max_new_tokens=NEW_TOKENS),
        "`divedoc ask`, 2 pages": partial(
            command, "ask", pdf, "-q", "Who?", "--model", toy, "--max-new-tokens", NEW_TOKENS
        ),
        "`divedoc evaluate`, 8 questions": partial(evaluate, rows, toy),
        "`divedoc extract`, 2 files and 2 fields": partial(extract, rows.parent, toy),
        "`encode_regions`, 10 masks": partial(processor.encode_regions, regions, page.size, codec),
        "`decode_masks`, 10 masks": partial(processor.decode_masks, text, page.size, codec),
        "`draw_regions`, 10 masks": partial(processor.draw_regions, page, found, masks),
        "Collator, 32 text rows of 4 shapes": partial(processor.collator(text_only=True), shapes * 8 * n),
        "`divedoc record`, 8 rows": partial(command, "record", rows, "-o", recorded, "--repo", toy),
        "`verify(cases=...)`, 8 rows": partial(processor.verify, recorded),
    }


def own_share(work: Callable[[], Any]) -> float:
    """The part of the time that is spent outside the model's methods."""
    spans = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def run(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = method(*args, **kwargs)
            spans.append(time.perf_counter() - start)
            return result

        return run

    with ExitStack() as patches:
        for name in MODEL_METHODS:
            model = DIVEdocForConditionalGeneration
            patches.enter_context(patch.object(model, name, timed(getattr(model, name))))
        start = time.perf_counter()
        work()
        return 1 - sum(spans) / (time.perf_counter() - start)


def tasks(bench: Bench) -> str:
    toy = bench.release.with_name("toy")
    processor = DIVEdocProcessor.from_pretrained(bench.release, size=512, image_seq_length=256)
    processor.save_pretrained(toy)
    StubForConditionalGeneration.from_processor(processor).save_pretrained(toy)
    weights: dict[str, Any] = {name: tensor.numpy() for name, tensor in MaskCodec().state_dict().items()}
    weights["_vq_vae._embedding"] = weights.pop("codebook")
    np.savez(toy / "codec.npz", **weights)
    tables = {n: write_table(toy.with_name(f"table{n}"), 2 * n) for n in (1, 10)}
    small, large = (cases(toy, rows, n) for n, rows in tables.items())
    rows = [[name, *race(small[name], large[name], rounds=3)] for name in small]
    share = own_share(partial(evaluate, tables[10], toy))
    return (
        f"{table(['Work', 'ms', 'At 10x'], rows)}\n\n{share:.0%} of the larger `evaluate` is spent outside the model."
    )
