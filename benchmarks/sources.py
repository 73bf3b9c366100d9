"""The other ways in, beside the stock way: PDFs, PaliGemma's layout, a DataLoader, and calls without Numba."""

import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pypdfium2
from PIL import Image
from torch.utils.data import DataLoader

from .calls import is_grey_page
from .harness import QUESTION, RATIO_HEADER, Bench, draw_page, encode, opened, race, race_over, ratio_row, stock, table
from .processes import OURS, PEER, run

FIRST_PDF = """
import time, transformers
from PIL import Image
{load}
processor(images=Image.new("RGB", (1700, 2200)), text="<image>Who?", return_tensors="pt")
start = time.perf_counter()
{call}
print(1000 * (time.perf_counter() - start))
"""
OUR_PDF = "processor({path!r}, 'Who?', return_tensors='pt')"
PEER_PDF = """
import pypdfium2
pages = [page.render(scale=2048 / min(page.get_size())).to_pil() for page in pypdfium2.PdfDocument({path!r})]
processor(images=pages, text=["<image>Who?"] * len(pages), return_tensors="pt")
"""


def stock_pdf(peer: Any, source: Path | bytes) -> Any:
    """Rendered at the size that ours is, so that neither has to enlarge it."""
    document = pypdfium2.PdfDocument(source)
    pages = [page.render(scale=2048 / min(page.get_size())).to_pil() for page in document]
    return peer(images=pages, text=[QUESTION] * len(pages), return_tensors="pt")


def time_pdfs(bench: Bench) -> list[list[float]]:
    ours = partial(bench.ours, text="What is the total?", return_tensors="pt")
    return race_over(bench.pdfs, ours, partial(stock_pdf, bench.peer), rounds=11)


def time_first_pdf(bench: Bench) -> list[float]:
    """In a new process, where no helper runs yet and neither side has imported PDFium."""
    names = {"release": str(bench.release), "path": str(bench.pdfs[0])}
    programs = [
        FIRST_PDF.format(load=load, call=call).format(**names) for load, call in ((OURS, OUR_PDF), (PEER, PEER_PDF))
    ]
    return [statistics.median(float(run(program)[1]) for _ in range(3)) for program in programs]


def time_stretching(bench: Bench, pages: list[Image.Image]) -> list[list[float]]:
    peer = stock(bench.release, "SiglipImageProcessor", 896)
    return race_over(pages, partial(encode, bench.ours, size=896, layout="stretch"), partial(encode, peer), rounds=5)


def time_without_numba(bench: Bench, pages: list[Image.Image], peer: Any) -> list[list[float]]:
    canvas = sys.modules[type(bench.ours).__module__.replace("processing_divedoc", "pixels_canvas_divedoc")]
    with mock.patch.object(canvas, "numba_back_end", lambda: None):
        return race_over(pages, partial(encode, bench.ours), partial(encode, peer), rounds=3)


def stock_collate(peer: Any, rows: list[dict[str, Any]]) -> Any:
    pages = [opened(row["image"]) for row in rows]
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


def sources(bench: Bench) -> str:
    def both(**arguments: Any) -> list[list[float]]:
        repeated = arguments | {"images": [arguments["images"]] * len(arguments["text"])}  # as the peer needs it
        return [race(lambda: bench.ours(**arguments), lambda: bench.peer(**repeated))]

    pages = list(map(opened, bench.files))
    grey, colour = ([page for page in pages if is_grey_page(page) == wanted] for wanted in (True, False))
    batch = {"padding": True, "return_tensors": "pt"}
    questions, answers = [f"{QUESTION} (line {n})" for n in range(32)], [f"${37 * n}.50" for n in range(32)]
    speck = {"images": Image.new("RGB", (8, 8)), "size": {"height": 8, "width": 8}}
    one_page = both(images=draw_page(1700, 2200, colour=True), text=questions[:8], **batch)
    stock_pillow = stock(bench.release, "DonutImageProcessorPil")
    rows = [
        ratio_row(f"PDF files ({len(bench.pdfs)}), beside pypdfium2 and the peer", time_pdfs(bench), 3),
        ratio_row("A program's first PDF, with no helper running", [time_first_pdf(bench)]),
        ratio_row('`layout="stretch"` at 896, beside SigLIP\'s processor', time_stretching(bench, pages), 6),
        ratio_row("`DataLoader` with two workers over PNG files, a page", [time_loaders(bench)], 5),
        ratio_row("One colour page, 8 questions", one_page, 15),
        ratio_row("Token side, 32 rows with answers", both(text=questions, suffix=answers, **speck, **batch), 30),
        ratio_row("Without Numba, grey", time_without_numba(bench, grey, bench.peer), 1.5),
        ratio_row(
            "Without Numba, colour, beside the stock Pillow class", time_without_numba(bench, colour, stock_pillow), 2
        ),
    ]
    return table(RATIO_HEADER, rows)
