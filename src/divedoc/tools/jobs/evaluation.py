"""The `evaluate` command: a table of questions becomes a folder of answers and scores."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...base.files import json_bytes, write_files
from ..tables.readers import Table
from .groups import row_groups
from .journal import json_lines
from .old_folders import OLD_FOLDER, is_old_folder, move_old_files, read_old_answers
from .page_answers import PageAnswer
from .questions import TableQuestions
from .results import (
    ANSWERS,
    BAD_ROWS,
    OUTPUTS,
    SUBMISSION,
    SUMMARY,
    Entry,
    answer_line,
    bad_row_lines,
    make_report,
    make_submission,
    summarise,
)
from .rows import QuestionId, RowReading
from .run import IN_THIS_PROCESS, Prompt, Run, Spread, open_run, page_indices
from .worker import ROW_FAULTS, PageRef, Worker

JOURNAL = "journal.jsonl"


@dataclass
class Evaluation:
    table: Table
    reading: RowReading
    worker: Worker
    out: Path
    group_by: str | None = None
    score_blanks: bool = False
    reuse_old_answers: bool = False

    def run(self, spread: Spread = IN_THIS_PROCESS) -> list[str]:
        """Ask what the folder's journal does not hold yet, write the folder, and return the report."""
        groups = {} if self.group_by is None else row_groups(self.table.rows, self.group_by)
        self._check_folder()
        with open_run(self.worker, self.reading.call(), self.out / JOURNAL) as run:
            entries = list(self._plan(run, self._old_answers()))
            run.start(spread)
            # An earlier run's files would pass for this one's, should it be stopped.
            write_files(self.out, {ANSWERS: b""}, remove=OUTPUTS)
            with (self.out / ANSWERS).open("ab") as stream:
                for entry in entries:
                    if result := self._finish(entry, run):
                        stream.write(json_lines([result]))
                        stream.flush()
            summary = summarise(entries, groups) | self._settings()
            bad_rows = bad_row_lines(entries)
            files = {BAD_ROWS: json_lines(bad_rows), SUBMISSION: json_lines([make_submission(entries)])}
            write_files(self.out, files | {SUMMARY: json_bytes(summary)})
        if not summary["answered"]:
            raise ValueError(f"no row could be answered; line {bad_rows[0]['line']}: {bad_rows[0]['error']}")
        return make_report(entries, summary, self.out)

    def _settings(self) -> dict[str, object]:
        options = {"score_blanks": self.score_blanks, "reuse_old_answers": self.reuse_old_answers}
        return {"settings": self.worker.settings | options, "group_by": self.group_by}

    def _check_folder(self) -> None:
        if self.table.path and self.table.path.resolve() in [self.out.resolve() / name for name in OUTPUTS]:
            raise ValueError(f"{self.table.path} is the table, and would be overwritten; choose another folder")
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
        return read_old_answers(self.out / OLD_FOLDER / ANSWERS, run, self.worker.max_new_tokens)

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
        return answer_line(question, entry.answer, scores, self.reading.reader.folder) if entry.answer else None


def _old_answer(old: Mapping[str, Any], pages: Sequence[PageRef]) -> PageAnswer:
    files = dict(zip(page_indices(pages), (page.file.name for page in pages), strict=True))
    return PageAnswer(files.get(old["page_index"], ""), old["page_index"], old["prediction"], old["confidence"], None)
