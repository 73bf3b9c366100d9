"""`--with-model`: build, verify, diff and push."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from helpers import ROOT, command, lively_stub, run_python, tiny, tiny_paligemma
from loopback_hub import Refusal

from divedoc import DIVEdocProcessor, StubForTokenClassification, embedded_processor
from divedoc.tools.cli.serve_command import EXTRA_MODULES
from divedoc.tools.release.diff import diff_releases
from divedoc.tools.release.lock import LOCK
from divedoc.tools.release.model import INDEX, WEIGHTS, Model
from divedoc.tools.release.push import push_release
from divedoc.tools.release.verify import verify_release

NAME = "org/tuned"
PAGE = ROOT / "examples/invoice.png"
SHARD = "model-00002-of-00002.safetensors"


@pytest.fixture(autouse=True)
def no_fresh_process(monkeypatch):
    """The processor's own check is tested elsewhere, and takes seconds."""
    monkeypatch.setattr("divedoc.tools.release.verify._run_check", lambda *_: None)


@pytest.fixture(scope="module")
def saves(p, tmp_path_factory):
    """A model in two shards, the same with one weight changed, and another in one file."""
    folder, model = tmp_path_factory.mktemp("saves"), lively_stub(p)
    p.save_pretrained(folder / "sharded")
    for name in "changed", "single":
        shutil.copytree(folder / "sharded", folder / name)
    half = int(0.7 * sum(weight.nbytes for weight in model.parameters()))
    model.save_pretrained(folder / "sharded", max_shard_size=half)
    shard_of = json.loads((folder / "sharded" / INDEX).read_text())["weight_map"]
    next(weight for name, weight in model.named_parameters() if shard_of[name] == SHARD).data += 1
    model.save_pretrained(folder / "changed", max_shard_size=half)
    lively_stub(p, seed=1).save_pretrained(folder / "single")
    return folder


@pytest.fixture
def tuned(saves, tmp_path):
    return shutil.copytree(saves / "sharded", tmp_path / "tuned")


@pytest.fixture
def push(hub, saves):
    def run(version, saved="sharded", **flags):
        flags = {"dry_run": False, "public": False, "replace": False, "with_model": True} | flags
        source = saved if saved.startswith("org/") else str(saves / saved)
        return list(push_release(NAME, version, None, None, saved=source, **flags))

    return run


