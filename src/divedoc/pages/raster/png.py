"""PNG files: their chunks, and a faster decoder for the plain ones."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from ...base.settings import Size
from ...base.threads import active_threads

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
# Colour types at 8 bits, by Pillow's mode. With any other, and with interlacing, Pillow is as fast or faster.
FAST_MODES = {"L": "mono", "RGB": "rgb", "RGBA": "rgba"}
MOST_THREADS = 2  # kornia-rs is 1.5 to 3 times as fast, by Pillow's version, but holds the interpreter's lock.
EXIF_KEYS = (b"exif\0", b"Raw profile type exif\0")


def png_size(head: bytes) -> Size:
    kind, width, height = struct.unpack_from(">4sII", head, 12)
    if kind != b"IHDR":
        raise SyntaxError("it does not begin with its header")
    return width, height


def png_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's type, and all its bytes from its length to its checksum. The last may be cut short."""
    position, view = len(PNG_SIGNATURE), memoryview(content)
    while position < len(content):
        end = position + 12 + int.from_bytes(view[position : position + 4], "big")
        kind = content[position + 4 : position + 8]
        yield kind, view[position:end]
        position = len(content) if kind == b"IEND" or not kind.isalpha() else end


def without_bulky_metadata(content: bytes) -> bytes:
    """Leave out the texts and the colour profile. They change no pixel, and Pillow refuses any over 1 MB."""
    chunks = list(png_chunks(content))
    kept = [chunk for kind, chunk in chunks if kind not in METADATA or bytes(chunk[8:40]).startswith(EXIF_KEYS)]
    return content if len(kept) == len(chunks) else b"".join([PNG_SIGNATURE, *kept])


def decode_plain(content: bytes, header: Image.Image) -> np.ndarray | None:
    """The pixels by kornia-rs, where Pillow is sure to give the same. Any doubt, and any failure, is left to Pillow."""
    depth, _, _, _, interlaced = content[24:29]
    if (
        header.mode not in FAST_MODES
        or depth != 8
        or interlaced
        or "transparency" in header.info
        or active_threads() > MOST_THREADS
    ):
        return None
    kinds = b"".join(kind for kind, _ in png_chunks(content))
    # After the pixels, Pillow would find more to read: an orientation, another frame or a fault.
    if (
        not re.fullmatch(rb"IHDR(?:(?!IHDR|IDAT|.cTL|fdAT)....)*(?:IDAT)+(?:tIME)?IEND", kinds, re.DOTALL)
        or not _kornia()
    ):
        return None
    try:
        return _kornia().decode_image_png_u8(content, header.size[::-1], FAST_MODES[header.mode])
    except Exception:
        return None


def check_pixel_chunks(content: bytes) -> None:
    """Pillow skips their checksums, and would read a damaged page without a word."""
    chunks = [chunk for kind, chunk in png_chunks(content) if kind == b"IDAT"]
    if all(map(_is_intact, chunks)):
        return
    stream, packed = zlib.decompressobj(), b"".join(chunk[8 : 8 + int.from_bytes(chunk[:4], "big")] for chunk in chunks)
    while not stream.eof and stream.decompress(packed, 2**24):  # It raises where its own checksum is wrong too.
        packed = stream.unconsumed_tail
    if not stream.eof:
        raise SyntaxError("its pixel data does not match its checksum")


def _is_intact(chunk: memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]).to_bytes(4, "big") == chunk[-4:]


@cache
def _kornia() -> Any:
    try:
        from kornia_rs import io as decoders
    except ImportError:
        return None
    return decoders
