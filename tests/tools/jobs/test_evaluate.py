"""`divedoc evaluate`: what is asked, how it is scored, and what the folder holds."""

import base64
import json

import pandas as pd
import pytest
import torch
from helpers import assistant, command, lines_of, lively_stub, saved, user
from scripted import PAGES, SHORT, write_rows

from divedoc import DIVEdocForConditionalGeneration, anls


@pytest.fixture
def evaluate(toy, folder):
    """Gives the answers, the summary and the bad rows of a table, or of rows about the first page."""

    def run(table, *options):
        if isinstance(table, list):
            table = write_rows(folder / "rows.jsonl", [{"image": "0.png"} | row for row in table])
        assert command("evaluate", table, "--model", toy, "-o", "out", *options) == 0
        summary = json.loads((folder / "out/summary.json").read_bytes())
        return lines_of(folder / "out/answers.jsonl"), summary, lines_of(folder / "out/bad_rows.jsonl")

    return run


def column(rows, name):
    return [row.get(name) for row in rows]


def submitted(folder):
    return json.loads((folder / "out/submission.json").read_bytes())


def test_answers_equal_the_python_call_and_bad_rows_count_as_wrong(p, evaluate, folder, capsys, encoded):
    asked = [("0.png", "a"), ("all.tif", "bc"), ("0.png", "def")]
    expected = [p.answer(lively_stub(p), *pair, max_new_tokens=4)[0] for pair in asked]
    right = [[expected[0].text], ["x", expected[1].text + "x"], ["wrong"]]
    rows = [
        {"image": image, "question": question, "answers": answers}
        for (image, question), answers in zip(asked, right, strict=True)
    ]
    rows += [rows[0] | {"image": "lost.png"}, rows[0] | {"image": "cut.png"}, rows[0] | {"image": None}]
    rows = [{"questionId": 10 + index} | row for index, row in enumerate(rows)]
    encoded.clear()
    answers, summary, bad = evaluate([*rows, rows[0]], *SHORT)
    assert len(encoded) == 4
    assert answers == [
        {
            "question_id": 10 + index,
            "question": asked[index][1],
            "prediction": answer.text,
            "confidence": pytest.approx(answer.confidence, rel=1e-4),
            "page_index": answer.page_index,
            "is_complete": answer.is_complete,
            "file": asked[index][0],
            "answers": right[index],
            "anls": anls([answer.text], [right[index]]),
        }
        for index, answer in enumerate(expected)
    ]
    causes = {4: "does not exist", 5: "is truncated", 6: "has no page", 7: "same id as line 1"}
    assert column(bad, "line") == list(causes) and all(causes[row["line"]] in row["error"] for row in bad)
    texts = [answer.text for answer in expected]
    places = [*((answer.text, answer.page_index) for answer in expected), *[("", None)] * 3]
    assert submitted(folder) == [
        {"questionId": 10 + index, "answer": text, "answer_page": page} for index, (text, page) in enumerate(places)
    ]
    mean = anls(texts, right) * 3 / 7
    assert f"ANLS {mean:.4f} over 7 questions" in capsys.readouterr().out
    assert [summary[name] for name in ("questions", "bad_rows", "exact_match", "anls")] == pytest.approx(
        [7, 4, 1 / 7, mean]
    )


PAIRS = [("a", "1"), ("b", "2"), ("c", "3")]
TURNS = [message for question, answer in PAIRS for message in (user(question), assistant(answer))]


@pytest.mark.parametrize(
    "row",
    [
        {"texts": [{"user": question, "assistant": answer} for question, answer in PAIRS]},
        {"ground_truth": json.dumps({"gt_parses": [{"question": q, "answer": a} for q, a in [("a", "one"), *PAIRS]]})},
    ],
)
def test_independent_questions_are_each_asked_alone(row, evaluate, script, encoded):
    script({"a": "1", "b": "x", "c": "3"})
    answers, summary, bad = evaluate([row | {"id": "d"}, row | {"id": "e", "image": "lost.png"}])
    assert column(answers, "question_id") == ["d/0", "d/1", "d/2"] and column(answers, "anls") == [1, 0, 1]
    assert len(bad) == 3 and summary["anls"] == pytest.approx(2 / 6) and len(encoded) == 1


