"""PNG files: their chunks, a check of their pixel data, and a faster decoder for the plain ones."""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from ...base.threads import active_threads, for_each
from ..streams import inflated_size

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
EXIF_KEYS = (b"exif\0", b"Raw profile type exif\0")
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# The first column and row of each pass over an interlaced image, and its steps across and down.
PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
# Colour types at 8 bits, by Pillow's mode. With any other, and with interlacing, Pillow is as fast or faster.
FAST_MODES = {"L": "mono", "RGB": "rgb", "RGBA": "rgba"}
MOST_THREADS = 2  # kornia-rs is faster than Pillow, but holds the interpreter's lock.
PILLOW_ONLY = {"transparency", "exif", "Raw profile type exif"}  # keys of `Image.info` that change the page
# After the pixels, Pillow might find more to read: an orientation, another frame or a fault.
PLAIN_CHUNKS = re.compile(rb"IHDR(?:(?!IHDR|IDAT|.cTL|fdAT)....)*(?:IDAT)+(?:tIME)?IEND", re.DOTALL)


class Header(NamedTuple):
    width: int
    height: int
    bit_depth: int
    colour_type: int
    is_interlaced: bool


def png_header(content: bytes) -> Header:
    if content[12:16] != b"IHDR":
        raise SyntaxError("it does not begin with its header")
    return Header(*struct.unpack_from(">IIBBxx?", content, 16))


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


def check_pixel_data(content: bytes) -> None:
    """kornia-rs skips the stream's checksum. Pillow often does too, and leaves rows that are missing black."""
    header, needed = png_header(content), 0
    for left, top, across, down in PASSES if header.is_interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(left, header.width, across)):
            row_bytes = 1 + math.ceil(columns * CHANNELS[header.colour_type] * header.bit_depth / 8)
            needed += row_bytes * len(range(top, header.height, down))
    chunks = [chunk for kind, chunk in png_chunks(content) if kind == b"IDAT"]
    packed = b"".join(chunk[8 : 8 + int.from_bytes(chunk[:4], "big")] for chunk in chunks)
    size, has_checksum = inflated_size(packed, 2 * needed)
    if size < needed or not has_checksum:
        raise SyntaxError("its pixel data is too short, or does not match its checksum")


def decode_plain(content: bytes, image: Image.Image) -> np.ndarray | None:
    """The pixels by kornia-rs, where Pillow is sure to give the same. Any doubt, and any failure, is left to Pillow."""
    header, kinds = png_header(content), b"".join(kind for kind, _ in png_chunks(content))
    has_plain_pixels = image.mode in FAST_MODES and header.bit_depth == 8 and not header.is_interlaced
    has_plain_chunks = PLAIN_CHUNKS.fullmatch(kinds) and PILLOW_ONLY.isdisjoint(image.info)
    if not has_plain_pixels or not has_plain_chunks or active_threads() > MOST_THREADS:
        return None
    try:
        from kornia_rs import io

        shape, mode, decoded = (header.height, header.width), FAST_MODES[image.mode], []
        # The check comes first, since it releases the interpreter's lock. So the two can run side by side.
        jobs = [lambda: check_pixel_data(content), lambda: decoded.append(io.decode_image_png_u8(content, shape, mode))]
        for_each(jobs, lambda job: job(), torch.get_num_threads() // active_threads())
        return decoded[0]
    except Exception:
        return None
