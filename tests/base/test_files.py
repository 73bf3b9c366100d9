"""Full disks, interruptions and rival writers."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT, tiny
from transformers import AutoProcessor

from divedoc import DIVEdocProcessor
from divedoc.tools.cli import main
from divedoc.tools.paths import write_file
from divedoc.tools.release.build import build_release


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fail_at(patch, method, count, error):
    """The `count`th call of a method of Path fails."""
    real, calls = getattr(Path, method), []

    def failing(*arguments):
        calls.append(1)
        if len(calls) >= count:
            raise error
        return real(*arguments)

    patch.setattr(Path, method, failing)


@pytest.fixture
def grown():
    processor = tiny(size=32)
    processor.tokenizer.add_tokens(["<cell>"])
    return processor


def test_a_full_disk_changes_nothing(p, grown, tmp_path, monkeypatch):
    p.save_pretrained(tmp_path)
    (tmp_path / "out").write_text("good")
    before = contents(tmp_path)
    fail_at(monkeypatch, "write_bytes", len(p.files()), OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError, match=r"No space left on device\); nothing was changed"):
        grown.save_pretrained(tmp_path)
    with pytest.raises(SystemExit, match=r"cannot write .*out \(No space"):
        main(["encode", str(ROOT / "examples/invoice.png"), "-o", str(tmp_path / "out")])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("left", [1, 3, 30])
def test_a_save_that_is_cut_off_does_not_load(p, grown, left, tmp_path, monkeypatch):
    p.save_pretrained(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, "replace", len(p.files()) + 2 - left, KeyboardInterrupt)
        grown.save_pretrained(tmp_path)
    for loader in DIVEdocProcessor, AutoProcessor:
        with pytest.raises(ValueError, match=r"was cut off.*save it again"):
            loader.from_pretrained(tmp_path, trust_remote_code=True)
    grown.save_pretrained(tmp_path)
    assert contents(tmp_path) == grown.files()


@pytest.mark.parametrize("count", [1, 2, 40])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_build_that_is_cut_off_can_be_run_again(earlier, count, tmp_path, monkeypatch):
    if earlier:
        build_release(tmp_path / "out", "ard-lres", "embedded")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, "replace", count, KeyboardInterrupt)
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # A killed process clears nothing away.
        build_release(tmp_path / "out", tokenizer="embedded")
    for name in "out", "clean":
        build_release(tmp_path / name, tokenizer="embedded")
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_an_output_that_is_a_link_is_written_through(tmp_path):
    (tmp_path / "target").write_text("old")
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "new"


def test_several_ranks_save_to_one_folder(p, tmp_path):
    files = p.files()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: p.save_pretrained(tmp_path), range(6)))
    assert contents(tmp_path) == files
