"""Find a dataset row's columns by their usual names, and read cells that an export has turned into text."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..base.errors import BadType, BadValue
from ..base.limits import MAX_NESTING
from ..base.tensors import listed
from ..batches.messages import is_message
from ..pages.documents import PageSource, flatten

# The usual column names for each role. Where a row has several, the first in this order is read.
COLUMNS = {
    "pages": (
        "images", "image", "image_path", "image_paths", "file_name", "file_names", "pdf", "pdf_path", "filename", "file"
    ),
    "messages": ("messages", "conversations"),
    "question": ("question", "query"),
    "answers": ("answers", "answer", "response", "gt_parse"),
    "words": ("words", "tokens"),
    "tags": ("tags", "ner_tags", "labels"),
    "boxes": ("boxes", "bboxes"),
    "id": ("question_id", "questionId", "id"),
    **{
        name: (name,)
        for name in (
            "page", "page_index", "page_number", "regions", "system", "history", "texts", "prompt", "completion",
            "ground_truth", "instruction", "input", "output", "prefix", "suffix", "window",
            "tools", "videos", "video", "audios", "audio", "objects",
        )
    },
}  # fmt: skip
ROLE_OF = {name: role for role, names in COLUMNS.items() for name in names}
NUMBERED_PAGE = re.compile(r"image_(\d+)")
QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""

DatasetRow = Mapping[str, Any] | Sequence[Any]
ColumnMap = Mapping[str, str | None]  # from a usual name to the dataset's own; None has that column ignored


def parse_column_map(column_map: ColumnMap | None) -> dict[str, str | None]:
    """Each pair may be written either way round, as long as only one of its names is a usual one."""
    pairs: dict[str, str | None] = {}
    for usual, own in (column_map or {}).items():
        if usual in ROLE_OF:
            pairs[usual] = own
        elif own in ROLE_OF:
            pairs[own] = usual
        else:
            raise ValueError(
                f"column_map has {usual!r}: {own!r}, but neither is a column that is read; "
                f"write it as {{'image': 'scan'}}, with one of {', '.join(ROLE_OF)}"
            )
    return pairs


class Cells:
    """A row's values by role. One that is missing, None or NaN is None."""

    def __init__(self, row: DatasetRow, column_map: ColumnMap) -> None:
        if not isinstance(row, Mapping):
            members = listed(row)
            if members is None:
                raise BadType(f"is of type {type(row).__name__}; a row is a dict of columns, or a list of messages")
            row, column_map = {"messages": members if members and is_message(members[0]) else [("user", members)]}, {}
        self.columns = list(row)
        for usual, own in column_map.items():
            if own is not None and own not in row:
                raise BadValue(f"has no column {own!r}, which column_map names for {usual!r}; it has {self.columns}")
        mapped_roles = {ROLE_OF[usual] for usual in column_map}
        self.own_names = {
            name: name for name in row if name not in column_map.values() and role_of_column(name) not in mapped_roles
        } | {usual: own for usual, own in column_map.items() if own is not None}
        self._values = {name: row[own] for name, own in self.own_names.items() if not _is_blank(row[own])}

    def name(self, role: str) -> str | None:
        """The usual name of the column that fills a role."""
        return next((name for name in COLUMNS[role] if name in self._values), None)

    def __getitem__(self, role: str) -> Any:
        return self._values.get(self.name(role) or "")

    def structured(self, role: str) -> Any:
        """For a role that takes lists or dicts."""
        return parse_exported(self[role])

    def pages(self) -> list[PageSource]:
        if self["pages"] is not None:
            return flatten(self.structured("pages"))
        numbered = {int(match[1]): name for name in self._values if (match := NUMBERED_PAGE.fullmatch(str(name)))}
        return [source for _, name in sorted(numbered.items()) for source in flatten(self._values[name])]


def role_of_column(name: object) -> str | None:
    return "pages" if NUMBERED_PAGE.fullmatch(str(name)) else ROLE_OF.get(str(name))


def parse_exported(value: Any) -> Any:
    """The list or dict that a cell spells, as JSON, Python or NumPy writes it. Any other value comes back as it is.

    >>> parse_exported("['794', '$794']"), parse_exported("['794' '$794']"), parse_exported("[sic]")
    (['794', '$794'], ['794', '$794'], '[sic]')
    """
    text = value.strip() if isinstance(value, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_float=Decimal)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if re.fullmatch(rf"\[\s*(?:{QUOTED}\s*)+\]", text):  # Python would join NumPy's strings, which have no commas.
            return list(map(ast.literal_eval, re.findall(QUOTED, text)))
        if isinstance(parsed := ast.literal_eval(text), (list, dict)):
            return parsed
    return value


def without_blanks(value: Any, depth: int = 0) -> Any:
    """`datasets` fills a struct's absent keys with None, and pandas with NaN."""
    if depth > 2 * MAX_NESTING:  # A level may be a list of dicts. `json2token` refuses whatever is deeper.
        return value
    if isinstance(value, Mapping):
        return {key: without_blanks(inner, depth + 1) for key, inner in value.items() if not _is_blank(inner)}
    members = listed(value)
    return value if members is None else [without_blanks(each, depth + 1) for each in members if not _is_blank(each)]


def is_empty(value: object) -> bool:
    return value is None or (isinstance(value, Sized) and not len(value))


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))
