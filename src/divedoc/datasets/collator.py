"""The collator: a list of dataset rows in, one batch of tensors out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from transformers import BatchFeature, ProcessorMixin

from ..base.errors import BadValue, each_row
from ..base.limits import check_count
from ..base.options import Options
from ..base.tensors import as_array
from ..batches.batch import Transform, make_batch
from ..batches.call import Call
from ..batches.example import Example
from ..hub.pickling import Portable
from ..sources.access import Access
from ..tagging.words import LabelNames, TaggedWords, Tagger
from ..tokens.segments import PromptFormat, as_kind
from .columns import Cells, ColumnMap, DatasetRow, parse_column_map
from .compact import as_bytes, can_defer, deferred
from .content import ContentKind, load_content
from .question_rows import QuestionReader
from .tagging_collator import WordRows


class Collator(Portable):
    """Made by `processor.collator`; docs/training.md describes each option."""

    def __init__(
        self,
        processor: ProcessorMixin,
        image_root: str | Path | None = None,
        max_length: int | None = None,
        max_pages: int | None = None,
        *,
        mode: str = "train",
        transform: Transform | None = None,
        columns: Sequence[str] | None = None,
        keep_columns: Sequence[str] = (),
        return_positions: bool = False,
        content: Sequence[ContentKind | Mapping[str, Any]] = (),
        label2id: LabelNames | None = None,
        label_all_tokens: bool = False,
        separator: str = " ",
        column_map: ColumnMap | None = None,
        answer_choice: str = "first",
        system: str | None = None,
        text_only: bool = False,
        codec: str | os.PathLike[str] | None = None,
        **options: object,
    ) -> None:
        if mode not in ("train", "predict"):
            raise ValueError(f"mode must be 'train' or 'predict', not {mode!r}")
        if options.pop("stride", None) is not None:
            raise ValueError(
                "a collator with a stride would return more rows than it was given, and Trainer would cut them off "
                "unscored; leave stride out, and make the windows first: "
                "dataset.map(collator.windows, batched=True, fn_kwargs={'stride': ...})"
            )
        if max_pages is not None:
            check_count("max_pages", max_pages)
        self.processor, self.max_pages = processor, max_pages
        self.transform, self.return_positions = transform, return_positions
        self.columns, self.keep_columns = columns and _names(columns), _names(keep_columns)
        self.training, self.column_map = mode == "train", parse_column_map(column_map)
        self.kinds = [ContentKind(**kind) if isinstance(kind, Mapping) else kind for kind in content]
        self.question_rows = QuestionReader(
            processor, self.training, self.kinds, answer_choice, system, text_only, codec
        )
        tagger = Tagger.parse(label2id, label_all_tokens=label_all_tokens, separator=separator, stride=None)
        self.word_rows = WordRows(self.training, tagger)
        self.options: dict[str, object] = {"padding": True, "image_root": Access.parse(image_root, ()).root}
        if mode == "predict":
            self.options["padding_side"] = "left"
        if max_length is not None:
            self.options |= {"padding": "max_length", "max_length": max_length, "truncation": True}
        self.options |= options
        call = self._call()  # Bad options fail here, rather than in a worker.
        if content and call.access.root is None:
            raise ValueError("content is named in tags, which are read only with an image_root; pass one")
        if max_pages and not call.settings.do_pad:
            raise ValueError("max_pages needs pages of one size; turn do_pad on")

    def __call__(self, rows: Sequence[DatasetRow]) -> BatchFeature:
        if isinstance(rows, (Mapping, str)) or hasattr(rows, "columns"):
            raise TypeError(f"the collator takes a list of rows, not a {type(rows).__name__}")
        if not len(rows):
            raise ValueError("the batch is empty; pass at least one row")
        call = self._call()
        examples = each_row(partial(self._example, call=call), rows)
        tagged = [isinstance(example.text, TaggedWords) for example in examples]
        if any(tagged) and not all(tagged):
            raise ValueError(f"row {tagged.index(not tagged[0])} mixes tagged words with questions; batch them apart")
        defers = can_defer(call) and not tagged[0]
        batch = make_batch(
            examples,
            as_bytes(call) if defers else call,
            labels=self.training,
            extras={kind.mask_name: False for kind in self.kinds},
            max_pages=self.max_pages,
            transform=self.transform,
        )
        self._add_content(batch, examples, call.options)
        if self.return_positions:
            batch["page_positions"] = as_kind(_page_positions(batch, call.prompt_format), call.options)
        self._choose_columns(batch, rows)
        return deferred(batch, call) if defers else batch

    def windows(self, columns: Mapping[str, Sequence[Any]], *, stride: int = 0) -> dict[str, list[Any]]:
        """For `datasets.map(batched=True)`: a row for each window of `max_length` tokens, overlapping by `stride`.

        The other columns are repeated. Each word has its label in exactly one window, and in its document's order.
        """
        check_count("stride", stride, least=0)
        call, columns = self._call(), dict(columns.items())
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

        def split(row: dict[str, Any]) -> list[dict[str, Any]]:
            return [row | window for window in self.word_rows.windows(Cells(row, self.column_map), call, stride)]

        windows = list(chain.from_iterable(each_row(split, rows)))
        return {name: [window[name] for window in windows] for name in (*columns, "window")}

    def _example(self, row: DatasetRow, call: Call) -> Example:
        cells = Cells(row, self.column_map)
        if self.word_rows.takes(cells):
            return self.word_rows.read(cells, call)
        if self.transform and self.training and cells["regions"] is not None:
            raise BadValue("has regions, which a transform could move away from; encode them after your own transform")
        return self.question_rows.read(cells, call).example

    def _call(self) -> Call:
        return Call.of(self.processor, {"return_tensors": "pt", "common_kwargs": self.options})

    def _add_content(self, batch: BatchFeature, examples: Sequence[Example], options: Options) -> None:
        files = [file for example in examples for file in example.content]
        for kind in self.kinds:
            if kind.name in batch:
                raise ValueError(f"a kind of content is named {kind.name!r}, like a tensor of the batch; rename it")
            batch[kind.name], mask = load_content(kind, files), batch.pop(kind.mask_name)
            if self.return_positions:
                batch[f"{kind.name}_positions"] = as_kind(_positions(as_array(mask), kind.length), options)

    def _choose_columns(self, batch: BatchFeature, rows: Sequence[DatasetRow]) -> None:
        if self.columns is not None:
            if unknown := [name for name in self.columns if name not in batch and name != "pixel_values"]:
                raise ValueError(f"columns asks for {unknown}, but this batch has {list(batch)}")
            batch.data = {name: batch[name] for name in self.columns if name in batch}
        for name in self.keep_columns:
            if name in batch:
                raise ValueError(f"keep_columns has {name!r}, which would replace the tensor of that name; rename it")
            batch[name] = each_row(partial(_kept, name), rows)


def _positions(mask: np.ndarray, length: int) -> np.ndarray:
    """(runs, length, 2): the row and position of each marked token. Torch's `nonzero` would hang after a fork."""
    return np.ascontiguousarray(np.argwhere(mask)).reshape(-1, length, 2)


def _page_positions(batch: BatchFeature, prompt_format: PromptFormat) -> np.ndarray:
    """A filler page's are -1."""
    positions = _positions(as_array(batch["input_ids"]) == prompt_format.vocabulary.image_id, prompt_format.page_length)
    if "page_mask" not in batch:
        return positions
    real = as_array(batch["page_mask"]).flatten()
    filled = np.full((len(real), prompt_format.page_length, 2), -1)
    filled[real] = positions
    return filled


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _kept(name: str, row: DatasetRow) -> object:
    if not isinstance(row, Mapping) or name not in row:
        raise BadValue(f"has no column {name!r}; add it, or take it out of keep_columns")
    return row[name]
