"""What an evaluation found, as the lines of its files and as a report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...base.errors import counted
from ...sources.source_file import source_name
from .page_answers import PageAnswer, most_confident
from .questions import Question
from .rows import QuestionId
from .run import SHOWN_ERRORS, page_indices
from .scoring import Fields
from .structured import merge_fields
from .summary import Score, by_confidence, by_field, score_structure, score_text, totals, true_fields
from .wording import in_command_words
from .worker import PageRef

OUTPUTS = ANSWERS, BAD_ROWS, SUBMISSION, SUMMARY = "answers.jsonl", "bad_rows.jsonl", "submission.json", "summary.json"
OWN_KEYS = {
    "question_id", "question", "prediction", "confidence", "page_index", "is_complete", "file", "answers",
    "anls", "fields", "faults", "field_f1",
}  # fmt: skip
NAMELESS_FILES = {source_name(b""), source_name("data:")}  # what errors call a page that a cell holds
SCORE_LABELS = {"anls": "ANLS", "field_f1": "field F1"}


@dataclass
class Entry:
    """A question, and what becomes of it."""

    question: Question
    pages: Sequence[PageRef] = ()
    is_reused: bool = False
    answer: PageAnswer | None = None
    score: Score | None = None

    @property
    def submitted(self) -> str:
        """The challenge divides by the raw length, so a wrong answer with a long run of white space would score."""
        return re.sub(r"\s{2,}", " ", self.answer.text) if self.answer else ""

    @property
    def answer_page(self) -> int | None:
        """Among all the row's pages, even those in files that its `page_index` left out."""
        if self.answer is None:
            return None
        places = dict(zip(page_indices(self.pages), self.question.picked_pages, strict=False))
        return places.get(self.answer.page_index, self.answer.page_index)

    def settle(self, answers: Sequence[PageAnswer]) -> dict[str, object]:
        """Choose and score the answer, from those of the pages. Gives what answers.jsonl says of the score."""
        if truths := true_fields(self.question):
            return self._settle_structure(answers, truths)
        self.answer = most_confident(answers) if answers else None
        text, confidence = (self.submitted, self.answer.confidence) if self.answer else (None, None)
        self.score = score_text(self.question, text, confidence)
        return {"anls": self.score.anls} if self.score else {}

    def _settle_structure(self, answers: Sequence[PageAnswer], truths: Sequence[Fields]) -> dict[str, object]:
        """Every page's fields count, so the whole is only as sure and as complete as the weakest page."""
        if not answers:
            self.score = score_structure(truths, None, None)
            return {}
        weakest = min(answers, key=lambda answer: (answer.is_complete is not False, answer.confidence))
        confidence = min(answer.confidence for answer in answers)
        self.answer = weakest._replace(text="\n".join(answer.text for answer in answers), confidence=confidence)
        fields, faults = merge_fields(answers)
        values = {key: field.value for key, field in fields.items()}
        self.score = score_structure(truths, values, confidence)
        return {"fields": values, "faults": faults, "field_f1": totals([self.score])["field_f1"]}


def answer_line(
    question: Question, answer: PageAnswer, scores: Mapping[str, object], folder: Path
) -> dict[str, object]:
    """A line of answers.jsonl. `folder` is what the table's paths are relative to."""
    result: dict[str, object] = {
        "question_id": question.id,
        "question": question.text,
        "prediction": answer.text,
        "confidence": answer.confidence,
        "page_index": answer.page_index,
        "is_complete": answer.is_complete,
        "file": _as_in_table(answer.file, folder),
        "answers": question.right_answers,
        **scores,
    }
    for name, value in question.columns.items():
        while name in OWN_KEYS or name in result:
            name = f"row_{name}"
        result[name] = value
    return result


def _as_in_table(file: str, folder: Path) -> str | None:
    if file in NAMELESS_FILES:
        return None
    return Path(file).relative_to(folder).as_posix() if Path(file).is_relative_to(folder) else file