@pytest.mark.parametrize("row", [{"messages": TURNS}, {"history": PAIRS[:2], "query": "c", "response": "3"}])
def test_each_turn_of_a_conversation_follows_the_earlier_ones(row, evaluate, script):
    script({"a": "1", "a\n1<eos>b": "x", "a\n1<eos>b\n2<eos>c": "3"})
    answers, summary, _ = evaluate([row, row | {"image": None}])
    assert column(answers, "question") == ["a", "b", "c"] and column(answers, "anls") == [1, 0, 1]
    assert summary["anls"] == pytest.approx(2 / 6)


def test_an_answer_that_is_not_to_be_learned_is_only_context(evaluate, script):
    script({"a\n1<eos>b": "2"})
    answers, _, _ = evaluate([{"prompt": TURNS[:3], "completion": "2"}])
    assert column(answers, "question") == ["b"]


def test_a_cut_answer_is_marked_and_counted(evaluate, script, capsys):
    script({"a": "x" * 150, "b": "x" * 600})
    answers, summary, _ = evaluate([{"question": "a"}, {"question": "b"}])
    assert [(len(row["prediction"]), row["is_complete"]) for row in answers] == [(150, True), (512, False)]
    assert summary["cut_answers"] == 1 and "1 answer cut at the limit" in capsys.readouterr().out


def test_a_row_past_the_context_is_one_bad_row(evaluate):
    answers, _, (bad,) = evaluate([{"question": "a"}, {"question": "x" * 100_000}, {"question": "b"}], *SHORT)
    assert len(answers) == 2 and bad["line"] == 2 and "model's context" in bad["error"]


def test_the_tables_of_vlmevalkit(evaluate, script, folder):
    script({"How many?": "fourteen", "Years?": "[1, 2]"})
    page = base64.b64encode(saved(PAGES[0], "JPEG")).decode()
    cells = [(page, "How many?", ["14", "fourteen"]), (7, "Years?", [1, 2]), ("0.png", "How many?", '["a", "b"]')]
    frame = pd.DataFrame(cells, [7, 8, 9], ["image", "question", "answer"])
    frame["image_path"] = "scan.jpg"
    frame.to_csv("rows.tsv", sep="\t", index_label="index")
    answers, _, (bad,) = evaluate("rows.tsv")
    assert column(answers, "answers") == [["14", "fourteen"], ["[1, 2]"]] and column(answers, "anls") == [1, 1]
    assert [answers[1][name] for name in ("file", "index", "image_path")] == [None, "8", "scan.jpg"]
    assert "--column answers=answer for several, or --column response=answer for one" in bad["error"]
    assert evaluate("rows.tsv", "--column", "answers=answer")[0][2]["answers"] == ["a", "b"]
    assert evaluate("rows.tsv", "--column", "response=answer")[0][2]["answers"] == ['["a", "b"]']
    assert not list((folder / "out").glob(".*.pages"))


@pytest.mark.parametrize("name", ["answer_list.tsv", "base64_pages.tsv", "merged_cells.xlsx"])
def test_tables_as_other_tools_save_them(name, data, evaluate, script):
    script({"How many crates?": "14", "Total?": "318.40"})
    _, summary, _ = evaluate(data / "tables" / name)
    assert (summary["answered"], summary["anls"]) == (2, 1)


def test_dude_is_scored_as_its_own_script_scores_it(evaluate, script):
    script({"list": "red", "silent": "", "invents": "12"})
    rows = [
        {"question": "list", "answers": ["red", "green", "blue", "blue"], "answer_type": "list/extractive"},
        {"question": "list", "answers": ["red", "crimson"], "answer_type": "extractive"},
        {"question": "silent", "answers": [], "answer_type": "not-answerable"},
        {"question": "invents", "answers": [], "answer_type": "not-answerable"},
    ]
    answers, summary, _ = evaluate(rows)
    assert column(answers, "anls") == pytest.approx([1 / 3, 1, 1, 0]) and summary["exact_match"] == 0.5


