"""Turn any Pillow image into the page that a viewer shows: upright, with square pixels, 8 bits deep, on white."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile

from ..errors import BadValue
from ..limits import check_page_size
from ..settings import Size
from ..tensors import Array
from ..threads import spans
from .arrays import array_image, array_white, to_bytes, white_level
from .bitmap import SWAPS_AXES, Bitmap, Transpose

ORIENTATIONS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
INVERSES = {
    Transpose.ROTATE_90: Transpose.ROTATE_270,
    Transpose.ROTATE_270: Transpose.ROTATE_90,
}  # The others undo themselves.

RESOLUTION_KEYS = ("dpi", "resolution", "aspect")  # The last two have no unit, only a ratio.
STRIP_PIXELS = 1_000_000


def square_size(image: Image.Image) -> Size:
    """The image's size once its pixels are square, checked against the limits. Needs only the header."""
    width, height = image.size
    key = next((key for key in RESOLUTION_KEYS if key in image.info), None)
    across, down = map(float, image.info[key]) if key and np.shape(image.info[key]) == (2,) else (1.0, 1.0)
    # No scanner is off by ten times. Such a ratio, like 0 or NaN, comes from a tag that was left unset.
    if math.isfinite(across + down) and 1.1 * min(across, down) < max(across, down) < 10 * min(across, down):
        if not isinstance(image, ImageFile.ImageFile):
            raise BadValue(
                f"says that its pixels are not square ({across:g}x{down:g} dpi), but Pillow keeps that note after a "
                "resize, so it may be stale; pass the file or the image straight from Image.open to have it "
                f"corrected, or call image.info.pop({key!r}) to use it as it is"
            )
        if _tiff_tags(image).get(ExifTags.Base.ImageWidth, width) != width:
            across, down = down, across  # Pillow turns a TIFF by itself, but not its resolution.
        width, height = round(width * max(down / across, 1)), round(height * max(across / down, 1))
    check_page_size(width, height)
    return width, height


def decode(image: Image.Image, *, orient: bool) -> Transpose | None:
    """Load the image's pixels, and return the turn that they still need."""
    turned_by_pillow = ORIENTATIONS.get(_tiff_tags(image).get(ExifTags.Base.Orientation, 1))
    if turned_by_pillow in SWAPS_AXES and isinstance(image, ImageFile.ImageFile):
        # Given a name, Pillow maps an uncompressed TIFF into memory at its turned size, which scrambles it.
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    image.load()
    if not orient:
        return None if turned_by_pillow is None else INVERSES.get(turned_by_pillow, turned_by_pillow)
    try:
        return ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):  # Viewers show a page with broken EXIF data as it is stored.
        return None


def normalise(image: Image.Image, transpose: Transpose | None) -> Bitmap:
    """Make a page of a loaded image, which is left unchanged."""
    size, white = square_size(image), 255
    if image.mode == "F" or image.mode.startswith("I"):
        white = _white(image)
        image = _from_deep_grey(image, white)
    elif image.has_transparency_data:
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        image = _in_strips(image, mode, lambda strip: _onto_white(strip, mode))
    elif image.mode not in ("L", "RGB"):
        image = image.convert("L" if _has_grey_palette(image) else "RGB")
    if size != image.size:
        image = image.resize(size, Image.Resampling.NEAREST)  # A fax's pixels really are oblong.
    return Bitmap(image, transpose, from_fractions=white == 1)


def from_array(array: Array) -> Bitmap:
    """Make a page of a channels-last array."""
    white = array_white(array)
    bitmap = normalise(array_image(array, white), None)
    return replace(bitmap, from_fractions=white == 1 and array.dtype not in (np.bool_, torch.bool))


def _tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _has_grey_palette(image: Image.Image) -> bool:
    if image.mode != "P":
        return image.mode == "1"
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    for top, bottom in spans(image.height, STRIP_PIXELS // image.width):
        yield top, image.crop((0, top, image.width, bottom))


def _in_strips(image: Image.Image, mode: str, convert: Callable[[Image.Image], Image.Image]) -> Image.Image:
    result = Image.new(mode, image.size, None)
    for top, strip in _strips(image):
        result.paste(convert(strip), (0, top))
    return result


def _onto_white(strip: Image.Image, mode: str) -> Image.Image:
    if strip.mode != mode + "A":
        strip = strip.convert(mode + "A")
    paper = Image.new(mode, strip.size, "white")
    paper.paste(strip, mask=strip)
    return paper


def _white(image: Image.Image) -> int:
    if _tiff_tags(image).get(ExifTags.Base.BitsPerSample) == (12,):
        return 4095
    return white_level((np.asarray(strip) for _, strip in _strips(image)), deep=True)


def _from_deep_grey(image: Image.Image, white: int) -> Image.Image:
    # Pillow inverts white-is-zero TIFFs only up to 8 bits.
    inverted = _tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == 0

    def convert(strip: Image.Image) -> Image.Image:
        values = np.asarray(strip)
        grey = 255 - to_bytes(values, white) if inverted else to_bytes(values, white)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)

    return _in_strips(image, "L", convert)
