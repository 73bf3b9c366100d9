"""A decoded page, as the pixel side reads it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from ..base.settings import Size
from .arrays import MODES, array_image
from .memory import Memory, array_memory, image_memory

Transpose = Image.Transpose
SWAPS_AXES = {Transpose.TRANSPOSE, Transpose.ROTATE_270, Transpose.TRANSVERSE, Transpose.ROTATE_90}
MIRRORS_STORED_X = {Transpose.FLIP_LEFT_RIGHT, Transpose.ROTATE_180, Transpose.TRANSVERSE, Transpose.ROTATE_90}
MIRRORS_STORED_Y = {Transpose.FLIP_TOP_BOTTOM, Transpose.ROTATE_180, Transpose.TRANSVERSE, Transpose.ROTATE_270}
PLAIN_MODES = ("1", "L", "P", "RGB", "RGBX")


def is_grey(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> bool:
    return np.array_equal(red, green) and np.array_equal(red, blue)


@dataclass(frozen=True)
class Bitmap:
    """Opaque 8-bit pixels as they are stored, and the turn that sets them upright, which is made as they are read."""

    pixels: Image.Image | np.ndarray  # in one of PLAIN_MODES, or of shape (height, width, 1 or 3)
    transpose: Transpose | None = None
    from_fractions: bool = False  # It came as floats in 0..1, which `do_rescale=False` must give back.

    @property
    def size(self) -> Size:
        width, height = self._stored_size
        return (height, width) if self.transpose in SWAPS_AXES else (width, height)

    @property
    def _stored_size(self) -> Size:
        return (self.pixels.shape[1], self.pixels.shape[0]) if isinstance(self.pixels, np.ndarray) else self.pixels.size

    @property
    def mode(self) -> str:
        return MODES[self.pixels.shape[2]] if isinstance(self.pixels, np.ndarray) else self.image.mode

    def channel(self, index: int) -> Bitmap:
        if isinstance(self.pixels, np.ndarray):
            return replace(self, pixels=self.pixels[:, :, index : index + 1])
        return replace(self, pixels=self.image.getchannel(index))

    @cached_property
    def image(self) -> Image.Image:
        """The stored pixels in mode L or RGB."""
        if isinstance(self.pixels, np.ndarray):
            return array_image(self.pixels, 255)
        if self.pixels.mode in ("L", "RGB"):
            return self.pixels
        palette = np.reshape(self.pixels.getpalette() or [], (-1, 3))
        if self.pixels.mode == "P" and is_grey(*palette.T):  # Pillow's `convert` would weigh each pixel's colour.
            levels = bytes(palette[:, 0].tolist()).ljust(256, b"\0")
            return Image.frombytes("L", self.pixels.size, self.pixels.tobytes().translate(levels))
        return self.pixels.convert("L" if self.pixels.mode == "1" else "RGB")

    def memory(self) -> Memory:
        return array_memory(self.pixels) if isinstance(self.pixels, np.ndarray) else image_memory(self.image)

    def crop(self, box: tuple[int, int, int, int]) -> Image.Image:
        left, top, right, bottom = (box[1], box[0], box[3], box[2]) if self.transpose in SWAPS_AXES else box
        width, height = self._stored_size
        if self.transpose in MIRRORS_STORED_X:
            left, right = width - right, width - left
        if self.transpose in MIRRORS_STORED_Y:
            top, bottom = height - bottom, height - top
        if isinstance(self.pixels, np.ndarray):  # Pillow's copy of the whole would take four bytes a pixel.
            part = array_image(self.pixels[top:bottom, left:right], 255)
        else:
            part = self.image.crop((left, top, right, bottom))
        return part if self.transpose is None else part.transpose(self.transpose)

    def turned_clockwise(self) -> Bitmap:
        pixels = self.pixels if self.transpose is None else self.to_image()
        return replace(self, pixels=pixels, transpose=Transpose.ROTATE_270)

    def to_image(self) -> Image.Image:
        """An upright RGB copy, free of the metadata that would have it turned or stretched again."""
        image = (self.image if self.transpose is None else self.image.transpose(self.transpose)).convert("RGB")
        image.info = {}
        return image
