"""The other ways in, beside the stock way: PDFs, PaliGemma's layout and a DataLoader."""

import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import pypdfium2
from PIL import Image
from torch.utils.data import DataLoader

from .harness import QUESTION, Bench, race, stock


def stock_pdf(peer: Any, source: Path | bytes) -> None:
    """Rendered at the size that ours is, so that neither has to enlarge it."""
    document = pypdfium2.PdfDocument(source)
    pages = [page.render(scale=2048 / min(page.get_size())).to_pil() for page in document]
    peer(images=pages, text=[QUESTION] * len(pages), return_tensors="pt")


def time_pdfs(bench: Bench) -> list[list[float]]:
    return [
        race(
            partial(bench.ours, path, "What is the total?", return_tensors="pt"),
            partial(stock_pdf, bench.peer, path),
            rounds=15,
        )
        for path in bench.pdfs
    ]


def time_stretching(bench: Bench) -> list[list[float]]:
    peer = stock(bench.release, "SiglipImageProcessor", 896)
    calls = partial(bench.ours, size=896, layout="stretch"), peer
    pages = (Image.open(path).convert("RGB") for path in bench.files)
    return [
        race(*(partial(call, images=page, text=QUESTION, return_tensors="pt") for call in calls), rounds=5)
        for page in pages
    ]


def stock_collate(peer: Any, rows: list[dict[str, Any]]) -> Any:
    pages = [Image.open(row["image"]).convert("RGB") for row in rows]
    texts, answers = ([row[name] for row in rows] for name in ("question", "answer"))
    return peer(images=pages, text=texts, suffix=answers, padding=True, return_tensors="pt")


def time_loaders(bench: Bench, **options: Any) -> list[float]:
    """Milliseconds a page, as the training process receives them in batches of four, once the workers run."""
    files = [path for path in bench.files if path.suffix == ".png"]
    rows = [{"image": files[index % len(files)], "question": QUESTION, "answer": "794"} for index in range(72)]
    loaders = [
        DataLoader(rows, 4, collate_fn=collate, num_workers=2, persistent_workers=True)  # type: ignore[arg-type,var-annotated]
        for collate in (bench.ours.collator(**options), partial(stock_collate, bench.peer))
    ]

    def epoch(loader: Any) -> float:
        start = time.perf_counter()
        pages = sum(len(batch["pixel_values"]) for batch in loader)
        return 1000 * (time.perf_counter() - start) / pages

    _, *epochs = ([epoch(loader) for loader in loaders] for _ in range(6))
    return list(map(statistics.median, zip(*epochs, strict=True)))
