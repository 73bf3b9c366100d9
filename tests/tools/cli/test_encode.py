import numpy as np
import pytest
from helpers import ROOT, assert_same, command, draw_page, pixels, run_python
from PIL import Image
from safetensors.torch import load_file

from divedoc import embedded_processor

SAMPLE = ROOT / "examples/invoice.png"


def test_help_does_not_import_torch():
    code = "import sys; sys.modules.update(torch=None, transformers=None); from divedoc.tools.cli import main; main()"
    assert "encode" in run_python(code, "--help").stdout


def test_encode(tmp_path, capsys):
    assert (
        command(
            "encode",
            SAMPLE,
            "-q",
            "Total?",
            "-q",
            "Due?",
            "-o",
            tmp_path / "o.safetensors",
            "--preview",
            tmp_path / "o.png",
        )
        == 0
    )
    printed = " ".join(capsys.readouterr().out.split())
    assert "pixel_values (2, 3, 2048, 2048) float32" in printed and "vocabulary embedded" in printed
    processor = embedded_processor()
    assert_same(load_file(tmp_path / "o.safetensors"), processor(SAMPLE, ["Total?", "Due?"], return_tensors="pt"))
    np.testing.assert_array_equal(
        Image.open(tmp_path / "o.png"), pixels(processor, SAMPLE, dtype="uint8")[0].transpose(1, 2, 0)
    )


def test_pages_of_a_file_with_a_saved_processor(p, tmp_path):
    pages = [draw_page(seed) for seed in (0, 10, 20, 30)]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    p.save_pretrained(tmp_path / "repo")
    assert (
        command("encode", tmp_path / "scan.tif", "--pages", "0,2-3", "--repo", tmp_path / "repo", "-o", tmp_path / "o")
        == 0
    )
    np.testing.assert_array_equal(load_file(tmp_path / "o")["pixel_values"], pixels(p, [pages[0], *pages[2:]]))


def test_the_preview_draws_regions_where_they_are_on_the_page(tmp_path):
    Image.new("L", (500, 1000), 255).save(tmp_path / "page.png")
    answer = "<loc0256><loc0000><loc0512><loc0512>"
    assert command("encode", tmp_path / "page.png", "-q", "detect", "-a", answer, "--preview", tmp_path / "o.png") == 0
    preview = np.asarray(Image.open(tmp_path / "o.png"))
    rows, columns = np.nonzero(preview[..., 0] != preview[..., 1])
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == pytest.approx((512, 512, 1024, 1024), abs=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["encode", "lost.png"], "lost.png does not exist"),
        (["encode", SAMPLE, "--pages", "3-1"], "--pages has '3-1'"),
        (["encode", SAMPLE, "--pages", "1-99999999999"], "has 1 page, so no page 1"),
        (["encode", SAMPLE, "--preview", SAMPLE], "would be overwritten"),
        (["encode", SAMPLE, "-o", "x.png", "--preview", "./x.png"], "is the other output"),
        (["encode", SAMPLE, "--preview", "x.pgn"], "names no picture format"),
        (["encode", SAMPLE, SAMPLE, "-qa", "-qb", "-qc"], "2 files and 3 questions"),
        (["build", "out", "--variant", "big"], "unknown variant 'big'"),
        (["verify", "./lost"], "not a folder"),
        (["push", "org/name", "--version", "1.0"], "X.Y.Z"),
    ],
)
def test_failures_are_one_line(arguments, message):
    line = command(*arguments)
    assert line.startswith("divedoc: ") and message in line and "\n" not in line


def test_a_command_ends_with_nothing_on_standard_error():
    code = "from divedoc.tools.cli import main; main()"
    assert run_python(code, "encode", SAMPLE, "--question", "Total?", PYTHONPATH="").stderr == ""
