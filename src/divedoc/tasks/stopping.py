"""Around `generate`: stop words, clean answers, keyed fields, and ids that were tokenised with one mark a page."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from transformers import StoppingCriteria

from ..limits import check_row_pages, counted, naming
from ..tokens.segments import IGNORED, as_array
from ..tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Stops:
    """Strings are matched as bytes, so it makes no difference how tokens split a stop, or a character of it."""

    vocabulary: Vocabulary
    strings: list[bytes]
    id_lists: list[list[int]]

    @classmethod
    def parse(cls, vocabulary: Vocabulary, stop_words: Any) -> Stops:
        strings, id_lists = [], []
        for stop in [stop_words] if isinstance(stop_words, str) else () if stop_words is None else stop_words:
            if not isinstance(stop, (str, list, tuple, np.ndarray, torch.Tensor)):
                raise TypeError(f"a stop is a string or a list of token ids, as in ['\\n', [108, 108]], not {stop!r}")
            if not len(stop):
                raise ValueError("a stop word is empty, which would match at once; remove it")
            if isinstance(stop, str):
                strings.append(stop.encode())
            else:
                id_lists.append(list(map(operator.index, stop)))
        return cls(vocabulary, strings, id_lists)

    def find(self, ids: list[int]) -> int | None:
        """Where the first stop begins, counted in the bytes that the ids spell."""
        pieces = list(map(self.vocabulary.token_bytes, ids))
        text = b"".join(pieces)
        starts = [start for stop in self.strings if (start := text.find(stop)) >= 0]
        for stop in self.id_lists:
            index = next((i for i, id_ in enumerate(ids) if id_ == stop[0] and ids[i : i + len(stop)] == stop), None)
            if index is not None:
                starts.append(sum(map(len, pieces[:index])))
        return min(starts, default=None)


class StopWords(StoppingCriteria):
    """True for each row whose new tokens hold a stop. It depends only on the ids, so beams and reuse are safe."""

    def __init__(self, stops: Stops, prompt_length: int) -> None:
        self.stops, self.prompt_length = stops, prompt_length
        self.reach = max(map(len, [*stops.strings, *stops.id_lists]), default=1)  # A token spells a byte at least.
        self.clean: set[bytes] = set()  # The last step's rows without a stop: only their ends need another look.

    def __call__(self, input_ids: torch.Tensor, scores: Any = None, **kwargs: Any) -> Any:
        rows, known = input_ids[:, self.prompt_length :].numpy(force=True), self.clean
        unchecked = [row[-self.reach :] if row[:-1].tobytes() in known else row for row in rows]
        done = [self.stops.find(ids.tolist()) is not None for ids in unchecked]
        self.clean = {row.tobytes() for row, stopped in zip(rows, done, strict=True) if not stopped}
        return torch.tensor(done, dtype=torch.bool, device=input_ids.device)


def prompt_ids(inputs: Any) -> np.ndarray:
    """The (rows, length) ids that `generate` was given."""
    ids = inputs["input_ids"] if isinstance(inputs, Mapping) else inputs
    try:
        return np.atleast_2d(as_array(ids, np.int64))
    except (TypeError, ValueError):
        raise ValueError("inputs must be the padded batch that was passed to generate") from None


def decode_answers(stops: Stops, sequences: Any, prompts: np.ndarray) -> list[str]:
    vocabulary, length = stops.vocabulary, prompts.shape[1]
    rows = _as_rows(getattr(sequences, "sequences", sequences))
    if len(rows) % len(prompts):
        raise ValueError(
            f"got {counted(len(rows), 'sequence')} for {counted(len(prompts), 'prompt')}; pass generate's inputs"
        )
    answers = []
    for index, row in enumerate(rows):
        if not np.array_equal(row[:length], prompts[index * len(prompts) // len(rows)]):
            raise ValueError(
                f"row {index} does not begin with its prompt; pass all that generate returned, and its inputs"
            )
        ids = row[length:].tolist()
        ids = ids[: ids.index(vocabulary.eos_id) + 1] if vocabulary.eos_id in ids else ids
        pieces, end = list(map(vocabulary.token_bytes, ids)), stops.find(ids)
        kept = [
            piece if end is None else piece[: max(end - start, 0)]
            for id_, piece, start in zip(ids, pieces, accumulate(map(len, pieces), initial=0), strict=False)
            if id_ not in vocabulary.special_ids and id_ not in (vocabulary.eos_id, vocabulary.pad_id)
        ]
        answers.append(b"".join(kept).decode(errors="replace"))
    return answers


def _is_batch(ids: Any) -> bool:
    return len(ids) > 0 and np.ndim(ids[0]) > 0


def _as_rows(ids: Any) -> list[np.ndarray]:
    rows = ids if _is_batch(ids) else [ids]
    return [as_array(row, np.int64) for row in rows]


def expand_image_tokens(input_ids: Any, labels: Any, image_id: int, page_length: int) -> tuple[Any, Any]:
    """
    >>> expand_image_tokens([9, 2, 5], [9, 2, 5], image_id=9, page_length=3)
    ([9, 9, 9, 2, 5], [-100, -100, -100, 2, 5])
    """
    rows = _as_rows(input_ids)
    targets = rows if labels is None else _as_rows(labels)
    if list(map(len, rows)) != list(map(len, targets)):
        raise ValueError("input_ids and labels differ in shape; pass a label for each id")
    repeats = [np.where(row == image_id, page_length, 1) for row in rows]
    for index, row in enumerate(rows):
        with naming(f"row {index}, which should hold one mark a page,"):
            check_row_pages(int((row == image_id).sum()))

    def expand(values: Sequence[np.ndarray], like: Any) -> Any:
        expanded = [np.repeat(row, counts) for row, counts in zip(values, repeats, strict=True)]
        if isinstance(like, (list, tuple)):
            return [row.tolist() for row in expanded] if _is_batch(like) else expanded[0].tolist()
        if len(set(map(len, expanded))) > 1:
            raise ValueError("the rows have different numbers of pages, so no tensor holds them; pass them as lists")
        stacked = np.stack(expanded) if _is_batch(like) else expanded[0]
        return torch.from_numpy(stacked).to(like.device) if torch.is_tensor(like) else stacked

    if labels is not None:
        labels = expand(
            [np.where(row == image_id, IGNORED, own) for row, own in zip(rows, targets, strict=True)], labels
        )
    return expand(rows, input_ids), labels


def split_fields(text: str, keys: Any, regex: bool = False) -> list[tuple[str, str]]:
    """
    >>> split_fields("Receipt. Total: 9 Total due: 4", ["Total", "Total due"])
    [('', 'Receipt. '), ('Total', ': 9 '), ('Total due', ': 4')]
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, not {type(text).__name__}")
    keys = [keys] if isinstance(keys, (str, re.Pattern)) else list(keys)
    if not regex and not all(isinstance(key, str) for key in keys):
        raise TypeError("keys must be strings; pass regex=True with compiled patterns")
    if "" in keys:
        raise ValueError("a key is empty, which would match everywhere; remove it")
    if regex or not keys:
        matches = _leftmost_longest(text, [_compile(key) for key in keys])
    else:
        matches = re.finditer("|".join(map(re.escape, sorted(keys, key=len, reverse=True))), text)
    fields, key, start = [], "", 0
    for match in matches:
        fields.append((key, text[start : match.start()]))
        key, start = match[0], match.end()
    return [field for field in (*fields, (key, text[start:])) if any(field)]


def _compile(key: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return key if isinstance(key, re.Pattern) else re.compile(key, re.DOTALL)
    except re.error as error:
        raise ValueError(f"the key {key!r} is not a regular expression ({error}); fix it, or drop regex=True") from None


def _leftmost_longest(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[re.Match[str]]:
    # Patterns are searched apart: joined into one, their groups and flags would clash.
    def search(pattern: re.Pattern[str], position: int) -> re.Match[str] | None:
        return next((match for match in pattern.finditer(text, position) if match[0]), None)

    upcoming = [search(pattern, 0) for pattern in patterns]
    while matches := [match for match in upcoming if match]:
        first = min(matches, key=lambda match: (match.start(), -match.end()))
        yield first
        upcoming = [search(match.re, first.end()) if match.start() < first.end() else match for match in matches]
