"""Tables that are written: text stays text, and a failure changes nothing."""

import csv
import json
import tracemalloc
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from divedoc.tools.tables import writers
from divedoc.tools.tables.writers import check_table_path, write_table

SUFFIXES = [".csv", ".xlsx", ".jsonl"]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1", "-cmd|' /C calc'!A0", "+1-800-555"]
TEXTS = ["007", "-5.00", "-1.280,50 €", "-$5", "+5%", "-", "Größe", 'a, "b"\nc', " a ", "#N/A", "TRUE", "1E5", "a-b=c"]
CONTROLS = ["a\x01\x1b\x0cb", "a\r\nb", "_x0041_", "_x0041\x01", "\uffff"]


def read_back(path):
    if path.suffix == ".xlsx":
        cells = list(openpyxl.load_workbook(path).active.iter_rows())
        assert all(cell.data_type == "s" for row in cells for cell in row if isinstance(cell.value, str))
        return [[unescape(cell.value) if cell.data_type == "s" else cell.value for cell in row] for row in cells]
    with path.open(encoding="utf-8-sig", newline="") as stream:
        if path.suffix == ".csv":
            return list(csv.reader(stream))
        rows = list(map(json.loads, stream))
    return [list(rows[0]), *(list(row.values()) for row in rows)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_text_stays_text_in_cells_and_headers(suffix, tmp_path):
    path, texts = tmp_path / f"new/a{suffix}", FORMULAS + TEXTS + CONTROLS
    write_table(path, texts, [{text: text for text in texts}])
    guard = "'" if suffix == ".csv" else ""
    assert read_back(path) == [[guard + formula for formula in FORMULAS] + TEXTS + CONTROLS] * 2


def test_a_csv_opens_safely_in_an_excel_of_any_language(tmp_path):
    write_table(tmp_path / "a.csv", ["é"], [{"é": "a;=1;-5\n=2"}, {"é": "a\0"}])
    assert (tmp_path / "a.csv").read_bytes() == "\ufeffé\r\n\"a;'=1;-5\n'=2\"\r\na\0\r\n".encode()


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (".csv", ["-0.5", "3", "10000000000000001", "True", "", "", '[{"é": "1"}]', r"caf\udce9.pdf", ""]),
        (".xlsx", [-0.5, 3, "10000000000000001", True, None, None, '[{"é": "1"}]', r"caf\udce9.pdf", None]),
        (".jsonl", [-0.5, 3, 10**16 + 1, True, None, None, [{"é": "1"}], "caf\udce9.pdf", None]),
    ],
)
def test_other_values(suffix, expected, tmp_path):
    values = [-0.5, 3, 10**16 + 1, True, None, float("nan"), [{"é": "1"}], "caf\udce9.pdf"]
    write_table(tmp_path / f"a{suffix}", list("abcdefghi"), [dict(zip("abcdefgh", values, strict=True))])
    assert read_back(tmp_path / f"a{suffix}")[1] == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_old_table(suffix, tmp_path):
    def interrupted():
        yield {"a": "1"}
        raise KeyboardInterrupt

    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, ["a"], interrupted())
    with pytest.raises(ValueError, match=r"has no column for \['b'\]"):
        write_table(path, ["a"], [{"b": "1"}])
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        write_table(path, ["a", "a"], [])
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_what_excel_cannot_hold_is_refused_and_not_cut(tmp_path, monkeypatch):
    path = tmp_path / "a.xlsx"
    write_table(path, ["a"], [{"a": "x" * 32_767}])
    for text in ("x" * 32_768, "😀" * 16_384):
        with pytest.raises(ValueError, match=r"a.xlsx: row 2, column a is over Excel's limit .* write .csv"):
            write_table(path, ["a"], [{"a": text}])
    monkeypatch.setattr(writers, "MAX_SHEET_ROWS", 2)
    with pytest.raises(ValueError, match="over Excel's limit of 2 rows"):
        write_table(path, ["a"], [{}, {}])
    assert read_back(path) == [["a"], ["x" * 32_767]]


@pytest.mark.parametrize("locked", ["open", "replace"])
def test_a_table_that_is_open_in_excel(locked, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    path = tmp_path / "a.xlsx"
    path.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"a.xlsx .* close it if Excel has it open"):
        patch.setattr(Path, locked, refuse)
        check_table_path(path) if locked == "open" else write_table(path, ["a"], [])
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_paths_that_are_refused_before_any_work(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for name, message in [("a.xls", ".csv, .xlsx, .jsonl"), ("folder.csv", "folder"), ("file/a.csv", "cannot write")]:
        with pytest.raises((ValueError, OSError), match=message):
            check_table_path(tmp_path / name)


def test_a_link_stays_a_link_and_a_private_table_stays_private(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.CSV"
    target.touch(0o600)
    link.symlink_to(target)
    write_table(link, ["a"], [])
    assert link.is_symlink() and read_back(target) == [["a"]] and target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_rows_are_not_kept_in_memory(suffix, tmp_path):
    tracemalloc.start()
    write_table(tmp_path / f"a{suffix}", ["a"], ({"a": f"{row:020000}"} for row in range(200)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 10**6  # of 4 MB written
