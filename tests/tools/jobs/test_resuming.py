"""Saved answers count for their own model, settings, question and page, and for nothing else."""

import json
import os
import random
import re
import shutil
import signal
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import command, lines_of, lively_stub, run_python
from scripted import PAGES, SHORT, write_rows

from divedoc.tools.jobs.checkpoints import Checkpoint
from divedoc.tools.jobs.journal import Journal, open_journal

ROWS = [{"image": f"{index % 3}.png", "question": f"q{index}", "answer": "a"} for index in range(9)]
OUTPUTS = "answers.jsonl", "bad_rows.jsonl", "submission.json", "summary.json"


def outputs(folder):
    return {name: Path(folder, name).read_bytes() for name in OUTPUTS}


@pytest.fixture
def reused(toy, folder, capsys):
    """Evaluates rows.jsonl, and gives the number of answers that were reused."""
    write_rows(folder / "rows.jsonl", ROWS)

    def run(*options, out="out"):
        capsys.readouterr()
        assert command("evaluate", "rows.jsonl", "--model", toy, *SHORT, "-o", out, *options) == 0
        return int(re.search(r"reused (\d+)", capsys.readouterr().out)[1])

    return run


def test_only_answers_that_match_are_reused(p, toy, folder, reused, encoded):
    assert reused() == 0
    first = outputs("out")
    assert reused("--model", shutil.copytree(toy, "moved"), "--batch-size", 2) == 9 and len(encoded) == 3

    lively_stub(p, seed=1).save_pretrained("moved")
    for options in ("--model", "moved"), ("--dtype", "bfloat16"), ("--max-new-tokens", 3):
        assert reused(*options) == 0 and outputs("out")["answers.jsonl"] != first["answers.jsonl"]
    assert reused() == 9 and outputs("out") == first

    Path("other").mkdir()
    for index, page in enumerate([PAGES[0], PAGES[1], PAGES[2].rotate(180)]):
        page.save(f"other/{index}.png")
    assert reused("--image-root", "other") == 6

    write_rows(folder / "rows.jsonl", [ROWS[0] | {"answer": "b"}, ROWS[1] | {"question": "new"}, *ROWS[:1:-1]])
    assert reused() == 8


def test_a_page_that_changed_is_asked_again_whatever_its_size_and_time(reused, folder):
    PAGES[0].save("0.png", "BMP")
    reused()
    before = (folder / "0.png").stat()
    PAGES[1].save("0.png", "BMP")
    os.utime("0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "0.png").stat().st_size == before.st_size
    assert reused() == 6 and reused(out="fresh") == 0
    predictions = [[row["prediction"] for row in lines_of(folder / out / "answers.jsonl")] for out in ("out", "fresh")]
    assert predictions[0] == predictions[1]


def test_a_page_that_changes_during_the_run_is_not_saved_under_its_old_key(reused, folder, monkeypatch):
    load = Checkpoint.load
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "load", lambda *given: PAGES[1].save("0.png") or load(*given))
        reused()
    assert ["has changed" in row["error"] for row in lines_of(folder / "out/bad_rows.jsonl")] == [True] * 3
    PAGES[0].save("0.png")
    assert reused() == 6


def test_a_journal_of_format_1_keeps_its_keys(reused, folder, monkeypatch):
    monkeypatch.setattr(Checkpoint, "digest", lambda _: "a model")
    one_pixel = "47494638396101000100800000000000ffffff2c00000000010001000002024401003b"
    Path("page.gif").write_bytes(bytes.fromhex(one_pixel))
    write_rows(folder / "rows.jsonl", [{"image": "page.gif", "question": "Größe?"}])
    reply = {"text": "7", "confidence": 0.5, "is_complete": True, "key_confidences": {}}
    Path("out").mkdir()
    entry = json.dumps({"key": "d0839192b0f89960518e5036f9aae242", "replies": [reply]})
    Path("out/journal.jsonl").write_bytes(f'{{"divedoc_journal":1}}\n{entry}\n'.encode())
    assert reused("--device", "cpu") == 1 and lines_of(folder / "out/answers.jsonl")[0]["prediction"] == "7"


def test_a_second_run_is_refused_while_the_first_has_the_folder(toy, reused, folder):
    with open_journal(folder / "out/journal.jsonl"):
        assert "another run is using" in command("evaluate", "rows.jsonl", "--model", toy, "-o", "out")
    assert reused() == 0


