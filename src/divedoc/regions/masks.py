"""Masks on a page, and the 64x64 patches that the codec takes and gives."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from PIL import Image, ImageDraw

from ..base.boxes import Box, check_in_pixels
from ..base.errors import BadType, BadValue, shown
from ..base.limits import check_page_size
from ..base.settings import Size
from ..base.tensors import Array, as_array
from ..base.threads import spans
from ..pixels.plan import Plan
from .codec import EDGE, CodecPath, load_codec
from .loc_tokens import Region, clip_box

CHUNK = 32  # masks in the codec at once
MOST_LABELS = 32  # A mask with more levels, and no jump between neighbours, is a soft one.
NOISE = 16  # A lossy format leaves levels this near to 0 and to 255.

Mask = Image.Image | Array | Mapping[str, Any] | Sequence[Any]  # pixels, COCO's run lengths, or polygons


def whole_pixels(page_size: Size) -> Size:
    """A PDF page's size in points may have a fraction."""
    return max(round(page_size[0]), 1), max(round(page_size[1]), 1)


def mask_patch(mask: Mask, box: Box | None, plan: Plan, owner: str) -> tuple[Box, np.ndarray]:
    """The mask's box, by default the tightest, and what lies within it as the codec sees it."""
    size = whole_pixels(plan.page)
    image, (left, top) = _as_image(mask, size, owner)
    if box is None and (tight := image.getbbox()):
        box = tight[0] + left, tight[1] + top, tight[2] + left, tight[3] + top
    x0, y0, x1, y1 = clip_box(box or (0, 0, 0, 0), size, round)
    crop = image.crop((x0 - left, y0 - top, x1 - left, y1 - top))
    if box is None or not crop.getbbox():
        raise BadValue(f"has a mask on {owner} that is empty, or lies outside its box; correct it, or leave it out")
    if plan.rotate:
        crop = crop.transpose(Image.Transpose.ROTATE_270)
    return box, np.asarray(crop.convert("F").resize((EDGE, EDGE), Image.Resampling.BILINEAR))


def draw_masks(regions: Sequence[Region], plan: Plan, codec: CodecPath) -> np.ndarray:
    """A region without seg codes fills its box."""
    width, height = whole_pixels(plan.page)
    masks = np.zeros((len(regions), height, width), bool)
    coded = [region.seg for region in regions if region.seg]
    decode = load_codec(codec).decode if coded else None
    patches = (patch for start, stop in spans(len(coded), CHUNK) if decode for patch in decode(coded[start:stop]))
    for mask, region in zip(masks, regions, strict=True):
        patch = Image.fromarray(next(patches)) if region.seg else None
        x0, y0, x1, y1 = clip_box(region.box, (width, height), int)
        if patch is None:
            mask[y0:y1, x0:x1] = True
        elif x1 > x0 and y1 > y0:
            patch = patch.transpose(Image.Transpose.ROTATE_90) if plan.rotate else patch
            mask[y0:y1, x0:x1] = np.asarray(patch.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR)) > 0
    return masks


def as_booleans(mask: Mask, owner: str) -> np.ndarray:
    """Inside is True, the one label besides 0, or the upper half of 0..1 or of 0..255."""
    if isinstance(mask, Mapping):
        mask = _from_run_lengths(mask, owner)
    elif isinstance(mask, Image.Image):
        if "A" in mask.getbands() and np.asarray(mask.getchannel("A")).min() < 255:
            mask = mask.getchannel("A")
        mask = np.asarray(mask.convert("L") if len(mask.getbands()) > 1 else mask)
    values = as_array(mask)
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.dtype == bool:
        return values
    if values.dtype.kind not in "uif" or not values.size or not values.min() >= 0:
        raise BadValue(f"has a mask on {owner} with other values than booleans, 0..1 or 0..255; threshold it first")
    highest = values.max()
    if highest > 1 and len(levels := np.unique(values[values > 0])) > 1 and not _is_soft(values, levels):
        raise BadValue(
            f"has a mask on {owner} with several labels, {shown(levels.tolist())}; "
            f"pick one, as with np.asarray(mask) == {levels[0]:g}, or all of them with > 0"
        )
    return values >= 128 if highest >= 128 else values >= 0.5


