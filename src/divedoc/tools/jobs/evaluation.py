"""The `evaluate` command: a table of questions becomes a folder of answers and scores."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...base.errors import counted
from ...base.files import json_bytes, write_files
from ...sources.source_file import source_name
from ..tables.readers import Table
from .groups import row_groups
from .journal import json_lines
from .old_folders import OLD_FOLDER, is_old_folder, move_old_files, read_old_answers
from .page_answers import PageAnswer, most_confident
from .questions import Question, TableQuestions
from .rows import QuestionId, RowReading
from .run import IN_THIS_PROCESS, SHOWN_ERRORS, Prompt, Run, Spread, open_run, page_indices
from .scoring import Fields
from .structured import merge_fields
from .summary import Score, by_confidence, by_field, score_structure, score_text, totals, true_fields
from .wording import in_command_words
from .worker import ROW_FAULTS, PageRef, Worker

JOURNAL = "journal.jsonl"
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


@dataclass
class Evaluation:
    table: Table
    reading: RowReading
    worker: Worker
    out: Path
    group_by: str | None = None
    score_blanks: bool = False
    reuse_old_answers: bool = False
    entries: list[Entry] = field(default_factory=list, init=False)

    def run(self, spread: Spread = IN_THIS_PROCESS) -> list[str]:
        """Ask what the folder's journal does not hold yet, write the folder, and return the report."""
        groups = {} if self.group_by is None else row_groups(self.table.rows, self.group_by)
        self._check_folder()
        with open_run(self.worker, self.reading.call(), self.out / JOURNAL) as run:
            self.entries = list(self._plan(run, self._old_answers()))
            run.start(spread)
            # An earlier run's files would pass for this one's, should it be stopped.
            write_files(self.out, {ANSWERS: b""}, remove=OUTPUTS)
            with (self.out / ANSWERS).open("ab") as stream:
                for entry in self.entries:
                    if result := self._finish(entry, run):
                        stream.write(json_lines([result]))
                        stream.flush()
            summary, bad_rows = self._summary(groups), self._bad_rows()
            files = {BAD_ROWS: json_lines(bad_rows), SUBMISSION: json_lines([self._submission()])}
            write_files(self.out, files | {SUMMARY: json_bytes(summary)})
        if not summary["answered"]:
            raise ValueError(f"no row could be answered; line {bad_rows[0]['line']}: {bad_rows[0]['error']}")
        return self._report(summary, bad_rows)

    def _check_folder(self) -> None:
        if (self.out / JOURNAL).exists() or is_old_folder(self.out):
            return
        for name in OUTPUTS:
            if (self.out / name).exists():
                raise ValueError(
                    f"{self.out} holds {name} from something else, which would be lost; choose another folder"
                )

    def _old_answers(self) -> dict[QuestionId, dict[str, Any]]:
        if is_old_folder(self.out):
            move_old_files(self.out, OUTPUTS)
            print(
                f"the files of version 2.0.0 are kept in {self.out / OLD_FOLDER}. Their answers do not record their "
                "pages or number type, so they count only with --reuse-old-answers",
                file=sys.stderr,
            )
        if not self.reuse_old_answers:
            return {}
        run = {
            "model": self.worker.settings["model"],
            "table": self.table.digest,
            "reading of the table": [self.reading.column_map, self.reading.reader.system],
        }
        return read_old_answers(self.out / OLD_FOLDER / ANSWERS, run)

    def _plan(self, run: Run, old_answers: Mapping[QuestionId, Mapping[str, Any]]) -> Iterator[Entry]:
        for question, sources in TableQuestions(self.table.rows, self.reading, score_blanks=self.score_blanks):
            if question.error or question.prompt is None:
                yield Entry(question)
                continue
            old = old_answers.get(question.id, {})
            is_old = old.get("question") == question.text
            try:
                pages, is_saved = run.add(sources, [] if is_old else [Prompt.of(question.prompt)])
            except ROW_FAULTS as error:
                yield Entry(replace(question, error=str(error)))
            else:
                yield Entry(question, pages, is_saved, _old_answer(old, pages) if is_old else None)

    def _finish(self, entry: Entry, run: Run) -> dict[str, object] | None:
        """Wait for the entry's answer and score it. Gives its line of answers.jsonl, unless it is a bad row."""
        question = entry.question
        answers: list[PageAnswer] | str = [entry.answer] if entry.answer else []
        if question.prompt and entry.pages and not answers:
            answers = run.answers(entry.pages, Prompt.of(question.prompt))
        if isinstance(answers, str):
            entry.question, answers = replace(question, error=answers), []
        scores = entry.settle(answers)
        if entry.answer is None:
            return None
        result: dict[str, object] = {
            "question_id": question.id,
            "question": question.text,
            "prediction": entry.answer.text,
            "confidence": entry.answer.confidence,
            "page_index": entry.answer.page_index,
            "is_complete": entry.answer.is_complete,
            "file": self._as_in_table(entry.answer.file),
            "answers": question.right_answers,
            **scores,
        }
        for name, value in question.columns.items():
            while name in OWN_KEYS or name in result:
                name = f"row_{name}"
            result[name] = value
        return result

    def _as_in_table(self, file: str) -> str | None:
        if file in NAMELESS_FILES:
            return None
        folder = self.reading.reader.folder
        return Path(file).relative_to(folder).as_posix() if Path(file).is_relative_to(folder) else file

    def _bad_rows(self) -> list[dict[str, Any]]:
        questions = [entry.question for entry in self.entries if entry.answer is None]
        return [
            {"question_id": each.id, "line": each.line, "error": in_command_words(each.error)} for each in questions
        ]

    def _submission(self) -> list[dict[str, object]]:
        """MP-DocVQA also wants each answer's page. DocVQA, whose questions have one page each, does not."""
        names_pages = any(len(entry.pages) > 1 or "page_ids" in entry.question.columns for entry in self.entries)
        submission: dict[QuestionId, dict[str, object]] = {}
        for entry in self.entries:
            line: dict[str, object] = {"questionId": entry.question.id, "answer": entry.submitted}
            if names_pages:
                line["answer_page"] = entry.answer.page_index if entry.answer else None
            submission.setdefault(entry.question.id, line)
        return list(submission.values())

    def _summary(self, groups: Mapping[int, set[str]]) -> dict[str, Any]:
        if not any(entry.question.right_answers for entry in self.entries):
            for entry in self.entries:  # In a test split, the unreadable rows alone must not make a score of 0.
                entry.score = None
        scores = [entry.score for entry in self.entries if entry.score]
        summary = _counts_and_scores(self.entries) | {"by_confidence": by_confidence(scores)}
        if "field_f1" in summary:
            summary["fields"] = by_field(scores)
        summary["settings"] = self.worker.settings | {"reuse_old_answers": self.reuse_old_answers}
        if self.group_by is not None:
            members: dict[str, list[Entry]] = {}
            for entry in self.entries:
                for name in groups[entry.question.line]:
                    members.setdefault(name, []).append(entry)
            summary["group_by"] = self.group_by
            summary["groups"] = {name: _counts_and_scores(members[name]) for name in sorted(members)}
        return summary

    def _report(self, summary: Mapping[str, Any], bad_rows: Sequence[Mapping[str, Any]]) -> list[str]:
        reused = sum(entry.is_reused for entry in self.entries)
        report = [
            f"answered {counted(summary['answered'], 'question')}: {self.out / ANSWERS}",
            f"reused {counted(reused, 'saved answer')}",
        ]
        if summary["cut_answers"]:
            report.append(f"{counted(summary['cut_answers'], 'answer')} cut at the limit; raise --max-new-tokens")
        if bad_rows:
            report.append(f"{counted(len(bad_rows), 'bad row')}, counted as wrong: {self.out / BAD_ROWS}")
            report += [f"  line {row['line']}: {row['error']}" for row in bad_rows[:SHOWN_ERRORS]]
        if not summary["scored"]:
            return [*report, "no score, since the table has no answers; --column answers=NAME names their column"]
        if unscored := summary["questions"] - summary["scored"]:
            report.append(
                f"{counted(unscored, 'question')} without a right answer, left out of the score; "
                "with --score-blanks, the right answer is to say nothing"
            )
        report += [
            f"  {self.group_by} {name!r}: {_score_line(group)}" for name, group in summary.get("groups", {}).items()
        ]
        report += [
            f"  {path}: F1 {own['field_f1']:.4f}, exact match {own['exact_match']:.4f}"
            for path, own in summary.get("fields", {}).items()
        ]
        return [*report, _score_line(summary)]


def _old_answer(old: Mapping[str, Any], pages: Sequence[PageRef]) -> PageAnswer:
    files = dict(zip(page_indices(pages), (page.file.name for page in pages), strict=True))
    return PageAnswer(files.get(old["page_index"], ""), old["page_index"], old["prediction"], old["confidence"], None)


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