@pytest.mark.parametrize("name", ["summary.json", "journal.jsonl"])
def test_files_of_something_else_are_not_overwritten(name, toy, reused, folder):
    (folder / name).write_text("mine\n")
    assert "choose another" in command("evaluate", "rows.jsonl", "--model", toy, "-o", ".")
    assert (folder / name).read_text() == "mine\n"


def test_answers_that_serve_as_the_table_are_not_overwritten(toy, reused):
    reused()
    before = outputs("out")
    assert "would be overwritten" in command("evaluate", "out/answers.jsonl", "--model", toy, "-o", "out")
    assert outputs("out") == before


def test_a_stopped_run_leaves_no_old_score_and_resumes_exactly(toy, reused, folder, monkeypatch):
    reused(out="whole")
    reused("--max-new-tokens", 3)
    add, batches = Journal.add, []

    def stopping(journal, replies):
        if len(batches) == 2:
            raise SystemExit("stopped")
        batches.append(add(journal, replies))

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", stopping)
        assert command("evaluate", "rows.jsonl", "--model", toy, *SHORT, "-o", "out") == "stopped"
    assert not (folder / "out/summary.json").exists() and 0 < len(lines_of(folder / "out/answers.jsonl")) < 9
    with (folder / "out/journal.jsonl").open("a") as journal:
        journal.write('{"key":"12')
    assert 0 < reused() < 9 and outputs("out") == outputs("whole")
    assert reused() == 9


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_that_is_killed_at_random_resumes_exactly(toy, folder):
    rows = [{"image": f"{index % 3}.png", "question": "q" * (index % 7) + str(index)} for index in range(100)]
    write_rows(folder / "rows.jsonl", rows)
    code = "import sys, test_resuming; test_resuming.kill_until_done(sys.argv[1])"
    paths = [str(Path(__file__).parent), str(Path(__file__).parents[2]), os.environ["PYTHONPATH"]]
    kills = run_python(code, toy, PYTHONPATH=os.pathsep.join(paths), OMP_NUM_THREADS=1).stdout.split()[-1]
    assert int(kills) >= 2 and outputs("out") == outputs("whole")


def kill_until_done(toy):
    """Forked children save the import of torch. Each is killed at a random time, soon after its journal has grown."""
    import divedoc.tools.jobs.evaluation  # noqa: F401

    def start(out):
        return os.fork() or os._exit(bool(command("evaluate", "rows.jsonl", "--model", toy, *SHORT, "-o", out)))

    def size():
        return journal.stat().st_size if journal.exists() else 0

    assert os.waitpid(start("whole"), 0)[1] == 0
    journal, summary, chance, kills = Path("out/journal.jsonl"), Path("out/summary.json"), random.Random(0), 0
    while not summary.exists():
        before, child = size(), start("out")
        while not summary.exists() and size() <= before:
            assert not os.waitpid(child, os.WNOHANG)[0] or summary.exists(), "the run failed"
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.1))
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        kills += 1
    print(kills)


@pytest.fixture
def old_files(toy, reused, folder):
    """A run of version 2.0.0 on ROWS, whose last answer is cut short. Its model was the toy of that version."""
    with zipfile.ZipFile(Path(__file__).parent / "evaluation-2.0.0.zip") as archive:
        archive.extractall(folder)
    run = json.loads((folder / "out/run.json").read_bytes())
    (folder / "out/run.json").write_text(json.dumps(run | {"model": Checkpoint(str(toy)).digest()}))
    return {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


def test_a_folder_of_version_2_keeps_its_files_and_its_answers_count_on_request(old_files, toy, reused, folder):
    old = [json.loads(line) for line in old_files["answers.jsonl"].splitlines()[:-1]]
    assert reused("--reuse-old-answers") == len(old) == 8
    answers = lines_of(folder / "out/answers.jsonl")
    assert [{name: new[name] for name in each} for each, new in zip(old, answers, strict=False)] == old
    assert [row["is_complete"] for row in answers[:8]] == [None] * 8 and len(answers) == 9

    assert reused() == 1
    assert {path.name: path.read_bytes() for path in (folder / "out/from-2.0.0").iterdir()} == old_files
    arguments = "evaluate", "rows.jsonl", "--model", toy, "-o", "out", "--reuse-old-answers"
    assert "pass --max-new-tokens 4," in command(*arguments)
    write_rows(folder / "rows.jsonl", ROWS[::-1])
    assert "from another table" in command(*arguments)
