"""Average normalised Levenshtein similarity (ANLS), the score of the DocVQA challenge."""

from __future__ import annotations

from collections.abc import Iterable

from rapidfuzz.distance import Levenshtein

from ...base.errors import BadType, BadValue, counted, each_row, shown

THRESHOLD = 0.5


def anls(predictions: Iterable[str], answers: Iterable[Iterable[str] | str]) -> float:
    """The mean score of the predictions, each against the best of its right answers.

    >>> anls(["Annual  Report", "795"], [["annual report"], ["794", "$794"]])
    0.8333333333333334
    """
    if isinstance(predictions, str) or isinstance(answers, str):
        raise TypeError("anls takes a list of predictions, and a list of right answers for each")
    predictions, answers = list(predictions), list(answers)
    if not predictions or len(predictions) != len(answers):
        raise ValueError(
            f"got {counted(len(predictions), 'prediction')} and answers for {len(answers)}; "
            "pass a list of right answers for each, and at least one"
        )
    return sum(each_row(similarity, predictions, answers)) / len(predictions)


def similarity(prediction: str, answers: Iterable[str] | str) -> float:
    answers = [answers] if isinstance(answers, str) or not isinstance(answers, Iterable) else list(answers)
    if not answers:
        raise BadValue("has no right answer; give it one, or leave it out")
    for text in (prediction, *answers):
        if not isinstance(text, str):
            raise BadType(f"has {shown(text)} where text should be; pass each prediction and answer as a string")
    best = max(_closeness(_normalised(prediction), _normalised(answer)) for answer in answers)
    return best if best >= THRESHOLD else 0.0


def _normalised(text: str) -> str:
    return " ".join(text.lower().split())


def _closeness(a: str, b: str) -> float:
    length = max(len(a.upper()), len(b.upper()), 1)  # The challenge's script measures in capitals, where ß is two.
    return 1 - Levenshtein.distance(a, b) / length
