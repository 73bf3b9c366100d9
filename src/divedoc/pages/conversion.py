"""Convert any Pillow image or array to the page that a viewer shows: square pixels, 8 bits deep, and opaque."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from PIL import ExifTags, Image

from ..base.settings import Size
from ..base.tensors import Array, as_array
from ..base.threads import spans
from .arrays import array_image, array_white, to_bytes, white_level
from .bitmap import PLAIN_MODES, Bitmap, Transpose
from .orientation import tiff_tags

STRIP_PIXELS = 1_000_000
VISIBLE = 32  # the least alpha that counts as ink
LIGHT = 200  # the least grey level that is lost on white


def normalise(image: Image.Image, size: Size, transpose: Transpose | None) -> Bitmap:
    """Make a page of a loaded image, which is left unchanged. `size` is its `square_size`."""
    white = 255
    if image.mode == "F" or image.mode.startswith("I"):
        white = _white(image)
        image = _from_deep_grey(image, white)
    if image.has_transparency_data:
        image = _opaque(image)
    elif image.mode not in PLAIN_MODES:
        image = image.convert("RGB")
    if size != image.size:
        image = image.resize(size, Image.Resampling.NEAREST)  # A fax's pixels are oblong, so repeat them.
    return Bitmap(image, transpose, from_fractions=white == 1)


def from_array(array: Array) -> Bitmap:
    """Make a page of a channels-last array."""
    if array.dtype in (np.uint8, torch.uint8) and array.shape[2] in (1, 3):
        return Bitmap(as_array(array))
    white = array_white(array)
    bitmap = normalise(array_image(array, white), (array.shape[1], array.shape[0]), None)
    return replace(bitmap, from_fractions=white == 1 and array.dtype not in (np.bool_, torch.bool))


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    for top, bottom in spans(image.height, STRIP_PIXELS // image.width):
        yield top, image.crop((0, top, image.width, bottom))


def _in_strips(image: Image.Image, mode: str, convert: Callable[[Image.Image], Image.Image]) -> Image.Image:
    result = Image.new(mode, image.size, None)
    for top, strip in _strips(image):
        result.paste(convert(strip), (0, top))
    return result


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.mode == mode + "A" and np.asarray(image.getchannel("A")).min() == 255:  # as most screenshots are
        return image.convert(mode)

    def on_paper(strip: Image.Image) -> Image.Image:
        paper, strip = Image.new(mode, strip.size, paper_colour), strip.convert(mode + "A")
        paper.paste(strip, mask=strip)
        return paper

    paper_colour = "black" if _has_light_ink(image, mode + "A") else "white"
    return _in_strips(image, mode, on_paper)


def _has_light_ink(image: Image.Image, mode_with_alpha: str) -> bool:
    """Whether the page is mostly clear, and more of its strokes would vanish on white than show.

    A cut-out sheet of white paper with print on it is no ink: its light runs are wide.
    """
    alphas = (strip.convert(mode_with_alpha).getchannel("A") for _, strip in _strips(image))
    clear_area = sum(np.count_nonzero(np.asarray(alpha) < VISIBLE) for alpha in alphas)
    if 2 * clear_area < image.width * image.height:
        return False
    light_area = light_strokes = dark_strokes = 0
    for _, strip in _strips(image):
        strip = strip.convert(mode_with_alpha)
        visible = np.pad(np.asarray(strip.getchannel("A")) >= VISIBLE, ((0, 0), (1, 0)))
        light = visible & np.pad(np.asarray(strip.convert("L")) >= LIGHT, ((0, 0), (1, 0)))
        dark = visible & ~light
        light_area += int(light.sum())
        light_strokes += int((light[:, 1:] & ~visible[:, :-1]).sum())
        dark_strokes += int((dark[:, 1:] & ~dark[:, :-1]).sum())
    is_thin = light_area < light_strokes * image.width / 8
    return light_strokes > dark_strokes and (is_thin or not dark_strokes)


def _white(image: Image.Image) -> int:
    if tiff_tags(image).get(ExifTags.Base.BitsPerSample) == (12,):
        return 4095
    return white_level((np.asarray(strip) for _, strip in _strips(image)), deep=True)


def _from_deep_grey(image: Image.Image, white: int) -> Image.Image:
    # Pillow inverts white-is-zero TIFFs only up to 8 bits.
    inverted = tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == 0
    clear_value = image.info.get("transparency")

    def convert(strip: Image.Image) -> Image.Image:
        values = np.asarray(strip)
        grey = 255 - to_bytes(values, white) if inverted else to_bytes(values, white)
        if clear_value is not None:
            grey = np.dstack([grey, (values != clear_value) * np.uint8(255)])
        return Image.fromarray(grey)

    return _in_strips(image, "L" if clear_value is None else "LA", convert)
