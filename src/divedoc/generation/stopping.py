"""Stop words for `generate`."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from transformers import StoppingCriteria

from ..base.errors import shown
from ..base.tensors import Numbers
from ..tokens.vocabulary import Vocabulary

StopList = str | Iterable[str | Numbers] | None  # Each stop is a string or a list of token ids.


@dataclass(frozen=True)
class Stops:
    """Strings are matched as bytes, so it makes no difference how tokens split a stop, or a character of it."""

    vocabulary: Vocabulary
    strings: list[bytes]
    id_lists: list[list[int]]

    @classmethod
    def parse(cls, vocabulary: Vocabulary, stop_words: StopList) -> Stops:
        if stop_words is None:
            stop_words = []
        elif isinstance(stop_words, str):
            stop_words = [stop_words]
        strings, id_lists = [], []
        for stop in stop_words:
            if not isinstance(stop, (str, list, tuple, np.ndarray, torch.Tensor)):
                raise TypeError(
                    f"a stop is a string or a list of token ids, as in ['\\n', [108, 108]], not {shown(stop)}"
                )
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

    def __call__(self, input_ids: torch.Tensor, scores: object = None, **kwargs: object) -> torch.Tensor:
        rows, known = input_ids[:, self.prompt_length :].numpy(force=True), self.clean
        unchecked = [row[-self.reach :] if row[:-1].tobytes() in known else row for row in rows]
        done = [self.stops.find(ids.tolist()) is not None for ids in unchecked]
        self.clean = {row.tobytes() for row, stopped in zip(rows, done, strict=True) if not stopped}
        return torch.tensor(done, dtype=torch.bool, device=input_ids.device)
