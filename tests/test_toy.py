"""examples/finetune.py trains a toy, and the commands get right answers from it, as the README shows."""

import csv
import json
import os
import subprocess
import sys

from helpers import ROOT, command, lines_of

STAMPS = [
    ("toy/samples/inbox/invoice.pdf", "red", "bottom", "2"),
    ("toy/samples/inbox/letter.png", "blue", "top", "0"),
    ("toy/samples/inbox/may/order.pdf", "green", "top", "0"),
    ("toy/samples/inbox/may/receipt.jpg", "orange", "bottom", "0"),
]


def test_the_toy_learns_from_the_pixels_and_the_commands_read_it(tmp_path, monkeypatch, capsys):
    """One test, so that workers do not each train a toy. One thread, since workers that share cores spin."""
    monkeypatch.chdir(tmp_path)
    program = [sys.executable, ROOT / "examples/finetune.py", "toy"]
    trained = subprocess.run(program, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert trained.returncode == 0, trained.stdout + trained.stderr
    right = int(trained.stdout.splitlines()[-1].split()[0])  # Guessing gets about 38.

    assert command("evaluate", "toy/samples/rows.jsonl", "--model", "toy", "-o", "scores") == 0
    assert sum(row["anls"] == 1 for row in lines_of(tmp_path / "scores/answers.jsonl")) == right >= 95

    capsys.readouterr()
    assert command("ask", "toy/samples/report.pdf", "-q", "Stamp colour?", "--model", "toy", "--json") == 0
    (found,) = json.loads(capsys.readouterr().out)
    assert (found["answer"], found["page_index"]) == ("orange", 12)

    for fields in [], ["--field", "colour=Stamp colour?", "--field", "place=Where is the stamp?"]:
        assert command("extract", "toy/samples/inbox", *fields, "--model", "toy", "-o", "stamps.csv") == 0
        rows = list(csv.DictReader((tmp_path / "stamps.csv").read_text("utf-8-sig").splitlines()))
        assert [(row["file"], row["colour"], row["place"], row["colour_page_index"]) for row in rows] == STAMPS
        assert all(row["place_page_index"] == row["colour_page_index"] and not row["error"] for row in rows)
