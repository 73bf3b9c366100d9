"""build, verify and diff."""

import json
import os
import re
import shutil

import pytest
from helpers import ROOT, command, run_python, tiny

from divedoc import DIVEdocProcessor
from divedoc.base.files import sha256
from divedoc.embedded import root_files
from divedoc.tools.release.build import build_release
from divedoc.tools.release.diff import diff_releases
from divedoc.tools.release.lock import LOCK
from divedoc.tools.release.verify import verify_release


@pytest.fixture
def built(tmp_path):
    build_release(tmp_path / "built", tokenizer="embedded")
    return tmp_path / "built"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_build_is_flat_locked_and_repeatable(built):
    files = contents(built)
    lock = json.loads(files[LOCK])
    assert lock["files"] == {
        name: sha256(content) for name, content in files.items() if name not in (LOCK, "README.md", ".gitattributes")
    }
    assert lock["format_version"] == 1 and "NOTICE-gemma.txt" not in files
    others = {
        name for name in files if not name.endswith("_divedoc.py") and not name.startswith(("modeling", "config"))
    }
    assert others == {
        "LICENSE-divedoc.txt", "README.md", "chat_template.jinja", LOCK, "processor_config.json", "tokenizer.json",
        "tokenizer_config.json", ".gitattributes",
    }  # fmt: skip
    assert files["LICENSE-divedoc.txt"] == (ROOT / "LICENSE").read_bytes()
    build_release(built, "ard-lres", "embedded")
    assert contents(built) != files
    build_release(built, "frd", "embedded")
    assert contents(built) == files


def test_the_card_tells_of_all_that_the_code_does_besides_arithmetic(built):
    """A module that starts to do one of these fails here, so that the card is brought up to date."""
    signs = {
        "Network": (r"import socket|hf_hub_download", ("sources_", "hub_repo")),
        "Processes": (r"import subprocess|os\.fork\(", ("pages_pdf_",)),
        "Compiled code": (r"from numba|from llvmlite", ("pixels_numba_",)),
        "Files written": (r"write_files?\(|write_bytes\(|write_text\(", ("base_files", "hub_save", "hub_pickling")),
    }
    for topic, (sign, modules) in signs.items():
        assert f"- **{topic}.**" in (built / "README.md").read_text("utf-8")
        found = [path.name for path in built.glob("*.py") if re.search(sign, path.read_text("utf-8"))]
        assert found and all(name.startswith(modules) for name in found), found


@pytest.mark.parametrize("source", ["embedded", "standin"])
def test_the_other_transformers_builds_the_same_bytes(source, request, tmp_path):
    if not os.environ.get("DIVEDOC_OTHER_PYTHON"):
        pytest.skip("set DIVEDOC_OTHER_PYTHON to a Python with the other major version of transformers")
    tokenizer = source if source == "embedded" else str(request.getfixturevalue("standin_folder"))
    build_release(tmp_path / "here", tokenizer=tokenizer)
    arguments = "build", tmp_path / "there", "--tokenizer", tokenizer
    run_python("from divedoc.tools.cli import main; main()", *arguments, python=os.environ["DIVEDOC_OTHER_PYTHON"])
    assert contents(tmp_path / "here") == contents(tmp_path / "there")
    assert ("NOTICE-gemma.txt" in contents(tmp_path / "here")) == (source == "standin")


@pytest.mark.parametrize("name", ["notes.txt", "README.md", "tokenizer.json"])
def test_a_build_never_overwrites_what_it_did_not_make(built, name, tmp_path):
    (tmp_path / "mine").mkdir()
    for folder in built, tmp_path / "mine":
        (folder / name).write_text("my work")
        before = contents(folder)
        with pytest.raises(ValueError, match=f"holds {name}, which is not as a build left it"):
            build_release(folder, tokenizer="embedded")
        assert contents(folder) == before


@pytest.mark.parametrize("revision", ["", "@main", "@v2"])
def test_a_branch_or_tag_is_recorded_as_its_commit(hub, revision, tmp_path):
    repo = hub.add("org/tok", root_files())
    repo.tags["v2"] = repo.head
    assert build_release(tmp_path / "out", tokenizer=f"org/tok{revision}").pins["tokenizer"] == f"org/tok@{repo.head}"


@pytest.mark.online
def test_gpt2_from_the_real_hub(tmp_path):
    build_release(tmp_path / "out", tokenizer="openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e")
    assert verify_release(str(tmp_path / "out")).startswith("verified")


def test_the_checkout_verifies():
    assert "no hashes; pixel and token fingerprints" in verify_release(str(ROOT))


