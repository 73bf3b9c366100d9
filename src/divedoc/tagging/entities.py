"""From a tagger's predictions back to entities: merge the windows, then read the chunks off the tags."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from transformers.utils import ModelOutput

from ..base.boxes import Box
from ..base.errors import BadValue, counted, each_row, naming
from ..base.tensors import Numbers, as_array
from .word_batches import WordBatch
from .words import TAG, LabelNames, Words, name_ids


class Entity(NamedTuple):
    label: str
    text: str
    start: int  # index of its first word
    end: int  # index after its last word
    box: Box | None


def decode_entities(predictions: Numbers | ModelOutput, inputs: WordBatch, id2label: LabelNames) -> list[list[Entity]]:
    """Each document's entities, from an id or logits for each token of `inputs`."""
    if not getattr(inputs, "documents", None):
        raise TypeError(
            "inputs must be the object that encode_words or the collator returned: a dict has lost the words"
        )
    names = {id_: name for name, id_ in name_ids(id2label, "id2label")}

    def entities(words: Words, ids: np.ndarray) -> list[Entity]:
        for index, id_ in enumerate(ids.tolist()):
            if id_ not in names:
                raise BadValue(f"has id {id_} on {words.describe(index)}, which id2label lacks; add it")
        return [_entity(words, *chunk) for chunk in chunks([names[id_] for id_ in ids.tolist()])]

    return each_row(entities, inputs.documents, _merge_windows(getattr(predictions, "logits", predictions), inputs))


def _merge_windows(predictions: Numbers, inputs: WordBatch) -> list[np.ndarray]:
    """The id of each document's words. Where windows overlap, the one that saw more on both sides of a word decides."""
    if len(predictions) != len(inputs.row_words):
        raise ValueError(
            f"got predictions for {counted(len(predictions), 'row')}, but inputs has {len(inputs.row_words)}"
        )
    ids = [np.zeros(len(words), np.int64) for words in inputs.documents]
    margins = [np.full(len(words), -1) for words in inputs.documents]
    for row, (document, (positions, words)) in enumerate(zip(inputs.row_documents, inputs.row_words, strict=True)):
        with naming(f"row {row}"):
            predicted = _ids_at(as_array(predictions[row]), positions, len(inputs["input_ids"][row]))
        margin = np.minimum(np.arange(len(words)), np.arange(len(words))[::-1])
        better = margin > margins[document][words]
        ids[document][words[better]] = predicted[better]
        margins[document][words[better]] = margin[better]
    return ids


def _ids_at(predicted: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    if predicted.shape[:1] != (length,) or predicted.ndim > 2:
        raise BadValue(f"has predictions of shape {predicted.shape}; pass an id or logits for each token")
    if predicted.ndim == 1 and predicted.dtype.kind not in "iu":
        raise BadValue(f"has one {predicted.dtype} value for each token; pass integer ids, or all the logits")
    if predicted.ndim == 1:
        return predicted[positions]
    if np.isnan(predicted[positions]).any():
        raise BadValue("has NaN among its logits, so no tag is the best; check the model, which may have overflowed")
    return predicted[positions].argmax(-1)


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


def segmentation_tags(sentence: str) -> tuple[list[str], list[str]]:
    """
    >>> segmentation_tags("图书馆 的 书架")
    (['图', '书', '馆', '的', '书', '架'], ['B-CWS', 'I-CWS', 'E-CWS', 'S-CWS', 'B-CWS', 'E-CWS'])
    """
    if not isinstance(sentence, str):
        raise TypeError(f"sentence must be a string with spaces between its words, not {type(sentence).__name__}")
    words = sentence.split()
    places = "".join("S" if len(word) == 1 else "B" + "I" * (len(word) - 2) + "E" for word in words)
    return list("".join(words)), [f"{place}-CWS" for place in places]
