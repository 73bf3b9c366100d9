"""Boxes as PaliGemma's loc and seg tokens, and back."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..base.boxes import Box, PointMap, map_box, parse_page_size
from ..base.errors import naming, shown
from ..base.settings import Settings, Size
from ..pixels.plan import Plan, plan_page

LAST_BIN = 1023
SEG_CODES, SEG_VALUES = 16, 128

REGION_TOKEN = r"<loc\d+>|<seg\d+>"
_RUN = re.compile(r"(?:<loc\d+>)+(?: ?(?:<seg\d+>)+)?", re.ASCII)
_WELL_FORMED = re.compile(rf"(?:<loc\d{{4}}>){{4}}(?: ?(?:<seg\d{{3}}>){{{SEG_CODES}}})?")


class Region(NamedTuple):
    box: Box
    label: str = ""
    seg: tuple[int, ...] | None = None


def clip_box(box: Box, size: tuple[float, float], to_number: Callable[[float], Any]) -> Any:
    return tuple(to_number(min(max(value, 0), edge)) for value, edge in zip(box, size * 2, strict=True))


def regions_text(regions: Iterable[Region], to_frame: PointMap) -> str:
    """
    >>> regions_text([Region((0, 0, 50, 100), "total")], lambda x, y: (x / 100, y / 100))
    '<loc0000><loc0000><loc1023><loc0512> total'
    """
    parts = []
    for box, label, seg in regions:
        x0, y0, x1, y1 = map_box(box, to_frame)
        locs = "".join(f"<loc{round(min(max(value, 0), 1) * LAST_BIN):04}>" for value in (y0, x0, y1, x1))
        parts.append(locs + "".join(f"<seg{code:03}>" for code in seg or ()) + (f" {label}" if label else ""))
    return " ; ".join(parts)


def decode_regions(
    text: str, to_page: PointMap, page_size: tuple[float, float], controls: Iterable[str]
) -> list[Region]:
    """The well-formed regions in a text. A label ends at the next box, or at a control token such as EOS."""
    if not isinstance(text, str):
        raise TypeError(f"text must be one decoded answer, not {type(text).__name__}")
    ending = re.compile("|".join(map(re.escape, controls)))
    runs = list(_RUN.finditer(text))
    regions = []
    for run, end in zip(runs, [*(run.start() for run in runs[1:]), len(text)], strict=False):
        label = ending.split(text[run.end() : end], maxsplit=1)[0].strip()
        if not _WELL_FORMED.fullmatch(run[0]) or re.search(REGION_TOKEN, label):
            continue
        y0, x0, y1, x1, *seg = map(int, re.findall(r"\d+", run[0]))
        if not (y0 <= y1 <= LAST_BIN and x0 <= x1 <= LAST_BIN and max(seg, default=0) < SEG_VALUES):
            continue
        if end < len(text) or label.endswith(" ;"):
            label = label.removesuffix(";").rstrip()
        box = map_box((x0 / LAST_BIN, y0 / LAST_BIN, x1 / LAST_BIN, y1 / LAST_BIN), to_page)
        regions.append(Region(clip_box(box, page_size, float), label, tuple(seg) or None))
    return regions


def region_plan(page_size: Size, frame: str, settings: Settings) -> Plan:
    """The plan that maps the page into the frame that loc tokens are fractions of: the page, or the canvas."""
    width, height = page = parse_page_size(page_size)
    if frame == "page":
        return Plan(page, rotate=False, steps=(), size=page, corner=(0, 0), canvas=page)
    if frame != "canvas":
        raise ValueError(f"region_frame must be 'page' or 'canvas', not {shown(frame)}")
    if settings.random_padding:
        raise ValueError("with random_padding a page has no fixed place on the canvas; use region_frame='page'")
    with naming(f"a page of {width:g}x{height:g}"):
        return plan_page(page, settings)
