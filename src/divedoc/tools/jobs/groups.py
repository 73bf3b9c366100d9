"""Sort a table's rows into groups by one of its columns."""

import unicodedata
from collections.abc import Iterable, Mapping

from ...datasets.columns import parse_exported
from ..tables.grids import TableRow, usual_name
from .questions import json_value


def row_groups(rows: Iterable[TableRow], column: str) -> dict[int, set[str]]:
    """The groups of the row on each line. A cell with a list puts it in several, and a blank one in the group ""."""
    wanted = _plain(column)
    groups = {}
    columns: dict[str, bool] = {}  # whether each is the wanted one
    for row in rows:
        cells = row.cells if isinstance(row.cells, Mapping) else {}
        columns |= {name: _plain(name) == wanted for name in cells if name not in columns}
        name = column if column in cells else next(filter(columns.get, cells), None)
        value = json_value(parse_exported(cells.get(name)))
        members = (value or [None]) if isinstance(value, list) else [value]
        groups[row.line] = set(map(_group_name, members))
    if not any(columns.values()):
        raise ValueError(f"the table has no column {column!r}; pass one of {list(columns)} to --group-by")
    return groups


def _plain(column: str) -> str:
    """A header's `Page Number` is read as page_number, so the user may have typed either."""
    return usual_name(column).casefold()


def _group_name(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())