def build(out, source):
    return command("build", out, "--from", source, "--with-model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def weights(files):
    return {name: content for name, content in files.items() if ".safetensors" in name or name.endswith(".bin")}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def card_example(card):
    return re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("page.png", PAGE.as_posix())


def test_a_trainer_s_checkpoint_is_released_without_its_training_state(tuned, tmp_path, capsys):
    model_files = {name for name in contents(tuned) if name.startswith(("model", "config", "generation_config"))}
    model_files -= {name for name in model_files if name.endswith("_divedoc.py")}
    for name in "optimizer.pt", "training_args.bin", "trainer_state.json":
        (tuned / name).write_text("state")
    assert build(tmp_path / "out", tuned) == 0
    assert capsys.readouterr().out.endswith("\nleft out optimizer.pt, trainer_state.json, training_args.bin\n")
    files = contents(tmp_path / "out")
    lock = json.loads(files[LOCK])
    assert lock["format_version"] == 2 and set(lock["model"]) == model_files > {SHARD, INDEX, "modeling_dive.py"}
    assert all(files[name] == (tuned / name).read_bytes() for name in model_files)
    assert set(files) == {*lock["files"], *model_files, LOCK, "README.md", ".gitattributes"}
    assert f"; {len(model_files)} model files; " in verify_release(str(tmp_path / "out"))
    metadata = huggingface_hub.ModelCard(files["README.md"].decode()).data
    assert (metadata.pipeline_tag, metadata.library_name) == ("image-text-to-text", "transformers")
    assert metadata.license == "apache-2.0" and "NOTICE-gemma.txt" not in files


def test_without_the_option_a_line_says_that_the_model_was_left_out(tuned, push, tmp_path, capsys):
    line = "left out the model in {}; --with-model releases it too"
    assert command("build", tmp_path / "out", "--from", tuned) == 0
    assert line.format(tuned) in capsys.readouterr().out and not weights(contents(tmp_path / "out"))
    assert line.format(tuned) in push("1.0.0", str(tuned), with_model=False, dry_run=True)
    assert command("build", tmp_path / "again", "--from", tmp_path / "out") == 0
    assert "left out" not in capsys.readouterr().out
    assert "add --from" in command("build", tmp_path / "third", "--with-model")


def keep_only_pickles(folder):
    for name in weights(contents(folder)):
        (folder / name).unlink()
    (folder / "pytorch_model.bin").write_text("pickle")


def widen(folder):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config=text | {"intermediate_size": 7})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "holds an adapter.*merge_and_unload"),
        (keep_only_pickles, r"pickled \.bin weights"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "processor_config.json").unlink(), "holds a model but no processor"),
        (lambda folder: (folder / INDEX).unlink(), f"has no {WEIGHTS} and no shards"),
        (lambda folder: (folder / SHARD).unlink(), f"lacks {SHARD}"),
        (lambda folder: os.truncate(folder / SHARD, 20_000), f"{SHARD} in .* is damaged or cut short"),
        (lambda folder: shutil.copy(folder / SHARD, folder / WEIGHTS), "holds both"),
        (lambda folder: edit_json(folder / INDEX, weight_map={"a": "../secret"}), r"lacks \.\./secret"),
        (lambda folder: edit_json(folder / INDEX, weight_map={"a": "tokenizer.json"}), "not named as a shard"),
        (widen, r"lack language_model\S+mlp\S+, or have it in another shape"),
        (lambda folder: edit_json(folder / "config.json", image_token_index=5), "does not fit this processor"),
        (lambda folder: edit_json(folder / "config.json", quantization_config={"bits": 4}), "is quantized"),
        (lambda folder: edit_json(folder / "config.json", architectures=["Mine"], auto_map={}), "code .* for Mine"),
    ],
)
def test_a_model_that_would_not_load_as_it_was_saved_is_refused(tuned, damage, message, tmp_path):
    damage(tuned)
    assert re.search(message, build(tmp_path / "out", tuned))
    assert not (tmp_path / "out").exists()


def test_a_subclass_s_code_is_released_if_it_needs_no_other_library(tuned, tmp_path):
    auto_map = {"AutoConfig": "configuration_dive.DIVEdocConfig", "AutoModelForImageTextToText": "mine.Mine"}
    edit_json(tuned / "config.json", architectures=["Mine"], auto_map=auto_map)
    code = "from {} import DIVEdocForConditionalGeneration as Base\nclass Mine(Base): pass\n"
    (tuned / "mine.py").write_text(code.format("divedoc"))
    assert f"mine.py in {tuned} imports divedoc, which those who load" in build(tmp_path / "out", tuned)
    (tuned / "mine.py").write_text(code.format(".modeling_dive"))
    assert build(tmp_path / "out", tuned) == 0
    assert {"mine.py", "modeling_dive.py", "modeling_dive_vision.py"} <= set(contents(tmp_path / "out"))


def test_an_index_that_an_earlier_save_left_is_not_released(saves, tmp_path):
    tuned = shutil.copytree(saves / "single", tmp_path / "tuned")
    shutil.copy(saves / "sharded" / INDEX, tuned)
    assert build(tmp_path / "out", tuned) == 0 and set(weights(contents(tmp_path / "out"))) == {WEIGHTS}


def test_verify_names_a_changed_shard_and_diff_says_whether_the_weights_differ(saves, tmp_path):
    out = tmp_path / "out"
    build(out, saves / "sharded")
    assert diff_releases(str(out), str(out)) == ["weights are the same", "the releases are identical"]
    assert diff_releases(str(saves / "sharded"), str(saves / "changed")) == [
        f"file {SHARD}: changed",
        f"weights differ: {SHARD}",
        "the processor's behaviour is the same, but the model's files are not",
    ]
    assert f"weights differ: only {out} has any" in diff_releases(str(ROOT), str(out))
    shutil.copy(saves / "changed" / SHARD, out)
    assert f"{SHARD} in {out} does not match its hash" in command("verify", out)
    (out / SHARD).unlink()
    assert f"has no {SHARD}" in command("verify", out)
    shutil.copy(saves / "single" / WEIGHTS, out)
    assert f"holds {WEIGHTS}, which may be loaded but is not in" in command("verify", out)
    edit_json(out / LOCK, model={"../config.json": ""})
    assert "outside the release" in command("verify", out)


