"""Draw regions on their page."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..base.boxes import map_box
from ..base.errors import BadValue, counted
from ..base.settings import Size
from .loc_tokens import Region
from .masks import Mask, as_booleans

# Dark enough to show on paper, and to carry white letters.
COLOURS = ("#d81e28", "#1460c8", "#14823c", "#8c32b4", "#c85a00", "#007882", "#be1478", "#645a14")
MASK_OPACITY = 90
LONGEST_LABEL = 60


def draw_regions(page: Image.Image, size: Size, regions: Sequence[Region], masks: Iterable[Mask] | None) -> Image.Image:
    """Draw on `page` itself. `size` is its width and height in the units of the boxes."""
    labels = {label: index for index, label in enumerate(dict.fromkeys(region.label for region in regions))}
    colours = [COLOURS[labels[region.label] % len(COLOURS)] for region in regions]
    if masks is not None:
        masks = list(masks)
        if len(masks) != len(regions):
            raise BadValue(
                f"has {counted(len(regions), 'region')} but {counted(len(masks), 'mask')}; pass one for each"
            )
        for index, (mask, colour) in enumerate(zip(masks, colours, strict=True)):
            _tint(page, as_booleans(mask, f"region {index}"), colour, index)
    # Lines and letters grow with the page, so that they stay legible when the picture is fitted to a screen.
    reference = min(max(page.size), 1.5 * min(page.size))
    draw, line, font = ImageDraw.Draw(page), max(1, round(reference / 500)), _font(max(10, round(reference / 60)))
    boxes = [
        map_box(region.box, lambda x, y: (x * page.width / size[0], y * page.height / size[1])) for region in regions
    ]
    for (x0, y0, x1, y1), colour in zip(boxes, colours, strict=True):
        draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=line)
    tags: dict[str, Image.Image] = {}
    # Labels come last, so that no line crosses one.
    for (x0, y0, _, y1), colour, region in zip(boxes, colours, regions, strict=True):
        if region.label:
            tag = tags[region.label] = tags.get(region.label) or _tag(region.label, colour, font, line + 1)
            fits_above, fits_below = y0 >= tag.height, y1 + tag.height <= page.height
            top = y0 - tag.height if fits_above else y1 if fits_below else max(y0, 0)
            page.paste(tag, (round(max(min(x0, page.width - tag.width), 0)), round(top)))
    return page


def _tint(page: Image.Image, mask: np.ndarray, colour: str, index: int) -> None:
    """A mask may have another scale than the picture, as one in a PDF page's points has."""
    scaled_width = mask.shape[1] * page.height / mask.shape[0] if mask.ndim == 2 else math.nan
    if not math.isclose(scaled_width, page.width, rel_tol=0.02, abs_tol=1):
        raise BadValue(
            f"has a mask of shape {mask.shape} on region {index}, "
            f"but the page's height and width are {page.size[::-1]}; pass one that covers it"
        )
    image = Image.fromarray(np.ascontiguousarray(mask).view(np.uint8))
    if image.size != page.size:
        image = image.resize(page.size, Image.Resampling.NEAREST)
    if box := image.getbbox():
        page.paste(colour, box, image.crop(box).point([0] + [MASK_OPACITY] * 255))


def _tag(label: str, colour: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, margin: int) -> Image.Image:
    text = " ".join(label.split())
    text = text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 3] + "..."
    _, top, _, bottom = map(int, font.getbbox(text + "Ág"))
    width = round(font.getlength(text))
    tag = Image.new("RGB", (width + 2 * margin, bottom - top + margin), colour)
    ImageDraw.Draw(tag).text((margin, margin // 2 - top), text, "white", font)
    return tag


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has little beyond ASCII, so one of the system's comes first."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
