"""`divedoc extract`."""

import csv
import shutil
import tracemalloc
from pathlib import Path

import openpyxl
import pytest
from helpers import command, lines_of, lively_stub, saved
from PIL import Image
from scripted import PAGES, SHORT

from divedoc.tools.jobs import extraction
from divedoc.tools.jobs.journal import Journal

FIELDS = "--field", "total=Total?", "--field", "date = Date?"


@pytest.fixture
def extract(toy, folder):
    def run(*arguments):
        assert command("extract", *arguments, "--model", toy, "-o", "out.jsonl") == 0
        return lines_of(folder / "out.jsonl")

    return run


def field(row, name):
    return row[name], round(row[f"{name}_confidence"], 4), row[f"{name}_page_index"]


def test_each_field_is_the_answer_to_its_question_and_a_bad_file_stops_nothing(p, extract, folder, capsys, encoded):
    PAGES[1].save("scan.PDF")
    for name in "notes.txt", ".hidden.png", "empty.png":
        Path(name).touch()
    Path("broken.png").symlink_to("nowhere")
    rows = {row["file"]: row for row in extract(".", *FIELDS, *SHORT)}
    assert len(encoded) == 7
    assert list(rows) == ["0.png", "1.png", "2.png", "all.tif", "broken.png", "cut.png", "empty.png", "scan.PDF"]
    assert list(rows["0.png"]) == [
        "file", "total", "total_confidence", "total_page_index", "date", "date_confidence", "date_page_index", "error"
    ]  # fmt: skip
    for name, cause in ("broken.png", "does not exist"), ("cut.png", "is truncated"), ("empty.png", "is empty"):
        row = rows.pop(name)
        assert row["error"].count(cause) == 1 and row["total"] is None
    for name, row in rows.items():
        answers = p.answer(lively_stub(p), name, ["Total?", "Date?"], max_new_tokens=4)
        for key, answer in zip(("total", "date"), answers, strict=True):
            assert (row[key], row[f"{key}_page_index"]) == (answer.text, answer.page_index)
            assert row[f"{key}_confidence"] == pytest.approx(answer.confidence, rel=1e-4)
            assert (f"{key} was cut" in (row["error"] or "")) != answer.is_complete
    printed = capsys.readouterr().out
    assert "skipped 1 file" in printed and "answers cut at the limit" in printed


def test_a_rerun_asks_only_about_what_is_new(toy, extract, folder, encoded, capsys):
    first = extract("[01].png", *FIELDS, *SHORT)
    shutil.copy("0.png", "3.png")
    again = extract("?.png", "out.jsonl", "out.journal.jsonl", *FIELDS, *SHORT)
    assert len(encoded) == 3 and again[:2] == first and again[3:] == [first[0] | {"file": "3.png"}]
    assert "saved answers of 3 documents" in capsys.readouterr().out
    assert command("extract", "?.png", *FIELDS[:2], *SHORT, "--model", toy, "-o", "out.xlsx") == 0 and len(encoded) == 3


def test_a_protected_file_names_the_option_that_opens_it(data, extract):
    arguments = data / "formats/pdf_password.pdf", "0.png", *FIELDS, *SHORT
    assert "pass its password with --password" in extract(*arguments)[0]["error"]
    assert extract(*arguments, "--password", "password")[0]["total_confidence"] > 0


def test_chosen_pages_keep_their_numbers(extract, script):
    script({"Total?": [(("a", 0.5),), (("b", 0.9),)]})
    whole, short = extract("all.tif", "0.png", *FIELDS[:2], "--pages", "1-2")
    assert field(whole, "total") == ("b", 0.9, 2) and "has 1 page, so no page 1" in short["error"]


def test_an_unsure_value_is_left_empty_beside_its_confidence(extract, script, capsys):
    script({"Total?": (("9.00", 0.95),), "Date?": (("May", 0.4),)})
    (row,) = extract("0.png", *FIELDS, "--min-confidence", 0.5)
    assert (field(row, "total"), field(row, "date"), row["error"]) == (("9.00", 0.95, 0), (None, 0.4, 0), None)
    assert "left 1 value empty" in capsys.readouterr().out


