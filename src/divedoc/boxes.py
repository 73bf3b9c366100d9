"""Boxes, which words, entities and regions all have."""

import math
from collections.abc import Callable
from typing import Any

from .errors import BadValue

Box = tuple[float, float, float, float]  # x0, y0, x1, y1
PointMap = Callable[[float, float], tuple[float, float]]


def parse_box(box: Any, owner: str) -> Box:
    try:
        x0, y0, x1, y1 = box.tolist() if hasattr(box, "tolist") else box
        valid = math.isfinite(x0 + y0 + x1 + y1) and x0 <= x1 and y0 <= y1
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise BadValue(
            f"has the box {box!r} on {owner}; a box is four numbers (x0, y0, x1, y1) with x0 <= x1, y0 <= y1"
        )
    return x0, y0, x1, y1


def map_box(box: Box, frame: PointMap) -> Box:
    (x0, y0), (x1, y1) = frame(*box[:2]), frame(*box[2:])
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)  # A rotation swaps corners.
