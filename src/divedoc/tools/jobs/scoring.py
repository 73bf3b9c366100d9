"""The DocVQA challenge's average normalised Levenshtein similarity (ANLS), and Donut's field F1."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rapidfuzz.distance import Levenshtein

from ...base.errors import BadType, BadValue, counted, each_row, shown
from ...base.limits import MAX_NESTING
from ...base.tensors import listed

THRESHOLD = 0.5

Fields = Counter[tuple[str, str]]  # how often a structure has each pair of a dotted path and a value


def anls(predictions: Iterable[str], answers: Iterable[Iterable[str] | str]) -> float:
    """The mean score of the predictions, each against the best of its right answers.

    >>> anls(["Annual  Report", "795"], [["annual report"], ["794", "$794"]])
    0.8333333333333334
    """
    predictions, answers = _paired(predictions, answers, "a list of right answers")
    return sum(each_row(similarity, predictions, answers)) / len(predictions)


def _paired(predictions: Iterable[Any], answers: Iterable[Any], wanted: str) -> tuple[list[Any], list[Any]]:
    if isinstance(predictions, (str, Mapping)) or isinstance(answers, (str, Mapping)):
        raise TypeError(f"pass two lists: the predictions, and {wanted} for each")
    predictions, answers = list(predictions), list(answers)
    if not predictions or len(predictions) != len(answers):
        raise ValueError(
            f"got {counted(len(predictions), 'prediction')} and answers for {len(answers)}; "
            f"pass {wanted} for each, and at least one"
        )
    return predictions, answers


def similarity(prediction: str, answers: Iterable[str] | str) -> float:
    answers = [answers] if isinstance(answers, str) or not isinstance(answers, Iterable) else list(answers)
    if not answers:
        raise BadValue("has no right answer; give it one, or leave it out")
    for text in (prediction, *answers):
        if not isinstance(text, str):
            raise BadType(f"has {shown(text)} where text should be; pass each prediction and answer as a string")
    best = max(_closeness(prediction, answer) for answer in answers)
    return best if best >= THRESHOLD else 0.0


def _normalised(text: str) -> str:
    return " ".join(text.lower().split())


def _closeness(a: str, b: str) -> float:
    """The challenge's script measures the distance on normalised text, and the length on the raw text in capitals."""
    length = max(len(a.upper()), len(b.upper()), 1)
    return 1 - Levenshtein.distance(_normalised(a), _normalised(b)) / length


def field_f1(predictions: Iterable[object], truths: Iterable[object]) -> float:
    """The F1 score of the fields of all documents together. A field counts where its path and its value are right.

    >>> field_f1([{"total": "9.00", "date": "3 May"}], [{"total": "8.00", "date": "3 May"}])
    0.5
    """
    predictions, truths = _paired(predictions, truths, "a parsed structure")
    return f1_of(zip(each_row(fields_of, predictions), each_row(fields_of, truths), strict=True))


def f1_of(documents: Iterable[tuple[Fields, Fields]]) -> float:
    """From each document's predicted and true fields. Where neither side has any, nothing is wrong."""
    matched = total = 0
    for predicted, true in documents:
        matched += (predicted & true).total()
        total += predicted.total() + true.total()
    return 2 * matched / total if total else 1.0


def fields_of(structure: object) -> Fields:
    if not isinstance(structure, Mapping) and listed(structure) is None:
        raise BadType(f"has {shown(structure)} where a dict or a list should be; parse text with token2json first")
    return Counter(_leaves(structure, (), 0))


def _leaves(value: object, path: tuple[str, ...], depth: int) -> Iterator[tuple[str, str]]:
    if depth > 2 * MAX_NESTING + 1:  # Each level may be a dict inside a list.
        raise BadValue(f"is nested over the limit of {MAX_NESTING} deep; flatten it")
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, str(key)), depth + 1)
    elif (members := listed(value)) is not None:
        for member in members:
            yield from _leaves(member, path, depth + 1)
    elif value is not None and (text := str(value).strip()):
        yield ".".join(path), text
