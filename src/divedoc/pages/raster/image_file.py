"""Decode image files through Pillow, and say why where that fails."""

import io
import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from ...base.errors import BadValue, InputError
from ...base.limits import MAX_PAGE_PIXELS, check_page_size
from ...base.threads import hold_across_forks
from ...sources.source_file import File
from ..bitmap import SWAPS_AXES, Bitmap
from ..conversion import normalise
from ..orientation import (
    ORIENTATIONS,
    drop_xmp_orientation,
    pending_transpose,
    stored_size,
    tiff_tags,
    undoing_transpose,
)
from ..resolution import square_size
from ..streams import decode_whole_jpeg, ends_in_grey, with_true_height
from .png import PNG_SIGNATURE, check_pixel_data, decode_plain, png_header, without_bulky_metadata
from .tiff_support import check_compression, check_planes

# Not every format that Pillow knows: it hands EPS to Ghostscript, and some others open whatever they wrap.
FORMATS = (
    "PNG", "JPEG", "TIFF", "WEBP", "JPEG2000", "BMP", "GIF", "PPM", "HEIF", "AVIF", "PCX", "PSD", "QOI", "SGI", "SUN",
    "ICO", "DIB", "TGA",
)  # fmt: skip
HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
UNREAD_FORMATS = {
    rb"%!PS|\xc5\xd0\xd3\xc6": "PostScript or EPS",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "JPEG XL",
    rb"....ftypavi[fs]": "AVIF",
    rb"AT&TFORM": "DjVu",
    rb"\x97JB2": "JBIG2",
    rb"II\xbc": "JPEG XR",
    rb"\xff\xd8.*\xff[\xc1-\xc3]\0.[\x0c\x10]": "JPEG with more than 8 bits a sample",
    rb"\xff\xd8.*\xff\xf7\0": "JPEG-LS",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "an Office or ZIP format",
    rb"\s*<.*svg": "SVG",
}
# Pillow refuses twice as many pixels as its limit says, which by default is under ours.
PILLOW_DEFAULT_LIMIT, RAISED_LIMIT = 89_478_485, MAX_PAGE_PIXELS // 2

_raising_limit = threading.Lock()
hold_across_forks(_raising_limit)
_decoding: dict[tuple[int, int], threading.Lock] = {}  # by process and image


class Raster:
    """An image file of one page. Of an animation, that is the first frame."""

    count = 1

    def __init__(self, file: File, head: bytes, *, orient: bool) -> None:
        self.file, self.orient = file, orient
        self.is_png = head.startswith(PNG_SIGNATURE)
        with file.open() as stream, readable():
            self.size = png_header(head)[:2] if self.is_png else open_image(stream).size
        check_page_size(*self.size)

    def read(self, number: int) -> Bitmap:
        with self.file.open() as stream, readable():
            if not self.is_png:
                return read_image(open_image(stream), orient=self.orient)
            content = without_bulky_metadata(stream.read())
            image = open_image(io.BytesIO(content))
            size, pixels = square_size(image), decode_plain(content, image)
            if pixels is None:
                return read_image(image, orient=self.orient)
        if size == image.size and image.mode != "RGBA":
            return Bitmap(pixels)
        return normalise(Image.fromarray(pixels[..., 0] if image.mode == "L" else pixels), size, None)


def read_image(image: Image.Image, *, orient: bool) -> Bitmap:
    """The page in an image's current frame."""
    # Pillow decodes at first use, and two threads that do so to one image corrupt it.
    key = os.getpid(), id(image)
    try:
        with _decoding.setdefault(key, threading.Lock()), readable(image):
            if (stream := _stream(image, "JPEG")) and with_true_height(stream) is not stream:
                image = open_image(stream)
            drop_xmp_orientation(image)
            size = square_size(image)  # This checks the limits before anything is decoded.
            image = _loaded(image)
            transpose = pending_transpose(image) if orient else undoing_transpose(image)
    finally:
        _decoding.pop(key, None)
    return normalise(image, size, transpose)


def open_image(stream: IO[bytes]) -> Image.Image:
    stream.seek(0)
    head = stream.read(2**16)
    if head.startswith(b"\xff\xd8"):
        stream = with_true_height(stream)
    if head[4:].startswith(HEIF_BRANDS) and "HEIF" not in Image.OPEN:
        try:
            from pillow_heif import register_heif_opener
        except ImportError:
            raise BadValue("is a HEIC image, which needs pillow-heif: pip install pillow-heif") from None
        register_heif_opener()
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    try:
        return Image.open(stream, formats=formats)
    except UnidentifiedImageError:
        for signature, name in UNREAD_FORMATS.items():
            if re.match(signature, head, re.DOTALL):
                raise BadValue(f"is in {name}, which is not read here; convert it to PNG or PDF") from None
        raise
    except Image.DecompressionBombError:
        if _program_has_own_limit():
            raise
    with _raising_limit:  # Pillow has one limit for the whole process, so it is raised only while the header is read.
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, RAISED_LIMIT
        try:
            return Image.open(stream, formats=formats)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _program_has_own_limit() -> bool:
    return Image.MAX_IMAGE_PIXELS not in (PILLOW_DEFAULT_LIMIT, RAISED_LIMIT)


def _loaded(image: Image.Image) -> Image.Image:
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tile:
        _load_tiff(image)
    if stream := _stream(image, "PNG"):
        check_pixel_data(stream.read())
    jpeg = stream.read() if (stream := _stream(image, "JPEG")) else b""  # Loading may close the file.
    try:
        image.load()
    except OSError:
        if jpeg and (whole := decode_whole_jpeg(jpeg, open_image)):
            return whole
        raise
    if jpeg and ends_in_grey(image) and not decode_whole_jpeg(jpeg, open_image):
        raise OSError("its data ends before its last row")
    return image


def _stream(image: Image.Image, file_format: str) -> IO[bytes] | None:
    """The rewound file of an image in this format that is not decoded yet. A pickled image has no such attributes."""
    if not getattr(image, "tile", None) or image.format != file_format or not (stream := getattr(image, "fp", None)):
        return None
    stream.seek(0)
    return stream


def _load_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow turns a TIFF while it loads it. Work around two faults that it has then."""
    check_planes(image)
    name = image.filename
    if ORIENTATIONS.get(image.tag_v2.get(ExifTags.Base.Orientation, 1)) in SWAPS_AXES:
        image.filename = ""  # Given a name, it maps an uncompressed file at its turned size, which scrambles it.
    if math.prod(image.size) > PILLOW_DEFAULT_LIMIT and not _program_has_own_limit():  # Pillow checks its limit again.
        image.im = Image.new(image.mode, stored_size(image.tag_v2), None).im
    try:
        image.load()
    finally:
        image.filename = name


@contextmanager
def readable(image: Image.Image | None = None) -> Iterator[None]:
    """Turn whatever a decoder raises into an error that gives the cause."""
    try:
        yield
    except MemoryError, InputError:
        raise
    except Image.DecompressionBombError as error:
        raise BadValue(
            f"is over the limit of {MAX_PAGE_PIXELS // 10**6} megapixels a page, or Pillow's own ({error}); "
            "scale it down"
        ) from None
    except UnidentifiedImageError:
        raise BadValue("is not an image or a PDF, or is truncated in its header; save it as PNG, JPEG or PDF") from None
    except Exception as error:  # Decoders raise OSError, SyntaxError, EOFError, struct.error and more.
        check_compression(tiff_tags(image))
        raise BadValue(
            f"is truncated or damaged, or was closed before it was read ({error}); save or open it again"
        ) from error
