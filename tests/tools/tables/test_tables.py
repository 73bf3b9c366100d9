"""One table, as people save it."""

import datetime
import json

import datasets
import openpyxl
import pytest
from helpers import draw_page, saved

from divedoc.tools.tables.readers import read_table

HEADER = ["question_id", "image", "question", "answers"]
CELLS = [["007", "a.png", 'Größe, in "cm"; roughly?', "007"], ["8", "b.png", "Total?", "1.50"]]
ROWS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
CSV = 'question_id,image,question,answers\n007,a.png,"Größe, in ""cm""; roughly?",007\n8,b.png,Total?,1.50\n'
BODY = '007;a.png;"Größe, in ""cm""; roughly?";007\r\n;;;\r\n\r\n8; b.png ;Total?;1.50;\r\n'


def cells_of(path, **options):
    return [row.error or row.cells for row in read_table(str(path), **options).rows]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append([cell[0] if isinstance(cell, tuple) else cell for cell in row])
            for column, cell in enumerate(row, 1):
                if isinstance(cell, tuple):
                    sheet.cell(sheet.max_row, column).number_format = cell[1]
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.encode("utf-8-sig")),
        ("a.csv", f"sep=;\r\nQuestions, May;;\r\n\r\nQuestion ID;Image;QUESTION ;Answers\r\n{BODY}".encode()),
        ("a.tsv", "\n".join(map("\t".join, [["questionId", *HEADER[1:]], *CELLS])).encode("utf-16")),
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig")),
        ("a.json", "\n".join(map(json.dumps, ROWS)).encode()),
        ("a.json", json.dumps(ROWS, indent=1).encode()),
        ("a.json", json.dumps({"dataset_name": "docvqa", "data": ROWS}).encode()),
    ],
)
def test_text_files(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert cells_of(tmp_path / name) == ROWS


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    rows = [["Questions"], [], HEADER, [(7, "000"), *CELLS[0][1:]], [], [8, "b.png", "Total?", (1.5, "0.00")]]
    assert cells_of(workbook(tmp_path / "a.xlsx", [["Notes"]], rows)) == ROWS
    dated = workbook(tmp_path / "b.xlsx", [HEADER, [1, "a.png", "When?", datetime.date(1988, 5, 3)]])
    assert "format the column as text" in cells_of(dated)[0]
    with pytest.raises(ValueError, match="has questions in the sheets"):
        cells_of(workbook(tmp_path / "c.xlsx", rows, rows))


@pytest.mark.parametrize("stored", ["parquet", "hub"])
def test_a_stored_dataset_keeps_its_files_undecoded(stored, tmp_path, monkeypatch):
    image = {"bytes": saved(draw_page(), "TIFF", save_all=True, append_images=[draw_page()]), "path": None}
    dataset = datasets.Dataset.from_list([ROWS[0] | {"image": image}]).cast_column("image", datasets.Image())
    dataset.to_parquet(tmp_path / "a.parquet")
    if stored == "parquet":
        assert cells_of(tmp_path / "a.parquet") == [ROWS[0] | {"image": image}]
        return
    monkeypatch.setattr(datasets, "get_dataset_split_names", lambda *_: ["train", "test"])
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *given, split: {("org/docs", "en", "test"): dataset}[(*given, split)]
    )
    assert cells_of("org/docs:en", split="test") == [ROWS[0] | {"image": image}]
    with pytest.raises(ValueError, match="has the splits train, test; pick one"):
        cells_of("org/docs")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.encode("cp1252"), r"not in UTF-8 \(see line 2\)"),
        ("a.csv", b"Frage,Bild\na,b", "no header .*--column"),
        ("a.csv", b'image,question\na,"b\nc,d', "unclosed quote from line 2"),
        ("a.csv", b"image,question,Question\na,b,c", "2 columns named question"),
        ("a.csv", b"image,question\n", "no rows"),
        ("a.json", json.dumps(ROWS, indent=1).encode()[:-9], "not valid JSON"),
        ("a.xlsx", b"text", "not a readable workbook"),
        ("a.xls", b"", "no known kind"),
    ],
)
def test_files_that_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} .*{message}"):
        cells_of(tmp_path / name)


def test_own_column_names_and_a_spilled_cell(tmp_path):
    (tmp_path / "a.csv").write_text("Frage,Bild\nWer?,a.png\nWer, wo?,a.png")
    good, bad = cells_of(tmp_path / "a.csv", column_map={"question": "Frage", "image": "Bild"})
    assert good == {"Frage": "Wer?", "Bild": "a.png"} and "more cells than the header" in bad
