"""From examples to tensors: `batch_rows` opens pages and tokenises text, and `make_batch` stacks both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from PIL.TiffImagePlugin import TiffImageFile
from transformers import BatchFeature

from ..base.errors import each_row
from ..base.tensors import Numbers, as_array
from ..pages.documents import Page, PageSource, open_rows
from ..tokens.segments import IGNORED, PREFIX, FillValues, PromptFormat, Row, row_length, to_batch
from .call import Call

LABELS: FillValues = {"labels": IGNORED}
DROPS_PAGES = (
    "an image is an open TIFF of several pages, and only its first would be learned; pass the file "
    "(in a dataset, cast its column to Image(decode=False)), or image.copy() for that page alone"
)
CUTS_TEXT = (
    "max_length cuts a row's text, which would be learned as if it were whole; under TRL, set max_length=None, "
    "and elsewhere keep the labels that the processor gives"
)


class Text(Protocol):
    """A question, a conversation or tagged words."""

    def rows(self, prompt_format: PromptFormat, pages: int) -> list[Row]:
        """Its tokens, after those of so many pages. Only words that are split into windows give more than one row."""


@dataclass(frozen=True)
class Example[TextKind: Text]:
    """The form that every entry point gives its input: pages not yet opened, and text not yet tokenised."""

    sources: Sequence[PageSource]
    text: TextKind


@dataclass(frozen=True)
class BatchRow:
    example_index: int
    tokens: Row
    pages: Sequence[Page | None]  # not decoded yet; None is a blank page
    drops_pages: bool = False  # One of its images is the first page of several.


class Batch(BatchFeature):
    """TRL and many collators assign a copy of the ids as the labels. The model sees its prefix, so that is left out."""

    cuts_text = False
    refusal: str | None = None  # why no labels may be assigned at all

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "labels" and self.refusal:
            raise ValueError(self.refusal)
        super().__setitem__(name, value)
        tensors = [self.get(key) for key in ("input_ids", "token_type_ids", "labels")]
        if name != "input_ids" and all(torch.is_tensor(each) and each.shape == tensors[0].shape for each in tensors):
            ids, types, labels = map(as_array, tensors)  # Torch's threads would hang after a fork.
            if (copied := (labels == ids) & (types == PREFIX) & (types != PREFIX).any(-1, keepdims=True)).any():
                if self.cuts_text:  # TRL truncates unasked.
                    raise ValueError(CUTS_TEXT)
                self.data["labels"] = torch.from_numpy(np.where(copied, IGNORED, labels)).to(tensors[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        """Outside a DataLoader it pickles as a plain BatchFeature, which loads without this code."""
        return type(self) if torch.utils.data.get_worker_info() else BatchFeature, (self.data,)


class PaliGemmaBatch(Batch):
    def copy(self) -> Batch:
        """`Seq2SeqTrainer` generates from a copy, answers included. PaliGemma's `generate` refuses an unknown key."""
        warning = "these rows hold their answers; turn predict_with_generate off, and score with processor.answer"
        return type(self)(self.data | ({warning: True} if "labels" in self else {}))


def is_first_of_several(source: object) -> bool:
    """Whether this is a TIFF of several pages as `datasets` decodes it: a PIL image that shows the first."""
    return isinstance(source, TiffImageFile) and getattr(source, "is_animated", False) and not source.tell()


def batch_rows(examples: Sequence[Example], call: Call) -> list[BatchRow]:
    pages = open_rows([example.sources for example in examples], call.settings, call.access)
    tokens = each_row(lambda example, own: example.text.rows(call.prompt_format, len(own)), examples, pages)
    drops_pages = [any(map(is_first_of_several, example.sources)) for example in examples]
    return [BatchRow(index, row, pages[index], drops_pages[index]) for index, rows in enumerate(tokens) for row in rows]


def labels_if_answered(rows: Sequence[BatchRow]) -> FillValues:
    """A row is there to be learned, rather than continued, if it ends with an answer's EOS."""
    ends = [row.tokens[-1] for row in rows if row.tokens]
    return LABELS if any(end.is_answer and not end.can_cut for end in ends) else {}


def token_tensors(rows: Sequence[BatchRow], call: Call, columns: FillValues) -> dict[str, Numbers]:
    """The ids, token types and attention mask, and any further `columns`, such as LABELS."""
    return to_batch([row.tokens for row in rows], call.prompt_format.vocabulary, call.options, columns)


def make_batch(rows: Sequence[BatchRow], call: Call, columns: FillValues) -> BatchFeature:
    """The token tensors, and `pixel_values` where there are pages."""
    data = token_tensors(rows, call, columns)
    if pages := [page for row in rows for page in row.pages]:
        data["pixel_values"] = call.image_processor.pixel_values(pages, call.settings, call.options)
    batch = PaliGemmaBatch() if call.settings.layout == "stretch" else Batch()
    batch.data, batch.refusal = data, DROPS_PAGES if any(row.drops_pages for row in rows) else None
    if batch.refusal and "labels" in data:
        raise ValueError(batch.refusal)
    batch.cuts_text = any(row_length(row.tokens) > (call.options.max_length or np.inf) for row in rows)
    if batch.cuts_text and "assistant_masks" in data:  # TRL masks its copy of the ids before it assigns it.
        batch.refusal = batch.refusal or CUTS_TEXT
    return batch
