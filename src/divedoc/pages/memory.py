"""Where a page's pixels lie in memory, so that the kernel reads them in place."""

import ctypes
import struct
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from .arrays import packed_pixels

HEADER_BYTES = 96  # of Pillow's C structure for an image, which is longer than that

_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_open_capsule = _SIGNATURE(("PyCapsule_GetPointer", ctypes.pythonapi))


class Memory(NamedTuple):
    rows: np.ndarray  # the address of each one's first byte
    width: int
    step: int  # from one pixel to the next, in bytes
    channel_step: int  # -1 where pixels are stored blue first
    channels: int
    owner: object  # keeps the pixels alive


def array_memory(array: np.ndarray) -> Memory:
    """Of a (height, width, 1 or 3) array of bytes."""
    height, width, channels = array.shape
    if array.strides[1] != 1 and not packed_pixels(array):
        array = np.ascontiguousarray(array)
    packed = packed_pixels(array)
    rows = (packed[0] if packed else array).ctypes.data + np.arange(height, dtype=np.int64) * array.strides[0]
    return Memory(rows, width, array.strides[1] if packed else 1, array.strides[2], channels, array)


def _structure(image: Image.Image) -> int:
    return _open_capsule(image.getim(), b"Pillow Imaging")


def image_memory(image: Image.Image) -> Memory:
    """Of a loaded image in mode L or RGB."""
    offset = _row_table_offset()
    if offset is None:  # Use Pillow's public interface, at the cost of a copy.
        return array_memory(np.asarray(image).reshape(image.height, image.width, -1))
    table = ctypes.c_void_p.from_address(_structure(image) + offset).value or 0
    rows = np.frombuffer(bytearray(ctypes.string_at(table, 8 * image.height)), np.int64)
    step, channel_step, channels = (4, 1, 3) if image.mode == "RGB" else (1, 0, 1)
    return Memory(rows, image.width, step, channel_step, channels, image.im)


@cache
def _row_table_offset() -> int | None:
    """Where Pillow's C structure keeps the address of its table of rows. The layout is private and may change, so it
    is found by searching a known image, and used only if all the fields around it have the expected values.
    """
    with suppress(Exception):
        known = np.zeros((0x13, 0x107), np.uint8)
        image = Image.fromarray(known)
        header = ctypes.string_at(_structure(image), HEADER_BYTES)
        start = header.index(struct.pack("@ii", *image.size)) + 8
        start += -start % 8
        palette, narrow, wide, table, _, _, pixel_size, line_size = struct.unpack_from("@6Qii", header, start)
        if (palette, narrow, wide, pixel_size, line_size) == (0, table, 0, 1, image.width) and table:
            rows = list((ctypes.c_int64 * 2).from_address(table))
            if rows == [known.ctypes.data, known.ctypes.data + image.width]:
                return start + 24
    return None