def bad_row_lines(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    questions = [entry.question for entry in entries if entry.answer is None]
    return [{"question_id": each.id, "line": each.line, "error": in_command_words(each.error)} for each in questions]


def make_submission(entries: Sequence[Entry]) -> list[dict[str, object]]:
    """MP-DocVQA also wants each answer's page. DocVQA, whose questions have one page each, does not."""
    names_pages = any(len(entry.pages) > 1 or "page_ids" in entry.question.columns for entry in entries)
    submission: dict[QuestionId, dict[str, object]] = {}
    for entry in entries:
        line: dict[str, object] = {"questionId": entry.question.id, "answer": entry.submitted}
        if names_pages:
            line["answer_page"] = entry.answer_page
        submission.setdefault(entry.question.id, line)
    return list(submission.values())


def summarise(entries: Sequence[Entry], groups: Mapping[int, set[str]]) -> dict[str, Any]:
    """`groups` has those of the row on each line, or is empty."""
    if not any(entry.question.right_answers for entry in entries):
        # In a test split, the unreadable rows alone must not make a score of 0.
        entries = [replace(entry, score=None) for entry in entries]
    scores = [entry.score for entry in entries if entry.score]
    summary = _counts_and_scores(entries) | {"by_confidence": by_confidence(scores)}
    if "field_f1" in summary:
        summary["fields"] = by_field(scores)
    members: dict[str, list[Entry]] = {}
    for entry in entries:
        for name in groups.get(entry.question.line, ()):
            members.setdefault(name, []).append(entry)
    if members:
        summary["groups"] = {name: _counts_and_scores(members[name]) for name in sorted(members)}
    return summary


def make_report(entries: Sequence[Entry], summary: Mapping[str, Any], out: Path) -> list[str]:
    reused = sum(entry.is_reused for entry in entries)
    report = [
        f"answered {counted(summary['answered'], 'question')}: {out / ANSWERS}",
        f"reused {counted(reused, 'saved answer')}",
    ]
    if summary["cut_answers"]:
        report.append(f"{counted(summary['cut_answers'], 'answer')} cut at the limit; raise --max-new-tokens")
    if bad_rows := bad_row_lines(entries):
        report.append(f"{counted(len(bad_rows), 'bad row')}, counted as wrong: {out / BAD_ROWS}")
        report += [f"  line {row['line']}: {row['error']}" for row in bad_rows[:SHOWN_ERRORS]]
    if not summary["scored"]:
        return [*report, "no score, since the table has no answers; --column answers=NAME names their column"]
    if unscored := summary["questions"] - summary["scored"]:
        report.append(
            f"{counted(unscored, 'question')} without a right answer, left out of the score; "
            "with --score-blanks, the right answer is to say nothing"
        )
    report += [
        f"  {summary['group_by']} {name!r}: {_score_line(group)}" for name, group in summary.get("groups", {}).items()
    ]
    report += [
        f"  {path}: F1 {own['field_f1']:.4f}, exact match {own['exact_match']:.4f}"
        for path, own in summary.get("fields", {}).items()
    ]
    return [*report, _score_line(summary)]


def _counts_and_scores(entries: Sequence[Entry]) -> dict[str, Any]:
    answers = [entry.answer for entry in entries if entry.answer]
    scores = [entry.score for entry in entries if entry.score]
    return {
        "questions": len(entries),
        "answered": len(answers),
        "bad_rows": len(entries) - len(answers),
        "cut_answers": sum(answer.is_complete is False for answer in answers),
        **totals(scores),
    }


def _score_line(scores: Mapping[str, Any]) -> str:
    if not scores["scored"]:
        return "no score"
    means = " and ".join(f"{label} {scores[name]:.4f}" for name, label in SCORE_LABELS.items() if name in scores)
    return f"{means} over {counted(scores['scored'], 'question')}, exact match {scores['exact_match']:.4f}"