def test_each_key_has_the_confidence_of_its_own_tokens(extract, script):
    pieces = ["<s_shop>", "Café 東", "</s_shop><s_menu><s_nm>", "ab", "</s_nm><sep/><s_nm>", "cd", "</s_nm></s_menu>"]
    pieces += ["<s_note>", "<", "/s_note>"]
    script({"extract": tuple(zip(pieces, [0.99, 0.6, 0.99, 0.9, 0.99, 0.4, 0.99, 0.99, 0.7, 0.99], strict=True))})
    (row,) = extract("0.png", "--min-confidence", 0.5)
    assert field(row, "shop") == ("Café 東", 0.6, 0) and field(row, "note") == ("", 0.7, 0)
    assert field(row, "menu") == ([{"nm": "ab"}, {"nm": "cd"}], 0.6, 0) and row["error"] is None


def test_no_page_of_a_document_loses_its_fields(p, extract, script):
    tea = {"nm": "Tea"}
    pages = [
        ({"shop": "Nord", "menu": [tea, {"nm": "Bun"}], "total": "", "no": "1"}, 0.7),
        ({"shop": "Nord", "menu": tea, "no": "2"}, 0.9),
        ({"total": "9.00", "menu": tea}, 0.8),
    ]
    script({"extract": [((p.json2token(value), chance),) for value, chance in pages]})
    (row,) = extract("all.tif")
    assert field(row, "shop") == ("Nord", 0.9, 1) and field(row, "total") == ("9.00", 0.8, 2)
    assert field(row, "menu") == ([tea, {"nm": "Bun"}, tea, tea], 0.7, [0, 0, 1, 2])
    assert field(row, "no") == (["1", "2"], 0.7, [0, 1])


def test_the_columns_of_a_list_of_records_line_up(p, extract, script):
    tea = {"nm": "Tea", "price": "3"}
    script({"extract": [p.json2token(page) for page in ([tea, {"nm": "Bun"}, {"nm": "Pie", "price": "5"}], tea, tea)]})
    (row,) = extract("all.tif")
    assert field(row, "nm") == (["Tea", "Bun", "Pie", "Tea", "Tea"], 0.9, [0, 0, 0, 1, 2])
    assert field(row, "price") == (["3", "", "5", "3", "3"], 0.9, [0, 0, 0, 1, 2])


def test_a_broken_structure_gives_its_whole_fields_and_says_so(extract, script):
    whole = "<s_file>1</s_file>"
    script({"extract": [f"{whole}<s_b>2</s_c>", f"<s_a>1</s_a><s_b>{'x' * 60}</s_b>", f"{whole}<sep/>stray"]})
    malformed, cut, stray = extract("0.png", "1.png", "2.png", "--max-new-tokens", 50)
    assert (malformed["file"], malformed["file_"], malformed["a"]) == ("0.png", "1", None)
    assert "unexpected '</s_c>'" in malformed["error"] and "text outside its fields" in stray["error"]
    assert cut["a"] == "1" and "b" not in cut and "page 0 was cut at the limit" in cut["error"]


def test_a_long_page_is_asked_in_parts(extract, script):
    Image.new("RGB", (130, 700), "white").save("long.png")
    script({"extract": [f"<s_line>{index}</s_line>" for index in range(99)]})
    (row,) = extract("long.png")
    assert len(row["line"]) > 5 and row["line"] == [str(index) for index in range(len(row["line"]))]
    assert set(row["line_page_index"]) == {0}


TEA, BUN, PIE, JAM = ({"nm": name, "price": "3"} for name in ("Tea", "Bun", "Pie", "Jam"))


@pytest.mark.parametrize(
    ("parts", "items", "is_sure"),
    [
        ([[TEA, BUN, PIE], [BUN, PIE, JAM]], [TEA, BUN, PIE, JAM], True),
        ([[TEA, BUN], BUN, [BUN, PIE], PIE, PIE], [TEA, BUN, PIE], True),
        ([[TEA, BUN], [BUN, TEA]], [TEA, BUN, TEA], True),
        ([TEA, {}, TEA, [PIE, JAM]], [TEA, TEA, PIE, JAM], True),
        ([[TEA, BUN, BUN], [BUN, BUN, PIE]], [TEA, BUN, BUN, BUN, PIE], False),
        ([[TEA, BUN, PIE], [BUN, JAM]], [TEA, BUN, PIE, BUN, JAM], False),
    ],
    ids=["a run", "single items", "bought twice", "far apart", "equal neighbours", "a misread item at the border"],
)
@pytest.mark.parametrize("key", ["menu", None])
def test_an_item_in_the_overlap_of_two_parts_counts_once(p, extract, script, key, parts, items, is_sure):
    Image.new("RGB", (130, 700), "white").save("long.png")
    script({"extract": [p.json2token({key: part} if key and part else part) for part in parts] + [""] * 99})
    (row,) = extract("long.png")
    assert row[key or "nm"] == (items if key else [item["nm"] for item in items])
    assert row["error"] is None if is_sure else "may list an item twice" in row["error"]


