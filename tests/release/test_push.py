"""push, with the real client against a loopback Hub."""

import copy
import subprocess
import sys
import time

import pytest
from helpers import ROOT, run_python
from loopback_hub import TOKEN, Refusal

from divedoc import DIVEdocProcessor
from divedoc.release import push as push_module
from divedoc.release.diff import diff_releases
from divedoc.release.lock import LOCK
from divedoc.release.verify import verify_release

NAME = "org/divedoc"
LOAD = """
    import sys
    sys.modules.update(divedoc=None, numba=None)
    from transformers import AutoProcessor
    loaded = [AutoProcessor.from_pretrained("org/divedoc", revision=at, trust_remote_code=True) for at in sys.argv[1:]]
    print([processor.image_processor.size["width"] for processor in loaded])
"""


@pytest.fixture
def push(hub, monkeypatch):
    """In this process, and without the fresh process that each verification takes; the hashes are still checked."""
    sleep = time.sleep
    monkeypatch.setattr("divedoc.release.verify._run_check", lambda *_: None)
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(0))  # the client's back-off

    def run(version="1.0.0", variant="frd", tokenizer="embedded", **flags):
        flags = {"dry_run": False, "public": False, "replace": False} | flags
        return list(push_module.push_release(NAME, version, variant, tokenizer, **flags))

    return run


def test_the_script_pushes_verifies_and_prints_the_line_to_paste(hub):
    command = [sys.executable, ROOT / "push_to_hub.py", NAME, "--version", "1.0.0", "--tokenizer", "embedded"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    repo = hub.repos[NAME]
    assert repo.private and repo.tags == {"v1.0.0": repo.head} and hub.steps.count("commit") == 1
    assert (
        f'from_pretrained("{NAME}", revision="{repo.head}", trust_remote_code=True)' in result.stdout.splitlines()[-1]
    )
    assert TOKEN not in result.stdout + result.stderr and not any(
        TOKEN.encode() in data for data in repo.files.values()
    )


def test_each_version_loads_by_tag_and_hash_and_then_offline(hub, push, tmp_path):
    push(public=True)
    push("2.0.0", "ard-lres")
    tags = hub.repos[NAME].tags
    assert not hub.repos[NAME].private
    for offline in 0, 1:
        hub.steps.clear()
        result = run_python(LOAD, *tags, *tags.values(), HF_HUB_OFFLINE=offline, HF_HOME=tmp_path / "empty")
        assert result.stdout == "[2048, 1536, 2048, 1536]\n" and bool(hub.steps) != offline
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
    hub.repos[NAME].commit({"pixels_kernels_divedoc.py": b"print('hello')"})
    with pytest.raises(ValueError, match=r"pixels_kernels_divedoc\.py in org/divedoc@\w+ does not match"):
        verify_release(NAME)
    assert verify_release(NAME, "v1.0.0").startswith("verified")
    assert "upload pixels_kernels_divedoc.py" in push("1.0.1")


def test_a_cached_release_verifies_offline(hub, push, monkeypatch):
    push()
    hub.steps.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert verify_release(NAME, hub.repos[NAME].head).startswith("verified") and not hub.steps


def test_the_mixin_s_own_push(hub, p):
    p.push_to_hub(NAME)
    assert hub.repos[NAME].files.items() >= p.files().items()