def test_no_code_runs_before_the_hashes_are_checked(built, tmp_path):
    edit(built / "base_limits_divedoc.py", "MAX_ROW_PAGES = 32", f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ValueError, match=r"base_limits_divedoc\.py .* does not match its hash"):
        verify_release(str(built))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: (folder / LOCK).unlink(), "lost its divedoc.lock.json"),
        (lambda folder: (folder / LOCK).write_text("[]"), "cannot be read"),
        (lambda folder: (folder / "added_tokens.json").write_text("{}"), "holds added_tokens.json"),
        (lambda folder: edit(folder / LOCK, '"format_version": 1', '"format_version": 3'), "newer divedoc"),
        (lambda folder: edit(folder / LOCK, '"tokenizer.json"', '"../tokenizer.json"'), "outside the release"),
        (lambda folder: edit(folder / LOCK, '"square": "', '"square": "0'), "fingerprints pixels/square"),
    ],
)
def test_damage_is_named(built, damage, message):
    damage(built)
    with pytest.raises((OSError, ValueError), match=message):
        verify_release(str(built))


def test_drift_names_the_stage_and_the_versions(tmp_path):
    DIVEdocProcessor.from_pretrained(ROOT).save_pretrained(tmp_path)
    edit(tmp_path / "pixels_plan_divedoc.py", "REDUCING_GAP = 2.0", "REDUCING_GAP = 3.0")
    with pytest.raises(ValueError, match=r"the pixels stage .*\(reduced-tall, reduced-wide\) on Python .*, pillow \d"):
        verify_release(str(tmp_path))


def test_diff(built, tmp_path):
    twin = shutil.copytree(built, tmp_path / "twin")
    assert diff_releases(str(built), str(twin)) == ["the releases are identical"]
    edit(twin / "modeling_stub.py", "toy size", "small size")
    assert diff_releases(str(built), str(twin)) == ["file modeling_stub.py: changed", "behaviour is the same"]
    build_release(tmp_path / "low", "ard-lres", "embedded")
    *lines, verdict = diff_releases(str(built), str(tmp_path / "low"))
    assert lines == [
        "file processor_config.json: changed",
        "setting image_processor.size.height: 2048 -> 1536",
        "setting image_processor.size.width: 2048 -> 1536",
    ]
    assert verdict.startswith("behaviour differs: pixels/enlarged") and "tokens" not in verdict


def test_format_1_still_opens(tmp_path, page):
    """The data files as release 1.0.0 stored them. They must load in every later release: never regenerate them."""
    shutil.unpack_archive(ROOT / "tests/format-1.zip", tmp_path)
    processor = DIVEdocProcessor.from_pretrained(tmp_path)
    processor.verify()
    assert processor(page, "Hi").input_ids[0][-4:] == [2, 305, 338, 261]
    assert diff_releases(str(tmp_path), str(tmp_path)) == ["the releases are identical"]


def test_a_saved_processor_is_released_with_all_that_is_its_own(tmp_path):
    processor = tiny(layout="stretch")
    processor.tokenizer.add_tokens(["<cell>"])
    processor.chat_template = {"default": "{{ bos_token }}a", "short": "{{ bos_token }}b"}
    processor.save_pretrained(tmp_path / "saved")
    assert command("build", tmp_path / "out", "--from", tmp_path / "saved") == 0
    lock, released = (
        json.loads((tmp_path / "out" / LOCK).read_text()),
        DIVEdocProcessor.from_pretrained(tmp_path / "out"),
    )
    assert released.files() == processor.files() and released.chat_template == processor.chat_template
    assert (lock["variant"], lock["pins"]["tokenizer"], released.vocabulary_name) == ("custom",) * 3
    assert "leave --variant" in command("build", tmp_path / "out", "--from", tmp_path / "saved", "--variant", "frd")


def test_swapped_tokens_are_seen(tmp_path):
    processor = tiny()
    processor.tokenizer.add_tokens(["<cell>", "<line>"])
    for name in "ab":
        processor.save_pretrained(tmp_path / name)
    for old, new in ("<cell>", "<swap>"), ("<line>", "<cell>"), ("<swap>", "<line>"):
        edit(tmp_path / "b/tokenizer.json", old, new)
    with pytest.raises(ValueError, match=r"the tokens stage .*\(vocabulary\)"):
        DIVEdocProcessor.from_pretrained(tmp_path / "b").verify()
    assert diff_releases(str(tmp_path / "a"), str(tmp_path / "b"))[-1] == "behaviour differs: tokens/vocabulary"
    assert "(vocabulary)" in command("build", tmp_path / "out", "--from", tmp_path / "b")


def test_an_edited_setting_is_not_called_the_same_behaviour(built, tmp_path):
    twin = shutil.copytree(built, tmp_path / "twin")
    edit(twin / "processor_config.json", '"resample": 2', '"resample": 3')
    assert diff_releases(str(built), str(twin))[-1].startswith("behaviour may differ")


def test_a_save_of_format_1_gains_the_vocabulary_s_fingerprint_and_keeps_the_rest(built, tmp_path):
    shutil.unpack_archive(ROOT / "tests/format-1.zip", tmp_path / "old")
    DIVEdocProcessor.from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "new")
    old, new = (
        json.loads((tmp_path / name / "processor_config.json").read_text())["fingerprints"] for name in ("old", "new")
    )
    assert new["tokens"].pop("vocabulary") and new == old
    assert diff_releases(str(tmp_path / "old"), str(built))[-1] == "behaviour is the same"