def test_a_blank_answer_is_scored_on_request(evaluate, script, folder, capsys):
    script({"a": "1", "silent": "", "invents": "12"})
    (folder / "rows.csv").write_text("image,question,answer\n0.png,a,1\n0.png,silent,\n0.png,invents,\n")
    assert column(evaluate("rows.csv")[0], "anls") == [1, None, None]
    assert "2 questions without a right answer" in capsys.readouterr().out
    assert column(evaluate("rows.csv", "--score-blanks")[0], "anls") == [1, 1, 0]
    assert evaluate([{"question": "a", "gold": "1"}], "--score-blanks")[1]["anls"] is None


@pytest.mark.parametrize("blank", ["", " ", [""], "['']"])
def test_empty_text_is_a_blank_answer_too(blank, evaluate, script):
    script({"a": "1"})
    rows = [{"question": "a", "answer": "1"}, {"question": "a", "answer": blank}]
    assert [evaluate(rows, *options)[1]["anls"] for options in ((), ["--score-blanks"])] == [1, 0.5]


@pytest.mark.parametrize("asked", [{"prompt": "a"}, {"messages": [user("a")]}, {"instruction": "a"}])
def test_an_answer_column_counts_beside_any_kind_of_question(asked, evaluate, script):
    script({"a": "1"})
    rows = [asked | {"answer": "1"}, asked | {"answers": ["one", "1"]}, asked | {"answer": None}]
    assert column(evaluate(rows)[0], "answers") == [["1"], ["one", "1"], []]
    assert column(evaluate(rows, "--score-blanks")[0], "anls") == [1, 1, 0]


def test_a_column_that_is_not_read_is_no_blank_answer_and_is_kept(evaluate, script):
    script({"a": "1"})
    (answer,), summary, _ = evaluate([{"question": "a", "ground_truth": "1", "output": "2"}], "--score-blanks")
    assert summary["anls"] is None and (answer["ground_truth"], answer["output"]) == ("1", "2")


def test_a_table_without_answers_has_no_score_even_with_a_bad_row(evaluate, capsys):
    _, summary, _ = evaluate([{"question": "a"}, {"question": None}, {"question": " "}], *SHORT)
    assert summary["bad_rows"] == 2 and summary["anls"] is None and "no score" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("written", "ids"),
    [(["1.0", "", "30.00", "007"], [1, "line 3", 30, "007"]), (["1.0", "1.1", "2"], ["1.0", "1.1", 2])],
)
def test_ids_reach_the_submission_as_numbers(written, ids, evaluate, script, folder):
    script({"a": "1"})
    (folder / "rows.csv").write_text("id,image,question\n" + "".join(f"{id_},0.png,a\n" for id_ in written))
    evaluate("rows.csv")
    assert submitted(folder) == [{"questionId": id_, "answer": "1"} for id_ in ids]


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_answers_that_pandas_turned_into_floats(suffix, evaluate, script):
    script({"a": "14", "b": "318.4"})
    frame = pd.DataFrame({"image": "0.png", "question": ["a", "b", "a"], "answer": [14, 318.4, None]})
    getattr(frame, f"to_{suffix}")(f"rows.{suffix}")
    assert column(evaluate(f"rows.{suffix}")[0], "anls") == [1, 1, None]
    frame.to_parquet("rows.parquet")
    assert "store the column as text" in evaluate("rows.parquet")[2][0]["error"]
    texts = [{"question": "a", "answer": "14.0"}, {"question": "b", "answer": "318.40"}]
    assert evaluate(texts)[0][0]["answers"] == ["14.0"]


