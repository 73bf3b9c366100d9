"""Pictures of pages with the regions that answers name."""

import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from ...base.errors import one_line
from ...pages.documents import Document, PageSource
from ...processing import DIVEdocProcessor

PREVIEW_EDGE = 4096  # Several pages are scaled down to fit.


def with_regions(
    processor: DIVEdocProcessor, page: Document, answers: Sequence[str], codec: Path | None
) -> Image.Image:
    size = page.page_size(0)
    regions = [region for answer in answers for region in processor.decode_regions(answer, size)]
    # A box within the first pixel cannot be seen, and `draw_regions` would take its corners for fractions of the page.
    regions = [region for region in regions if max(region.box) > 1]
    masks = None
    if any(region.seg for region in regions):
        try:
            masks = processor.decode_masks(regions, size, codec)
        except OSError as error:
            if codec:
                raise
            print(f"divedoc: drawing boxes only, since {one_line(error)}", file=sys.stderr)
    return processor.draw_regions(page, regions, masks)


def as_the_model_sees(processor: DIVEdocProcessor, page: PageSource) -> Image.Image:
    pixels = processor.image_processor(page, dtype="uint8", data_format="channels_last", random_padding=False)
    return Image.fromarray(pixels["pixel_values"][0])


def contact_sheet(pictures: Iterable[Image.Image], count: int) -> Image.Image:
    """The pictures in a grid that is about square."""
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    longest_edge = PREVIEW_EDGE // columns
    thumbnails = []
    for picture in pictures:
        picture.thumbnail((longest_edge, longest_edge))
        thumbnails.append(picture)
    width = max(picture.width for picture in thumbnails)
    height = max(picture.height for picture in thumbnails)
    sheet = Image.new("RGB", (width * columns, height * rows), "grey")
    for index, picture in enumerate(thumbnails):
        row, column = divmod(index, columns)
        sheet.paste(picture, (column * width, row * height))
    return sheet
