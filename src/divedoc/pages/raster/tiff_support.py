"""Tell a TIFF that no decoder here reads from a damaged one."""

from collections.abc import Mapping
from typing import Any

from PIL import ExifTags, TiffImagePlugin

from ...base.errors import BadValue

# None, the fax codes, LZW, JPEG, Deflate and PackBits: every build of Pillow reads these.
ALWAYS_READ = {1, 2, 3, 4, 5, 7, 8, 32773, 32946}
NAMES = {
    6: "old-style JPEG", 9: "JBIG", 10: "JBIG", 33003: "JPEG 2000", 33005: "JPEG 2000", 34661: "JBIG",
    34712: "JPEG 2000", 34715: "JBIG2", 34887: "LERC", 34925: "LZMA", 50000: "Zstandard", 50001: "WebP",
    50002: "JPEG XL", 52546: "JPEG XL",
}  # fmt: skip
CONVERT = "convert it, as with `magick in.tif -compress lzw -depth 8 out.tif`, or export it as PNG or PDF"


def check_compression(tags: Mapping[int, Any]) -> None:
    """For a page that has failed to decode: blame its compression if that is a rare one."""
    code = tags.get(ExifTags.Base.Compression, 1)
    if code not in ALWAYS_READ:
        name = NAMES.get(code, "an unknown")
        raise BadValue(f"uses {name} compression (TIFF code {code}), which this Pillow cannot decode; {CONVERT}")


def check_planes(image: TiffImagePlugin.TiffImageFile) -> None:
    """Before 13.1, Pillow takes any uncompressed plane for plain bytes, and so scrambles or inverts the others."""
    tags, (codec, _, _, layout) = image.tag_v2, image.tile[0]
    if tags.get(ExifTags.Base.PlanarConfiguration) != 2 or codec != "raw" or ";" in str(layout):
        return
    is_inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    is_reversed = tags.get(ExifTags.Base.FillOrder) == 2
    if is_inverted or is_reversed or tags.get(ExifTags.Base.BitsPerSample, (1,))[0] not in (1, 8, 32):
        raise BadValue(f"has uncompressed planes that this Pillow misreads; install Pillow 13.1 or later, or {CONVERT}")