def test_a_build_replaces_an_earlier_one_whole_but_never_loses_weights(saves, tuned, tmp_path):
    out = tmp_path / "out"
    command("build", out, "--tokenizer", "embedded")
    assert build(out, tuned) == build(out, saves / "single") == build(tmp_path / "clean", saves / "single") == 0
    before, own = contents(out), contents(tuned)
    assert before == contents(tmp_path / "clean")
    for folder in out, tuned:
        assert "holds the model that is being released" in build(folder, folder)
    assert "holds a release with weights" in command("build", out, "--from", out)
    assert contents(out) == before and contents(tuned) == own
    (out / WEIGHTS).write_text("trained further")
    assert f"holds {WEIGHTS}, which is not as a build left it" in build(out, tuned)


def test_a_full_disk_changes_nothing(saves, tmp_path, monkeypatch):
    def fill(source, target):
        Path(target).write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    build(tmp_path / "out", saves / "single")
    before = contents(tmp_path / "out")
    monkeypatch.setattr(shutil, "copyfile", fill)
    assert re.search(r"safetensors \(No space.*nothing was changed", build(tmp_path / "out", saves / "sharded"))
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("target", ["tokenizer.json", SHARD, "config.json"])
def test_a_build_that_is_killed_does_not_load_and_can_be_run_again(target, saves, tmp_path, monkeypatch):
    def die_at_target(source, path, replace=Path.replace):
        if path.name == target:
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # A killed process clears nothing away.
            raise SystemExit("killed")
        return replace(source, path)

    out = tmp_path / "out"
    build(out, saves / "sharded")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_at_target)
        assert build(out, saves / "changed") == "killed"
    assert not (out / "config.json").exists()
    with pytest.raises(ValueError, match="was cut off"):
        DIVEdocProcessor.from_pretrained(out)
    assert build(out, saves / "changed") == build(tmp_path / "clean", saves / "changed") == 0
    assert contents(out) == contents(tmp_path / "clean")


def test_a_stock_paligemma_fine_tune_answers_as_its_card_shows(p, tmp_path, capsys):
    processor = tiny(size=28, layout="stretch", resample=3)
    model, stock = tiny_paligemma(processor), transformers.SiglipImageProcessor(size={"height": 28, "width": 28})
    stock.image_seq_length = 4
    model.generation_config.max_new_tokens = 4
    for part in model, stock, p.tokenizer:
        part.save_pretrained(tmp_path / "tuned")
    assert build(tmp_path / "out", tmp_path / "tuned") == 0
    assert not list((tmp_path / "out").glob("modeling*"))
    scope = {}
    exec(card_example((tmp_path / "out/README.md").read_text()).replace("REPO_OR_FOLDER", f"{tmp_path}/out"), scope)
    assert type(scope["model"]) is type(model)
    assert scope["answer"].text == processor.answer(model, PAGE, "What is the total?")[0].text


def test_a_tagger_tags_as_its_card_shows(p, tmp_path):
    model = StubForTokenClassification.from_processor(p, id2label={0: "B-SUM", 1: "I-SUM"}).eval()
    model.save_pretrained(tmp_path / "tuned")
    p.save_pretrained(tmp_path / "tuned")
    assert build(tmp_path / "tagger", tmp_path / "tuned") == 0
    card, scope = (tmp_path / "tagger/README.md").read_text(), {}
    exec(card_example(card).replace("REPO_OR_FOLDER", f"{tmp_path}/tagger"), scope)
    assert "pipeline_tag: token-classification" in card
    assert torch.equal(scope["model"](**scope["inputs"]).logits, model(**scope["inputs"]).logits)


