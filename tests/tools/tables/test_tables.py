"""One table, as people save it."""

import json
import tracemalloc

import datasets
import openpyxl
import pandas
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
    with pytest.raises(ValueError, match="has questions in the sheets"):
        cells_of(workbook(tmp_path / "c.xlsx", rows, rows))


@pytest.mark.parametrize("orient", [None, "index", "split", "records", "table"])
def test_what_pandas_writes(orient, tmp_path):
    rows = [ROWS[n % 2] | {"answers": [str(n), "x"]} for n in range(12)]
    index = {"index": False} if orient == "table" else {}
    pandas.DataFrame(rows, index=range(12, 0, -1)).to_json(tmp_path / "a.json", orient=orient, **index)
    assert cells_of(tmp_path / "a.json") == rows


def test_pandas_columns_that_were_edited(tmp_path):
    (tmp_path / "a.json").write_text('{"image": {"1": "b"}, "question": {"0": "q", "1": "r"}, "note": "x"}')
    assert cells_of(tmp_path / "a.json") == [
        {"image": "b", "question": "r", "note": "x"},
        {"image": None, "question": "q", "note": "x"},
    ]


def test_one_row_of_objects_is_not_taken_for_columns(tmp_path):
    row = {"image": {"path": "a.png"}, "answer": {"total": "1"}}
    (tmp_path / "a.json").write_text(json.dumps(row))
    assert cells_of(tmp_path / "a.json") == [row]


@pytest.mark.parametrize("header", ["image,answer", "image,words"])
def test_structures_and_tags_need_no_question_column(header, tmp_path):
    (tmp_path / "a.csv").write_text(f"{header}\na.png,b")
    assert cells_of(tmp_path / "a.csv") == [dict(zip(header.split(","), ["a.png", "b"], strict=True))]


def test_pages_in_base64_are_held_once(tmp_path):
    page = "aB3/" * 50_000
    (tmp_path / "a.tsv").write_text("image\tquestion\n" + f"{page}\tTotal?\n" * 40)
    tracemalloc.start()
    rows = cells_of(tmp_path / "a.tsv")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == [{"image": page, "question": "Total?"}] * 40 and peak < 2 * 40 * len(page)


@pytest.fixture
def stored_row(tmp_path, monkeypatch):
    """The row of org/docs, a folder that `datasets` reads as it reads a repo. Only its test split can be read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    row = ROWS[0] | {"image": {"bytes": saved(draw_page(), "TIFF", save_all=True, append_images=[draw_page()])}}
    row["image"]["path"] = None
    datasets.Dataset.from_list([row] * 2).cast_column("image", datasets.Image()).to_parquet("org/docs/test.parquet")
    (tmp_path / "org/docs/train.parquet").write_text("damaged")
    splits = ["test", "train"]
    card = {
        "configs": [{"config_name": "en", "data_files": [{"split": s, "path": f"{s}.parquet"} for s in splits]}],
        "dataset_info": {"config_name": "en", "splits": [{"name": s, "num_examples": 2} for s in splits]},
    }
    (tmp_path / "org/docs/README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    return row


def test_parquet_keeps_its_files_undecoded(stored_row):
    assert cells_of("org/docs/test.parquet") == [stored_row] * 2


def test_only_the_chosen_split_is_fetched(stored_row):
    assert cells_of("org/docs:en", split="test") == [stored_row] * 2
    assert cells_of("org/docs:en", split="test[:1]") == [stored_row]
    with pytest.raises(ValueError, match="has the splits test, train; pick one"):
        cells_of("org/docs:en")
    with pytest.raises(OSError, match="--split dev is not among its splits: test, train"):
        cells_of("org/docs:en", split="dev")


def test_a_split_is_the_same_table_with_the_whole_dataset_cached(stored_row, tmp_path):
    (tmp_path / "org/docs/train.parquet").write_bytes((tmp_path / "org/docs/test.parquet").read_bytes())
    alone = read_table("org/docs:en", "test")
    assert list(datasets.load_dataset("org/docs", "en")) == ["test", "train"]
    (tmp_path / "cache/divedoc").rename(tmp_path / "elsewhere")
    assert read_table("org/docs:en", "test").digest == alone.digest and not (tmp_path / "cache/divedoc").exists()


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


def test_a_json_number_keeps_its_digits(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"question": "Total?", "answer": 318.40}')
    assert str(cells_of(tmp_path / "a.jsonl")[0]["answer"]) == "318.40"


def test_rows_know_their_lines_and_a_repeated_header_is_no_row(tmp_path):
    (tmp_path / "a.csv").write_text('image,question\na,"b\nc"\nimage,question\nd,e')
    assert [(row.line, row.cells["image"]) for row in read_table(str(tmp_path / "a.csv")).rows] == [(2, "a"), (5, "d")]


def test_a_hidden_sheet_is_not_read(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", [HEADER, *CELLS], [HEADER, CELLS[0]]))
    book.worksheets[-1].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    assert cells_of(tmp_path / "a.xlsx") == ROWS
