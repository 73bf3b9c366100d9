"""Cut a very long page into overlapping parts, which stay legible on the canvas."""

import math
import re
from dataclasses import replace

from ..base.errors import naming
from ..base.settings import Settings, Size
from ..batches.call import Call
from ..pages.bitmap import Bitmap
from ..pages.documents import Document, Page
from ..pixels.plan import plan_page
from ..regions.loc_tokens import decode_regions, region_plan, regions_text

LONG_RATIO = 5  # A page is cut if it is longer than this, and the canvas would shrink it below LEAST_SCALE.
LEAST_SCALE = 0.5
OVERLAP = 0.2  # Anything shorter than this share of a part is whole in one of them.
PIXELS_PER_POINT = 2  # A PDF page has no size in pixels, so it counts as a scan at 144 dpi.
BOX_TOKENS = re.compile(r"(?:<loc\d{4}>){4}")

Crop = tuple[int, int, int, int]  # left, top, right, bottom


class Part:
    """A decoded page, or a stretch of one. It is the decoder of its own `page`."""

    count = 1

    def __init__(self, name: str, whole: Bitmap, crop: Crop) -> None:
        self.name, self.whole, self.crop = name, whole, crop
        self.size = crop[2] - crop[0], crop[3] - crop[1]

    def page(self) -> Page:
        return Page(self.name, self, 0)

    def read(self, number: int) -> Bitmap:
        if self.size == self.whole.size:
            return self.whole
        return replace(self.whole, pixels=self.whole.crop(self.crop), transpose=None)

    def on_page(self, answer: str, call: Call) -> str:
        """The answer, with its boxes moved from this part's frame into the whole page's."""
        if self.size == self.whole.size:
            return answer
        own, whole = (region_plan(size, call.region_frame, call.settings) for size in (self.size, self.whole.size))

        def moved(tokens: re.Match[str]) -> str:
            regions = decode_regions(tokens[0], own.to_page, own.page, [call.prompt_format.vocabulary.eos])
            return regions_text(regions, lambda x, y: whole.to_canvas(x + self.crop[0], y + self.crop[1])) or tokens[0]

        return BOX_TOKENS.sub(moved, answer)


def decode_parts(document: Document, settings: Settings, *, split: bool) -> list[Part]:
    """Decode a single page. Unless it is very long, it is its only part."""
    (page,) = document.pages()
    bitmap = page.decode()
    (width, height), spans = bitmap.size, [(0.0, 1.0)]
    if split and max(width, height) > LONG_RATIO * min(width, height):
        scale = PIXELS_PER_POINT * max(document.page_size(0)) / max(width, height) if document.is_pdf else 1
        with naming(page.name):
            spans = part_spans((math.ceil(width * scale), math.ceil(height * scale)), settings)
    edges = [(round(start * max(width, height)), round(stop * max(width, height))) for start, stop in spans]
    crops = [(0, start, width, stop) if height > width else (start, 0, stop, height) for start, stop in edges]
    return [Part(page.name, bitmap, crop) for crop in crops]


def part_spans(size: Size, settings: Settings) -> list[tuple[float, float]]:
    """Where each part starts and stops, in fractions of the page's long edge. A part fills the canvas's length.

    >>> len(part_spans((1080, 30_000), Settings())), part_spans((1700, 2200), Settings())
    (19, [(0.0, 1.0)])
    """
    long, short, plan = max(size), min(size), plan_page(size, settings)
    axis = int((size[1] > size[0]) != plan.rotate)  # the canvas's axis that the long edge lies along
    share = plan.canvas[axis] * max(short / plan.canvas[1 - axis], 1) / long
    if long <= LONG_RATIO * short or plan.size[axis] >= LEAST_SCALE * long or share >= 1:
        return [(0.0, 1.0)]
    steps = math.ceil((1 - share) / (share * (1 - OVERLAP)))
    starts = [(1 - share) * step / steps for step in range(steps + 1)]
    return [(start, start + share) for start in starts]
