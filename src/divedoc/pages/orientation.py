"""The turn that sets a page upright, from its EXIF or TIFF orientation."""

import math
import os
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin

from ..base.settings import Size
from .bitmap import SWAPS_AXES, Transpose

ORIENTATIONS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
# The other transposes are their own inverses.
INVERSES = {Transpose.ROTATE_90: Transpose.ROTATE_270, Transpose.ROTATE_270: Transpose.ROTATE_90}
ORIENTATION = ExifTags.Base.Orientation


def tiff_tags(image: Image.Image | None) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def stored_size(tags: Mapping[int, Any]) -> Size:
    return int(tags[ExifTags.Base.ImageWidth]), int(tags[ExifTags.Base.ImageLength])


def drop_xmp_orientation(image: Image.Image) -> None:
    """Keep Pillow from turning a TIFF that it has yet to load by an orientation that only XMP holds."""
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tile and ORIENTATION not in image.tag_v2:
        image.getexif().pop(ORIENTATION, None)
        image._size = stored_size(image.tag_v2)  # From 13.1 on, it reports the turned size beforehand.


def pending_transpose(image: Image.Image) -> Transpose | None:
    """The transpose that a loaded image still needs to be upright."""
    if tiff_tags(image):  # Pillow has turned it while loading.
        return None
    try:
        exif = image.getexif()
        transpose = ORIENTATIONS.get(exif.get(ORIENTATION, 1))
        if transpose is None or _is_only_in_xmp(image) or (transpose in SWAPS_AXES and _is_turned(image, exif)):
            return None
    except SyntaxError, ValueError, TypeError, struct.error:  # Viewers show a page with broken EXIF as it is stored.
        return None
    return transpose


def undoing_transpose(image: Image.Image) -> Transpose | None:
    """The transpose that gives a loaded TIFF back as stored. Pillow has dropped its tag, so that is read again."""
    has_tags = tiff_tags(image)  # A pickled image has none.
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not has_tags or ORIENTATION not in image.tag_v2.tagtype:
        return None
    with ExitStack() as stack:
        stream = getattr(image, "_fp", None)
        if image.filename or stream is None:
            stream = stack.enter_context(Path(os.fsdecode(image.filename)).open("rb"))
        stream.seek(0)
        header = stream.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if b"+" in header[:4] else header[:8])
        stream.seek(image.tag_v2.offset or 0)
        tags.load(stream)
    transpose = ORIENTATIONS.get(tags.get(ORIENTATION, 1))
    return None if transpose is None else INVERSES.get(transpose, transpose)


def _is_only_in_xmp(image: Image.Image) -> bool:
    """Some versions of Pillow copy an orientation from XMP into the EXIF data. Browsers ignore it there."""

    def orientation_in(*keys: str) -> object:
        probe = Image.Image()
        probe.info = {key: image.info[key] for key in keys if key in image.info}
        return probe.getexif().get(ORIENTATION)

    in_xmp = orientation_in("xmp", "XML:com.adobe.xmp")
    return in_xmp == image.getexif()[ORIENTATION] and orientation_in("exif", "Raw profile type exif") is None


def _is_turned(image: Image.Image, exif: Image.Exif) -> bool:
    """Whether its shape is the camera's with the edges swapped: someone has turned it, and the tag was left behind."""
    details = exif.get_ifd(ExifTags.IFD.Exif)
    width = details.get(ExifTags.Base.ExifImageWidth) or exif.get(ExifTags.Base.ImageWidth)
    height = details.get(ExifTags.Base.ExifImageHeight) or exif.get(ExifTags.Base.ImageLength)
    if not isinstance(width, int) or not isinstance(height, int) or not width * height:
        return False
    has_other_long_edge = (image.width - image.height) * (width - height) < 0
    return has_other_long_edge and math.isclose(image.width / image.height, height / width, rel_tol=0.01)
