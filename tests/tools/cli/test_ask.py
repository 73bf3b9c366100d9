"""`divedoc ask` and `divedoc evaluate`."""

import json
import shutil

import pytest
from helpers import command, draw_page, lines_of, lively_stub, noise, saved
from PIL import Image

from divedoc import anls, get_processor
from divedoc.hub.pins import MODEL
from divedoc.model.modeling_dive_vision import VisionTower
from divedoc.tools.jobs import answers as answering

PAGES = [draw_page(0), draw_page(40).rotate(180), Image.fromarray(noise(50, 70))]
SHORT = "--max-new-tokens", 4


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, page in enumerate(PAGES):
        page.save(f"{index}.png")
    PAGES[0].save("all.tif", save_all=True, append_images=[page.copy() for page in PAGES[1:]])
    (tmp_path / "cut.png").write_bytes(saved(PAGES[0], "PNG")[:200])
    return tmp_path


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_ask_names_the_file_and_its_own_page_number(p, toy, folder, capsys):
    (expected,) = p.answer(lively_stub(p), PAGES[1:], "Who?", max_new_tokens=4)
    arguments = "ask", "all.tif", "--pages", "1-2", "-q", "Who?", "--model", toy, *SHORT
    assert command(*arguments, "--json") == 0
    printed = capsys.readouterr()
    place = {"file": "all.tif", "page_index": expected.page_index + 1}
    assert json.loads(printed.out) == [
        {"question": "Who?", "answer": expected.text, "confidence": expected.confidence} | place
    ]
    assert "2/2" in printed.err
    assert command(*arguments) == 0
    assert f"confidence {expected.confidence:.2f}, in all.tif, page {place['page_index']}" in capsys.readouterr().out


def test_ask_defaults_to_the_pinned_model_and_vocabulary(upstream, folder, capsys, monkeypatch):
    processor = get_processor(None, 64, 32, 4)
    model = lively_stub(processor)
    model.save_pretrained("model")
    files = {name: (folder / "model" / name).read_bytes() for name in ("config.json", "model.safetensors")}
    upstream.add(MODEL.repo, files, MODEL.commit).commit(dict.fromkeys(files, b"{}"))
    shutil.rmtree(folder / "hf")
    with monkeypatch.context() as patch:
        patch.delenv("HF_TOKEN")
        assert "accept its terms" in command("ask", "0.png", "-q", "a")
    assert command("ask", "0.png", "-q", "a", "--json", *SHORT) == 0
    assert (
        json.loads(capsys.readouterr().out)[0]["answer"]
        == processor.answer(model, PAGES[0], "a", max_new_tokens=4)[0].text
    )


def test_evaluate(p, toy, folder, capsys, monkeypatch):
    asked = [("0.png", "a"), ("all.tif", "bc"), ("0.png", "def")]
    expected = [p.answer(lively_stub(p), *pair, max_new_tokens=4)[0] for pair in asked]
    answers = [[expected[0].text], ["x", expected[1].text + "x"], ["wrong"]]
    rows = [
        {"image": image, "question": question, "answers": right}
        for (image, question), right in zip(asked, answers, strict=True)
    ]
    rows += [rows[0] | {"image": "lost.png"}, rows[0] | {"image": "cut.png"}, rows[0] | {"image": None}]
    rows = [{"questionId": 10 + index} | row for index, row in enumerate(rows)]
    write_rows(folder / "rows.jsonl", [*rows, rows[0]])
    encoded, encode = [], VisionTower.forward
    monkeypatch.setattr(VisionTower, "forward", lambda *given: encoded.append(1) or encode(*given))
    assert command("evaluate", "rows.jsonl", "--model", toy, "-o", "out", *SHORT) == 0
    assert len(encoded) == 4
    assert lines_of(folder / "out/answers.jsonl") == [
        {
            "question_id": 10 + index,
            "question": asked[index][1],
            "prediction": answer.text,
            "confidence": pytest.approx(answer.confidence, rel=1e-4),
            "page_index": answer.page_index,
            "anls": anls([answer.text], [answers[index]]),
        }
        for index, answer in enumerate(expected)
    ]
    causes = {4: "does not exist", 5: "is truncated", 6: "has no page", 7: "same id as line 1"}
    bad = lines_of(folder / "out/bad_rows.jsonl")
    assert [row["line"] for row in bad] == list(causes) and all(causes[row["line"]] in row["error"] for row in bad)
    texts = [answer.text for answer in expected]
    submission = [{"questionId": 10 + index, "answer": text} for index, text in enumerate([*texts, "", "", ""])]
    assert json.loads((folder / "out/submission.json").read_bytes()) == submission
    assert f"ANLS {anls(texts, answers) * 3 / 7:.4f} over 7 questions" in capsys.readouterr().out


def test_a_killed_run_resumes_and_mixes_with_no_other(p, toy, folder, monkeypatch):
    rows = [{"image": f"{index % 3}.png", "question": f"q{index}"} for index in range(9)]
    table = write_rows(folder / "rows.jsonl", rows)
    arguments = "evaluate", table, *SHORT, "--batch-size", 1, "--model"
    assert command(*arguments, toy, "-o", "whole") == 0
    results, result = [], answering.OpenQuestion.result

    def dying(question):
        results.append(result(question))
        if len(results) == 5:
            raise SystemExit("killed")
        return results[-1]

    monkeypatch.setattr(answering.OpenQuestion, "result", dying)
    assert command(*arguments, toy, "-o", "out") == "killed"
    with (folder / "out/answers.jsonl").open("a") as journal:
        journal.write('{"question_id": 8, "quest')
    assert command(*arguments, shutil.copytree(toy, "moved"), "-o", "out") == 0 and len(results) == 10
    assert (folder / "out/answers.jsonl").read_bytes() == (folder / "whole/answers.jsonl").read_bytes()
    lively_stub(p, seed=1).save_pretrained("moved")
    assert "answers from another model" in command(*arguments, "moved", "-o", "out")
    write_rows(table, rows[::-1])
    assert "answers from another table" in command(*arguments, toy, "-o", "out")


def test_evaluate_reads_the_rows_of_public_datasets(toy, data, folder):
    cases = lines_of(data / "text/rows.jsonl")
    table = write_rows(folder / "rows.jsonl", [case["row"] | {"questionId": index} for index, case in enumerate(cases)])
    assert command("evaluate", table, "--image-root", data, "--model", toy, "-o", "out", *SHORT) == 0
    answers = {answer["question_id"]: answer for answer in lines_of(folder / "out/answers.jsonl")}
    for index, case in enumerate(cases):
        if case["expected"] == "refused":
            assert index not in answers
        else:
            assert answers[index]["question"] == case["expected"]["text"].split("\n")[-2].rpartition("<eos>")[2]
            assert "anls" in answers[index]
