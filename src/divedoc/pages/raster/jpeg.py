"""Tell a JPEG that lacks only its end mark from one that was cut short. libjpeg would fill that one up with grey."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import IO

from PIL import Image, ImageChops

MARKER = re.compile(rb"\xff([^\0\xff\xd0-\xd9])(..)", re.DOTALL)  # of a segment, with its length
START_OF_SCAN = b"\xda"
RESTARTS = [bytes([0xFF, code]) for code in range(0xD0, 0xD8)]


def without_end_mark(content: bytes, open_image: Callable[[IO[bytes]], Image.Image]) -> Image.Image | None:
    """The decoded image, if it is whole: then it makes no difference which bytes are put after it."""
    images = []
    for filler in (bytes(64), b"\xa5\x5a" * 32):
        ending = filler + filler.join(RESTARTS) + filler + b"\xff\xd9"
        images.append(open_image(io.BytesIO(content.removesuffix(b"\xff") + ending)))
        images[-1].load()
    is_whole = _finished_coefficients(content) == 64 * len(images[0].getbands())
    return images[0] if is_whole and not ImageChops.difference(*images).getbbox(alpha_only=False) else None


def _finished_coefficients(content: bytes) -> int:
    """How many of all channels' coefficients the scans bring to full precision. A progressive file needs many scans."""
    finished, position = set(), 0
    while marker := MARKER.search(content, position):
        position = marker.start(2) + max(int.from_bytes(marker[2], "big"), 2)
        if marker[1] == START_OF_SCAN and position <= len(content):
            *channels, first, last, precision = content[marker.end() + 1 : position]
            if not precision & 0x0F:
                finished |= {(channel, index) for channel in channels[::2] for index in range(first, last + 1)}
    return len(finished)
