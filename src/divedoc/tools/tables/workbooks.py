"""The cells of an Excel workbook, as the text that they show."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openpyxl

from ...base.errors import BadValue, one_line


@dataclass(frozen=True)
class Formatted:
    """A date, or a number in a format that hides what was typed. A column that is read refuses it."""

    value: object
    number_format: str


def read_sheets(path: Path) -> dict[str, list[tuple[int, list[object]]]]:
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs state a wrong size, and the rows beyond it would be lost.
            return {
                sheet.title: [(line, list(map(_shown, cells))) for line, cells in enumerate(sheet.iter_rows(), 1)]
                for sheet in sheets
            }
    except Exception as error:  # BadZipFile, KeyError, ParseError and more
        raise BadValue(
            f"is not a readable workbook ({one_line(error)}); save it again as .xlsx, without a password"
        ) from None


def _shown(cell: Any) -> object:
    value = cell.value
    if cell.data_type == "e":
        return Formatted(value, "error")
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, (int, float)):
        if cell.number_format in ("General", "@"):
            return f"{value:.15g}" if isinstance(value, float) else str(value)
        if digits := re.fullmatch(r"(#,##)?0+(?:\.(0+))?", cell.number_format):  # such as 007, 1.50 and 1,280
            width = "," if digits[1] else f"0{len(cell.number_format)}"
            return f"{value:{width}.{len(digits[2] or '')}f}"
    return Formatted(value, cell.number_format)
