"""The one way from examples to tensors: open the pages, build the rows, and stack both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image
from transformers import BatchFeature

from ..base.errors import BadValue, each_row, naming
from ..base.tensors import Numbers
from ..pages.documents import Page, PageSource, open_document, open_rows
from ..tagging.word_batches import word_batch
from ..tagging.words import WORD_COLUMNS, TaggedWords
from ..tokens.segments import IGNORED, FillValues, as_kind, ends_with_answer, to_batch
from .call import Call
from .example import Example

Transform = Callable[[Image.Image], PageSource]


def make_batch(
    examples: Sequence[Example],
    call: Call,
    *,
    labels: bool | None = None,
    extras: FillValues | None = None,
    max_pages: int | None = None,
    transform: Transform | None = None,
    pixels: bool = True,
) -> BatchFeature:
    """The model's inputs. By default there are labels where a row has something to learn.

    With `max_pages`, blank pages fill each row up to that many.
    """
    pages = open_rows([example.sources for example in examples], call.settings, call.access)
    if max_pages:
        each_row(partial(_check_fits, max_pages), pages)
    windows = each_row(lambda example, pages: example.text.rows(call.prompt_format, len(pages)), examples, pages)
    rows = [row for window in windows for row in window]
    owners = [index for index, window in enumerate(windows) for _ in window]
    tagged = [example.text for example in examples if isinstance(example.text, TaggedWords)]

    if labels is None:
        labels = any(map(ends_with_answer, rows)) or any(text.tags is not None for text in tagged)
    blanks: FillValues = {
        **({"labels": IGNORED} if labels else {}),
        **(WORD_COLUMNS if tagged else {}),
        **(extras or {}),
    }
    data = to_batch(rows, call.prompt_format.vocabulary, call.options, blanks)
    if transform:  # It runs here, in order and on the caller's thread, so that a seeded augmentation repeats.
        pages = [[_transformed(page, transform, call) for page in row] for row in pages]
    if pixels:
        data |= _page_tensors([pages[owner] for owner in owners], call, max_pages or 0)

    if not tagged:
        return BatchFeature(data)
    if tagged[0].tagger.stride is not None:
        data["overflow_to_sample_mapping"] = as_kind(np.array(owners), call.options)
    return word_batch(data, [text.words for text in tagged], owners)


def _check_fits(max_pages: int, pages: Sequence[Page]) -> None:
    if len(pages) > max_pages:
        raise BadValue(f"has {len(pages)} pages, over max_pages={max_pages}; raise it, or split the row")


def _transformed(page: Page, transform: Transform, call: Call) -> Page:
    result = transform(page.decode().to_image())
    with naming(f"{page.name}, once transformed"):
        pages = open_document(result, call.settings, call.access).pages()
        if len(pages) != 1:
            raise BadValue(f"is {len(pages)} pages; have the hook return one image or array")
    return replace(pages[0], name=page.name)


def _page_tensors(rows: Sequence[Sequence[Page]], call: Call, slots: int) -> dict[str, Numbers]:
    data = {}
    if slots:
        data["page_mask"] = as_kind(np.arange(slots) < np.array([[len(row)] for row in rows]), call.options)
    pages = [page for row in rows for page in (*row, *[None] * (slots - len(row)))]
    if pages:
        data["pixel_values"] = call.image_processor.pixel_values(pages, call.settings, call.options)
    return data
