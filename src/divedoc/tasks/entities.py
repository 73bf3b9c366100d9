"""From a tagger's predictions back to entities: merge the windows, then read the chunks off the tags."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from transformers import BatchFeature

from .regions import Box
from ..limits import counted
from ..tokens.segments import as_array
from ..tokens.words import TAG, Words, name_ids


class Entity(NamedTuple):
    label: str
    text: str
    start: int  # index of its first word
    end: int  # index after its last word
    box: Box | None


class WordBatch(BatchFeature):
    """What `encode_words` returns. The words and boxes ride outside the keys, where a model never sees them."""

    documents: Sequence[Words] = ()
    row_documents: Sequence[int] = ()
    row_words: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # a row's labelled positions, and the word at each

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.__dict__.update(state)


def word_batch(data: Mapping[str, Any], documents: Sequence[Words], row_documents: Sequence[int]) -> WordBatch:
    batch = WordBatch(dict(data))
    batch.documents, batch.row_documents = documents, row_documents
    positions = [np.flatnonzero(as_array(mask)) for mask in data["label_mask"]]
    batch.row_words = [(at, as_array(words)[at]) for at, words in zip(positions, data["word_ids"], strict=True)]
    return batch


def decode_entities(predictions: Any, inputs: Any, id2label: Any) -> list[list[Entity]]:
    if not getattr(inputs, "documents", None):
        raise TypeError(
            "inputs must be the object that encode_words or the collator returned: a dict has lost the words"
        )
    names = {id_: name for name, id_ in name_ids(id2label, "id2label")}
    predictions = getattr(predictions, "logits", predictions)
    if len(predictions) != len(inputs.row_words):
        raise ValueError(
            f"got predictions for {counted(len(predictions), 'row')}, but inputs has {len(inputs.row_words)}"
        )
    tags = [np.zeros(len(words), np.int64) for words in inputs.documents]
    margins = [np.full(len(words), -1) for words in inputs.documents]
    for row, (document, (positions, words)) in enumerate(zip(inputs.row_documents, inputs.row_words, strict=True)):
        predicted = as_array(predictions[row])
        if predicted.shape[:1] != (len(inputs["input_ids"][row]),) or predicted.ndim > 2:
            raise ValueError(
                f"row {row} has predictions of shape {predicted.shape}; pass an id or logits for each token"
            )
        predicted = predicted[positions].argmax(-1) if predicted.ndim == 2 else predicted[positions]
        # Where windows overlap, the one that saw more on both sides of a word decides.
        margin = np.minimum(np.arange(len(words)), np.arange(len(words))[::-1])
        better = margin > margins[document][words]
        tags[document][words[better]], margins[document][words[better]] = predicted[better], margin[better]
    result = []
    for row, (words, ids) in enumerate(zip(inputs.documents, tags, strict=True)):
        for index in np.flatnonzero(~np.isin(ids, list(names)))[:1]:
            raise ValueError(f"row {row} has id {ids[index]} on {words.describe(index)}, which id2label lacks; add it")
        result.append([_entity(words, *chunk) for chunk in chunks([names[id_] for id_ in ids.tolist()])])
    return result


def chunks(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """(label, start, end) by the lenient rules of CoNLL's scorer: a stray inside tag opens a chunk.

    >>> list(chunks(["B-SUB-TOTAL", "I-SUB-TOTAL", "O", "I-DATE", "S-DATE"]))
    [('SUB-TOTAL', 0, 2), ('DATE', 3, 4), ('DATE', 4, 5)]
    """
    open_label, start = None, 0
    for index, tag in enumerate([*tags, "O"]):
        parts = TAG.fullmatch(tag)
        place, label = (parts[1], parts[2] or "") if parts else ("I", None if tag == "O" else tag)
        if label != open_label or place in "BSU":
            if open_label is not None:
                yield open_label, start, index
            open_label, start = label, index
        if place in "ESLU" and label is not None:
            yield label, start, index + 1
            open_label = None


def _entity(words: Words, label: str, start: int, end: int) -> Entity:
    box = None
    if boxes := [box for box in (words.boxes or [])[start:end] if box]:
        x0, y0, x1, y1 = zip(*boxes, strict=True)
        box = min(x0), min(y0), max(x1), max(y1)
    return Entity(label, words.text[words.starts[start] : words.ends[end - 1]], start, end, box)
