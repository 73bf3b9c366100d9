"""Which documents files, folders and patterns name."""

import os
from pathlib import Path

import pytest

from divedoc.tools.jobs.inbox import find_documents

DOCUMENTS = ["in/B.PDF", "in/a.pdf", "in/may [1]/c.Jpeg", "in/may [1]/d2.pdf", "in/may [1]/d[2].pdf", "in/z.heic"]
OTHERS = ["in/notes.txt", "in/may [1]/scan", "in/.a.pdf", "in/.trash/e.pdf", "in/.DS_Store"]


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, OTHERS + DOCUMENTS[::-1]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def found(*paths):
    inbox = find_documents(paths)
    return [path.as_posix() for path in inbox.files], inbox.skipped


@pytest.mark.parametrize("given", ["in", "in/", ".", "in/*", "in/**", "**/*", "i?"])
def test_a_folder_is_walked_in_order(given):
    assert found(given) == (DOCUMENTS, 2)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("in/*.pdf", ["in/B.PDF", "in/a.pdf"]),
        ("in/[a-c].PDF", ["in/a.pdf"]),
        ("**/*.jpeg", ["in/may [1]/c.Jpeg"]),
        ("in/**/[ae].pdf", ["in/a.pdf"]),
        ("in/may [1]/*2.pdf", ["in/may [1]/d2.pdf"]),
        ("in/may [1]/d[2].pdf", ["in/may [1]/d[2].pdf"]),
        ("*/may [1]/c.*", ["in/may [1]/c.Jpeg"]),
        ("in/may [1]/scan", ["in/may [1]/scan"]),
        ("in/.a.pdf", ["in/.a.pdf"]),
        ("in/.trash", ["in/.trash/e.pdf"]),
    ],
)
def test_patterns_and_names(given, expected):
    assert found(given) == (expected, 0)


def test_a_quoted_pattern_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert found("~/in/a*") == ([f"{tmp_path}/in/a.pdf"], 0)


def test_every_documented_format_counts():
    suffixes = "png jpg jpeg jfif webp jp2 bmp ppm pgm pbm pcx psd qoi sgi ras ico tga tif tiff mpo gif heic avif pdf"
    Path("all").mkdir()
    for suffix in [*suffixes.split(), "eps", "docx"]:
        Path(f"all/a.{suffix}").touch()
    assert found("all") == (sorted(f"all/a.{suffix}" for suffix in suffixes.split()), 2)


def test_no_file_comes_twice_and_loops_end():
    for name, target in [("zloop", ".."), ("zloop2", "."), ("zlink.pdf", "a.pdf")]:
        Path("in", name).symlink_to(target)
    assert found("in/z.heic", "in", "**/*.pdf", "in/notes.txt") == (["in/z.heic", *DOCUMENTS[:-1], "in/notes.txt"], 1)


def test_what_cannot_be_read_is_kept_for_its_error(monkeypatch):
    def iterdir(folder, real=Path.iterdir):
        if folder.name == "may [1]":
            raise PermissionError
        return real(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)  # Permissions do not stop root.
    Path("in/gone.pdf").symlink_to("nowhere")
    os.mkfifo("in/pipe.pdf")
    assert found("in") == (["in/B.PDF", "in/a.pdf", "in/gone.pdf", "in/may [1]", "in/z.heic"], 2)
    with pytest.raises(PermissionError, match=r"may \[1\] cannot be read"):
        found("in/may [1]")
    with pytest.raises(ValueError, match="is a pipe or a device"):
        found("in/pipe.pdf")


@pytest.mark.parametrize("given", ["", "inn", "in/b.pdf", "in/*.png", "in/a.pdf/x", "x" * 5000])
def test_a_path_that_matches_nothing_is_refused_beside_good_ones(given):
    with pytest.raises(FileNotFoundError, match="matches no file"):
        found("in", given)


def test_no_documents_at_all():
    Path("empty").mkdir()
    assert found("empty", "in") == (DOCUMENTS, 2)
    with pytest.raises(ValueError, match=r"no PDF or image in empty, in/\*.txt, and skipped 1 other file;"):
        found("empty", "in/*.txt")


def test_ignored_files_are_neither_taken_nor_counted():
    inbox = find_documents(["in", "in/notes.txt"], ignored=[Path("in/notes.txt").absolute(), Path("in/may [1]/scan")])
    assert (inbox.files, inbox.skipped) == (list(map(Path, DOCUMENTS)), 0)
