"""Pictures of pages with the regions that answers name."""

from __future__ import annotations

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
    regions = [
        region for region in regions if max(region.box) > 1
    ]  # Less would pass for fractions, and cannot be seen.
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
    columns, small = math.ceil(math.sqrt(count)), []
    for picture in pictures:
        picture.thumbnail((PREVIEW_EDGE // columns,) * 2)
        small.append(picture)
    width, height = max(picture.width for picture in small), max(picture.height for picture in small)
    sheet = Image.new("RGB", (width * columns, height * math.ceil(count / columns)), "grey")
    for index, picture in enumerate(small):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    return sheet