def test_white_space_earns_no_score(evaluate, script, folder):
    script({"a": "x" + "\n" * 40})
    assert evaluate([{"question": "a", "answer": "there"}])[1]["anls"] == 0 and submitted(folder)[0]["answer"] == "x "


def test_errors_name_options_and_a_header_can_be_grouped_by(evaluate, script, folder):
    script({"a": "1"})
    (folder / "rows.csv").write_text("Image,Question,Answer,Page Number,System\n0.png,a,1,1,\n0.png,a,1,2,\n,a,,,Be\n")
    _, summary, bad = evaluate("rows.csv", "--group-by", "Page Number")
    assert "pass --column page_number=" in bad[0]["error"] and "pass --system prefix" in bad[1]["error"]
    assert {name: group["anls"] for name, group in summary["groups"].items()} == {"": None, "1": 1, "2": 0}


def test_the_page_that_answers_is_named_among_several_files(evaluate, script, folder):
    script({"a": [(("x", 0.5),), (("y", 0.9),)]})
    (answer,), _, _ = evaluate([{"image": ["2.png", "1.png"], "question": "a"}])
    assert (answer["file"], answer["page_index"], submitted(folder)[0]["answer_page"]) == ("1.png", 1, 1)


def test_the_submission_counts_the_pages_that_a_row_left_out(evaluate, script, folder):
    script({"a": "x", "b": [(("x", 0.5),), (("y", 0.9),)]})
    pages = {"image": ["0.png", "all.tif"]}
    evaluate([pages | {"question": "a", "page_index": 3}, pages | {"question": "b", "page_number": "[2, 3]"}])
    assert column(submitted(folder), "answer_page") == [3, 2]


def test_pages_inside_a_parquet_file(p, evaluate, folder):
    image = {"bytes": (folder / "all.tif").read_bytes(), "path": "report.tif"}
    pd.DataFrame({"image": [image] * 2, "page_number": [3, 2], "question": "a"}).to_parquet("rows.parquet")
    answers, _, _ = evaluate("rows.parquet", *SHORT)
    assert [(row["file"], row["page_index"], row["prediction"]) for row in answers] == [
        ("report.tif", index, p.answer(lively_stub(p), PAGES[index], "a", max_new_tokens=4)[0].text) for index in (2, 1)
    ]


