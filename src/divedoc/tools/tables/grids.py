"""A grid of cells as people lay it out, with titles, gaps and headers in their own spelling, as rows."""

from __future__ import annotations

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
    text: str | None = None  # of a line of JSON


def find_header(grid: Grid, own_columns: Collection[str]) -> tuple[int, list[str | None]] | None:
    """The first line that names a question column and one more. Gives its number and its names."""
    for line, cells in islice(grid, HEADER_LINES):
        names = [_column_name(cell, own_columns) for cell in map(_trimmed, cells)]
        roles = set(map(role_of_column, names))
        asks = any(name in own_columns for name in names) or not roles.isdisjoint(SHAPES)
        asks |= "pages" in roles and not roles.isdisjoint(("answers", "words"))  # Structures and tags need no question.
        known = [name for name in names if name in own_columns or role_of_column(name)]
        if asks and (len(known) > 1 or (known and len(list(filter(None, names))) > 1 and line == 1)):
            return line, names
    return None


def no_header() -> BadValue:
    return BadValue(
        "has no header that names a question and its page; "
        "add a line such as `question_id,image,question,answers`, or name your own columns with --column"
    )


def grid_rows(grid: Grid, own_columns: Collection[str]) -> list[TableRow]:
    lines = list(grid)
    header_line, names = find_header(lines, own_columns) or (0, [])
    for name, count in Counter(names).items():
        if count > 1 and (name in own_columns or role_of_column(name)):
            raise BadValue(f"has {count} columns named {name}; rename all but one")
    rows, width = [], max(index for index, name in enumerate(names, 1) if name)
    header = next(list(map(_trimmed, cells))[:width] for line, cells in lines if line == header_line)
    for line, cells in lines:
        values = list(map(_trimmed, cells))
        if line <= header_line or values[:width] == header or all(value is None for value in values):
            continue
        row = _row(line, {name: value for name, value in zip_longest(names, values) if name}, own_columns)
        if any(value is not None for value in values[width:]):
            row = replace(row, error="has more cells than the header; put text that holds the delimiter in quotes")
        rows.append(row)
    return rows


def _row(line: int, cells: dict[str, object], own_columns: Collection[str]) -> TableRow:
    texts = {name: None if value is None else str(value) for name, value in cells.items()}
    for name, value in cells.items():
        if isinstance(value, UnclearCell) and (name in own_columns or role_of_column(name)):
            return TableRow(line, texts, f"has {value} under {name}, {value.cause}; {value.way_out}")
    return TableRow(line, texts)


def _trimmed(cell: object) -> object:
    return cell.strip() or None if isinstance(cell, str) else cell


def _column_name(cell: object, own_columns: Collection[str]) -> str | None:
    """
    >>> [_column_name(cell, ["Frage"]) for cell in ("Question ID", "questionId", "Image 2", "Frage", "Doc type")]
    ['question_id', 'question_id', 'image_2', 'Frage', 'Doc type']
    """
    if cell is None or cell in own_columns:
        return None if cell is None else str(cell)
    if len(str(cell)) > LONGEST_USUAL_NAME:  # Any cell may be tried as a name, even a page in base64.
        return str(cell)
    usual = "_".join(re.findall(r"[a-z]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(cell)).lower()))
    return usual if role_of_column(usual) and str(cell).replace("\xa0", " ").isascii() else str(cell)
