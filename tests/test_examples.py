import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch
from helpers import ROOT, command, draw_page, lines_of


def run_example(name, *arguments, **environment):
    program = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    result = subprocess.run(program, env=os.environ | environment, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_ray(folder, *arguments):
    # Without this file Ray asks the cloud providers' metadata addresses where it runs, even with reporting off.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with tempfile.TemporaryDirectory() as short_path:  # for Ray's sockets
        return run_example(
            "ray_shards.py",
            *(*arguments, "--workers", 2),
            HOME=str(folder),
            RAY_ADDRESS="local",
            RAY_TMPDIR=short_path,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On every system, this binds Ray to loopback.
        )


@pytest.mark.slow
def test_ray_answers_as_evaluate_does(toy, tmp_path):
    pytest.importorskip("ray")
    for n in range(9):
        draw_page(4 * n).save(tmp_path / f"{n}.png")
    (tmp_path / "rows.csv").write_text(
        "Image;Question;Answer\n" + "".join(f"{n // 2}.png;q{n};007\n" for n in range(20))
    )
    options = "--model", toy, "--max-new-tokens", 4
    run_ray(tmp_path, tmp_path / "rows.csv", tmp_path / "ray", *options)
    assert command("evaluate", tmp_path / "rows.csv", "-o", tmp_path / "alone", *options) == 0
    for name in "bad_rows.jsonl", "submission.json", "summary.json":
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes() != b""
    expected = [
        row | {"confidence": pytest.approx(row["confidence"], rel=1e-4)}
        for row in lines_of(tmp_path / "alone/answers.jsonl")
    ]
    assert lines_of(tmp_path / "ray/answers.jsonl") == expected and len(expected) == 18


@pytest.mark.slow
def test_ray_extracts_as_extract_does(toy, tmp_path):
    pytest.importorskip("ray")
    (inbox := tmp_path / "inbox").mkdir()
    for n in range(9):
        draw_page(4 * n).save(inbox / f"{n}.pdf", save_all=True, append_images=[draw_page(n).rotate(180)])
    (inbox / "empty.png").touch()
    options = "--model", toy, "--max-new-tokens", 4, "--field", "total=Total?"
    run_ray(tmp_path, inbox, tmp_path / "ray.jsonl", "--extract", *options)
    assert command("extract", inbox, "-o", tmp_path / "alone.jsonl", *options) == 0
    expected = [
        row | {"total_confidence": row["total_confidence"] and pytest.approx(row["total_confidence"], rel=1e-4)}
        for row in lines_of(tmp_path / "alone.jsonl")
    ]
    assert lines_of(tmp_path / "ray.jsonl") == expected and len(expected) == 10


@pytest.mark.slow
def test_ray_shards_equal_one_process_and_bad_rows_are_listed(p, tmp_path):
    pytest.importorskip("ray")
    parquet = pytest.importorskip("pyarrow.parquet")
    p.save_pretrained(tmp_path / "repo")
    rows = [{"image": f"{n}.png", "question": f"Größe {n}?", "answer": str(n)} for n in range(20)]
    for n, row in enumerate(rows):
        draw_page(n).save(tmp_path / row["image"])
    bad = ["", '{"image": ', json.dumps(rows[0] | {"image": "lost.png"}), json.dumps(rows[0] | {"question": 7})]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows] + bad
    (tmp_path / "rows.jsonl").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    run_ray(tmp_path, tmp_path / "rows.jsonl", tmp_path / "out", "--repo", tmp_path / "repo", "--train")
    shards = parquet.read_table(tmp_path / "out/shards").sort_by("line").to_pylist()
    for shard, row in zip(shards, rows, strict=True):
        expected = p(tmp_path / row["image"], row["question"], suffix=row["answer"], return_tensors="pt")
        compact = np.frombuffer(shard["pixel_values"], np.uint8).reshape(shard["pixel_shape"])
        assert torch.equal(p.image_processor.finish(compact), expected.pixel_values)
        assert all(shard[name] == expected[name][0].tolist() for name in ("input_ids", "token_type_ids", "labels"))
    listed = list(map(json.loads, (tmp_path / "out/bad_rows.jsonl").read_text("utf-8").splitlines()))
    assert [(row["line"], row["row"]) for row in listed] == list(enumerate(bad[1:], 22))
    assert "not valid JSON" in listed[0]["error"] and "lost.png does not exist" in listed[1]["error"]
