"""Rows as lists of labelled segments, and the padded batch that they make.

Ids, masks, types and labels are all read off the same segments, so they cannot drift apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ..base.errors import BadValue, each_row
from ..base.options import Options
from ..base.tensors import Numbers
from .vocabulary import Vocabulary

IGNORED = -100
PREFIX, CAUSAL = 0, 1  # token types: attended in both directions, or only backwards
# For each truncation strategy, the values of `is_answer` that it may cut.
CUTS_ANSWERS = {"longest_first": (False, True), "only_first": (False,), "only_second": (True,)}

Ids = Sequence[int] | np.ndarray
FillValues = Mapping[str, int | tuple[int, int]]  # column names, each with its value where no segment gives one


@dataclass(frozen=True, eq=False)
class Segment:
    ids: Ids
    type_id: int = PREFIX
    is_answer: bool = False
    can_cut: bool = False
    is_learned: bool = True  # False for an answer that gets no labels
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # further tensors of the batch, by name


Row = list[Segment]


@dataclass(frozen=True)
class PromptFormat:
    """The prompt format: pages, BOS, question, newline, then answer and EOS."""

    vocabulary: Vocabulary
    page_length: int

    def pages(self, count: int) -> Row:
        return [Segment(np.full(count * self.page_length, self.vocabulary.image_id))] if count else []

    def bos(self) -> Row:
        return [Segment([self.vocabulary.bos_id])]

    def text(self, text: str, type_id: int = PREFIX, *, is_answer: bool = False) -> Row:
        return [Segment(self.vocabulary.encode(text), type_id, is_answer, can_cut=True)]

    def separator(self, type_id: int = PREFIX) -> Row:
        return [Segment(self.vocabulary.newline, type_id)]

    def question(self, text: str, type_id: int = PREFIX) -> Row:
        return self.text(without_last_newline(text), type_id) + self.separator(type_id)

    def answer(self, text: str, *, finished: bool = True, learned: bool = True) -> Row:
        end = [Segment([self.vocabulary.eos_id], CAUSAL, is_answer=True)] if finished else []
        row = self.text(text, CAUSAL, is_answer=True) + end
        return row if learned else [replace(segment, is_learned=False) for segment in row]


def without_last_newline(text: str) -> str:
    return text.rstrip("\r\n") if text.endswith("\n") else text


def row_length(row: Row) -> int:
    return sum(len(segment.ids) for segment in row)


def fit(row: Row, options: Options) -> Row:
    """Cut a row's text down to `max_length`, taking from its longest parts first."""
    length = row_length(row)
    if options.max_length is None or length <= options.max_length:
        return row
    answers = CUTS_ANSWERS[options.truncation or "longest_first"]
    cuttable = [segment for segment in row if segment.can_cut and segment.is_answer in answers]
    least = length - row_length(cuttable)
    if options.max_length < least:
        raise BadValue(
            f"needs max_length of at least {least}, not {options.max_length}: "
            "truncation never cuts page tokens, BOS, the separator or EOS"
        )
    if not options.truncation:
        raise BadValue(f"has {length} tokens, over max_length={options.max_length}; raise it, or pass truncation=True")
    room, kept = options.max_length - least, {}
    shortest_first = sorted(cuttable, key=lambda segment: len(segment.ids))
    for done, segment in enumerate(shortest_first):
        equal_share = room // (len(cuttable) - done)
        count = min(len(segment.ids), equal_share)
        room -= count
        start = 0 if options.truncation_side == "right" else len(segment.ids) - count
        kept[segment] = replace(segment, ids=segment.ids[start : start + count])
    return [kept.get(segment, segment) for segment in row]


def to_batch(rows: Sequence[Row], vocabulary: Vocabulary, options: Options, extras: FillValues) -> dict[str, Numbers]:
    """Fit, pad and stack rows. `extras` adds columns; `labels` and `assistant_masks` come from the answers."""
    fitted = each_row(lambda row: fit(row, options), rows)
    lengths = [row_length(row) for row in fitted]
    padded = options.padding or options.return_tensors or options.pad_to_multiple_of > 1
    width = options.max_length if options.max_length and options.padding == "max_length" else max(lengths)
    width += -width % options.pad_to_multiple_of
    if padded:
        batch = _stack(fitted, width, vocabulary, options, extras)
        return {name: as_kind(values, options) for name, values in batch.items()}
    singles = [_stack([row], length, vocabulary, options, extras) for row, length in zip(fitted, lengths, strict=True)]
    return {name: [single[name][0].tolist() for single in singles] for name in singles[0]}


def as_kind(values: np.ndarray, options: Options) -> Numbers:
    if options.return_tensors == "pt":
        return torch.from_numpy(values).to(options.device)
    return values if options.return_tensors else values.tolist()


def _stack(
    rows: Sequence[Row], width: int, vocabulary: Vocabulary, options: Options, extras: FillValues
) -> dict[str, np.ndarray]:
    fill_values: FillValues = {"input_ids": vocabulary.pad_id, "token_type_ids": PREFIX, "attention_mask": 0, **extras}
    batch: dict[str, np.ndarray] = {}
    for name, fill in fill_values.items():
        dtype = np.bool_ if isinstance(fill, bool) else np.int64
        batch[name] = np.full((len(rows), width, *np.shape(fill)), fill, dtype)
    for index, row in enumerate(rows):
        start = width - row_length(row) if options.padding_side == "left" else 0
        for segment in row:
            stop = start + len(segment.ids)
            columns = {"input_ids": segment.ids, "token_type_ids": segment.type_id, "attention_mask": 1}
            if segment.is_answer and segment.is_learned:
                columns |= {"labels": segment.ids, "assistant_masks": 1}
            columns |= segment.columns
            for name in columns.keys() & batch.keys():
                batch[name][index, start:stop] = columns[name]
            start = stop
    if options.return_mm_token_type_ids:
        batch["mm_token_type_ids"] = (batch["input_ids"] == vocabulary.image_id).astype(np.int64)
    if not options.return_attention_mask:
        del batch["attention_mask"]
    return batch