def test_a_checkpoint_of_dive_doc_s_own_class_gets_code_that_loads(data, tmp_path):
    tuned = shutil.copytree(data / "checkpoints/frd", tmp_path / "tuned", copy_function=shutil.copyfile)
    tuned.chmod(0o755)
    published = json.loads((data / "checkpoints/full-size/frd-as-published.json").read_text())
    edit_json(tuned / "config.json", auto_map=published["auto_map"])
    vision = json.loads((tuned / "config.json").read_text())["vision_config"]
    (height, width), (rows, columns) = vision["encoder_config"]["image_size"], vision["pam_config"]["teacher_fmap_dim"]
    embedded_processor(size={"height": height, "width": width}, image_seq_length=rows * columns).save_pretrained(tuned)
    assert build(tmp_path / "published", tuned) == 0
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "published", trust_remote_code=True)
    assert type(model).__name__ == "DIVEdocForConditionalGeneration"
    assert (tmp_path / "published" / WEIGHTS).read_bytes() == (tuned / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("architecture", "width", "has_vocabulary", "derives"),
    [
        ("DIVEdoc", 2048, False, True),
        ("PaliGemmaForConditionalGeneration", 64, True, True),
        ("DIVEdocForConditionalGeneration", 64, False, False),
        ("StubForConditionalGeneration", 64, True, False),
    ],
)
def test_which_weights_derive_from_gemma(architecture, width, has_vocabulary, derives):
    model = Model({"architectures": [architecture], "text_config": {"hidden_size": width}}, {})
    assert model.derives_from_gemma(has_vocabulary) == derives


def test_gemma_s_terms_go_with_its_weights_into_later_releases(hub, push, tuned, monkeypatch):
    monkeypatch.setattr("divedoc.tools.release.model.GEMMA_WIDTH", 64)
    edit_json(tuned / "config.json", architectures=["DIVEdocForConditionalGeneration"])
    for version, with_model in ("1.0.0", True), ("1.0.1", False):
        push(version, str(tuned), with_model=with_model)
        files = hub.repos[NAME].files
        assert b"license: gemma" in files["README.md"]
        for name in "README.md", "NOTICE-gemma.txt":
            assert b"weights in the .safetensors files derive" in files[name] and b"Gemma Terms of Use" in files[name]


def test_unchanged_weights_are_not_sent_again_and_no_stale_shard_stays(hub, push, saves):
    push("1.0.0")
    repo = hub.repos[NAME]
    assert hub.steps.count("commit") == 1 and weights(repo.files) == weights(contents(saves / "sharded"))
    assert not [request for request in hub.requests if request.endswith(".safetensors")]
    hub.steps.clear()
    assert f"upload {LOCK}, {SHARD}" in push("1.1.0", "changed") and hub.steps.count("upload") == 1
    assert f"weights differ: {SHARD}" in diff_releases(f"{NAME}@v1.0.0", f"{NAME}@v1.1.0")
    assert f"the weights to upload are {(saves / 'single' / WEIGHTS).stat().st_size / 1e6:.1f} MB" in push(
        "1.2.0", "single"
    )
    assert weights(repo.files) == weights(contents(saves / "single"))
    assert "v1.0.0 already holds this release" in push("1.0.0")
    with pytest.raises(ValueError, match="a tag never moves"):
        push("1.0.0", "changed")
    with pytest.raises(ValueError, match=r"another model than v1\.2\.0 .*push it as 1\.3\.0"):
        push("1.2.1")


def test_what_no_release_put_there_is_replaced_only_under_replace(hub, push):
    push("1.0.0")
    repo, released = hub.repos[NAME], hub.repos[NAME].files
    in_the_way = ["config.json", SHARD, "adapter_config.json", WEIGHTS, "pytorch_model.bin"]
    theirs = repo.commit(dict.fromkeys([*in_the_way, "optimizer.pt"], b"theirs"))
    with pytest.raises(ValueError, match=f"holds {', '.join(in_the_way)}, which no release put there.*--replace"):
        push("1.0.1")
    assert repo.head == theirs
    push("1.0.1", replace=True)
    assert repo.files == released | {"optimizer.pt": b"theirs"}


def test_a_later_push_without_the_option_keeps_the_model(hub, push):
    push("1.0.0", with_model=False)
    push("1.0.1")
    repo, released = hub.repos[NAME], hub.repos[NAME].files
    assert "keep the last release's model" in push("1.0.2", "single", with_model=False)
    assert repo.files == released
    push("1.1.0", "changed")
    assert "v1.0.2 already holds this release" in push("1.0.2", with_model=False)
    repo.commit({SHARD: b"trained further"})
    before = weights(repo.files)
    lines = push("1.2.0", with_model=False)
    assert f"the repo's model was changed since its release ({SHARD}), so it leaves the lock" in lines
    assert weights(repo.files) == before and "modeling_dive.py" in repo.files
    assert "model" not in json.loads(repo.files[LOCK])


