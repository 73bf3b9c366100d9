"""How a table's rows are read: as the collator reads them, with paths that are relative to the table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base.errors import BadValue, InputError, shown
from ...batches.call import Call
from ...datasets.columns import Cells, ColumnMap, parse_column_map
from ...datasets.question_rows import ParsedRow, QuestionReader
from ...datasets.shapes import SHAPES
from ...pages.documents import open_document
from ...processing import DIVEdocProcessor
from ...sources.source_file import is_url, unwrap
from ..tables.grids import TableRow

BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{64,}={0,2}")
BASE64_SIGNATURES = ("/9j/", "iVBORw0K", "JVBERi0", "SUkqA", "TU0AK", "R0lGOD", "UklGR")  # JPEG, PNG, PDF, TIFF, ...
LONGEST_FILE_NAME = 255
WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]{0,17})(\.0+)?")  # 007 is not how a number is written, so it stays text.

QuestionId = int | str


@dataclass(frozen=True)
class TableReader(QuestionReader):
    """A table is the user's own, so its page columns may name any path. Messages stay confined to the folder."""

    folder: Path = Path()
    password: str | None = None

    def column_pages(self, cells: Cells, call: Call) -> list[Any]:
        sources = list(map(self._located, cells.pages()))
        if self.password is None:
            return sources
        return [open_document(source, call.settings, call.access, password=self.password) for source in sources]

    def _located(self, source: Any) -> Any:
        if not isinstance(text := unwrap(source), str):
            return source
        text = text.strip()
        if is_url(text):
            return text
        if BASE64.fullmatch(text) and (text.startswith(BASE64_SIGNATURES) or len(text) > LONGEST_FILE_NAME):
            return f"data:;base64,{''.join(text.split())}"
        return self.folder / text.replace("\\", "/")  # A table from Windows names its pages with backslashes.


class RowReading:
    def __init__(
        self,
        processor: DIVEdocProcessor,
        folder: Path,
        column_map: ColumnMap | None = None,
        system: str | None = None,
        allowed_hosts: Sequence[str] = (),
        password: str | None = None,
    ) -> None:
        self.processor, self.column_map = processor, parse_column_map(column_map)
        self.access = {"image_root": folder, "allowed_hosts": allowed_hosts}
        self.reader = TableReader(system=system, folder=folder, password=password)

    def call(self) -> Call:
        return Call.of(self.processor, self.access)

    def cells(self, row: TableRow) -> Cells:
        if row.error:
            raise BadValue(row.error)
        cells = Cells(row.cells, self.column_map)
        asks = any(cells[role] is not None for role in SHAPES)
        has_only_tags = cells["tags"] is not None and cells["answers"] is None and cells["messages"] is None
        if cells["words"] is not None and (has_only_tags or (not asks and cells["answers"] is None)):
            raise BadValue("has words to tag, and this command reads only questions and structures; leave it out")
        return cells

    def read(self, row: TableRow, call: Call) -> ParsedRow:
        return self.reader.read(self.cells(row), call)

    def ids(self, rows: Iterable[TableRow]) -> list[QuestionId]:
        """The table's own, or where it has none, each row's index. The challenge wants numbers where they are such."""
        own = [(row.line, self._own_id(row)) for row in rows]
        if all(text is None for _, text in own):
            return list(range(len(own)))
        # pandas writes 1 as 1.0 in a column with gaps. Beside 1.1, however, 1.0 is a name.
        has_fractions = any(re.fullmatch(r"\d+\.\d*[1-9]\d*", text or "") for _, text in own)
        ids: list[QuestionId] = []
        for line, text in own:
            number = WHOLE_NUMBER.fullmatch(text or "")
            is_number = number and not (number[2] and has_fractions)
            ids.append(int(number[1]) if number and is_number else text or f"line {line}")
        return ids

    def _own_id(self, row: TableRow) -> str | None:
        try:
            value = Cells(row.cells, self.column_map)["id"]
        except InputError:
            return None
        if value is None:
            return None
        return shown(value) if isinstance(value, (list, dict)) else str(value).strip()
