"""What `processor.collator` returns. It hands a list of rows to the collator of their task."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any

from transformers import BatchFeature, ProcessorMixin

from ..base.errors import BadValue, each_row
from ..base.limits import check_count
from ..base.options import take, ungroup
from ..batches.call import Call
from ..sources.access import Access
from ..tagging.words import Tagger
from .columns import Cells, ColumnMap, DatasetRow, parse_column_map
from .compact import as_bytes, can_defer, deferred
from .content import ContentKind
from .page_options import PageOptions
from .question_rows import QuestionReader
from .task_collators import QuestionCollator, TaggingCollator


class Collator:
    """docs/training.md describes each option. Any other keyword is an option of the processor's call."""

    def __init__(
        self,
        processor: ProcessorMixin,
        *,
        mode: str = "train",
        column_map: ColumnMap | None = None,
        columns: Sequence[str] | None = None,
        keep_columns: Sequence[str] = (),
        **options: Any,
    ) -> None:
        if mode not in ("train", "predict"):
            raise ValueError(f"mode must be 'train' or 'predict', not {mode!r}")
        self.processor, self.column_map = processor, parse_column_map(column_map)
        self.columns, self.keep_columns = columns and _names(columns), _names(keep_columns)

        pages = PageOptions(**take(options, "max_pages", "transform", "return_positions"))
        kinds = [ContentKind(**kind) if isinstance(kind, Mapping) else kind for kind in options.pop("content", ())]
        reader = QuestionReader(kinds, **take(options, "answer_choice", "system", "text_only", "codec"))
        tagger = Tagger.parse(**take(options, "label2id", "label_all_tokens", "separator"))
        self.questions = QuestionCollator(mode == "train", pages, reader)
        self.tagging = TaggingCollator(mode == "train", pages, tagger)

        self.options = _call_options(mode, **options)
        call = self._call()  # Bad options fail here, rather than in a worker.
        if kinds and call.access.root is None:
            raise ValueError("content is named in tags, which are read only with an image_root; pass one")
        if pages.max_pages and not call.settings.do_pad:
            raise ValueError("max_pages needs pages of one size; turn do_pad on")

    def __call__(self, rows: Sequence[DatasetRow]) -> BatchFeature:
        if isinstance(rows, (Mapping, str)) or hasattr(rows, "columns"):
            raise TypeError(f"the collator takes a list of rows, not a {type(rows).__name__}")
        if not len(rows):
            raise ValueError("the batch is empty; pass at least one row")
        call = self._call()
        cells = each_row(partial(Cells, column_map=self.column_map), rows)
        tasks = [self.tagging if self.tagging.takes(row) else self.questions for row in cells]
        parsed = each_row(lambda task, row: task.read(row, call), tasks, cells)
        for index, task in enumerate(tasks):
            if task is not tasks[0]:
                raise ValueError(f"row {index} mixes tagged words with questions; batch them apart")
        # A compact batch unpacks to tensors, in a plain BatchFeature.
        is_plain = call.options.return_tensors == "pt" and call.settings.layout != "stretch"
        defers = tasks[0] is self.questions and is_plain and can_defer(call)
        batch = tasks[0].batch(parsed, as_bytes(call) if defers else call)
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
            return [row | window for window in self.tagging.windows(Cells(row, self.column_map), call, stride)]

        windows = list(chain.from_iterable(each_row(split, rows)))
        return {name: [window[name] for window in windows] for name in (*columns, "window")}

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuilt by the processor, whose pickle carries this class's source when it is remote code."""
        return methodcaller("collator", self.options["image_root"]), (self.processor,), vars(self)

    def _call(self) -> Call:
        return Call.of(self.processor, self.options)

    def _choose_columns(self, batch: BatchFeature, rows: Sequence[DatasetRow]) -> None:
        if self.columns is not None:
            if unknown := [name for name in self.columns if name not in batch and name != "pixel_values"]:
                raise ValueError(f"columns asks for {unknown}, but this batch has {list(batch)}")
            batch.data = {name: batch[name] for name in self.columns if name in batch}
        for name in self.keep_columns:
            if name in batch:
                raise ValueError(f"keep_columns has {name!r}, which would replace the tensor of that name; rename it")
            batch[name] = each_row(partial(_kept, name), rows)


def _call_options(mode: str, image_root: str | None, max_length: int | None, **given: object) -> dict[str, object]:
    options: dict[str, object] = {"return_tensors": "pt", "padding": True}
    options["image_root"] = Access.parse(image_root, ()).root
    if mode == "predict":
        options["padding_side"] = "left"
    if max_length is not None:
        options |= {"padding": "max_length", "max_length": max_length, "truncation": True}
    return options | ungroup(given)


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _kept(name: str, row: DatasetRow) -> object:
    if not isinstance(row, Mapping) or name not in row:
        raise BadValue(f"has no column {name!r}; add it, or take it out of keep_columns")
    return row[name]
