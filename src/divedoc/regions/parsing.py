"""Regions as callers give them: `Region`s, entities, or dicts with a box or a mask."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..base.boxes import Box, check_in_pixels, parse_box
from ..base.errors import BadType, BadValue, naming, shown
from ..base.settings import Size
from ..base.tensors import listed
from ..pixels.plan import Plan
from ..tagging.entities import Entity
from .codec import CodecPath, load_codec
from .loc_tokens import REGION_TOKEN, SEG_CODES, SEG_VALUES, Region, regions_text
from .masks import CHUNK, mask_patch

KEYS = ("box", "label", "seg", "mask")

Regions = Iterable[Region | Entity | Mapping[str, Any]]


def encode_regions(regions: Regions, plan: Plan, codec: CodecPath) -> str:
    with naming("the list of regions"):
        return regions_text(_read_regions(regions, plan, codec), plan.to_canvas)


def _read_regions(regions: Regions, plan: Plan, codec: CodecPath) -> list[Region]:
    """Each mask becomes seg codes. Only a few are held at a time, so a generator of them may be of any length."""
    result: list[Region] = []
    patches: dict[int, np.ndarray] = {}

    def encode_patches() -> None:
        for index, seg in zip(patches, load_codec(codec).encode(np.stack([*patches.values()])), strict=True):
            result[index] = result[index]._replace(seg=seg)
        patches.clear()

    for index, (owner, fields) in enumerate(_each(regions)):
        box = None if "box" not in fields else _box(fields["box"], plan.page, owner)
        if "mask" in fields:
            if "seg" in fields:
                raise BadValue(f"has both a mask and a seg on {owner}; keep one")
            box, patches[index] = mask_patch(fields["mask"], box, plan, owner)
        result.append(_region(box, fields, owner))
        if len(patches) == CHUNK:
            encode_patches()
    if patches:
        encode_patches()
    return result


def boxed_regions(regions: Regions, page_size: Size) -> list[Region]:
    """Parse regions for `decode_masks` and `draw_regions`, where each needs a box and may have no mask."""
    result = []
    for owner, fields in _each(regions):
        if "mask" in fields:
            raise BadValue(f"has a mask on {owner}, where only a box is taken; pass masks as an argument of their own")
        result.append(_region(_box(fields["box"], page_size, owner) if "box" in fields else None, fields, owner))
    return result


def _each(regions: Regions) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each region's name in errors, and its fields."""
    if isinstance(regions, (str, Mapping, Region, Entity)) or not isinstance(regions, Iterable):
        raise BadType(f"is of type {type(regions).__name__}; pass a list of regions")
    for index, region in enumerate(regions):
        owner = f"region {index}"
        # By its fields rather than its class, since remote code has classes of its own.
        fields = region._asdict() if hasattr(region, "_asdict") else region
        if not isinstance(fields, Mapping):
            raise BadType(f"has {shown(region)} as {owner}; pass a Region, or a dict with a box or a mask, and a label")
        if tuple(fields) == Entity._fields:
            fields = {"box": fields["box"], "label": fields["label"]}
        fields = {key: value for key, value in fields.items() if value is not None}  # as `datasets` fills absent keys
        if unknown := [key for key in fields if key not in KEYS]:
            raise BadValue(f"has {shown(unknown)} on {owner}, which would be lost; a region has only {', '.join(KEYS)}")
        yield owner, fields


def _box(value: object, page_size: Size, owner: str) -> Box:
    box = parse_box(value, owner)
    check_in_pixels(max(box), page_size, owner)
    return box


def _region(box: Box | None, fields: Mapping[str, Any], owner: str) -> Region:
    label, seg = fields.get("label", ""), fields.get("seg", ())
    if box is None:
        raise BadType(f"has no box on {owner}; give it one, as (x0, y0, x1, y1)")
    if not isinstance(label, str) or re.search(REGION_TOKEN, label):
        raise BadValue(f"has the label {shown(label)} on {owner}; a label is text without loc or seg tokens")
    codes = listed(seg)
    if codes is None or len(codes) not in (0, SEG_CODES) or any(code not in range(SEG_VALUES) for code in codes):
        raise BadValue(f"has the seg {shown(seg)} on {owner}; a seg is {SEG_CODES} integers from 0 to {SEG_VALUES - 1}")
    return Region(box, label, tuple(map(int, codes)) or None)
