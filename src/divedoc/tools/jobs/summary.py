"""The scores of an evaluation: of all questions, of each group, and above each of a few confidences."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ...generation.structures import STRUCTURE_PROMPT
from .questions import Question
from .scoring import Fields, f1_of, fields_of, similarity
from .structured import parse_structure

CUT_OFFS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)

FieldPair = tuple[Fields, Fields]  # predicted and true
ONE_MISSED_FIELD: FieldPair = Counter(), Counter([("", "")])


class Score(NamedTuple):
    """Text has `anls`, and a structure has `fields`. A row that could not be read has neither, and is wrong as both."""

    is_exact: bool
    confidence: float | None  # None for a bad row
    anls: float | None = None
    fields: FieldPair | None = None


def true_fields(question: Question) -> list[Fields]:
    """Those of each right answer, if the answers are structures."""
    truths = []
    for answer in question.right_answers:
        records, fault = parse_structure(answer)
        if fault or not (any(records) or question.text == STRUCTURE_PROMPT):
            return []
        truths.append(fields_of(records))
    return truths


def score_text(question: Question, prediction: str | None, confidence: float | None) -> Score | None:
    """A question without a prediction is wrong. One that is known to have no right answer has no score."""
    if question.prompt is None:
        return Score(False, None)
    if not question.right_answers:
        return None
    closeness = 0.0 if prediction is None else similarity(prediction, question.right_answers)
    if question.needs_all:  # DUDE matches predicted with right members, and our one prediction can match only one.
        closeness /= len(set(question.right_answers))
    return Score(closeness == 1, confidence, anls=closeness)


def score_structure(truths: Sequence[Fields], prediction: object | None, confidence: float | None) -> Score:
    predicted = fields_of(prediction or {})
    true = max(truths, key=lambda truth: f1_of([(predicted, truth)]))
    return Score(prediction is not None and predicted == true, confidence, fields=(predicted, true))


def totals(scores: Sequence[Score]) -> dict[str, Any]:
    if not scores:
        return {"scored": 0, "exact_match": None, "anls": None}
    result = {"scored": len(scores), "exact_match": fmean(each.is_exact for each in scores)}
    has_structures = any(each.fields for each in scores)
    if has_structures:
        result["field_f1"] = f1_of(each.fields or ONE_MISSED_FIELD for each in scores if each.anls is None)
    if not has_structures or any(each.anls is not None for each in scores):
        result["anls"] = fmean(each.anls or 0.0 for each in scores if each.fields is None)
    return result


def by_field(scores: Sequence[Score]) -> dict[str, dict[str, float]]:
    """For each dotted path, over the documents that have it on either side."""
    documents: dict[str, list[FieldPair]] = defaultdict(list)
    for pair in (each.fields for each in scores if each.fields):
        paths: dict[str, FieldPair] = defaultdict(lambda: (Counter(), Counter()))
        for side, fields in enumerate(pair):
            for (path, value), count in fields.items():
                paths[path][side][path, value] = count
        for path, own in paths.items():
            documents[path].append(own)
    return {
        path: {
            "documents": len(pairs),
            "field_f1": f1_of(pairs),
            "exact_match": fmean(predicted == true for predicted, true in pairs),
        }
        for path, pairs in sorted(documents.items())
    }


def by_confidence(scores: Sequence[Score]) -> list[dict[str, Any]]:
    """What filtering by confidence would keep, as a share of the scored answers, and how good that is."""
    answered = [(each.confidence, each) for each in scores if each.confidence is not None]
    if not answered:
        return []
    no_scores = dict.fromkeys(totals(scores)) | {"scored": 0}
    table = []
    for cut_off in CUT_OFFS:
        kept = [each for confidence, each in answered if confidence >= cut_off]
        own_scores = totals(kept) if kept else {}
        table.append({"min_confidence": cut_off, "kept": len(kept) / len(answered)} | no_scores | own_scores)
    return table
