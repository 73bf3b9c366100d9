"""Tell whole pixel data from data that is cut short or damaged, which decoders fill up without a word."""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:  # A PDF's helper process seldom needs Pillow.
    from PIL.Image import Image

INFLATE_STEP = 2**19  # bytes, which stay in the processor's cache
MARKER = re.compile(rb"\xff([^\0\xff\xd0-\xd9])(..)", re.DOTALL)  # of a JPEG segment, with its length
SCAN_END = re.compile(rb"\xff[^\0\xff\xd0-\xd7]")  # any marker but a restart
FRAME_MARKERS, SCAN_MARKER, END_MARK = b"\xc0\xc1\xc2", 0xDA, b"\xff\xd9"
RESTARTS = [bytes([0xFF, code]) for code in range(0xD0, 0xD8)]
HEIGHT_AT_END = re.compile(rb"\xff\xdc\0\x04(..)\xff+\xd9", re.DOTALL)  # a DNL segment


def inflated_size(packed: bytes, most: int) -> tuple[int, bool]:
    """The bytes in a zlib stream, counted up to about `most`, and whether it ended in its checksum. Damage gives 0."""
    try:
        from deflate import zlib_decompress

        return len(zlib_decompress(packed, most)), True
    except Exception:  # libdeflate is several times as fast as zlib, but it is optional, and takes only whole streams.
        pass
    stream, source, size = zlib.decompressobj(), io.BytesIO(packed), 0
    try:
        while not stream.eof and size <= most:
            piece = stream.unconsumed_tail or source.read(INFLATE_STEP // 8)
            inflated = stream.decompress(piece, INFLATE_STEP)
            if not piece and not inflated:
                break
            size += len(inflated)
    except zlib.error:
        return 0, False
    return size, stream.eof


def is_regular_jpeg(content: bytes) -> bool:
    """Whether its scans have only tables between them, and the end mark after them."""
    markers = bytes(marker for marker, _, _ in _segments(content))
    has_only_scans = re.fullmatch(rb"[^\xda]*\xda[\xc4\xda\xdd]*", markers)
    return bool(has_only_scans) and content.rstrip(b"\0\r\n ").endswith(END_MARK)


def ends_in_grey(image: Image) -> bool:
    """libjpeg fills the rest of an image with middle grey where a marker ends its data early."""
    return set(image.crop((image.width - 1, image.height - 1, *image.size)).tobytes()[:3]) <= {127, 128}


def decode_whole_jpeg(content: bytes, open_image: Callable[[IO[bytes]], Image]) -> Image | None:
    """The image, if all its data is there: then it makes no difference which bytes are put in place of its end mark."""
    last_scan = max((end for marker, _, end in _segments(content) if marker == SCAN_MARKER), default=len(content))
    scan_end = SCAN_END.search(content, last_scan)
    data = content[: scan_end.start()] if scan_end else content
    images = []
    for filler in (bytes(64), b"\xa5\x5a" * 32):
        ending = filler + filler.join(RESTARTS) + filler + END_MARK
        images.append(open_image(io.BytesIO(data.rstrip(b"\xff") + ending)))
    is_alike = images[0].tobytes() == images[1].tobytes()
    return images[0] if is_alike and _finished_coefficients(content) >= 64 * len(images[0].getbands()) else None


def with_true_height(stream: IO[bytes]) -> IO[bytes]:
    """A sheet feeder may state a JPEG's height after its data, where libjpeg ignores it. Move that into the header."""
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - 4096))
    stated = HEIGHT_AT_END.search(stream.read())
    stream.seek(0)
    if not stated:
        return stream
    content = stream.read().replace(stated[0], END_MARK)
    frame = next((start for marker, start, _ in _segments(content) if marker in FRAME_MARKERS), len(content))
    return io.BytesIO(content[: frame + 1] + stated[1] + content[frame + 3 :])


def _finished_coefficients(content: bytes) -> int:
    """How many of all channels' coefficients the scans bring to full precision. A progressive file needs many scans."""
    finished = set()
    for marker, start, end in _segments(content):
        if marker == SCAN_MARKER and end <= len(content):
            *channels, first, last, precision = content[start + 1 : end]
            if not precision & 0x0F:
                finished |= {(channel, index) for channel in channels[::2] for index in range(first, last + 1)}
    return len(finished)


def _segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Each JPEG segment's marker, and where its body starts and ends."""
    end = 0
    while match := MARKER.search(content, end):
        end = match.start(2) + max(int.from_bytes(match[2], "big"), 2)
        yield match[1][0], match.end(), end


def is_cut_jbig2(content: bytes) -> bool:
    """Whether a segment states a length that runs past the end."""
    position = 0
    while len(header := content[position : position + 6]) == 6:
        number, flags, references = int.from_bytes(header[:4], "big"), header[4], header[5] >> 5
        reference_bytes = 1 if number <= 256 else 2 if number <= 65536 else 4
        page_bytes = 4 if flags & 0x40 else 1
        position += 6 + references * reference_bytes + page_bytes
        length = content[position : position + 4]
        if references == 7 or length in (b"", b"\xff" * 4):  # Two rare forms, and padding, are left to the decoder.
            return False
        position += 4 + int.from_bytes(length, "big")
    return position > len(content)
