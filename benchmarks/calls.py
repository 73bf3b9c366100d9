"""Whole calls beside the peer: the headline figures."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest import mock

import kornia_rs
import numpy as np
from PIL import Image

from .harness import QUESTION, Bench, draw_page, race, stock, table
from .sources import time_loaders, time_pdfs, time_stretching


@dataclass(frozen=True)
class PageTimes:
    name: str
    grey: bool
    ours: float
    peer: float
    ours_from_file: float
    peer_from_file: float
    without_numba: float
    decoding: float
    stock_pillow: float


def decode_with_pillow(path: Path) -> bool:
    return Image.open(path).load() is not None


def decode_with_kornia(path: Path) -> bool:
    with suppress(Exception):  # It reads only some kinds of file.
        return kornia_rs.io.read_image(str(path)) is not None
    return False


DECODERS = decode_with_pillow, decode_with_kornia


def time_pages(bench: Bench) -> list[PageTimes]:
    stock_pillow = stock(bench.release, "DonutImageProcessorPil")
    canvas = sys.modules[type(bench.ours).__module__.replace("processing_divedoc", "pixels_canvas_divedoc")]

    def time_page(path: Path) -> PageTimes:
        page = Image.open(path).convert("RGB")
        red, green, blue = (band.tobytes() for band in page.split())

        def call(processor: Any, source: Any = page) -> None:
            processor(images=source, text=QUESTION, return_tensors="pt")

        def without_numba() -> None:
            with mock.patch.object(canvas, "numba_back_end", lambda: None):
                call(bench.ours)

        # The worst of many pages is the one whose times were least lucky, unless each has many rounds.
        times = race(lambda: call(bench.ours), lambda: call(bench.peer), rounds=21)
        times += race(
            lambda: call(bench.ours, path),
            lambda: call(bench.peer, Image.open(path).convert("RGB")),
            without_numba,
            min((partial(decode, path) for decode in DECODERS if decode(path)), key=lambda run: race(run, rounds=1)),
            lambda: call(stock_pillow),
            rounds=5,
        )
        return PageTimes(path.name, red == green == blue, *times)

    return [time_page(path) for path in bench.files]


def row(work: str, pairs: list[Any], target: float) -> list[Any]:
    ours, peer = map(geometric_mean, zip(*pairs, strict=True))
    return [work, ours, peer, f"{peer / ours:.1f}x", f"{target:g}x" + ("" if peer / ours >= target else " MISSED")]


def headline(bench: Bench, pages: list[PageTimes]) -> str:
    def both(**arguments: Any) -> list[Any]:
        repeated = arguments | {"images": [arguments["images"]] * len(arguments["text"])}  # as the peer needs it
        return [race(lambda: bench.ours(**arguments), lambda: bench.peer(**repeated))]

    grey, colour = [page for page in pages if page.grey], [page for page in pages if not page.grey]
    worst = min(pages, key=lambda page: page.peer / page.ours)
    batch = {"padding": True, "return_tensors": "pt"}
    questions, answers = [f"{QUESTION} (line {n})" for n in range(32)], [f"${37 * n}.50" for n in range(32)]
    speck = {"images": Image.new("RGB", (8, 8)), "size": {"height": 8, "width": 8}}
    rows = [
        row(f"Grey pages ({len(grey)})", [(page.ours, page.peer) for page in grey], 15),
        row(f"Colour pages ({len(colour)})", [(page.ours, page.peer) for page in colour], 14),
        row(f"Worst page ({worst.name})", [(worst.ours, worst.peer)], 10),
        row(
            "One colour page, 8 questions",
            both(images=draw_page(1700, 2200, colour=True), text=questions[:8], **batch),
            15,
        ),
        row("From a file path", [(page.ours_from_file, page.peer_from_file) for page in pages], 7),
        row(f"PDF files ({len(bench.pdfs)}), beside pypdfium2 and the peer", time_pdfs(bench), 4),
        row('`layout="stretch"` at 896, beside SigLIP\'s processor', time_stretching(bench), 6),
        row("`DataLoader` with two workers over PNG files, a page", [time_loaders(bench)], 5),
        row("Without Numba, grey", [(page.without_numba, page.peer) for page in grey], 1.5),
        row(
            "Without Numba, colour, beside the Pillow back end",
            [(page.without_numba, page.stock_pillow) for page in colour],
            2,
        ),
        row("Token side, 32 rows with answers", both(text=questions, suffix=answers, **speck, **batch), 30),
    ]
    output = np.empty((3, 2048, 2048), np.float32)  # A call uses its last output's memory again too.
    (floor,) = race(lambda: output.fill(1), rounds=25)
    from_file = geometric_mean(page.ours_from_file / (page.decoding + floor) for page in pages)
    return (
        f"{table(['Work', 'divedoc, ms', 'Peer, ms', 'Ratio', 'Target'], rows)}\n\n"
        f"The floor, filling one output on one thread, is {floor:.1f} ms: a grey page takes "
        f"{rows[0][1] / floor:.1f} times that, and a colour page {rows[1][1] / floor:.1f} times. From a file the floor "
        f"is that plus the fastest decoder's time, and a call takes {from_file:.2f} times as long."
    )


def draw_chart(pages: list[PageTimes], path: Path) -> None:
    from matplotlib.figure import Figure

    pages = sorted(pages, key=lambda page: (page.grey, page.peer / page.ours))
    figure = Figure((8, 0.34 * len(pages) + 1), layout="constrained")
    axes = figure.subplots()
    names = [f"{Path(page.name).stem} ({'grey' if page.grey else 'colour'})" for page in pages]
    stock_bars = axes.barh(names, [page.peer for page in pages], color="#c5cbd1", label="transformers 5, torchvision")
    axes.barh(names, [page.ours for page in pages], color="#14507a", label="divedoc")
    axes.bar_label(stock_bars, [f"{page.peer / page.ours:.0f}x" for page in pages], padding=3)
    axes.set_xlabel("milliseconds a call, on two threads")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.06, y=0.02)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
