"""A decoded page, as the pixel side reads it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image

from ..settings import Size

Transpose = Image.Transpose
SWAPS_AXES = {Transpose.TRANSPOSE, Transpose.ROTATE_270, Transpose.TRANSVERSE, Transpose.ROTATE_90}
MIRRORS_STORED_X = {Transpose.FLIP_LEFT_RIGHT, Transpose.ROTATE_180, Transpose.TRANSVERSE, Transpose.ROTATE_90}
MIRRORS_STORED_Y = {Transpose.FLIP_TOP_BOTTOM, Transpose.ROTATE_180, Transpose.TRANSVERSE, Transpose.ROTATE_270}


@dataclass(frozen=True)
class Bitmap:
    """An "L" or "RGB" image, and the turn that sets it upright: that is made a band at a time, as it is read."""

    image: Image.Image
    transpose: Transpose | None = None
    from_fractions: bool = False  # It came as floats in 0..1, which `do_rescale=False` must give back.

    @property
    def size(self) -> Size:
        width, height = self.image.size
        return (height, width) if self.transpose in SWAPS_AXES else (width, height)

    def crop(self, box: tuple[int, int, int, int]) -> Image.Image:
        left, top, right, bottom = (box[1], box[0], box[3], box[2]) if self.transpose in SWAPS_AXES else box
        if self.transpose in MIRRORS_STORED_X:
            left, right = self.image.width - right, self.image.width - left
        if self.transpose in MIRRORS_STORED_Y:
            top, bottom = self.image.height - bottom, self.image.height - top
        part = self.image.crop((left, top, right, bottom))
        return part if self.transpose is None else part.transpose(self.transpose)

    def copy_rows(self, top: int, target: np.ndarray) -> None:
        """Fill a 2-D array from row `top` on, with a byte for each grey pixel or four for each colour one."""
        image, rows = self.image, len(target)
        if self.transpose is not None:
            image, top = self.crop((0, top, self.size[0], top + rows)), 0
        if _can_paste_in_place():
            _paste_in_place(image, top, target)
        else:
            band = image.crop((0, top, image.width, top + rows)).tobytes("raw", _raw_mode(image))
            target[:, : image.width] = np.frombuffer(band, target.dtype).reshape(rows, -1)

    def turned_clockwise(self) -> Bitmap:
        image = self.image if self.transpose is None else self.to_image()
        return replace(self, image=image, transpose=Transpose.ROTATE_270)

    def to_image(self) -> Image.Image:
        """An upright RGB copy, free of the metadata that would have it turned or stretched again."""
        image = (self.image if self.transpose is None else self.image.transpose(self.transpose)).convert("RGB")
        image.info = {}
        return image


def _raw_mode(image: Image.Image) -> str:
    return "L" if image.mode == "L" else "RGBX"


def _paste_in_place(image: Image.Image, top: int, target: np.ndarray) -> None:
    """One memcpy a row, by Pillow's private core. Image.paste would convert the whole page, and detach the view."""
    mode = _raw_mode(image)
    view = Image.frombuffer(mode, (target.shape[1], len(target)), target.data, "raw", mode, 0, 1)  # type: ignore[arg-type]
    view.im.paste(image.im, (0, -top, image.width, image.height - top))


@cache
def _can_paste_in_place() -> bool:
    """A pinned release meets versions of Pillow that are yet to come, so the private call is tried out first."""
    colour, grey = np.zeros((1, 1), "<u4"), np.zeros((1, 2), np.uint8)
    try:
        _paste_in_place(Image.frombytes("RGB", (1, 2), b"abcdef"), 1, colour)
        _paste_in_place(Image.frombytes("L", (1, 2), b"ab"), 1, grey)
    except Exception:
        return False
    return colour.tobytes()[:3] == b"def" and grey.tobytes() == b"b\0"
