"""What every benchmark shares: the contestants, the pages and the clock."""

import random
import statistics
import tarfile
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image, ImageDraw, ImageFont

from divedoc.tools.release.build import build_release

WARM_UP_SECONDS = 0.05  # outlasts the spinning of the threads that torch leaves behind the peer
QUESTION = "<image>What is the total amount due?"
RATIO_HEADER = ["Work", "divedoc, ms", "Peer, ms", "Ratio", "Target"]


@dataclass(frozen=True)
class Bench:
    data: Path | None
    release: Path
    files: list[Path]
    pdfs: list[Path]
    ours: Any
    peer: Any

    @classmethod
    def prepare(cls, data: Path | None, scratch: Path) -> Bench:
        """With a data folder, its real pages and Gemma's vocabulary; without, drawn pages and the embedded one."""
        tokenizer = "embedded"
        if data:
            with tarfile.open(data / "paligemma-standin.tar.xz") as archive:
                archive.extractall(scratch, filter="data")
            tokenizer = str(scratch / "paligemma-standin")
        release = scratch / "release"
        build_release(release, tokenizer=tokenizer)
        files = sorted((data / "pages").iterdir()) if data else drawn_files(scratch)
        if data:
            pdfs = [path for path in sorted(data.glob("formats/*.pdf")) if "password" not in path.name]
        else:
            pdfs = [scratch / "scan.pdf"]
            draw_page(1700, 2200, colour=True).save(pdfs[0], resolution=200)
        ours = transformers.AutoProcessor.from_pretrained(release, trust_remote_code=True)
        return cls(data, release, files, pdfs, ours, stock(release))


def stock(release: Path, image_processor: str = "DonutImageProcessor", edge: int = 2048) -> Any:
    """transformers 5's PaliGemma processor over one of its image processors, which by default runs on torchvision."""
    images = getattr(transformers, image_processor)(size={"height": edge, "width": edge})
    images.image_seq_length = 4096
    return transformers.PaliGemmaProcessor(images, transformers.AutoTokenizer.from_pretrained(release))


def encode(processor: Any, page: Any, **options: Any) -> Any:
    return processor(images=page, text=QUESTION, return_tensors="pt", **options)


def opened(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def draw_page(width: int, height: int, *, colour: bool) -> Image.Image:
    """Lines of text. A colour page has tinted paper, so that no band of it takes the grey path."""
    chance, size = random.Random(width), max(10, width // 70)
    page = Image.new("RGB", (width, height), "#fbf5e6" if colour else "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    for y in range(3 * size, height - 3 * size, 2 * size):
        words = ("".join(chance.choices("etaoinshrdlu0123", k=chance.randint(2, 9))) for _ in range(17))
        draw.text((4 * size, y), " ".join(words), "#203080" if colour else "black", font)
    return page


def drawn_files(folder: Path) -> list[Path]:
    sizes = [(850, 1100), (1700, 2200), (2480, 3508), (3300, 2550), (4961, 7016), (800, 6000)]
    files = []
    for index, (width, height) in enumerate(sizes):
        for tint in ("grey", "colour"):
            files.append(folder / f"{tint}_{width}x{height}.{('png', 'jpg')[index % 2]}")
            draw_page(width, height, colour=tint == "colour").save(files[-1])
    return files


def race_over[Item](
    items: Sequence[Item], *contestants: Callable[[Item], Any], rounds: int = 7, keep_all: bool = False
) -> list[list[float]]:
    """For each item, each contestant's median milliseconds.

    A contestant runs through the items in turn and holds its last result, as a loop does, or with `keep_all`, all of
    them. Contestants take turns, so that a busy spell of the machine hits them alike.
    """
    times = np.zeros((rounds, len(items), len(contestants)))
    for round_, (column, run) in product(range(rounds), enumerate(contestants)):
        held: deque[Any] = deque(maxlen=None if keep_all else 1)
        warm = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < warm:
            held.append(run(items[-1]))
        for row, item in enumerate(items):
            start = time.perf_counter()
            held.append(run(item))
            times[round_, row, column] = 1000 * (time.perf_counter() - start)
    return np.median(times, 0).tolist()


def race(*contestants: Callable[[], Any], rounds: int = 7) -> list[float]:
    """The same, for work that has one input."""

    def ignoring_item(run: Callable[[], Any]) -> Callable[[None], Any]:
        return lambda _: run()

    return race_over([None], *map(ignoring_item, contestants), rounds=rounds)[0]


def ratio_row(work: str, pairs: Sequence[Sequence[float]], target: float | None = None) -> list[Any]:
    """From our time and the peer's on each input."""
    ours, peer = map(statistics.geometric_mean, zip(*pairs, strict=True))
    verdict = "" if target is None else f"{target:g}x" + ("" if peer / ours >= target else " MISSED")
    return [work, ours, peer, f"{peer / ours:.1f}x", verdict]


def table(header: list[str], rows: list[list[Any]]) -> str:
    def cell(value: Any) -> str:
        return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}" if isinstance(value, float) else str(value)

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in [header, ["---"] * len(header), *rows])
