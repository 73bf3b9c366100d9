"""A table's rows as questions to score. A row may hold several."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

from ...base.errors import BadValue, InputError, shown
from ...base.tensors import listed
from ...batches.call import Call
from ...datasets.columns import Cells, is_empty, parse_exported, role_of_column
from ...datasets.page_choice import FIRST_PAGE
from ...datasets.question_rows import ParsedRow, QuestionReader
from ...datasets.shapes import SHAPES
from ...pages.documents import PageSource
from ...tokens.conversation import Conversation
from ..tables.grids import TableRow
from .rows import QuestionId, RowReading
from .worker import ROW_FAULTS

LONGEST_SHORT_CELL = 200  # in characters
PRINTED_FLOAT = re.compile(r"-?\d+\.(0|\d*[1-9])")
# The column that each shape keeps its answers in, where that is not `answers`.
ANSWER_ROLES = {
    "texts": "texts", "prompt": "completion", "instruction": "output", "prefix": "suffix",
    "ground_truth": "ground_truth",
}  # fmt: skip
# A result has what these columns hold under names of its own.
READ_ROLES = {"answers", "id", "pages", "history", "regions", "page_index"}


@dataclass(frozen=True)
class Question:
    prompt: Conversation | None = None  # None if the row is so bad that its question is unknown
    right_answers: Sequence[str] = ()
    needs_all: bool = False  # The right answers are the members of one list, rather than spellings of one answer.
    error: str | None = None
    id: QuestionId = 0
    line: int = 0
    columns: Mapping[str, object] = field(default_factory=dict)  # the row's other short cells
    picked_pages: Sequence[int] = ()  # their places among all the row's pages, if it asks only about some

    @property
    def text(self) -> str | None:
        return self.prompt.messages[-1].text if self.prompt else None


Asked = tuple[Question, Sequence[PageSource]]


class WithoutPages(QuestionReader):
    """Reads what a row asks although its pages are bad, so that the score can count all that it misses."""

    def column_pages(self, cells: Cells, call: Call) -> list[Any]:
        return []


class TableQuestions:
    def __init__(self, rows: Sequence[TableRow], reading: RowReading, *, score_blanks: bool = False) -> None:
        self.rows, self.reading, self.score_blanks = rows, reading, score_blanks
        self.call = reading.call()

    def __iter__(self) -> Iterator[Asked]:
        """Each question with the sources of its pages. One row is held at a time, since its cells may hold pages."""
        lines: dict[QuestionId, int] = {}
        for row_id, row in zip(self.reading.ids(self.rows), self.rows, strict=True):
            asked, columns = self._read(row), self._short_columns(row)
            for index, (question, sources) in enumerate(asked):
                id_ = row_id if len(asked) == 1 else f"{row_id}/{index}"
                error = question.error
                if id_ in lines:
                    error = f"has the same id as line {lines[id_]}; give each question its own"
                lines.setdefault(id_, row.line)
                yield replace(question, id=id_, line=row.line, columns=columns, error=error), sources

    def _read(self, row: TableRow) -> list[Asked]:
        try:
            parts = self._independent_parts(self._as_meant(row))
        except ROW_FAULTS as error:
            return [(Question(error=str(error)), ())]
        return [asked for part in parts for asked in self._read_part(part)]

    def _read_part(self, row: TableRow) -> list[Asked]:
        try:
            parsed = self.reading.read(row, self.call)
            parsed.example.text.rows(replace(self.call.prompt_format, page_length=1), 1)  # Bad text fails here.
            picked = _picked_pages(self.reading.cells(row))
            questions = [replace(question, picked_pages=picked) for question in self._turns(row, parsed)]
            return [(question, parsed.example.sources) for question in questions]
        except ROW_FAULTS as error:
            questions = [Question()]
            with suppress(*ROW_FAULTS):
                reader = WithoutPages(system="drop", text_only=True)
                questions = self._turns(row, reader.read(self.reading.cells(row), self.call))
            return [(replace(question, error=str(error)), ()) for question in questions]

    def _turns(self, row: TableRow, parsed: ParsedRow) -> list[Question]:
        """Each question follows the turns before it. An earlier answer that is not to be learned is only context."""
        messages = parsed.example.text.without_last_answer().messages
        earlier = [
            Question(Conversation(messages[:index]), [messages[index].text])
            for index in range(1, len(messages), 2)
            if messages[index].is_learned
        ]
        dude_type = row.cells.get("answer_type") if isinstance(row.cells, Mapping) else None
        dude_type = dude_type.strip() if isinstance(dude_type, str) else ""
        cells = self.reading.cells(row)
        right_answers = parsed.right_answers or self._answers_beside(cells)
        has_answer_cell = not _answer_roles(cells).isdisjoint(map(role_of_column, cells.own_names))
        if not right_answers and (dude_type == "not-answerable" or (self.score_blanks and has_answer_cell)):
            right_answers = [""]
        return [*earlier, Question(Conversation(messages), right_answers, needs_all=dude_type.startswith("list/"))]

    def _answers_beside(self, cells: Cells) -> Sequence[str]:
        """The collator reads `answer` only beside `question`. Tables also have it beside `prompt` or `messages`."""
        if cells["answers"] is None:
            return []
        row = Cells({"question": "?", str(cells.name("answers")): cells["answers"]}, {})
        return WithoutPages(text_only=True).read(row, self.call).right_answers

    def _as_meant(self, row: TableRow) -> TableRow:
        """Undo what exports did: a list of answers as text, 14 as 14.0, and another row's index for its page."""
        cells = self.reading.cells(row)
        if isinstance(question := cells["question"], str) and not question.strip():
            raise BadValue("has an empty question; fill it in, or remove the row")
        if _is_blank_text(cells.structured("answers")):
            row = _with_cell(row, cells, "answers", None)
        elif cells.name("answers") == "answer" and (spellings := _spellings_in(cells["answers"], cells)):
            row = _with_cell(row, cells, "answers", spellings)
        if isinstance(answer := cells["answers"], float):
            raise BadValue(f"has the number {answer} as its answer, whose spelling is lost; store the column as text")
        if isinstance(answer, (str, Decimal)) and str(answer).endswith(".0") and self._answers_were_floats:
            row = _with_cell(row, cells, "answers", [str(answer), str(answer).removesuffix(".0")])
        page = cells["pages"]
        if isinstance(page, (str, int)) and str(page).isdecimal() and str(page) in self._places_by_index:
            holder = self.rows[self._places_by_index[str(page)]]
            row = _with_cell(row, cells, "pages", Cells(holder.cells, self.reading.column_map)["pages"])
        return row

    @cached_property
    def _answers_were_floats(self) -> bool:
        """Where all of a column's cells look like numbers, pandas reads them as floats, and writes 14 back as 14.0."""
        for row in self.rows:
            with suppress(InputError):
                answer = Cells(row.cells, self.reading.column_map)["answers"]
                if answer not in (None, "") and not PRINTED_FLOAT.fullmatch(str(answer)):
                    return False
        return True

    @cached_property
    def _places_by_index(self) -> dict[str, int]:
        """The rows that hold a page themselves, and not just its name."""
        places = {}
        for place, row in enumerate(self.rows):
            if isinstance(row.cells, Mapping) and len(str(row.cells.get("image"))) > 64:
                places[str(row.cells.get("index"))] = place
        return places

    def _independent_parts(self, row: TableRow) -> list[TableRow]:
        """The Cauldron's and Donut's rows hold questions that know nothing of each other. Each becomes a row."""
        cells = self.reading.cells(row)
        shape = _shape(cells)
        parts: list[object] = []
        if shape == "texts":
            parts = [[text] for text in listed(cells.structured(shape)) or ()]
        elif shape == "ground_truth" and isinstance(truth := cells.structured(shape), Mapping):
            by_question: dict[str, list[object]] = {}
            for parse in listed(truth.get("gt_parses")) or ():
                question = parse.get("question") if isinstance(parse, Mapping) else None
                by_question.setdefault(repr(question), []).append(parse)
            parts = [{"gt_parses": parses} for parses in by_question.values()]
        return [_with_cell(row, cells, shape, part) for part in parts] or [row]

    def _short_columns(self, row: TableRow) -> dict[str, object]:
        if not isinstance(row.cells, Mapping):
            return {}
        read = set()
        with suppress(InputError):
            cells = Cells(row.cells, self.reading.column_map)
            roles = {*READ_ROLES, _shape(cells), *_answer_roles(cells)}
            for usual, own in cells.own_names.items():
                role = role_of_column(usual)
                if role in roles and cells.name(role) in (usual, None):  # `image_path` beside `image` is unread.
                    read.add(own)
        others = {name: value for name, value in row.cells.items() if name not in read}
        return {name: json_value(value) for name, value in others.items() if _is_short(value)}


