"""A table's rows as questions, grouped by their pages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import BadValue, InputError, shown
from ...base.files import sha256
from ...batches.call import Call
from ...datasets.columns import Cells, ColumnMap, parse_column_map
from ...datasets.question_rows import ParsedRow, QuestionReader
from ...pages.documents import Document
from ...processing import DIVEdocProcessor
from ...sources.source_file import unwrap
from ..tables.grids import TableRow

ROW_FAULTS = (ValueError, TypeError, FileNotFoundError)

Result = dict[str, Any]  # a line of answers.jsonl or, with an "error", of bad_rows.jsonl
QuestionId = int | str


class Question(NamedTuple):
    id: QuestionId
    row: TableRow

    def refused(self, cause: object) -> Result:
        return {"question_id": self.id, "line": self.row.line, "error": str(cause)}


class RowReading:
    """How a table's rows are read: as the collator reads them, with paths relative to the table."""

    def __init__(
        self,
        processor: DIVEdocProcessor,
        folder: Path,
        column_map: ColumnMap | None = None,
        system: str | None = None,
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        self.processor, self.column_map = processor, parse_column_map(column_map)
        self.access = {"image_root": folder, "allowed_hosts": allowed_hosts}
        self.rows = QuestionReader(system=system, folder=folder)

    def call(self, **options: object) -> Call:
        return Call.of(self.processor, {**self.access, **options})

    def read(self, row: TableRow, call: Call) -> ParsedRow:
        if row.error:
            raise BadValue(row.error)
        return self.rows.read(Cells(row.cells, self.column_map), call)

    def ids(self, rows: Iterable[TableRow]) -> list[QuestionId]:
        """The table's own, or where it has none, each row's index."""
        own = [(row.line, self._own_id(row)) for row in rows]
        if all(id_ is None for _, id_ in own):
            return list(range(len(own)))
        return [f"line {line}" if id_ is None else id_ for line, id_ in own]

    def _own_id(self, row: TableRow) -> QuestionId | None:
        try:
            value = Cells(row.cells, self.column_map)["id"]
        except InputError:
            return None
        text = shown(value) if isinstance(value, (list, dict)) else str(value).strip()
        # The challenge wants numbers, and a CSV file holds only text. 007 is not how a number is written, so it stays.
        return None if value is None else int(text) if re.fullmatch("0|[1-9][0-9]{0,17}", text) else text


@dataclass
class Questions:
    """What a table asks. Rows are held by their index, since a dataset's pages may not all fit in memory."""

    rows: Sequence[TableRow]
    ids: list[QuestionId]
    groups: list[list[int]]  # rows that have the same pages
    refused: list[Result]

    @classmethod
    def read(cls, rows: Sequence[TableRow], reading: RowReading) -> Questions:
        ids, call = reading.ids(rows), reading.call()
        prompt_format = replace(call.prompt_format, page_length=1)
        lines: dict[QuestionId, int] = {}
        groups: dict[object, list[int]] = {}
        refused = []
        for index, question in enumerate(map(Question, ids, rows)):
            try:
                if question.id in lines:
                    raise BadValue(f"has the same id as line {lines[question.id]}; give each question its own")
                lines[question.id] = question.row.line
                example = reading.read(question.row, call).example
                example.text.rows(prompt_format, 1)
                groups.setdefault(tuple(map(_identity, example.sources)), []).append(index)
            except ROW_FAULTS as error:
                refused.append(question.refused(error))
        return cls(rows, ids, list(groups.values()), refused)

    def open_groups(self, done: Collection[QuestionId]) -> Iterator[list[Question]]:
        for group in self.groups:
            if questions := [
                Question(self.ids[index], self.rows[index]) for index in group if self.ids[index] not in done
            ]:
                yield questions


def _identity(source: Any) -> object:
    """Equal for sources that are sure to hold the same pages."""
    if isinstance(source, Document) and source.file:
        return _identity(source.file.content), tuple(source.numbers)
    source = unwrap(source)
    return sha256(source) if isinstance(source, bytes) else source if isinstance(source, (str, Path)) else object()
