"""The scores of an evaluation: of all questions, of each group, and above each of a few confidences."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from .questions import Question
from .run import PageAnswer
from .scoring import similarity

CUT_OFFS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


class Score(NamedTuple):
    is_exact: bool
    anls: float
    confidence: float | None  # None for a bad row


def score(question: Question, answer: PageAnswer | None) -> Score | None:
    """A question without an answer is wrong. One that is known to have no right answer has no score."""
    if question.prompt is not None and not question.right_answers:
        return None
    if answer is None:
        return Score(False, 0.0, None)
    closeness = similarity(answer.text, question.right_answers)
    if question.needs_all:  # DUDE matches predicted with right members, and our one prediction can match only one.
        closeness /= len(set(question.right_answers))
    return Score(closeness == 1, closeness, answer.confidence)


def totals(scores: Sequence[Score]) -> dict[str, Any]:
    if not scores:
        return {"scored": 0, "exact_match": None, "anls": None}
    return {
        "scored": len(scores),
        "exact_match": fmean(each.is_exact for each in scores),
        "anls": fmean(each.anls for each in scores),
    }


def by_confidence(scores: Sequence[Score]) -> list[dict[str, Any]]:
    """What filtering by confidence would keep, as a share of the scored answers, and how good that is."""
    answered = [(each.confidence, each) for each in scores if each.confidence is not None]
    table = []
    for cut_off in CUT_OFFS if answered else ():
        kept = [each for confidence, each in answered if confidence >= cut_off]
        table.append({"min_confidence": cut_off, "kept": len(kept) / len(answered), **totals(kept)})
    return table
