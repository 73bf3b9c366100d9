"""`divedoc ask`."""

import io
import json
import shutil
import sys

import pytest
import torch
from helpers import command, lively_stub
from scripted import PAGES, SHORT, write_rows
from tqdm import tqdm

from divedoc import DIVEdocForConditionalGeneration, get_processor
from divedoc.hub.pins import MODEL


def test_ask_names_the_file_and_its_own_page_number(p, toy, folder, capsys):
    (expected,) = p.answer(lively_stub(p), PAGES[1:], "Who?", max_new_tokens=4)
    arguments = "ask", "all.tif", "--pages", "1-2", "-q", "Who?", "--model", toy, *SHORT
    assert command(*arguments, "--json") == 0
    printed = capsys.readouterr()
    place = {"file": "all.tif", "page_index": expected.page_index + 1, "is_complete": expected.is_complete}
    assert json.loads(printed.out) == [
        {"question": "Who?", "answer": expected.text, "confidence": pytest.approx(expected.confidence, rel=1e-4)}
        | place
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


def test_ask_says_when_an_answer_was_cut(toy, folder, script, capsys):
    script({"Short?": "a", "Long?": "abcdefgh"})
    arguments = "ask", "0.png", "-q", "Short?", "-q", "Long?", "--model", toy, *SHORT
    assert command(*arguments, "--json") == 0
    assert [each["is_complete"] for each in json.loads(capsys.readouterr().out)] == [True, False]
    assert command(*arguments) == 0
    assert ["cut at the limit" in part for part in capsys.readouterr().out.split("Long?")] == [False, True]


def test_an_answer_survives_a_stdout_that_is_not_utf8(toy, folder, script, monkeypatch):
    script({"Who?": "Łódź 東京"})
    for options in (), ("--json",):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True))
        assert command("ask", "0.png", "-q", "Who?", "--model", toy, *options) == 0
        printed = written.getvalue().decode()
        assert "Łódź 東京" in (json.loads(printed)[0]["answer"] if options else printed)


def test_runners_up_and_a_least_confidence(toy, folder, script, capsys):
    def ask(*options):
        script({"Who?": [(("Ann", 0.6),), (("Bob", 0.9),), (("Cy", 0.3),)]})
        assert command("ask", "all.tif", "-q", "Who?", "--model", toy, *options) == 0
        return capsys.readouterr().out

    (found,) = json.loads(ask("--json", "--top", 2))
    assert [(each["answer"], each["page_index"]) for each in found["candidates"]] == [("Bob", 1), ("Ann", 0)]
    (found,) = json.loads(ask("--json", "--min-confidence", 0.95))
    assert (found["answer"], round(found["confidence"], 4)) == (None, 0.9)
    printed = ask("--top", 9, "--min-confidence", 0.5)
    assert printed.index("Bob") < printed.index("Ann") and "Cy" not in printed and "confidence 0.30" in printed


@pytest.mark.parametrize(
    "arguments",
    [
        ("ask", "all.tif", "-q", "a"),
        ("evaluate", "rows.jsonl", "-o", "out"),
        ("extract", "all.tif", "--field", "a=a", "-o", "out.csv"),
    ],
)
def test_each_command_names_its_device_and_type_and_the_time_left(arguments, toy, folder, capsys, monkeypatch, encoded):
    write_rows(folder / "rows.jsonl", [{"image": "all.tif", "question": "a"}])
    steps, update = [], tqdm.update

    def watched(bar, count=1):
        steps.extend([(count, len(encoded))] * (bar.desc == "answering"))
        update(bar, count)

    monkeypatch.setattr(tqdm, "update", watched)
    assert command(*arguments, "--model", toy, *SHORT, "--device", "cpu", "--dtype", "bfloat16") == 0
    printed = capsys.readouterr().err
    assert "the device cpu and the type bfloat16" in printed and "00:00 left" in printed
    assert steps == [(1, 1), (2, 3)]


def test_several_questions_get_their_own_answers(toy, folder, script, capsys):
    script({"a": [(("a0", 0.5),), (("a1", 0.9),), (("a2", 0.1),)], "b": [(("b0", 0.5),), (("b1", 0.1),), "b2"]})
    assert command("ask", "all.tif", "-q", "a", "-q", "b", "--model", toy, "--json") == 0
    assert [each["answer"] for each in json.loads(capsys.readouterr().out)] == ["a1", "b2"]
    assert "question 2 has 100," in command("ask", "0.png", "-q", "a", "-q", "x" * 100_000, "--model", toy)
    assert "divedoc extract" in command("ask", ".", "-q", "a", "--model", toy)
    assert "cut.png is truncated" in command("ask", "cut.png", "-q", "a", "--model", toy)


def test_running_out_of_memory_names_a_way_out_that_works(toy, folder, monkeypatch):
    def generate(model, input_ids, **options):
        if len(input_ids) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real_generate(model, input_ids=input_ids, **options)

    def to(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    real_generate = DIVEdocForConditionalGeneration.generate
    monkeypatch.setattr(DIVEdocForConditionalGeneration, "generate", generate)
    arguments = "ask", "all.tif", "-q", "a", "--model", toy, *SHORT, "--dtype", "float32"
    assert "--batch-size 1" in command(*arguments) and command(*arguments, "--batch-size", 1) == 0
    monkeypatch.setattr(DIVEdocForConditionalGeneration, "to", to)
    assert "--dtype bfloat16" in command(*arguments)
