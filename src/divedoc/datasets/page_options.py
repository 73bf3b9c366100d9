"""What a collator may do with each row's pages, whatever the task: augment them, pad them, and locate them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from transformers import BatchFeature

from ..base.errors import BadValue, each_row, naming
from ..base.limits import check_count
from ..base.tensors import as_array
from ..batches.batch import BatchRow
from ..batches.call import Call
from ..pages.documents import Page, PageSource, open_document
from ..tokens.segments import as_kind

Transform = Callable[[Image.Image], PageSource]


@dataclass(frozen=True)
class PageOptions:
    max_pages: int | None = None
    transform: Transform | None = None
    return_positions: bool = False

    def __post_init__(self) -> None:
        if self.max_pages is not None:
            check_count("max_pages", self.max_pages)

    def apply(self, rows: Sequence[BatchRow], call: Call) -> list[BatchRow]:
        """The transform runs here, in order and on the caller's thread, so that a seeded augmentation repeats."""
        filled = each_row(self._filled, rows)
        return [replace(row, pages=[page and self._transformed(page, call) for page in row.pages]) for row in filled]

    def add_tensors(self, batch: BatchFeature, rows: Sequence[BatchRow], call: Call) -> None:
        is_real = np.array([page is not None for row in rows for page in row.pages], bool)
        if self.max_pages:
            batch["page_mask"] = as_kind(is_real.reshape(-1, self.max_pages), call.options)
        if self.return_positions:
            length, image_id = call.prompt_format.page_length, call.prompt_format.vocabulary.image_id
            positions = np.full((len(is_real), length, 2), -1)
            positions[is_real] = token_positions(as_array(batch["input_ids"]) == image_id, length)
            batch["page_positions"] = as_kind(positions, call.options)

    def _filled(self, row: BatchRow) -> BatchRow:
        missing = self.max_pages - len(row.pages) if self.max_pages else 0
        if missing < 0:
            raise BadValue(f"has {len(row.pages)} pages, over max_pages={self.max_pages}; raise it, or split the row")
        return replace(row, pages=[*row.pages, *[None] * missing])

    def _transformed(self, page: Page, call: Call) -> Page:
        if self.transform is None:
            return page
        result = self.transform(page.decode().to_image())
        with naming(f"{page.name}, once transformed"):
            pages = open_document(result, call.settings, call.access).pages()
            if len(pages) != 1:
                raise BadValue(f"is {len(pages)} pages; have the hook return one image or array")
        return replace(pages[0], name=page.name)


def token_positions(mask: np.ndarray, length: int) -> np.ndarray:
    """(runs, length, 2): the row and position of each marked token. Torch's `nonzero` would hang after a fork."""
    return np.ascontiguousarray(np.argwhere(mask)).reshape(-1, length, 2)
