"""The chunks of a PNG file."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ..settings import Size

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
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
