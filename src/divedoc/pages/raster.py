"""Decode image files through Pillow. A TIFF may hold many pages; any other file is one."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import BadValue
from ..limits import MAX_PAGE_PIXELS
from ..settings import Size
from .bitmap import Bitmap
from .sources import File
from .upright import decode, normalise, square_size

HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
THUMBNAIL_OR_MASK = 0b101  # bits of a TIFF frame's NewSubfileType

_decoding: dict[tuple[int, int], threading.Lock] = {}  # by process and image


class Raster:
    """An image file. Only its headers are read until a page is asked for."""

    def __init__(self, file: File, *, orient: bool) -> None:
        self.file, self.orient = file, orient
        with file.open() as stream, _readable():
            sizes = _page_sizes(_open(stream), stream)
        self.frames = list(sizes)
        self.count = len(sizes)
        self.size = max(sizes.values(), key=math.prod)

    def read(self, numbers: Iterable[int]) -> Iterator[Bitmap]:
        with self.file.open() as stream:
            with _readable():
                image = _open(stream)
            for number in numbers:
                with _readable():
                    if image.format == "TIFF":
                        image.seek(self.frames[number])
                yield read_image(image, orient=self.orient)


def read_image(image: Image.Image, *, orient: bool) -> Bitmap:
    """The page in the frame that an image stands on."""
    square_size(image)  # refuses it before it is decoded
    # Pillow decodes at first use, and two threads that do so to one image corrupt it.
    key = os.getpid(), id(image)
    try:
        with _decoding.setdefault(key, threading.Lock()), _readable():
            transpose = decode(image, orient=orient)
    finally:
        _decoding.pop(key, None)
    return normalise(image, transpose)


def _open(stream: BinaryIO) -> Image.Image:
    if stream.read(12)[4:].startswith(HEIF_BRANDS) and not _register_heif():
        raise ImportError("is a HEIC image, which needs pillow-heif: pip install pillow-heif")
    return Image.open(stream)


@cache
def _register_heif() -> bool:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


def _page_sizes(image: Any, stream: BinaryIO) -> dict[int, Size]:
    """The size of each frame that is a page."""
    first = {0: image.size}
    if image.format != "TIFF":
        return first
    sizes = {}
    for frame in range(image.n_frames):
        image.seek(frame)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & THUMBNAIL_OR_MASK:
            sizes[frame] = image.size
    # Pillow takes a directory that is cut short for the last one, and the later pages vanish. A whole one sets `next`.
    image.tag_v2.next = None
    stream.seek(image.tag_v2.offset)
    image.tag_v2.load(stream)
    if image.tag_v2.next is None:
        raise EOFError(f"it ends within the tags of page {image.tell()}")
    return sizes or first


@contextmanager
def _readable() -> Iterator[None]:
    """Turn whatever a decoder raises into a ValueError that gives the cause."""
    try:
        yield
    except MemoryError:
        raise
    except ImportError as error:
        raise BadValue(str(error)) from None
    except Image.DecompressionBombError as error:
        raise BadValue(
            f"is over the limit of {MAX_PAGE_PIXELS // 10**6} megapixels a page, or Pillow's own ({error}); "
            "scale it down"
        ) from None
    except UnidentifiedImageError:
        raise BadValue("is not an image or a PDF, or is truncated in its header; save it as PNG, JPEG or PDF") from None
    except Exception as error:  # Decoders raise OSError, SyntaxError, EOFError, struct.error and more.
        raise BadValue(
            f"is truncated or damaged, or was closed before it was read ({error}); save or open it again"
        ) from error
