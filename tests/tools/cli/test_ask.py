"""`divedoc ask`."""

import io
import json
import shutil
import sys

from helpers import command, lively_stub
from scripted import PAGES, SHORT

from divedoc import get_processor
from divedoc.hub.pins import MODEL


def test_ask_names_the_file_and_its_own_page_number(p, toy, folder, capsys):
    (expected,) = p.answer(lively_stub(p), PAGES[1:], "Who?", max_new_tokens=4)
    arguments = "ask", "all.tif", "--pages", "1-2", "-q", "Who?", "--model", toy, *SHORT
    assert command(*arguments, "--json") == 0
    printed = capsys.readouterr()
    place = {"file": "all.tif", "page_index": expected.page_index + 1, "is_complete": expected.is_complete}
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
