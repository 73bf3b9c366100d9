"""The plan for one page: the passes that resize it, and where it lands on the canvas. No pixels are touched here."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..base.errors import BadValue
from ..base.settings import Settings, Size

ACROSS, DOWN = 0, 1
REDUCING_GAP = 2.0
FILTER_RADII: dict[int, int] = {Image.Resampling.BILINEAR: 1, Image.Resampling.BICUBIC: 2}  # those that have kernels


@dataclass(frozen=True)
class Pass:
    """Resample along one axis, rounding to 8 bits. `extent` is how much of that axis the result spans."""

    axis: int
    extent: float
    resample: int
    size: Size


@dataclass(frozen=True)
class Reduce:
    """Average blocks of `factor` pixels, as Pillow does before it shrinks by 4 or more."""

    factor: Size
    size: Size


Step = Pass | Reduce


@dataclass(frozen=True)
class Plan:
    page: Size
    rotate: bool  # a quarter turn clockwise, before the steps
    steps: tuple[Step, ...]
    size: Size  # of the page after the steps
    corner: tuple[int, int]
    canvas: Size

    def to_canvas(self, x: float, y: float) -> tuple[float, float]:
        """Map a pixel position on the upright page to fractions of the canvas."""
        x, y = x / self.page[0], y / self.page[1]
        if self.rotate:
            x, y = 1 - y, x
        left, top = self.corner
        return (left + x * self.size[0]) / self.canvas[0], (top + y * self.size[1]) / self.canvas[1]

    def to_page(self, x: float, y: float) -> tuple[float, float]:
        """The inverse of `to_canvas`."""
        left, top = self.corner
        x, y = (x * self.canvas[0] - left) / self.size[0], (y * self.canvas[1] - top) / self.size[1]
        if self.rotate:
            x, y = y, 1 - x
        return x * self.page[0], y * self.page[1]


def plan_page(page: Size, settings: Settings, placement: tuple[float, float] | None = None) -> Plan:
    """Lay a page out as Donut or PaliGemma does. `placement`, two numbers from [0, 1), places it off centre.

    >>> plan = plan_page((1700, 2200), Settings())
    >>> [step.size for step in plan.steps], plan.corner
    ([(2048, 2200), (2048, 2650), (1582, 2650), (1582, 2048)], (233, 0))
    """
    canvas = settings.size
    rotate = settings.do_align_long_axis and (page[0] - page[1]) * (canvas[0] - canvas[1]) < 0
    size = (page[1], page[0]) if rotate else page
    steps: list[Step] = []
    if settings.do_resize:
        scaled = canvas if settings.layout == "stretch" else _scale_shortest_edge(size, min(canvas))
        steps += _passes(size, size, scaled, settings.resample)
        size = scaled
    if settings.do_thumbnail:
        shrunk = _thumbnail_size(size, canvas)
        steps += _shrink(size, shrunk)
        size = shrunk
    if not settings.do_pad:
        canvas = size
    spare_x, spare_y = canvas[0] - size[0], canvas[1] - size[1]
    if min(spare_x, spare_y) < 0:
        raise BadValue(
            f"comes to {size[0]}x{size[1]} pixels, which does not fit the {canvas[0]}x{canvas[1]} canvas; "
            "turn do_resize and do_thumbnail on, or do_pad off"
        )
    corner = (
        (int(placement[0] * (spare_x + 1)), int(placement[1] * (spare_y + 1)))
        if placement
        else (spare_x // 2, spare_y // 2)
    )
    return Plan(page, rotate, tuple(steps), size, corner, canvas)


def _scale_shortest_edge(size: Size, edge: int) -> Size:
    width, height = size
    return (edge, int(edge * height / width)) if width <= height else (int(edge * width / height), edge)


def _thumbnail_size(size: Size, canvas: Size) -> Size:
    width, height = min(size[0], canvas[0]), min(size[1], canvas[1])
    if size[1] > size[0]:
        width = int(size[0] * height / size[1])
    elif size[0] > size[1]:
        height = int(size[1] * width / size[0])
    return max(width, 1), max(height, 1)


def _shrink(size: Size, target: Size) -> list[Step]:
    across, down = (int(have / want / REDUCING_GAP) or 1 for have, want in zip(size, target, strict=True))
    reduced = (-(-size[0] // across), -(-size[1] // down))
    reduce = [Reduce((across, down), reduced)] if across * down > 1 else []
    # Pillow holds the fractional extent in single precision, which shows in the weights.
    extent = (float(np.float32(size[0] / across)), float(np.float32(size[1] / down)))
    return [*reduce, *_passes(reduced, extent, target, Image.Resampling.BICUBIC)]


def _passes(size: Size, extent: tuple[float, float], target: Size, resample: int) -> list[Pass]:
    # Always across, then down: Pillow 13 swaps the two on tall pages, and rounds otherwise for it.
    both = [Pass(ACROSS, extent[0], resample, (target[0], size[1])), Pass(DOWN, extent[1], resample, target)]
    return [step for step in both if not size[step.axis] == step.extent == target[step.axis]]
