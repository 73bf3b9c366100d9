"""Turn the cells of a CSV file or a sheet into rows, past titles, empty lines and other spellings of the header."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any

from ...base.errors import BadValue
from ...datasets.columns import role_of_column
from ...datasets.shapes import SHAPES
from .workbooks import UnclearCell

HEADER_LINES = 100  # how far down a header is looked for
LONGEST_USUAL_NAME = 100

Grid = Iterable[tuple[int, Sequence[object]]]  # each line's number and its cells


@dataclass(frozen=True)
class TableRow:
    line: int  # in a text file or a sheet; elsewhere its place, counted from 1
    cells: Any
    error: str | None = None
    text: str | None = None  # the line as it stands in a JSON Lines file


def find_header(grid: Grid, own_columns: Collection[str]) -> tuple[int, list[str | None]] | None:
    """The header's line number and its column names. `own_columns` are those that the user named with --column."""
    for line, cells in islice(grid, HEADER_LINES):
        names = [_column_name(cell, own_columns) for cell in map(_trimmed, cells)]
        # A title may be a single known word, so below the first line a header needs two.
        counted_names = [name for name in names if name and (line == 1 or is_read(name, own_columns))]
        if len(counted_names) > 1 and _names_a_task(names, own_columns):
            return line, names
    return None


def is_read(name: str | None, own_columns: Collection[str]) -> bool:
    return name in own_columns or role_of_column(name) is not None


def _names_a_task(names: list[str | None], own_columns: Collection[str]) -> bool:
    roles = set(map(role_of_column, names))
    has_question = any(name in own_columns for name in names) or not roles.isdisjoint(SHAPES)
    needs_no_question = "pages" in roles and not roles.isdisjoint(("answers", "words"))  # structures and tags
    return has_question or needs_no_question


def no_header() -> BadValue:
    return BadValue(
        "has no header that names a question and its page; "
        "add a line such as `question_id,image,question,answers`, or name your own columns with --column"
    )


def grid_rows(grid: Grid, own_columns: Collection[str]) -> list[TableRow]:
    lines = list(grid)
    header_line, names = find_header(lines, own_columns) or (0, [])
    for name, count in Counter(names).items():
        if count > 1 and is_read(name, own_columns):
            raise BadValue(f"has {count} columns named {name}; rename all but one")
    width = max(index for index, name in enumerate(names, 1) if name)
    header = list(map(_trimmed, dict(lines)[header_line][:width]))
    rows = []
    for line, cells in lines:
        values = list(map(_trimmed, cells))
        repeats_header = values[:width] == header
        if line <= header_line or repeats_header or all(value is None for value in values):
            continue
        row = _row(line, {name: value for name, value in zip_longest(names, values) if name}, own_columns)
        if any(value is not None for value in values[width:]):
            row = replace(row, error="has more cells than the header; put text that holds the delimiter in quotes")
        rows.append(row)
    return rows


def _row(line: int, cells: dict[str, object], own_columns: Collection[str]) -> TableRow:
    texts = {name: None if value is None else str(value) for name, value in cells.items()}
    for name, value in cells.items():
        if isinstance(value, UnclearCell) and is_read(name, own_columns):
            return TableRow(line, texts, f"has {value} under {name}, {value.cause}; {value.way_out}")
    return TableRow(line, texts)


def _trimmed(cell: object) -> object:
    return (cell.strip() or None) if isinstance(cell, str) else cell


def _column_name(cell: object, own_columns: Collection[str]) -> str | None:
    if cell is None:
        return None
    return str(cell) if cell in own_columns else usual_name(str(cell))


def usual_name(name: str) -> str:
    """The key under which a header's column is found in the rows.

    >>> [usual_name(name) for name in ("Question ID", "questionId", "Image 2", "Doc type")]
    ['question_id', 'question_id', 'image_2', 'Doc type']
    """
    if len(name) > LONGEST_USUAL_NAME:  # Any cell is tried as a name, even a page in base64.
        return name
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    usual = "_".join(re.findall(r"[a-z]+|\d+", spaced.lower()))
    keeps_all_letters = name.replace("\xa0", " ").isascii()
    return usual if role_of_column(usual) and keeps_all_letters else name
