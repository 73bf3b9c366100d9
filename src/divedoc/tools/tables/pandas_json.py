"""The objects that pandas' `to_json` writes, as rows."""

from collections.abc import Collection
from itertools import chain
from typing import Any

from ...base.errors import BadValue
from .grids import is_read


def pandas_rows(content: dict[str, Any], own_columns: Collection[str]) -> list[dict[str, Any]] | None:
    """The rows in the orientations "columns" (the default), "index" and "split", or None for any other object.

    >>> pandas_rows({"image": {"0": "a.png"}, "question": {"0": "Total?"}}, [])
    [{'image': 'a.png', 'question': 'Total?'}]
    """
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return _split_rows(content["columns"], content["data"])
    known = [column for name, column in content.items() if is_read(name, own_columns)]
    if not known:
        rows = list(content.values())
        are_rows = all(isinstance(row, dict) and any(is_read(name, own_columns) for name in row) for row in rows)
        return rows if are_rows else None
    if not all(isinstance(column, dict) for column in known):
        return None
    labels = dict.fromkeys(chain(*known))
    have_same_labels = len(known) > 1 and all(column.keys() == labels.keys() for column in known)
    if not have_same_labels and not all(map(str.isdigit, labels)):
        return None  # one row, whose cells happen to be objects
    return [
        {name: column.get(label) if isinstance(column, dict) else column for name, column in content.items()}
        for label in labels
    ]


def _split_rows(columns: list[Any], data: list[Any]) -> list[dict[str, Any]] | None:
    if not all(isinstance(cells, list) for cells in data):
        return None
    names = list(map(str, columns))
    if len(set(names)) < len(names) or any(len(cells) != len(names) for cells in data):
        raise BadValue("has a column twice, or a row that does not fit its columns; save it with orient='records'")
    return [dict(zip(names, cells, strict=True)) for cells in data]