def _is_soft(values: np.ndarray, levels: np.ndarray) -> bool:
    """Whether its levels above 0 are degrees of one mask, up to 255. Those that fill flat areas are labels."""
    if levels[-1] < 128 or levels[-2] < NOISE:
        return False
    is_gradient = len(levels) > MOST_LABELS and np.abs(np.gradient(values.astype(np.float32))).max() < NOISE
    if is_gradient or levels[-2] > 255 - NOISE:
        return True
    inner = values[:-1, :-1]
    is_partial = (inner > 0) & (inner < levels[-1])
    is_flat = is_partial & (inner == values[1:, :-1]) & (inner == values[:-1, 1:])
    return 2 * is_flat.sum() <= is_partial.sum()


def _from_run_lengths(mask: Mapping[str, Any], owner: str) -> np.ndarray:
    try:
        from pycocotools import mask as coco
    except ImportError:
        raise BadValue(f"has a run-length mask on {owner}, which needs pycocotools: pip install pycocotools") from None
    with suppress(LookupError, OverflowError, TypeError, ValueError):
        (height, width), counts = map(int, mask["size"]), mask["counts"]
        check_page_size(width, height)
        runs = {"size": [height, width], "counts": counts.encode() if isinstance(counts, str) else counts}
        runs = runs if isinstance(counts, (str, bytes)) else coco.frPyObjects(runs, height, width)
        values = coco.decode(runs)
        if coco.encode(values)["counts"] == runs["counts"]:  # Runs that fall short leave the rest uninitialised.
            return values
    raise BadValue(f"has a dict as the mask on {owner}, but not COCO's size and counts that fill it; pass an array")


def _as_image(mask: Mask, size: Size, owner: str) -> tuple[Image.Image, tuple[int, int]]:
    """Ones and zeros for the part of the page that holds the mask, and that part's corner."""
    if isinstance(mask, (str, bytes)):
        raise BadType(f"has a {type(mask).__name__} as the mask on {owner}; pass an array, an image or a polygon")
    if polygons := _polygons(mask, size):
        return _filled(polygons, size, owner)
    values = as_booleans(mask, owner)
    if values.shape != size[::-1]:
        raise BadValue(
            f"has a mask of shape {values.shape} on {owner}, but the page's height and width are {size[::-1]}; "
            "pass one as large as the upright page, or a polygon of three points or more"
        )
    rows = np.flatnonzero(values.any(1))
    top, bottom = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 1)
    return Image.fromarray((values[top:bottom] != 0).view(np.uint8)), (0, top)


def _polygons(mask: Mask, size: Size) -> list[np.ndarray]:
    """From points, from COCO's flat x, y, x, y, or from a list of either. Empty for a mask of the page's shape."""

    def points(values: Any) -> np.ndarray | None:
        with suppress(TypeError, ValueError):
            array = as_array(values, float)
            if (array.ndim == 1 or array.shape[1:] in ((2,), (1, 2))) and array.size >= 6:
                return array.astype(float).reshape(-1, 2)
        return None

    if isinstance(mask, (list, tuple)):
        may_be_points = len(mask) != size[1] or np.shape(mask[0]) != (size[0],)
    elif isinstance(mask, (np.ndarray, torch.Tensor)):
        may_be_points = mask.shape != size[::-1] and (mask.ndim == 1 or mask.shape[-1:] == (2,))
    else:
        return []
    if not may_be_points:
        return []
    if (single := points(mask)) is not None:
        return [single]
    several = [points(member) for member in mask]
    return [] if any(polygon is None for polygon in several) else cast(list[np.ndarray], several)


def _filled(polygons: Sequence[np.ndarray], size: Size, owner: str) -> tuple[Image.Image, tuple[int, int]]:
    corners = np.concatenate(polygons)
    if not np.isfinite(corners).all():
        raise BadValue(f"has a polygon on {owner} with a point that is not finite; correct it")
    check_in_pixels(corners.max(), size, owner)
    start = np.clip(np.floor(corners.min(0)), 0, size).astype(int)
    extent = np.clip(np.ceil(corners.max(0)), 0, size).astype(int) - start
    image = Image.new("L", tuple(extent.tolist()))
    for polygon in polygons:
        ImageDraw.Draw(image).polygon((polygon - start).ravel().tolist(), 1)
    return image, (int(start[0]), int(start[1]))
