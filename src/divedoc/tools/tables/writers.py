"""Write a table as CSV, xlsx or JSON Lines, a row at a time. Text stays text, and a failure changes nothing."""

import csv
import json
import math
import os
import re
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

import openpyxl
from openpyxl.cell import WriteOnlyCell

from ...base.errors import BadValue, naming, shown
from ...base.files import DRAFT_SUFFIX, json_bytes

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767  # Excel's limits
MAX_EXACT_INTEGER = 10**15  # Excel keeps 15 digits of a number.

# Where Excel's list separator is a semicolon, it also starts a cell after each semicolon and line break.
FORMULA_START = re.compile(r"(?:^|(?<=[;\n]))(?=\s*[=+\-@＝＋－＠])")
SIGNED_AMOUNT = re.compile(r" *[+-] ?[$€£¥]?[\d., ]*[$€£¥%]?(?:;|\r?\n|\Z)")
# What XML cannot hold, and the underscore of text that looks like xlsx's escape for it
NEEDS_XLSX_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}[_\x00-\x1f])")

Rows = Iterable[Sequence[object]]


def check_table_path(path: Path) -> None:
    """Refuse a path that `write_table` could not write, so that it shows before any work. Makes its folder."""
    if path.suffix.lower() not in WRITERS:
        raise ValueError(f"{path} is of no known kind; end its name in one of {', '.join(WRITERS)}")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device; name a file to write")
    with _explaining_failure(path):
        folder = Path(os.path.realpath(path)).parent
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        if path.exists():
            path.open("r+b").close()  # On Windows this fails while Excel has the file open.


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Replace `path` whole, in the format of its suffix. A column that a row lacks is left empty."""
    check_table_path(path)
    for name, count in Counter(columns).items():
        if count > 1:
            raise ValueError(f"{path} would have {count} columns named {shown(name)}; rename all but one")
    target = Path(os.path.realpath(path))  # so that a link stays a link
    draft = target.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        with _explaining_failure(path), naming(str(path)):
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)
            WRITERS[path.suffix.lower()](draft, columns, _in_column_order(columns, rows))
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        way_out = "close it if Excel has it open, or " if isinstance(error, PermissionError) else ""
        cause = error.strerror or error
        raise OSError(f"cannot write {path} ({cause}), so it was not changed; {way_out}write elsewhere") from error


def _in_column_order(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[list[object]]:
    known = set(columns)
    for row in rows:
        if unknown := row.keys() - known:
            raise BadValue(f"has no column for {shown(sorted(unknown))}; add it to the columns")
        values = map(row.get, columns)
        # Neither JSON nor xlsx has NaN or infinity.
        yield [None if isinstance(value, float) and not math.isfinite(value) else value for value in values]


def _write_json_lines(path: Path, columns: Sequence[str], rows: Rows) -> None:
    with path.open("wb") as stream:
        for row in rows:
            stream.write(json_bytes(dict(zip(columns, row, strict=True)), one_line=True))


def _write_csv(path: Path, columns: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as stream:  # Excel recognises UTF-8 only by its BOM.
        csv.writer(stream).writerows(map(_csv_cell, row) for row in chain([columns], rows))


def _csv_cell(value: object) -> object:
    """Put an apostrophe before what a spreadsheet would run as a formula.

    >>> [_csv_cell(text) for text in ("=1+1", "-5.00", "-2+3")]
    ["'=1+1", '-5.00', "'-2+3"]
    """
    if value is None or isinstance(value, (int, float)):
        return value
    text = _as_text(value)
    return FORMULA_START.sub(lambda start: "" if SIGNED_AMOUNT.match(text, start.start()) else "'", text)


def _write_xlsx(path: Path, columns: Sequence[str], rows: Rows) -> None:
    workbook = openpyxl.Workbook(write_only=True)
    with closing(workbook.create_sheet()) as sheet:
        sheet.freeze_panes = "A2"
        for line, row in enumerate(chain([columns], rows), 1):
            if line > MAX_SHEET_ROWS or len(row) > MAX_SHEET_COLUMNS:
                raise BadValue(
                    f"would be over Excel's limit of {MAX_SHEET_ROWS:,} rows or {MAX_SHEET_COLUMNS:,} columns; "
                    "write .csv or .jsonl"
                )
            cells = []
            for name, value in zip(columns, row, strict=True):
                with naming(f"row {line}, column {name}"):
                    cells.append(_xlsx_cell(sheet, value))
            sheet.append(cells)
    workbook.save(path)


def _xlsx_cell(sheet: object, value: object) -> object:
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < MAX_EXACT_INTEGER):
        return value
    text = NEEDS_XLSX_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", _as_text(value))
    if len(text.encode("utf-16-le")) // 2 > MAX_CELL_CHARACTERS:
        raise BadValue(f"is over Excel's limit of {MAX_CELL_CHARACTERS:,} characters a cell; write .csv or .jsonl")
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl takes "=1" for a formula, and "#N/A" for an error.
    cell.quotePrefix = True  # It stays text when it is edited.
    return cell


def _as_text(value: object) -> str:
    """A dict or list becomes JSON. The lone surrogates of a file name that is not in UTF-8 become escapes."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


WRITERS: dict[str, Callable[[Path, Sequence[str], Rows], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".jsonl": _write_json_lines,
}