def test_a_model_on_the_hub_is_released_where_it_lies(hub, push, saves):
    repo = hub.add(NAME, contents(saves / "sharded"))
    push("1.0.0", NAME, replace=True)
    assert "upload" not in hub.steps and SHARD in json.loads(repo.files[LOCK])["model"]


def test_verify_hashes_cached_weights_and_takes_the_hub_s_word_for_others(hub, push, monkeypatch):
    push("1.0.0")
    assert "2 by the Hub's own hashes" in verify_release(NAME)
    hub.repos[NAME].commit({SHARD: b"tampered"})
    assert re.search(f"{SHARD} in {NAME}@\\w+ does not match", command("verify", NAME))
    snapshot = Path(huggingface_hub.snapshot_download(NAME, revision="v1.0.0"))
    assert "own hashes" not in verify_release(NAME, "v1.0.0")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.steps.clear()
    assert "model files" in verify_release(NAME, "v1.0.0") and not hub.steps
    os.truncate(snapshot / SHARD, 9)
    assert f"{SHARD} in" in command("verify", NAME, "--revision", "v1.0.0")


def test_a_failed_upload_commits_nothing_and_a_repeat_finishes(hub, push, saves):
    def refuse_second():
        if hub.lfs:
            raise Refusal(400)

    hub.after["upload"] = refuse_second
    with pytest.raises(OSError, match="run the same push again"):
        push("1.0.0")
    assert set(hub.repos[NAME].files) == {".gitattributes"}
    hub.after.clear()
    push("1.0.0")
    assert weights(hub.repos[NAME].files) == weights(contents(saves / "sharded"))


def test_weights_that_change_during_a_push_are_not_tagged(hub, push, tuned, saves):
    hub.after["create"] = lambda: shutil.copy(saves / "changed" / SHARD, tuned)
    with pytest.raises(OSError, match=f"{SHARD} in .* does not match"):
        push("1.0.0", str(tuned))
    assert not hub.repos[NAME].tags


@pytest.mark.slow
def test_a_pushed_toy_answers_at_its_tag_with_only_its_own_code(hub, push, p, tmp_path):
    python = os.environ.get("DIVEDOC_OTHER_PYTHON", sys.executable)  # CI runs this from each major version.
    printed = push("1.0.0")[-1]
    card = card_example(hub.repos[NAME].files["README.md"].decode())
    push("1.1.0", "single")
    ask = f"print(ascii(processor.answer(model, {str(PAGE)!r}, 'Total?', max_new_tokens=6)[0].text))"
    absent = ["divedoc", "numba", "llvmlite", "pypdfium2", "kornia_rs", "psutil", "accelerate", "peft", "torchvision"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n{printed}\n{ask}\n{card}\n{ask}"
    result = run_python(code, python=python, HF_HUB_OFFLINE=0, HF_HOME=tmp_path / "empty", PYTHONIOENCODING="utf-8")
    tagged, main = (ascii(p.answer(lively_stub(p, seed), PAGE, "Total?", max_new_tokens=6)[0].text) for seed in (0, 1))
    lines = result.stdout.split("\n")
    assert (lines[0], lines[-2]) == (tagged, main) and tagged != main


@pytest.mark.slow
def test_a_pushed_toy_is_served_at_its_tag(hub, push, p, monkeypatch):
    for module in EXTRA_MODULES:
        pytest.importorskip(module)
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import loopback as http

    push("1.0.0")
    push("1.1.0", "single")
    serve = [
        sys.executable,
        "-m",
        "divedoc",
        "serve",
        "--model",
        f"{NAME}@v1.0.0",
        "--port",
        "0",
        "--max-new-tokens",
        "6",
    ]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            reply = http.send(port, http.ask(PAGE.read_bytes(), "Total?")).json()
        finally:
            server.terminate()
    assert reply["answer"] == p.answer(lively_stub(p), PAGE, "Total?", max_new_tokens=6)[0].text