def test_a_repeated_item_in_a_nested_list_is_told_of(p, extract, script):
    Image.new("RGB", (130, 700), "white").save("long.png")
    parts = [{"shop": "Nord", "order": {"items": items}} for items in ([TEA, BUN], [BUN, PIE])]
    script({"extract": [*map(p.json2token, parts), *[""] * 99]})
    (row,) = extract("long.png")
    assert row["shop"] == "Nord" and "may list an item twice" in row["error"]


def test_answers_and_file_names_stay_text(toy, folder, script):
    values = {"code": "007", "due": "-5.00", "shop": "Café", "note": "=1+1"}
    script(dict(values.items()))
    shutil.copy("0.png", "=a.png")
    fields = [part for name in values for part in ("--field", f"{name}={name}")]
    for out in "t.csv", "t.xlsx":
        assert command("extract", "=a.png", *fields, "--model", toy, "-o", out) == 0
    assert Path("t.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    (row,) = csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines())
    assert [row[name] for name in ("file", *values)] == ["'=a.png", "007", "-5.00", "Café", "'=1+1"]
    header, cells = openpyxl.load_workbook("t.xlsx").active.rows
    texts = {name.value: cell.value for name, cell in zip(header, cells, strict=True) if cell.data_type == "s"}
    assert texts == {"file": "=a.png", **values}


def test_a_run_that_fails_or_is_stopped_leaves_the_table_as_it_was(toy, extract, folder, monkeypatch):
    before = extract("0.png", *FIELDS, *SHORT)
    for arguments in ["cut.png", *FIELDS], ["0.png"]:
        assert command("extract", *arguments, *SHORT, "--model", toy, "-o", "out.jsonl") != 0

    def stop(*_):
        raise SystemExit("stopped")

    monkeypatch.setattr(Journal, "add", stop)
    assert command("extract", "?.png", *FIELDS, *SHORT, "--model", toy, "-o", "out.jsonl") == "stopped"
    assert lines_of(folder / "out.jsonl") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0.png", "--field", "Total?"], "write a name and a question"),
        (["0.png", "--field", "error=Error?"], "second column named error"),
        (["0.png", "--field", "a=A?", "--field", "a_confidence=B?"], "second column named a_confidence"),
        (["0.png", "--field", "a=" + "x" * 100_000], "the question has 100,"),
        (["0.png", "-o", "out.xls"], "no known kind"),
        (["cut.png", *FIELDS], "no document could be read; cut.png is truncated"),
        (["0.png"], "the model gave no fields; .* --field"),
    ],
)
def test_what_is_refused(arguments, message, toy, folder):
    with pytest.raises(SystemExit, match=message):
        raise SystemExit(command("extract", "--model", toy, "-o", "out.csv", *SHORT, *arguments))


def test_memory_holds_neither_pages_nor_replies(toy, folder, monkeypatch):
    def long_replies(_worker, tasks):
        reply = {"text": "x" * 20_000, "confidence": 1.0, "is_complete": True}
        return ({key: [reply] for key in task.prompts} for task in tasks)

    def measured(rows):
        for row in rows:
            held.append(tracemalloc.get_traced_memory()[0])
            yield row

    run, write, held = extraction.Extraction.run, extraction.write_table, []
    monkeypatch.setattr(extraction.Extraction, "run", lambda self: run(self, long_replies))
    monkeypatch.setattr(extraction, "write_table", lambda path, columns, rows: write(path, columns, measured(rows)))
    Path("inbox").mkdir()
    page = saved(PAGES[0], "BMP")
    for index in range(300):
        Path(f"inbox/{index}.bmp").write_bytes(page + str(index).encode())
    assert command("extract", "0.png", *FIELDS, "--model", toy, "-o", "warm.csv") == 0
    tracemalloc.start()
    try:
        assert command("extract", "inbox", *FIELDS, "--model", toy, "-o", "out.csv") == 0
    finally:
        tracemalloc.stop()
    assert len(held) == 301 and max(held) < 300 * 10_000  # A file has 32 kB, and its replies 40 kB.
