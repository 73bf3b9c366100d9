"""Find the true size of an image whose pixels are not square, such as a fax."""

import numpy as np
from PIL import ExifTags, Image, ImageFile

from ..base.errors import BadValue
from ..base.limits import check_page_size
from ..base.settings import Size
from .orientation import tiff_tags

RESOLUTION_KEYS = ("dpi", "resolution", "aspect")  # The last two have no unit, only a ratio.
PAPER_INCHES = (8.0, 8.8)  # across a sheet of A4, Letter or Legal, as fax machines scan it
PAPER_SHAPES = (1.15, 1.8)  # height over width


def square_size(image: Image.Image) -> Size:
    """The image's size once its pixels are square, checked against the limits. Needs only the header."""
    width, height = image.size
    key = next((key for key in RESOLUTION_KEYS if key in image.info), "")
    across, down = map(float, image.info[key]) if key and np.shape(image.info[key]) == (2,) else (1.0, 1.0)
    # No scanner is off by ten times. Such a ratio, like 0 or NaN, comes from a tag that was left unset.
    low, high = sorted((across, down))
    if width * height and 1.1 * low < high < 10 * low:
        if not isinstance(image, ImageFile.ImageFile):
            across, down = _true_resolution(image.size, across, down, key)
        elif tiff_tags(image).get(ExifTags.Base.ImageWidth, width) != width:
            across, down = down, across  # Pillow turns a TIFF by itself, but not its resolution.
        width, height = round(width * max(down / across, 1)), round(height * max(across / down, 1))
    check_page_size(width, height)
    return width, height


def _true_resolution(size: Size, across: float, down: float, key: str) -> tuple[float, float]:
    """Pillow keeps the resolution through `rotate` and `resize`. Pick the reading of it that gives a paper size."""
    width, height = size
    as_stored, turned, stretched = (across, down), (down, across), (max(across, down), max(across, down))

    def is_sheet(short: float, long: float) -> bool:
        return PAPER_SHAPES[0] <= long / short <= PAPER_SHAPES[1]

    for x, y in (as_stored, turned, stretched):
        short, long = sorted((width / x, height / y))
        if PAPER_INCHES[0] <= short <= PAPER_INCHES[1] and is_sheet(short, long):
            return x, y
    # It was scaled, so only its shape is left to go by.
    upright = [(x, y) for x, y in (as_stored, stretched) if is_sheet(width / x, height / y)]
    if len(upright) == 1:
        return upright[0]
    raise BadValue(
        f"says that its pixels are not square ({across:g}x{down:g} dpi), but its shape does not tell whether it has "
        "been stretched since; pass the file or the image straight from Image.open to have it corrected, or call "
        f"image.info.pop({key!r}) to use it as it is"
    )
