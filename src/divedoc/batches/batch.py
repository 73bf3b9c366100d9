"""Where the two sides meet: pair pages with rows, build each row, and make one batch of both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import BatchFeature

from ..tokens.messages import Conversation, Turn, conversation_row
from ..pages.documents import Pages, as_list, flatten, open_rows
from ..tasks.entities import WordBatch, word_batch
from ..image_processing import DIVEdocImageProcessor
from ..limits import check_row_characters, counted, each_row
from ..options import Options
from ..pages.bitmap import PendingPage
from ..tokens.marks import as_texts, deal, prompt_row
from ..tokens.segments import IGNORED, Builder, Row, as_kind, ends_with_answer, to_batch
from ..settings import Settings
from ..tokens.words import WORD_COLUMNS, Tagger, Words

RowPages = Sequence[Sequence[PendingPage | None]]


def pair(images: Any, texts: Sequence[str]) -> list[list[Any]]:
    """Each row's sources."""
    members = as_list(images)
    if not members or (isinstance(images, Pages) and len(texts) == 1):
        return [flatten(images) for _ in texts]
    if all(member is not None and as_list(member) is None for member in members) or isinstance(images, Pages):
        return deal(members, texts)
    if len(members) != len(texts):
        raise ValueError(
            f"images has pages for {counted(len(members), 'row')}, but there is text for {len(texts)}; "
            "a nested list needs one entry for each row"
        )
    return [flatten(member) for member in members]


@dataclass(frozen=True)
class Batcher:
    """One call's view of the processor."""

    builder: Builder
    settings: Settings
    options: Options

    def questions(self, images: Any, text: Any, suffix: Any, *, add_special_tokens: bool) -> BatchFeature:
        if not flatten(images) and (add_special_tokens or text is None):
            raise ValueError("there are no images; pass a page, or text alone with add_special_tokens=False")
        suffixes: Sequence[str | None] | None = None if suffix is None else as_texts(suffix, "suffix")
        texts = [""] * len(suffixes or as_list(images) or [images]) if text is None else as_texts(text, "text")
        if suffixes is None:
            suffixes = [None] * len(texts)
        elif len(suffixes) != len(texts):
            raise ValueError(
                f"text has {counted(len(texts), 'row')} but suffix has {len(suffixes)}; give each row its answer"
            )
        pages = open_rows(pair(images, texts), self.settings)

        def build(text: str, suffix: str | None, pages: Sequence[PendingPage]) -> Row:
            return prompt_row(self.builder, text, suffix, len(pages), add_special_tokens=add_special_tokens)

        rows = each_row(build, texts, suffixes, pages)
        return BatchFeature(self.tensors(rows, pages, labels=suffix is not None or any(map(ends_with_answer, rows))))

    def conversation_rows(
        self, conversations: Sequence[Conversation], pages: RowPages, *, unfinished: bool = False
    ) -> list[Row]:
        def build(conversation: Conversation, pages: Sequence[Any]) -> Row:
            return conversation_row(self.builder, conversation.turns, len(pages), unfinished=unfinished)

        return each_row(build, conversations, pages)

    def words(
        self,
        tagger: Tagger,
        documents: Sequence[Words],
        tags: Sequence[Any],
        prompts: Sequence[str],
        pages: RowPages,
        slots: int = 0,
    ) -> WordBatch:
        labelled = any(row is not None for row in tags)

        def build(words: Words, tags: Any, prompt: str, pages: Sequence[Any]) -> list[Row]:
            if labelled and tags is None:
                raise ValueError("has no tags, while other rows do; tag every row, or none")
            check_row_characters(len(words.text) + len(prompt))
            head = conversation_row(self.builder, [Turn(prompt)], len(pages))
            return tagger.rows(self.builder, head, words, tags, self.options.max_length)

        windows = each_row(build, documents, tags, prompts, pages)
        owners = [index for index, rows in enumerate(windows) for _ in rows]
        rows = [row for rows in windows for row in rows]
        data = self.tensors(rows, [pages[owner] for owner in owners], labels=labelled, extras=WORD_COLUMNS, slots=slots)
        if tagger.stride is not None:
            data["overflow_to_sample_mapping"] = as_kind(np.array(owners), self.options)
        return word_batch(data, documents, owners)

    def tensors(
        self,
        rows: Sequence[Row],
        pages: RowPages,
        *,
        labels: bool,
        extras: Mapping[str, Any] | None = None,
        slots: int = 0,
    ) -> dict[str, Any]:
        """The model's inputs. With `slots`, blank pages fill each row up to that many."""
        options = self.options
        data = to_batch(
            rows, self.builder.vocabulary, options, {**({"labels": IGNORED} if labels else {}), **(extras or {})}
        )
        if slots:
            data["page_mask"] = as_kind(np.arange(slots) < np.array([[len(row)] for row in pages]), options)
        flat = [page for row in pages for page in (*row, *[None] * (slots - len(row)))]
        if flat:
            data["pixel_values"] = DIVEdocImageProcessor.pixel_values(
                flat, self.settings, options.return_tensors, options.dtype, options.device
            )
        return data
