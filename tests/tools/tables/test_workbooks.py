"""A workbook's cells are read as Excel shows them, or refused."""

import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from divedoc.tools.tables.number_formats import formatted
from divedoc.tools.tables.readers import read_table

HEADER = ["image", "page_number", "question", "answer", "note"]
ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'
MOMENT = datetime(1988, 5, 3, 14, 7, 8, 600_000)


@pytest.mark.parametrize(
    ("number_format", "shown"),
    [
        ("General", {14: "14", 100.0: "100", 0.00001: "0.00001", 0.1 + 0.2: "0.3", -2.5: "-2.5", 0: "0", "a": "a"}),
        ("General", {123456789012345: "123456789012345", 10**15: None, float("inf"): None}),
        ("@", {1.5: "1.5", "007": "007"}),
        ("0", {2.5: "3", -2.5: "-3", 0.5: "1", -0.4: "0", 0: "0"}),
        ("000", {-7: "-007", 1234: "1234", "7": "7"}),
        ("0.00", {1.005: "1.01", 2.675: "2.68", 318.4: "318.40"}),
        ("#,##0.0#", {1234567.899: "1,234,567.9", 999.999: "1,000.0", 0.123: "0.12"}),
        ("#.##", {0.5: ".5", 3: "3."}),
        ("0,000", {7: "0,007"}),
        ("0.0%", {0.0725: "7.3%", -1: "-100.0%"}),
        ('"$"#,##0.00', {-1280.5: "-$1,280.50"}),
        (r"#,##0.00\ [$€-407];[Red]\-#,##0.00\ [$€-407]", {5: "5.00 €", -5: "-5.00 €"}),
        (ACCOUNTING, {318.4: "$318.40", -5: "$(5.00)", 0: "$-", "n/a": "n/a"}),
        ('"INV;"0000', {7: "INV;0007"}),
        ('General" kg"', {2.5: "2.5 kg"}),
        ('@".png"', {"a": "a.png"}),
        ("yyyy-mm-dd", {MOMENT: "1988-05-03", date.max: "9999-12-31", time(1): None}),
        ("DD/MM/YY HH:MM:SS", {MOMENT: "03/05/88 14:07:09"}),
        (r"[$-409]dddd\,\ mmmm\ d\,\ yyyy;@", {MOMENT: "Tuesday, May 3, 1988"}),
        ("h:mm AM/PM", {time(0, 5): "12:05 AM", MOMENT: "2:07 PM"}),
        ("mm:ss", {MOMENT: "07:09"}),
    ],
)
def test_formats(number_format, shown):
    assert {value: formatted(value, number_format) for value in shown} == shown


def test_formats_that_are_not_certain_are_refused():
    for number_format in ["0.00E+00", "# ?/?", "000-000", "0.0,,", ";;;", "[<9]0;0.0", "??0", "[DBNum1]0", "0.#0"]:
        assert formatted(12.5, number_format) is None, number_format
    for number_format in ["mm-dd-yy", "d-mmm", "[$-F800]dddd", "[$-407]d. mmmm", "mmmmm", "ss.0", "General", "e"]:
        assert formatted(MOMENT, number_format) is None, number_format
    assert formatted(timedelta(hours=30), "[h]:mm") is None


def read(folder, rows, merged=(), formats=None, edits=None):
    """`edits` are replacements in the XML, for what openpyxl cannot write."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name in merged:
        book.active.merged_cells.add(name)
    for name, number_format in (formats or {}).items():
        book.active[name].number_format = number_format
    book.save(folder / "plain.xlsx")
    with zipfile.ZipFile(folder / "plain.xlsx") as plain, zipfile.ZipFile(folder / "a.xlsx", "w") as edited:
        for name in plain.namelist():
            text = plain.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for old, new in (edits or {}).items():
                text = text.replace(old, new)
            edited.writestr(name, text)
    return [row.error or list(row.cells.values()) for row in read_table(str(folder / "a.xlsx")).rows]


def test_a_cell_that_cannot_be_shown_spoils_its_row_only_where_it_is_read(tmp_path):
    rows = [HEADER, ["a.pdf", 1, "q", MOMENT], ["a.pdf", 1, "q_x000D_\nr", True, date(1988, 5, 3)], ["#REF!", 1, "q"]]
    dated, noted, broken = read(tmp_path, rows, formats={"D2": "mm-dd-yy", "E3": "mm-dd-yy"})
    assert "under answer, in the format mm-dd-yy" in dated and "format the column as text" in dated
    assert noted == ["a.pdf", "1", "q\r\nr", "TRUE", "1988-05-03 00:00:00"]
    assert "has #REF! under image, an error value" in broken


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [["Questions"], HEADER, ["a.pdf", 2, "q1", 1, "x"], [None, None, "q2"], [], [None, None, "q3", 3]]
    expected = [["a.pdf", "2", "q1", "1", "x"], ["a.pdf", "2", "q2", None, "x"], ["a.pdf", None, "q3", "3", None]]
    assert read(tmp_path, rows, merged=["A1:E1", "A3:A1048576", "B3:B5", "C4:C5", "E3:E4"]) == expected


def test_cells_that_are_merged_across_columns(tmp_path):
    (spanning,) = read(tmp_path, [HEADER, ["a.pdf", None, "q"]], merged=["A2:B2"])
    assert "under page_number, in the merged cells A2:B2; unmerge them" in spanning
    wide = [["question", None, "image"], ["q", None, "a.png"]]
    assert read(tmp_path, wide, merged=["A1:B1", "A2:B2"]) == [["q", "a.png"]]
    with pytest.raises(ValueError, match="2 columns named answers"):
        read(tmp_path, [["answers", None, "question"], ["14", "fourteen", "q"]], merged=["A1:B1"])


def test_a_formula_needs_a_stored_value(tmp_path):
    rows = [HEADER, ["a.pdf", "=1+1", "q", "a", "=A2"]]
    calculated = {'fullCalcOnLoad="1"': ""}
    zero = {"1+1</f><v>": "1+1</f><v>0"}  # as XlsxWriter leaves it
    for edits in ({}, calculated, zero):
        assert "=1+1 under page_number, a formula without a stored value" in read(tmp_path, rows, edits=edits)[0]
    for edits, value in [
        ({"1+1</f><v>": "1+1</f><v>2"}, "2"),
        (zero | calculated, "0"),
        ({'r="B2"': 'r="B2" t="str"'} | calculated, None),
    ]:
        assert read(tmp_path, rows, edits=edits) == [["a.pdf", value, "q", "a", "=A2"]]


def test_a_wrong_stated_size_loses_no_rows(tmp_path):
    rows = [HEADER, list("abcde"), list("fghij")]
    assert read(tmp_path, rows, edits={'ref="A1:E3"': 'ref="A1:C2"'}) == rows[1:]


def test_the_shared_sample(data):
    rows = read_table(str(data / "tables/merged_cells.xlsx")).rows
    assert [(row.cells["image"], row.cells["answer"]) for row in rows] == [("page.png", "14"), ("page.png", "318.40")]