def json_value(value: object) -> object:
    """A cell as JSON can hold it. A date becomes its text, and NaN becomes null."""
    if isinstance(value, Mapping):
        return {str(key): json_value(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(json_value, value))
    if isinstance(value, (float, Decimal)):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, (str, int)) else str(value)


def _shape(cells: Cells) -> str:
    return next((role for role in SHAPES if cells[role] is not None), "")


def _answer_roles(cells: Cells) -> set[str]:
    """Those that hold this row's right answers. Beside `question`, a column such as `output` is only a note."""
    return {"answers", ANSWER_ROLES.get(_shape(cells), "answers")}


def _picked_pages(cells: Cells) -> list[int]:
    """Counted from 0. The row has been read, so the numbers are known to be whole."""
    for role, first in FIRST_PAGE.items():
        if not is_empty(value := cells.structured(role)):
            return [int(float(number)) - first for number in listed(value) or [value]]
    return []


def _is_blank_text(answers: object) -> bool:
    """JSON and Parquet can hold "" or [""] where a CSV file has an empty cell."""
    return all(isinstance(answer, str) and not answer.strip() for answer in listed(answers) or [answers])


def _is_short(value: object) -> bool:
    return not isinstance(value, bytes) and len(str(value)) <= LONGEST_SHORT_CELL


def _with_cell(row: TableRow, cells: Cells, role: str, value: object) -> TableRow:
    return replace(row, cells={**row.cells, cells.own_names[str(cells.name(role))]: value})


def _spellings_in(answer: object, cells: Cells) -> list[str] | None:
    """The members of a list of strings that Python wrote into a cell. As JSON, it could also be the answer itself."""
    members = parse_exported(answer) if isinstance(answer, str) else None
    if not members or not isinstance(members, list) or not all(isinstance(member, str) for member in members):
        return None
    with suppress(json.JSONDecodeError):
        if json.loads(str(answer)) and str(answer).strip() != repr(members):
            column = cells.own_names["answer"]
            raise BadValue(
                f"has {shown(answer)} under {column}, which could be several right answers or one; "
                f"pass --column answers={column} for several, or --column response={column} for one"
            )
    return members
