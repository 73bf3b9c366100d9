"""`record`, and `verify --cases`."""

import json
import os
import shutil
import sys

import datasets
import pytest
from helpers import ROOT, command, draw_page, run_python, saved, tiny
from PIL import ImageOps

from divedoc import embedded_processor
from divedoc.pages.raster import image_file


@pytest.fixture
def project(p, tmp_path):
    folder = tmp_path / "project"
    p.save_pretrained(folder / "processor")
    (folder / "scans").mkdir()
    for n in range(2):
        draw_page(9 * n).save(folder / f"scans/{n}.png")
    draw_page(0).save(folder / "scans/2.tif", save_all=True, append_images=[draw_page(20)])
    table = "id,image,page_number,question,answer\na,0.png,,Who?,Me\nb,1.png,,When?,\nc,2.tif,2,Größe?,007\n"
    table += "d,0.png,,Why?,So\n"
    (folder / "scans/rows.csv").write_text(table, "utf-8")
    assert (
        command("record", folder / "scans/rows.csv", "--repo", folder / "processor", "-o", folder / "ci/cases.json")
        == 0
    )
    return folder


def test_cases_pass_on_the_other_major_and_name_the_page_that_changed(project, tmp_path):
    moved = shutil.move(project, tmp_path / "moved")
    (moved / "scans/rows.csv").unlink()
    assert str(tmp_path) not in (moved / "ci/cases.json").read_text("utf-8")
    code = """
        from transformers import AutoProcessor
        processor = AutoProcessor.from_pretrained("processor", trust_remote_code=True)
        processor.verify(cases="ci/cases.json")
    """
    run_python(
        code, python=os.environ.get("DIVEDOC_OTHER_PYTHON", sys.executable), cwd=moved, HF_MODULES_CACHE=tmp_path / "m"
    )
    draw_page(10).save(moved / "scans/1.png")
    line = command("verify", "--cases", moved / "ci/cases.json")
    assert (
        "1 of 4 rows in cases.json moved: row b (../scans/1.png), first in the file's bytes. Recorded on Python" in line
    )
    assert line.count("pypdfium2") == 2


def test_the_first_stage_that_moved_is_named(p, project, monkeypatch):
    cases = project / "ci/cases.json"
    p.verify(cases=cases)
    with pytest.raises(ValueError, match=r"4 of 4 rows .* row c \(\.\./scans/2\.tif\), first in pixels"):
        tiny(image_mean=0.4).verify(cases=cases)
    grown = tiny()
    grown.tokenizer.add_tokens(["007"])
    with pytest.raises(ValueError, match=r"1 of 4 rows .* row c \S+ first in tokens"):
        grown.verify(cases=cases)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=r"row c \S+ first in decoding"):
        patch.setattr(image_file, "_loaded", ImageOps.invert)  # a decoder that has drifted
        p.verify(cases=cases)
    (project / "scans/0.png").unlink()
    with pytest.raises(ValueError, match=r"2 of 4 rows .* row a .*bytes, which failed .* row d "):
        p.verify(cases=cases)


def test_pages_inside_a_table_are_stored_beside_the_cases(p, project):
    row = {"image": {"bytes": saved(draw_page(), "JPEG"), "path": None}, "question": "q"}
    datasets.Dataset.from_list([row, row]).to_parquet(project / "rows.parquet")
    assert command("record", project / "rows.parquet", "--repo", project / "processor", "-o", project / "b.json") == 0
    assert [path.read_bytes() for path in (project / "b.pages").iterdir()] == [row["image"]["bytes"]]
    p.verify(cases=project / "b.json")


def test_refusals(p, project):
    (project / "rows.json").write_text(json.dumps([{"image": "lost.png", "question": "q"}]))
    assert "line 1: " in command("record", project / "rows.json", "-o", project / "b.json")
    assert "would be lost" in command("record", project / "rows.json", "-o", project / "rows.json")
    for content, cause in (
        ({"format_version": 2}, "newer divedoc"),
        ({"format_version": 1, "cases": []}, "holds no cases"),
    ):
        (project / "b.json").write_text(json.dumps(content))
        with pytest.raises(ValueError, match=cause):
            p.verify(cases=project / "b.json")


def test_cases_of_format_1_still_hold():
    """As release 2.0.0 recorded them. They must pass in every later release: never record them again."""
    embedded_processor().verify(cases=ROOT / "tests/cases-format-1.json")
