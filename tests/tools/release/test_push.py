"""push, with the real client against a loopback Hub."""

import copy
import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers import ROOT, lively_stub, run_python, tiny
from loopback_hub import TOKEN, Refusal
from PIL import Image

from divedoc import DIVEdocProcessor
from divedoc.base.files import write_files
from divedoc.tools.release import push as push_module
from divedoc.tools.release.diff import diff_releases
from divedoc.tools.release.lock import LOCK
from divedoc.tools.release.pinned_load import pinned_load
from divedoc.tools.release.verify import verify_release

NAME = "org/divedoc"


@pytest.fixture
def push(hub, monkeypatch):
    """In this process, and without the fresh process that each verification takes; the hashes are still checked."""
    sleep = time.sleep
    monkeypatch.setattr("divedoc.tools.release.verify._run_check", lambda *_: None)
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(0))  # the client's back-off

    def run(version="1.0.0", variant="frd", tokenizer="embedded", **flags):
        flags = {"dry_run": False, "public": False, "replace": False} | flags
        return list(push_module.push_release(NAME, version, variant, tokenizer, **flags))

    return run


@pytest.mark.slow
def test_a_fine_tune_s_processor_is_pushed_beside_it_and_loads_by_the_printed_text(hub, tmp_path):
    processor = tiny(size=(48, 64))
    processor.tokenizer.add_tokens(["<cell>"])
    processor.save_pretrained(tmp_path / "saved")
    model = lively_stub(processor)
    model.save_pretrained(tmp_path / "model")
    own = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    repo = hub.add(NAME, own, private=True)
    program = [sys.executable, ROOT / "push_to_hub.py", NAME, "--version", "1.0.0", "--from", tmp_path / "saved"]
    result = subprocess.run(program, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert repo.tags == {"v1.0.0": repo.head} and hub.steps.count("commit") == 1 and repo.files.items() >= own.items()
    assert TOKEN not in result.stdout + result.stderr and not any(
        TOKEN.encode() in data for data in repo.files.values()
    )
    printed = "\n".join(result.stdout.splitlines()[-3:])
    assert printed.startswith(pinned_load(NAME, repo.head))
    assert pinned_load("OWNER/NAME", "COMMIT") in (ROOT / "docs/releasing.md").read_text("utf-8")
    repo.commit({"processing_divedoc.py": b"raise SystemExit('main was loaded')", "processor_config.json": b"{}"})
    ask = f"""
from PIL import Image
from transformers import AutoModelForImageTextToText as Model
model = Model.from_pretrained("{NAME}", revision="v1.0.0", trust_remote_code=True)
print(ascii(processor.answer(model, Image.new("L", (9, 9)), "<cell>?", max_new_tokens=3)[0].text))"""
    expected = ascii(processor.answer(model, Image.new("L", (9, 9)), "<cell>?", max_new_tokens=3)[0].text)
    code = f"import sys; sys.modules.update(divedoc=None, numba=None)\n{printed}{ask}"
    for offline in 0, 1:
        hub.steps.clear()
        python = os.environ.get("DIVEDOC_OTHER_PYTHON", sys.executable)  # CI runs this from each major version.
        assert (
            run_python(code, python=python, HF_HUB_OFFLINE=offline, HF_HOME=tmp_path / "empty").stdout.strip()
            == expected
        )
        assert bool(hub.steps) != offline


def test_a_processor_that_misfits_the_model_is_never_pushed(hub, push, toy, tmp_path):
    repo = hub.add(NAME, {path.name: path.read_bytes() for path in toy.iterdir()})
    for flags in {}, {"replace": True}, {"replace": True, "dry_run": True}:
        with pytest.raises(ValueError, match=r"holds a model, and .*\[64, 64\].*\[2048, 2048\].*--from"):
            push(**flags)
    tiny(image_mean=0.4).save_pretrained(tmp_path / "saved")
    lines = push(variant=None, tokenizer=None, saved=str(tmp_path / "saved"), replace=True, dry_run=True)
    assert [line for line in lines if line.startswith("setting")] == [
        "setting image_processor.image_mean: [0.5, 0.5, 0.5] -> [0.4, 0.4, 0.4]"
    ]
    assert len(repo.commits) == 1


def test_a_clone_on_windows_keeps_its_hashes_and_the_repo_its_attributes(hub, push, tmp_path):
    repo = hub.add(NAME, {".gitattributes": b"*.bin filter=lfs"})
    push()
    attributes = repo.files[".gitattributes"]
    push("2.0.0", "ard-lres")
    assert attributes.startswith(b"*.bin filter=lfs\n/") and repo.files[".gitattributes"] == attributes
    write_files(tmp_path / "origin", repo.files)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.autocrlf=true"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "release"], ["clone", ".", "../clone"]:
        subprocess.run([*git, *arguments], cwd=tmp_path / "origin", check=True, capture_output=True)
    assert b"\r\n" in (tmp_path / "clone/README.md").read_bytes()
    assert "file hashes" in verify_release(str(tmp_path / "clone"))


def test_an_old_stub_s_code_outlives_the_release_that_brought_it(hub, push, toy):
    push()
    repo = hub.repos[NAME]
    repo.commit({"config.json": (toy / "config.json").read_bytes(), "modeling_stub.py": b"the model's own"})
    push("2.0.0", None, None, saved=str(toy))
    assert repo.files["modeling_stub.py"] == b"the model's own"


def test_each_version_loads_by_tag_and_hash(hub, push):
    push()
    assert hub.repos[NAME].private
    hub.repos.clear()
    push(public=True)
    push("2.0.0", "ard-lres")
    tags = hub.repos[NAME].tags
    loaded = [DIVEdocProcessor.from_pretrained(NAME, revision=at) for at in (*tags, *tags.values())]
    assert [each.image_processor.size["width"] for each in loaded] == [2048, 1536] * 2 and not hub.repos[NAME].private
    assert "setting image_processor.size.width: 2048 -> 1536" in diff_releases(f"{NAME}@v1.0.0", f"{NAME}@v2.0.0")


def test_the_large_vocabulary_goes_through_lfs_once(upstream, push):
    push(tokenizer=None)
    repo = upstream.repos[NAME]
    assert list(upstream.lfs.values()) == [repo.files["tokenizer.json"]] and len(repo.files["tokenizer.json"]) > 17e6
    assert "upload processor_config.json, divedoc.lock.json, README.md" in push("2.0.0", "ard-lres", None)
    assert DIVEdocProcessor.from_pretrained(NAME, revision="v1.0.0").image_token_id == 257152


def test_a_tag_never_moves(hub, push):
    first = push()
    push("2.0.0", "ard-lres")
    before = copy.deepcopy(hub.repos)
    assert push()[-1] == first[-1]
    with pytest.raises(ValueError, match=r"v1\.0\.0 .* a tag never moves"):
        push(variant="ard-lres")
    assert hub.repos == before


def test_other_behaviour_needs_a_new_major_version(hub, push):
    push("1.2.0")
    for version in "1.2.1", "1.3.0", "0.1.0":
        with pytest.raises(ValueError, match=r"differently from v1\.2\.0 \(pixels/.*push it as 2\.0\.0"):
            push(version, "ard-lres")
    with pytest.raises(ValueError, match=r"older than v1\.2\.0"):
        push("1.1.0")
    push("1.2.1")
    assert set(hub.repos[NAME].tags.values()) == {hub.repos[NAME].head}


def test_another_vocabulary_needs_a_new_major_version(hub, push, tmp_path):
    for name in "cell", "line":
        processor = tiny()
        processor.tokenizer.add_tokens([f"<{name}>"])
        processor.save_pretrained(tmp_path / name)
    push("1.0.0", None, None, saved=str(tmp_path / "cell"))
    with pytest.raises(ValueError, match=r"\(tokens/vocabulary\), so the major version must rise"):
        push("1.1.0", None, None, saved=str(tmp_path / "line"))


def test_a_dry_run_writes_nothing(hub, push):
    lines = push(dry_run=True)
    assert f"create {NAME} (private)" in lines and "tag v1.0.0" in lines and not hub.repos


def test_a_model_s_own_files_stay(hub, push, monkeypatch, tmp_path):
    own = {"model.safetensors": b"weights", "config.json": b"{}", "README.md": b"Our model", "LICENSE": b"Ours"}
    repo = hub.add(NAME, own)
    repo.tags["v1.0.0"] = repo.head
    files = DIVEdocProcessor.files
    with monkeypatch.context() as patch:
        patch.setattr(DIVEdocProcessor, "files", lambda self, **notes: files(self, **notes) | {"old_divedoc.py": b"#"})
        push("1.1.0")
    assert "delete old_divedoc.py" in push("1.2.0")
    assert repo.files.items() >= own.items() and "old_divedoc.py" not in repo.files


def test_an_edited_card_stays(hub, push):
    push()
    edited = hub.repos[NAME].files["README.md"].replace(b"## Licence", b"## Our notes")
    hub.repos[NAME].commit({"README.md": edited})
    push("2.0.0", "ard-lres")
    assert hub.repos[NAME].files["README.md"] == edited


@pytest.mark.parametrize(
    "name",
    [
        "tokenizer.json",
        "preprocessor_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.json",
    ],
)
def test_files_in_the_way_stop_the_push(hub, push, name):
    repo = hub.add(NAME, {name: b"theirs", "config.json": b"{}"})
    with pytest.raises(ValueError, match=f"holds {name}, .*--replace"):
        push()
    assert len(repo.commits) == 1
    push(replace=True)
    assert repo.files.get(name) != b"theirs" and repo.files["config.json"] == b"{}"


def test_a_race_with_another_commit(hub, push):
    repo = hub.add(NAME, {})
    hub.before["commit"] = lambda: repo.commit({"notes.txt": b"first"})
    with pytest.raises(OSError, match=r"another commit came first.*run the same push again"):
        push()
    assert not repo.tags and LOCK not in repo.files
    hub.before.clear()
    push()
    assert repo.files["notes.txt"] == b"first" and repo.tags == {"v1.0.0": repo.head}


def test_a_rival_commit_that_empties_ours_is_not_tagged(hub, push):
    push()
    repo, ours = hub.repos[NAME], hub.repos[NAME].files
    push("2.0.0", "ard-lres")
    hub.before["preupload"] = lambda: repo.commit(ours | {"modeling_stub.py": b"rival"})
    with pytest.raises(OSError, match="came first"):
        push("3.0.0")
    assert "v3.0.0" not in repo.tags


def test_a_race_for_the_tag(hub, push):
    repo = hub.add(NAME, {})
    theirs = repo.head
    hub.before["tag"] = lambda: repo.tags.update({"v1.0.0": theirs})
    with pytest.raises(OSError, match="could not tag"):
        push()
    assert repo.tags == {"v1.0.0": theirs}


@pytest.mark.parametrize("fault", [Refusal(503), ConnectionError()], ids=["503", "lost"])
@pytest.mark.parametrize(
    ("when", "step"),
    [
        ("before", step)
        for step in (
            "info",
            "create",
            "refs",
            "tree",
            "validate",
            "preupload",
            "batch",
            "upload",
            "commit",
            "tag",
            "resolve",
        )
    ]
    + [("after", step) for step in ("create", "commit", "tag")],
)
def test_a_fault_at_any_step_is_mended_by_pushing_again(hub, push, when, step, fault, monkeypatch):
    def fail():
        raise fault

    monkeypatch.setattr("loopback_hub.LFS_FROM", 100_000)
    getattr(hub, when)[step] = fail
    with pytest.raises(OSError, match="could not") as caught:
        push()
    assert TOKEN not in str(caught.value) and "secret" not in str(caught.value)
    states = [files for repo in hub.repos.values() for files in repo.commits.values()]
    getattr(hub, when).clear()
    push()
    repo = hub.repos[NAME]
    assert len(repo.commits) == 2 and repo.tags == {"v1.0.0": repo.head}
    assert all(files == repo.files or set(files) == {".gitattributes"} for files in states)


def test_a_tampered_file_fails_verification_and_the_next_push_restores_it(hub, push):
    push()
    hub.repos[NAME].commit({"pixels_numba_kernels_divedoc.py": b"print('hello')"})
    with pytest.raises(ValueError, match=r"pixels_numba_kernels_divedoc\.py in org/divedoc@\w+ does not match"):
        verify_release(NAME)
    assert verify_release(NAME, "v1.0.0").startswith("verified")
    assert "upload pixels_numba_kernels_divedoc.py" in push("1.0.1")


def test_offline_a_tag_verifies_once_it_has_online(hub, push, monkeypatch, tmp_path):
    push()
    shutil.rmtree(tmp_path / "hf")
    DIVEdocProcessor.from_pretrained(NAME, revision="v1.0.0")
    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"lock\.json of .* is not in the cache.*once online"),
    ):
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        verify_release(NAME, "v1.0.0")
    verify_release(NAME, "v1.0.0")
    hub.steps.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for revision in "v1.0.0", hub.repos[NAME].head:
        assert verify_release(NAME, revision).startswith("verified") and not hub.steps


def test_the_mixin_s_own_push(hub, p):
    p.push_to_hub(NAME)
    assert hub.repos[NAME].files.items() >= p.files().items()
