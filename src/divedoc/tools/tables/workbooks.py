"""The cells of an Excel workbook, as the text that they show."""

import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.xml.functions import iterparse

from ...base.errors import BadValue, one_line
from .number_formats import formatted

Lines = dict[int, list[object]]  # the rows that hold anything, by their numbers


@dataclass(frozen=True)
class UnclearCell:
    """A cell whose text cannot be told. A column that is read refuses it; any other gets what is stored."""

    stored: str
    cause: str
    way_out: str

    def __str__(self) -> str:
        return self.stored


def read_sheets(path: Path) -> dict[str, list[tuple[int, list[object]]]]:
    """The visible sheets by name."""
    try:
        # openpyxl gives either the formulas or their stored values.
        with closing(_open(path, data_only=True)) as values, closing(_open(path, data_only=False)) as formulas:
            is_uncalculated = _asks_for_calculation(path)
            return {
                sheet.title: list(_lines(sheet, formulas[sheet.title], is_uncalculated).items())
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except Exception as error:  # BadZipFile, KeyError, ParseError and more
        raise BadValue(
            f"is not a readable workbook ({one_line(error)}); save it again as .xlsx, without a password"
        ) from None


def _open(path: Path, *, data_only: bool) -> Any:
    workbook = openpyxl.load_workbook(path, read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs state a wrong size, and the rows beyond it would be lost.
    return workbook


def _asks_for_calculation(path: Path) -> bool:
    """XlsxWriter stores 0 for every formula, and sets this flag. openpyxl reports the flag even where it is absent."""
    with ZipFile(path) as archive:
        parts = [archive.read(name) for name in archive.namelist() if re.fullmatch(r"xl/workbook\w*\.xml", name)]
    return any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)


def _lines(sheet: Any, formula_sheet: Any, is_uncalculated: bool) -> Lines:
    lines = {}
    for line, rows in enumerate(zip(sheet.iter_rows(), formula_sheet.iter_rows(), strict=True), 1):
        cells = [_shown(cell, formula, is_uncalculated) for cell, formula in zip(*rows, strict=True)]
        if any(cell is not None for cell in cells):
            lines[line] = cells
    _fill_merged_cells(lines, _merged_ranges(sheet))
    return lines


def _shown(cell: Any, formula: Any, is_uncalculated: bool) -> object:
    value = cell.value
    if formula.data_type == "f":
        is_missing = value is None and (cell.data_type != "str" or is_uncalculated)  # "str" marks a result of "".
        if is_missing or (is_uncalculated and value == 0):
            typed = str(getattr(formula.value, "text", formula.value))
            return UnclearCell(typed, "a formula without a stored value", "open the file in Excel, and save it")
    if value is None:
        return None
    if cell.data_type == "e":
        return UnclearCell(value, "an error value", "mend its formula, or type it as text")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        value = value.replace("_x000D_", "\r").replace("_x005F_", "_")  # openpyxl leaves these escapes in.
    text = formatted(value, cell.number_format)
    if text is None:
        cause = f"in the format {cell.number_format}, which hides what was typed"
        return UnclearCell(str(value), cause, "format the column as text, and type it again")
    return text


def _merged_ranges(sheet: Any) -> list[str]:
    """A read-only sheet does not list them. Any other makes an object for every cell of a merged column."""
    ranges = []
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                ranges.append(element.attrib["ref"])
            element.clear()
    return ranges


def _fill_merged_cells(lines: Lines, ranges: list[str]) -> None:
    """A merged cell's value holds for each of its rows. If it spans columns, it is unclear which it belongs to."""
    used_columns = {column for cells in lines.values() for column, cell in enumerate(cells, 1) if cell is not None}
    last_line = max(lines, default=0)
    for name in ranges:
        left, top, right, bottom = range_boundaries(name)
        value = next(iter(lines.get(top, [])[left - 1 :]), None)
        beside = None if value is None else UnclearCell(str(value), f"in the merged cells {name}", "unmerge them")
        columns = [column for column in used_columns if left <= column <= right]
        for line in filter(lines.__contains__, range(top, min(bottom, last_line) + 1)):
            for column in columns:
                lines[line] += [None] * (column - len(lines[line]))
                lines[line][column - 1] = value if column == left else beside
