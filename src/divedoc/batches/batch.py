"""The one way from examples to tensors: `batch_rows` opens pages and tokenises text, and `make_batch` stacks both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import BatchFeature

from ..base.errors import each_row
from ..base.tensors import Numbers
from ..pages.documents import Page, open_rows
from ..tokens.segments import IGNORED, FillValues, Row, ends_with_answer, to_batch
from .call import Call
from .example import Example

LABELS: FillValues = {"labels": IGNORED}


@dataclass(frozen=True)
class BatchRow:
    example_index: int
    tokens: Row
    pages: Sequence[Page | None]  # not decoded yet; None is a blank page


def batch_rows(examples: Sequence[Example], call: Call) -> list[BatchRow]:
    pages = open_rows([example.sources for example in examples], call.settings, call.access)
    tokens = each_row(lambda example, own: example.text.rows(call.prompt_format, len(own)), examples, pages)
    return [BatchRow(index, row, pages[index]) for index, rows in enumerate(tokens) for row in rows]


def labels_if_answered(rows: Sequence[BatchRow]) -> FillValues:
    return LABELS if any(ends_with_answer(row.tokens) for row in rows) else {}


def token_tensors(rows: Sequence[BatchRow], call: Call, columns: FillValues) -> dict[str, Numbers]:
    """The ids, token types and attention mask, and any further `columns`, such as LABELS."""
    return to_batch([row.tokens for row in rows], call.prompt_format.vocabulary, call.options, columns)


def make_batch(rows: Sequence[BatchRow], call: Call, columns: FillValues) -> BatchFeature:
    """The token tensors, and `pixel_values` where there are pages."""
    data = token_tensors(rows, call, columns)
    if pages := [page for row in rows for page in row.pages]:
        data["pixel_values"] = call.image_processor.pixel_values(pages, call.settings, call.options)
    return BatchFeature(data)
