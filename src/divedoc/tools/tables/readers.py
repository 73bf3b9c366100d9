"""Read a table of rows from a file or from the Hub, as it is stored."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TextIO

from ...base.errors import BadValue, naming
from ...base.files import file_digest
from ...batches.messages import is_message
from ...datasets.columns import ColumnMap, parse_column_map
from .grids import Grid, TableRow, find_header, grid_rows, no_header
from .pandas_json import pandas_rows
from .stored_datasets import DatasetRows, hub_dataset, parquet_dataset
from .workbooks import read_sheets

HUB_DATASET = re.compile(r"[\w-][\w.-]*/[\w.-]+(:.+)?")  # OWNER/NAME or OWNER/NAME:CONFIG


@dataclass(frozen=True)
class Table:
    rows: Sequence[TableRow]
    folder: Path  # what its paths are relative to
    digest: str
    path: Path | None = None  # None for a Hub dataset


def read_table(source: str, split: str | None = None, column_map: ColumnMap | None = None) -> Table:
    path = Path(source)
    own_columns = list(filter(None, parse_column_map(column_map).values()))  # A header is found by these too.
    if not path.is_file():
        if path.is_dir() or path.suffix.lower() in READERS or not HUB_DATASET.fullmatch(source):
            raise FileNotFoundError(f"{source} is not a file; pass a table, or a Hub dataset as OWNER/NAME")
        dataset = hub_dataset(source, split)
        return Table(DatasetRows(dataset), Path.cwd(), f"{source}:{dataset.split}:{dataset._fingerprint}")
    if split:
        raise ValueError(f"{source} is a file, which has no splits; leave --split out")
    if path.suffix.lower() not in READERS:
        raise ValueError(f"{source} is of no known kind; save it as one of {', '.join(READERS)}")
    with naming(source):
        rows = READERS[path.suffix.lower()](path, own_columns)
        if not rows:
            raise BadValue("has no rows; write one for each question")
    return Table(rows, path.absolute().parent, file_digest(path), path)


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    try:
        with path.open(encoding=encoding, newline="") as stream:
            yield stream
    except UnicodeDecodeError:
        line = path.read_text(encoding, "replace").partition("\ufffd")[0].count("\n") + 1
        raise BadValue(f"is not in UTF-8 (see line {line}); save it as UTF-8, or in Excel as 'CSV UTF-8'") from None


def _read_json(path: Path, own_columns: Collection[str]) -> list[TableRow]:
    """JSON Lines, an array, DocVQA's {"data": [...]} or what pandas writes, whichever suffix it has."""
    with _open_text(path) as stream:
        text = stream.read()
    whole = _json_row(1, text)
    rows = whole.cells
    if isinstance(rows, dict):
        rows = pandas_rows(rows, own_columns) or rows.get("data")
    if isinstance(rows, list) and not (rows and is_message(rows[0])):  # A list of messages is one row.
        return [TableRow(place, row) for place, row in enumerate(rows, 1)]
    if whole.error is None:
        return [whole]
    lines = [_json_row(number, line) for number, line in enumerate(re.split("\r\n?|\n", text), 1) if line.strip()]
    is_indented = bool(lines) and str(lines[0].text).strip() in ("[", "{", "[{")
    if is_indented or (lines and all(line.error for line in lines)):
        raise BadValue(whole.error)  # A damaged JSON document is one fault, rather than one for each of its lines.
    return lines


def _json_row(line: int, text: str) -> TableRow:
    try:
        return TableRow(line, json.loads(text, parse_float=Decimal), text=text)  # An answer of 1.50 keeps its digits.
    except (ValueError, RecursionError) as error:
        return TableRow(line, None, f"is not valid JSON ({error}); write one object a line, or one array of them", text)


def _read_delimited(path: Path, own_columns: Collection[str]) -> list[TableRow]:
    """Try each delimiter until one splits a line into a header."""
    csv.field_size_limit(2**31 - 1)  # A cell may hold a page in base64.
    for delimiter in ",;\t|":
        if find_header(_delimited_grid(path, delimiter, strict=False), own_columns):
            return grid_rows(_delimited_grid(path, delimiter, strict=True), own_columns)
    raise no_header()


def _delimited_grid(path: Path, delimiter: str, *, strict: bool) -> Grid:
    with _open_text(path) as stream:
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise BadValue(
                f'has a stray or unclosed quote from line {line} on ({error}); double it, as in ""'
            ) from None


def _read_workbook(path: Path, own_columns: Collection[str]) -> list[TableRow]:
    sheets = {name: grid for name, grid in read_sheets(path).items() if find_header(grid, own_columns)}
    if not sheets:
        raise no_header()
    if len(sheets) > 1:
        raise BadValue(f"has questions in the sheets {', '.join(sheets)}; save the one that is meant by itself")
    return grid_rows(sheets.popitem()[1], own_columns)


def _read_parquet(path: Path, _own_columns: Collection[str]) -> Sequence[TableRow]:
    return DatasetRows(parquet_dataset(path))


READERS: dict[str, Callable[[Path, Collection[str]], Sequence[TableRow]]] = {
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".txt": _read_delimited,
    ".xlsx": _read_workbook,
    ".parquet": _read_parquet,
}
