"""The checkout as a Hub repo, saved folders, and the fingerprints that they carry."""

import json
import os
import re
import sys

import huggingface_hub
import numpy as np
import pytest
import transformers
from helpers import ROOT, assert_same, pixels, run_python, tiny
from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer

from divedoc import DIVEdocProcessor, embedded_processor, geometry_divedoc, sequence_divedoc
from divedoc.hub.digests import VARIANT_DIGESTS
from divedoc.embedded import root_files
from divedoc.hub.pickling import module_sources

LOAD_AND_SAVE = """
    import sys, warnings
    sys.modules.update(dict.fromkeys(["divedoc", "numba", "llvmlite", "pypdfium2"]))
    from transformers import AutoImageProcessor, AutoProcessor
    assert AutoImageProcessor.from_pretrained(sys.argv[1], trust_remote_code=True).size["height"] == 80
    processor = AutoProcessor.from_pretrained(sys.argv[1], trust_remote_code=True)
    processor.verify()
    processor.save_pretrained(sys.argv[2])
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fingerprints(folder):
    return json.loads((folder / "processor_config.json").read_text())["fingerprints"]


def test_the_root_s_data_files_are_as_generated():
    assert root_files() == {name: (ROOT / name).read_bytes() for name in root_files()}, (
        "run python -m divedoc.embedded ."
    )


@pytest.mark.parametrize("entry", ["processing_divedoc.py", "image_processing_divedoc.py"])
def test_entry_modules_name_every_sibling_they_need(entry):
    named = {
        f"{name}.py" for name in re.findall(r"^\s*from \.(\w+) import", (ROOT / entry).read_text("utf-8"), re.MULTILINE)
    }
    assert named | {entry} == set(module_sources(entry))


def test_every_root_module_ships_and_is_linked():
    assert set(module_sources()) == {path.name for path in ROOT.glob("*_divedoc.py")}
    assert all((ROOT / "src/divedoc" / name).resolve() == (ROOT / name).resolve() for name in module_sources())


def test_the_checkout_loads_by_every_auto_class(page):
    processor = AutoProcessor.from_pretrained(ROOT, trust_remote_code=True)
    assert repr(processor) == "DIVEdocProcessor(vocabulary='embedded', height=2048, width=2048, image_seq_length=4096)"
    assert_same(processor(page, "Who?", suffix="Me"), embedded_processor()(page, "Who?", suffix="Me"))
    processor.verify()
    assert AutoTokenizer.from_pretrained(ROOT)("Hi<loc0000>").input_ids == [305, 338, 360]
    image_processor = AutoImageProcessor.from_pretrained(ROOT, trust_remote_code=True, size=64)
    np.testing.assert_array_equal(image_processor(page, return_tensors="np").pixel_values, pixels(tiny(), page))


@pytest.mark.parametrize("python", [sys.executable, os.environ.get("DIVEDOC_OTHER_PYTHON")], ids=["this", "other"])
def test_a_saved_folder_loads_in_a_fresh_process_with_only_its_own_code(python, page, tmp_path):
    if python is None:
        pytest.skip("set DIVEDOC_OTHER_PYTHON to a Python with the other major version of transformers")
    processor = tiny(size=(60, 80), image_mean=0.4)
    processor.region_frame, processor.tokenizer.padding_side = "canvas", "right"
    processor.tokenizer.add_tokens(["<cell>"])
    processor.save_pretrained(tmp_path / "a")
    result = run_python(
        LOAD_AND_SAVE, tmp_path / "a", tmp_path / "b", python=python, HF_MODULES_CACHE=tmp_path / "modules"
    )
    assert result.stderr == ""
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    loaded = DIVEdocProcessor.from_pretrained(tmp_path / "b")
    assert_same(loaded(page, ["<cell>", "ab"], padding=True), processor(page, ["<cell>", "ab"], padding=True))
    assert loaded.region_frame == "canvas"


def test_a_folder_saved_by_the_original_class(p, page, tmp_path):
    stock = transformers.DonutImageProcessor(size={"height": 64, "width": 64})
    with pytest.raises(ValueError, match="no image_seq_length"):
        DIVEdocProcessor(stock, p.tokenizer)
    stock.image_seq_length = 4
    assert_same(DIVEdocProcessor(stock, p.tokenizer)(page, "x"), p(page, "x"))
    stock.save_pretrained(tmp_path)
    p.tokenizer.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("weights")
    loaded = DIVEdocProcessor.from_pretrained(tmp_path)
    assert_same(loaded(page, "x"), p(page, "x"))
    loaded.image_processor.size = 32
    loaded.save_pretrained(tmp_path)
    assert AutoImageProcessor.from_pretrained(tmp_path, trust_remote_code=True).size == {"height": 32, "width": 32}
    assert (tmp_path / "model.safetensors").read_text() == "weights"


def test_options_of_from_pretrained(page):
    loaded = DIVEdocProcessor.from_pretrained(ROOT, size=64, image_seq_length=4, padding_side="right")
    assert_same(loaded(page, ["a", "bc"], padding=True), tiny()(page, ["a", "bc"], padding=True, padding_side="right"))
    with pytest.raises(ValueError, match="pixels and tokens were changed after loading"):
        loaded.verify()
    with pytest.raises(TypeError, match="unknown options: sise"):
        DIVEdocProcessor.from_pretrained(ROOT, sise=64)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-9], "not valid JSON"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer divedoc"),
        (lambda text: text.replace("do_pad", "do_padd"), "unknown image option 'do_padd'"),
        (lambda text: text.replace('"do_pad": true', '"do_padd": false'), "unknown image option 'do_padd'"),
    ],
)
def test_a_config_that_was_edited_wrongly(p, tmp_path, edit, message):
    p.save_pretrained(tmp_path)
    config = tmp_path / "processor_config.json"
    config.write_text(edit(config.read_text()))
    with pytest.raises((TypeError, ValueError), match=message):
        DIVEdocProcessor.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("stage", "module", "name"), [("pixels", geometry_divedoc, "REDUCING_GAP"), ("tokens", sequence_divedoc, "CAUSAL")]
)
def test_a_drifted_installation_cannot_certify_itself(stage, module, name, tmp_path, monkeypatch):
    processor = DIVEdocProcessor.from_pretrained(ROOT)
    monkeypatch.setattr(module, name, 3)
    with pytest.raises(ValueError, match=f"the {stage} stage .* transformers {transformers.__version__}"):
        processor.verify()
    processor.save_pretrained(tmp_path)
    assert fingerprints(tmp_path) == fingerprints(ROOT)
    if stage == "pixels":
        embedded_processor(size=1536).save_pretrained(tmp_path)
        assert fingerprints(tmp_path)["pixels"] == VARIANT_DIGESTS["ard-lres"]
        with pytest.raises(ValueError, match="the pixels stage"):
            tiny().save_pretrained(tmp_path)


def test_a_changed_setting_renews_only_its_stage(tmp_path):
    processor = DIVEdocProcessor.from_pretrained(ROOT, size=100)
    processor.save_pretrained(tmp_path)
    assert [fingerprints(tmp_path)[stage] == fingerprints(ROOT)[stage] for stage in ("pixels", "tokens")] == [
        False,
        True,
    ]
    DIVEdocProcessor.from_pretrained(tmp_path).verify()


def test_a_template_that_cannot_be_fetched_is_not_replaced_by_the_built_in_one(hub):
    processor = tiny()
    processor.chat_template = "custom"
    hub.add("org/name", processor.files())
    snapshot = huggingface_hub.snapshot_download("org/name", allow_patterns="*.json")
    with pytest.raises(OSError):
        DIVEdocProcessor.from_pretrained("org/name", local_files_only=True)
    with pytest.raises(FileNotFoundError, match=r"has no chat_template\.jinja"):
        DIVEdocProcessor.from_pretrained(snapshot)
    assert DIVEdocProcessor.from_pretrained("org/name").chat_template == "custom"
