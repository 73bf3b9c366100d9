"""The collator: a list of dataset rows in, one batch of tensors out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import BatchFeature

from .batch import Batcher
from ..tokens.messages import Conversation
from ..pages.documents import flatten, open_pages, open_rows
from ..limits import check_count, each_row, naming
from ..pages.bitmap import PendingPage
from ..hub.pickling import Portable
from .shapes import ContentKind, Reader, column
from ..tokens.words import Tagger, Words


class Collator(Portable):
    """Made by `processor.collator`; docs/training.md describes each option."""

    def __init__(
        self,
        processor: Any,
        image_root: str | Path | None = None,
        max_length: int | None = None,
        max_pages: int | None = None,
        *,
        mode: str = "train",
        transform: Callable[[Image.Image], Any] | None = None,
        columns: Sequence[str] | None = None,
        keep_columns: Sequence[str] = (),
        return_positions: bool = False,
        content: Sequence[ContentKind | Mapping[str, Any]] = (),
        label2id: Any = None,
        label_all_tokens: bool = False,
        separator: str = " ",
        stride: int | None = None,
        **options: Any,
    ) -> None:
        if mode not in ("train", "predict"):
            raise ValueError(f"mode must be 'train' or 'predict', not {mode!r}")
        if max_pages is not None:
            check_count("max_pages", max_pages)
        root = None if image_root is None else Path(image_root).expanduser().resolve()
        if root is not None and not root.is_dir():
            raise FileNotFoundError(f"image_root {image_root} is not a folder; pass the one that holds the pages")
        if content and root is None:
            raise ValueError("content is named in tags, which are read only with an image_root; pass one")
        self.processor, self.training, self.max_pages = processor, mode == "train", max_pages
        self.transform, self.return_positions = transform, return_positions
        self.columns, self.keep_columns = columns and _names(columns), _names(keep_columns)
        self.reader = Reader(root, [ContentKind(**kind) if isinstance(kind, Mapping) else kind for kind in content])
        self.tagger = Tagger.parse(label2id, label_all_tokens=label_all_tokens, separator=separator, stride=stride)
        self.options: dict[str, Any] = {"padding": True} if self.training else {"padding": True, "padding_side": "left"}
        if max_length is not None:
            self.options |= {"padding": "max_length", "max_length": max_length, "truncation": True}
        self.options |= options
        batcher = self._batcher()  # Bad options fail here, rather than in a worker.
        if max_pages and not batcher.settings.do_pad:
            raise ValueError("max_pages needs pages of one size; turn do_pad on")

    def __call__(self, rows: Sequence[Any]) -> BatchFeature:
        if isinstance(rows, (Mapping, str)):
            raise TypeError(f"the collator takes a list of rows, not a {type(rows).__name__}")
        if not len(rows):
            raise ValueError("the batch is empty; pass at least one row")
        batcher, tagged = self._batcher(), [self._is_tagged(row) for row in rows]
        if any(tagged) and not all(tagged):
            raise ValueError(f"row {tagged.index(not tagged[0])} mixes tagged words with questions; batch them apart")
        batch = self._words(batcher, rows) if tagged[0] else self._conversations(batcher, rows)
        if self.return_positions:
            batch["page_positions"] = self._page_positions(batcher, batch)
        if self.columns is not None:
            if unknown := [name for name in self.columns if name not in batch and name != "pixel_values"]:
                raise ValueError(f"columns asks for {unknown}, but this batch has {list(batch)}")
            batch.data = {name: batch[name] for name in self.columns if name in batch}
        for name in self.keep_columns:
            if name in batch:
                raise ValueError(f"keep_columns has {name!r}, which would replace the tensor of that name; rename it")
            values = each_row(partial(_kept, name), rows)
            batch[name] = [values[index] for index in getattr(batch, "row_documents", range(len(rows)))]
        return batch

    def _batcher(self) -> Batcher:
        return self.processor._batcher({"return_tensors": "pt", "common_kwargs": self.options})

    def _is_tagged(self, row: Any) -> bool:
        # Question datasets often carry OCR words too.
        asks = column(row, "messages") is not None or (
            column(row, "question") is not None and self.tagger.labels is None
        )
        return column(row, "words") is not None and (column(row, "tags") is not None or not asks)

    def _conversations(self, batcher: Batcher, rows: Sequence[Any]) -> BatchFeature:
        read = each_row(partial(self.reader.conversation, batcher.builder), rows)
        conversations = each_row(self._for_mode, [conversation for conversation, _ in read])
        pages = self._pages(batcher, [conversation.sources for conversation in conversations])
        masks = {kind.mask_name: False for kind in self.reader.kinds}
        built = batcher.conversation_rows(conversations, pages)
        batch = BatchFeature(
            batcher.tensors(built, pages, labels=self.training, extras=masks, slots=self.max_pages or 0)
        )
        for kind in self.reader.kinds:
            if kind.name in batch:
                raise ValueError(f"a kind of content is named {kind.name!r}, like a tensor of the batch; rename it")
            loaded = [kind.load(path) for _, content in read for owner, path in content if owner is kind]
            batch[kind.name], mask = _stacked(loaded), batch.pop(kind.mask_name)
            if self.return_positions:
                batch[f"{kind.name}_positions"] = mask.nonzero().view(-1, kind.length, 2)
        return batch

    def _for_mode(self, conversation: Conversation) -> Conversation:
        *earlier, last = conversation.turns
        if not self.training:
            return replace(conversation, turns=[*earlier, replace(last, answer=None)])
        if conversation.turns[0].answer is None:
            raise ValueError("has no answer to learn; add one, or make the collator with mode='predict'")
        return conversation

    def _words(self, batcher: Batcher, rows: Sequence[Any]) -> BatchFeature:
        def read(row: Any) -> tuple[Words, Any, str, list[Any]]:
            if self.training and column(row, "tags") is None:
                raise ValueError("has no tags to learn; add them, or make the collator with mode='predict'")
            return (
                Words.parse(column(row, "words"), column(row, "boxes"), self.tagger.separator),
                column(row, "tags") if self.training else None,
                column(row, "question") or "",
                [self.reader.confine(source) for source in flatten(column(row, "pages"))],
            )

        documents, tags, prompts, sources = zip(*each_row(read, rows), strict=True)
        return batcher.words(self.tagger, documents, tags, prompts, self._pages(batcher, sources), self.max_pages or 0)

    def _pages(self, batcher: Batcher, sources: Sequence[Sequence[Any]]) -> list[list[PendingPage]]:
        def transformed(page: PendingPage, transform: Callable[[Image.Image], Any]) -> PendingPage:
            with naming(page.name):
                loaded = page.load()
            result = transform(loaded.to_image())
            with naming(f"{page.name}, once transformed"):
                pages = open_pages(result, batcher.settings).pending("")
                if len(pages) != 1:
                    raise ValueError(f"is {len(pages)} pages; have the hook return one image or array")
            return replace(pages[0], name=page.name)

        rows = open_rows(sources, batcher.settings)
        for index, pages in enumerate(rows):
            if self.max_pages and len(pages) > self.max_pages:
                raise ValueError(
                    f"row {index} has {len(pages)} pages, over max_pages={self.max_pages}; raise it, or split the row"
                )
        # The hook runs here, in order and on the caller's thread, so that a seeded augmentation repeats.
        return [[transformed(page, self.transform) for page in pages] for pages in rows] if self.transform else rows

    @staticmethod
    def _page_positions(batcher: Batcher, batch: BatchFeature) -> torch.Tensor:
        """(pages, tokens, 2): the row and position of each page token, and -1 for a filler page."""
        builder = batcher.builder
        positions = (batch["input_ids"] == builder.vocabulary.image_id).nonzero().view(-1, builder.page_length, 2)
        if "page_mask" not in batch:
            return positions
        filled = positions.new_full((batch["page_mask"].numel(), builder.page_length, 2), -1)
        filled[batch["page_mask"].flatten()] = positions
        return filled


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _kept(name: str, row: Any) -> Any:
    if not isinstance(row, Mapping) or name not in row:
        raise ValueError(f"has no column {name!r}; add it, or take it out of keep_columns")
    return row[name]


def _stacked(values: list[Any]) -> Any:
    arrays = all(isinstance(value, (np.ndarray, torch.Tensor)) for value in values)
    if arrays and len({tuple(value.shape) for value in values}) == 1:
        return torch.stack([torch.as_tensor(value) for value in values])
    return values
