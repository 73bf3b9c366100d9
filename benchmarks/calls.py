"""Whole calls on different pages in turn, beside the peer: the headline figures."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from divedoc.pages.bitmap import is_grey

from .harness import RATIO_HEADER, Bench, encode, opened, race_over, ratio_row, table

LARGE_COLOUR = 3912, 2445  # Of the usual sizes, a wide colour page such as this gains least.
AVX2_ONLY = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2"}


class PageTimes(NamedTuple):
    name: str
    grey: bool
    ours: float
    peer: float


def is_grey_page(page: Image.Image) -> bool:
    return is_grey(*map(np.asarray, page.split()))


def headline(bench: Bench, chart: Path | None = None) -> str:
    ours, peer = partial(encode, bench.ours), partial(encode, bench.peer)
    images = {path.stem: opened(path) for path in bench.files}
    largest_colour = max((page for page in images.values() if not is_grey_page(page)), key=lambda page: page.width)
    images["resized to {} x {}".format(*LARGE_COLOUR)] = largest_colour.resize(LARGE_COLOUR)
    # The worst of many pages is merely the least lucky one, unless each has many rounds.
    times = race_over(list(images.values()), ours, peer, rounds=15)
    pages = [PageTimes(name, is_grey_page(images[name]), *pair) for name, pair in zip(images, times, strict=True)]
    grey, colour = ([(page.ours, page.peer) for page in pages if page.grey == wanted] for wanted in (True, False))
    worst = min(pages, key=lambda page: page.peer / page.ours)
    if chart:
        draw_chart(pages, chart)
    rows = [
        ratio_row(f"Grey pages ({len(grey)})", grey, 15),
        ratio_row(f"Colour pages ({len(colour)})", colour, 14),
        ratio_row(f"Worst page ({worst.name})", [(worst.ours, worst.peer)], 10),
        ratio_row(
            "All pages, every result kept", race_over(list(images.values()), ours, peer, keep_all=True, rounds=3)
        ),
        ratio_row("From a file path", race_over(bench.files, ours, lambda path: peer(opened(path))), 7),
    ]
    return table(RATIO_HEADER, rows)


def headline_with_avx2(bench: Bench) -> str:
    """Numba reads its target once, so this takes another process. The peer keeps all the instructions that it has."""
    data = ["--data", str(bench.data)] if bench.data else []
    program = [sys.executable, "-m", "benchmarks", "calls", "--threads", str(torch.get_num_threads()), *data]
    output = subprocess.run(program, env=os.environ | AVX2_ONLY, check=True, stdout=subprocess.PIPE, text=True).stdout
    return output[output.index("|") :].strip()


def has_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def draw_chart(pages: list[PageTimes], path: Path) -> None:
    from matplotlib.figure import Figure

    pages = sorted(pages, key=lambda page: (page.grey, page.peer / page.ours))
    figure = Figure((8, 0.34 * len(pages) + 1), layout="constrained")
    axes = figure.subplots()
    names = [f"{page.name} ({'grey' if page.grey else 'colour'})" for page in pages]
    stock_bars = axes.barh(names, [page.peer for page in pages], color="#c5cbd1", label="transformers 5, torchvision")
    axes.barh(names, [page.ours for page in pages], color="#14507a", label="divedoc")
    axes.bar_label(stock_bars, [f"{page.peer / page.ours:.0f}x" for page in pages], padding=3)
    axes.set_xlabel("milliseconds a call, on two threads")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.06, y=0.02)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
