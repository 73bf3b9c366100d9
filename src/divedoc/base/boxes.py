"""Boxes, which words, entities and regions all have."""

import math
from collections.abc import Callable
from contextlib import suppress
from numbers import Number
from typing import Any

from .errors import BadValue, shown
from .settings import Size

Box = tuple[float, float, float, float]  # x0, y0, x1, y1
PointMap = Callable[[float, float], tuple[float, float]]


def plain_numbers(values: Any) -> list[Any]:
    """Python's own numbers, since NumPy's and torch's narrow types would round or overflow in later arithmetic."""
    numbers = [value.item() if hasattr(value, "item") else value for value in values]
    if not all(isinstance(number, Number) and math.isfinite(number) for number in numbers):  # type: ignore[arg-type]
        raise ValueError("not finite numbers")
    return [number if isinstance(number, int) else float(number) for number in numbers]


def parse_box(box: object, owner: str) -> Box:
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        x0, y0, x1, y1 = plain_numbers(box)
        if x0 <= x1 and y0 <= y1:
            return x0, y0, x1, y1
    raise BadValue(
        f"has the box {shown(box)} on {owner}; a box is four numbers (x0, y0, x1, y1) with x0 <= x1, y0 <= y1"
    )


def parse_page_size(page_size: object) -> Size:
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        width, height = plain_numbers(page_size)
        if min(width, height) > 0:
            return width, height
    raise ValueError(f"page_size must be the upright page's (width, height), not {shown(page_size)}")


def map_box(box: Box, frame: PointMap) -> Box:
    (x0, y0), (x1, y1) = frame(*box[:2]), frame(*box[2:])
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)  # A rotation swaps corners.


def check_in_pixels(largest: float, page_size: Size, owner: str) -> None:
    """Refuse coordinates that are all within 0..1, as many detectors give them."""
    if 0 < largest <= 1 < min(page_size):
        raise BadValue(f"has coordinates on {owner} that look like fractions of the page; multiply them by its size")
