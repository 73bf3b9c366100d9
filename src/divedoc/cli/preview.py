"""A picture of what the model will see."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from ..boxes import PointMap, map_box
from ..pages.documents import Document
from ..pixels.plan import plan_page
from ..processing import DIVEdocProcessor
from ..tasks.regions import Region

PREVIEW_EDGE = 4096  # Several pages are scaled down to fit.
REGION_COLOUR = "#e0202a"


def contact_sheet(
    processor: DIVEdocProcessor, rows: Sequence[Sequence[Document]], answers: Sequence[str]
) -> Image.Image:
    """Every page as the model sees it. An answer's regions are drawn on the first page of its row."""
    shown: dict[int, tuple[Document, list[str]]] = {}
    for documents, answer in zip(rows, answers, strict=True):
        for document in documents:
            shown.setdefault(id(document), (document, []))
        shown[id(documents[0])][1].append(answer)
    pages = [
        (document[n : n + 1], texts if n == 0 else [])
        for document, texts in shown.values()
        for n in range(len(document))
    ]
    settings = processor.image_processor.settings(random_padding=False)
    columns = math.ceil(math.sqrt(len(pages)))
    cell = [min(edge, edge * PREVIEW_EDGE // (columns * max(settings.size))) for edge in settings.size]
    sheet = Image.new("RGB", (cell[0] * columns, cell[1] * math.ceil(len(pages) / columns)), "grey")
    for index, (page, texts) in enumerate(pages):
        pixels = processor.image_processor(page, dtype="uint8", data_format="channels_last", random_padding=False)
        canvas = Image.fromarray(pixels["pixel_values"][0])
        if any(texts):
            size = page[0].size
            regions = [region for text in texts for region in processor.decode_regions(text, size)]
            _draw_regions(canvas, regions, plan_page(size, settings).to_canvas)
        canvas.thumbnail((cell[0], cell[1]))
        sheet.paste(canvas, (index % columns * cell[0], index // columns * cell[1]))
    return sheet


def _draw_regions(canvas: Image.Image, regions: Sequence[Region], to_canvas: PointMap) -> None:
    draw, unit = ImageDraw.Draw(canvas), max(1, canvas.width // 400)
    for region in regions:
        x0, y0, x1, y1 = map_box(region.box, to_canvas)
        box = (x0 * canvas.width, y0 * canvas.height, x1 * canvas.width, y1 * canvas.height)
        draw.rectangle(box, outline=REGION_COLOUR, width=unit)
        draw.text((box[0], max(0, box[1] - 10 * unit)), region.label, REGION_COLOUR, ImageFont.load_default(8 * unit))