def test_running_out_of_memory_names_the_way_out(toy, folder, monkeypatch):
    def generate(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(DIVEdocForConditionalGeneration, "generate", generate)
    table = write_rows(folder / "rows.jsonl", [{"image": "0.png", "question": "a"}])
    assert "--batch-size 1" in command("evaluate", table, "--model", toy, "-o", "out")


def test_a_table_from_windows_finds_its_pages(evaluate, folder):
    (folder / "scans").mkdir()
    PAGES[0].save("scans/a.png")
    assert column(evaluate([{"image": " scans\\a.png", "question": "a"}], *SHORT)[0], "file") == ["scans/a.png"]


def test_tagging_rows_are_refused_as_such(toy, folder):
    (folder / "rows.csv").write_text("image,words,ner_tags\n0.png,['a'],[0]\n")
    assert "line 2: has words to tag" in command("evaluate", "rows.csv", "--model", toy, "-o", "out")


def test_other_short_columns_groups_and_the_table_of_confidences(evaluate, script, toy):
    script({"a": (("1", 0.96),), "b": (("x", 0.6),), "c": (("3", 0.85),)})
    others = [{"kind": ["form", "table"], "prediction": "old", "ocr": "x" * 300}, {"Kind": " form "}, {"kind": 0}]
    rows = [{"question": q, "answer": a} | other for (q, a), other in zip(PAIRS, others, strict=True)]
    answers, summary, _ = evaluate([*rows, rows[0] | {"image": "lost.png", "kind": None}], "--group-by", "kind")
    assert list(answers[0].items())[-2:] == [("kind", ["form", "table"]), ("row_prediction", "old")]
    assert {name: (group["questions"], group["anls"]) for name, group in summary["groups"].items()} == {
        "": (1, 0), "0": (1, 1), "form": (2, 0.5), "table": (1, 1)
    }  # fmt: skip
    assert [(row["min_confidence"], row["kept"], row["anls"]) for row in summary["by_confidence"]] == [
        (0.5, 1, 2 / 3), (0.7, 2 / 3, 1), (0.8, 2 / 3, 1), (0.9, 1 / 3, 1), (0.95, 1 / 3, 1), (0.99, 0, None)
    ]  # fmt: skip
    assert "no column 'type'" in command("evaluate", "rows.jsonl", "--model", toy, "-o", "out", "--group-by", "type")


def test_a_password_opens_protected_files(data, evaluate):
    protected = {"image": str(data / "formats/pdf_password.pdf"), "question": "a"}
    rows = [protected, protected | {"page_number": 1}, {"question": "a"}]
    assert ["password" in row["error"] for row in evaluate(rows, *SHORT)[2]] == [True, True]
    assert evaluate(rows, *SHORT, "--password", "password")[1]["answered"] == 3


def test_the_rows_of_public_datasets(data, evaluate, folder):
    cases = lines_of(data / "text/rows.jsonl")
    table = write_rows(folder / "rows.jsonl", [case["row"] | {"questionId": index} for index, case in enumerate(cases)])
    answers, _, _ = evaluate(table, "--image-root", data, *SHORT)
    for index, case in enumerate(cases):
        own = [row for row in answers if str(row["question_id"]).partition("/")[0] == str(index)]
        learned = "" if case["expected"] == "refused" else case["expected"]["learned"]
        assert "".join(row["answers"][0] + "<eos>" for row in own) == learned, case["shape"]


RECEIPT = {"menu": [{"nm": "Tea", "price": "3.00"}, {"nm": "Bun", "price": "1.50"}], "total": "4.50"}
WRONG_AMOUNTS = {"menu": [{"nm": "Tea", "price": "8.00"}, {"nm": "Bun", "price": "1.60"}], "total": "9.50"}


@pytest.mark.parametrize("form", ["gt_parse", "dict", "tags", "json"])
def test_structures_are_scored_by_their_fields(form, p, evaluate, script, capsys):
    write = json.dumps if form == "json" else p.json2token
    script({"extract": [write(RECEIPT), write(WRONG_AMOUNTS)]})
    row = {
        "gt_parse": {"ground_truth": json.dumps({"gt_parse": RECEIPT})},
        "dict": {"answer": RECEIPT},
    }.get(form, {"question": "extract", "answer": write(RECEIPT)})
    answers, summary, _ = evaluate([row, row | {"image": "1.png"}, row | {"image": None}])
    assert column(answers, "fields") == [RECEIPT, WRONG_AMOUNTS] and column(answers, "field_f1") == [1, 0.4]
    assert (summary["field_f1"], summary["exact_match"]) == pytest.approx((14 / 25, 1 / 3)) and "anls" not in summary
    assert {path: (own["field_f1"], own["exact_match"]) for path, own in summary["fields"].items()} == {
        "menu.nm": (0.8, 2 / 3), "menu.price": (0.4, 1 / 3), "total": (0.4, 1 / 3)
    }  # fmt: skip
    assert "field F1 0.5600 over 3 questions" in capsys.readouterr().out


def test_a_structure_is_gathered_from_all_pages_and_scored_apart_from_text(p, evaluate, script):
    tea, bun = (p.json2token({"menu": item}) for item in RECEIPT["menu"])
    script({"extract": [tea, bun + "<s_note>x", "<s_total>4.50</s_total>"], "a": "1"})
    rows = [{"image": "all.tif", "answer": RECEIPT}, {"question": "a", "answer": "1"}, {"question": 7}]
    (receipt, _), summary, _ = evaluate(rows)
    assert receipt["fields"] == RECEIPT and receipt["faults"] == ["the reply for page 1 ends inside 'note'"]
    assert (summary["field_f1"], summary["anls"], summary["exact_match"]) == (10 / 11, 1 / 2, 2 / 3)
