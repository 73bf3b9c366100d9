"""The checkout as a Hub repo, saved folders, and the fingerprints that they carry."""

import json
import os
import sys

import huggingface_hub
import numpy as np
import pytest
import transformers
from helpers import ROOT, assert_same, pixels, run_python, tiny
from PIL import ImageOps
from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer

from divedoc import DIVEdocImageProcessor, DIVEdocProcessor, embedded_processor
from divedoc.embedded import root_files
from divedoc.hub.digests import REFERENCE_DIGESTS
from divedoc.pixels import plan
from divedoc.tokens import segments

LOAD_AND_SAVE = """
    import sys, warnings
    sys.modules.update(dict.fromkeys(["divedoc", "numba", "llvmlite", "pypdfium2", "kornia_rs"]))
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
    environment = {"HF_MODULES_CACHE": tmp_path / "modules", "PYTHONPATH": ""}
    result = run_python(LOAD_AND_SAVE, tmp_path / "a", tmp_path / "b", python=python, **environment)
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
    ("stage", "module", "name"), [("pixels", plan, "REDUCING_GAP"), ("tokens", segments, "CAUSAL")]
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
        assert fingerprints(tmp_path)["pixels"] == REFERENCE_DIGESTS["ard-lres"]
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


def test_saving_over_an_older_save_removes_its_modules_and_no_others(p, tmp_path):
    older = {
        "processor_config.json": '{"format_version": 1}',
        "processing_divedoc.py": "from .geometry_divedoc import Plan\nfrom .base_limits_divedoc import naming\n",
        "geometry_divedoc.py": "def f():\n    from .tiles_divedoc import run\n",
        "tiles_divedoc.py": "",
        "base_limits_divedoc.py": "",
    }
    theirs = {"modeling_divedoc.py": "DIVE-Doc's own", "train_divedoc.py": "the user's"}
    for name, text in (older | theirs).items():
        (tmp_path / name).write_text(text)
    p.save_pretrained(tmp_path)
    assert contents(tmp_path) == p.files() | {name: text.encode() for name, text in theirs.items()}


def test_an_image_processor_is_saved_alone_with_its_code(p, page, tmp_path):
    p.image_processor.save_pretrained(tmp_path / "alone")
    code = """
        import sys, numpy
        sys.modules.update(divedoc=None, numba=None)
        from transformers import AutoImageProcessor
        loaded = AutoImageProcessor.from_pretrained(sys.argv[1], trust_remote_code=True)
        print(loaded(numpy.zeros((9, 9), "uint8"))["pixel_values"][0].shape)
        loaded.save_pretrained(sys.argv[2])
    """
    result = run_python(code, tmp_path / "alone", tmp_path / "again", HF_MODULES_CACHE=tmp_path / "modules")
    assert result.stdout == "(3, 64, 64)\n" and contents(tmp_path / "alone") == contents(tmp_path / "again")
    p.save_pretrained(tmp_path / "whole")
    with pytest.raises(ValueError, match="holds a processor with other image settings"):
        tiny(size=32).image_processor.save_pretrained(tmp_path / "whole")


class Inverting(DIVEdocImageProcessor):
    def preprocess(self, images, **options):
        return super().preprocess([ImageOps.invert(image) for image in images], **options)


def test_an_overridden_preprocess_is_called(p, page):
    processor = DIVEdocProcessor(Inverting(size=64, image_seq_length=4), p.tokenizer)
    expected = pixels(p, ImageOps.invert(page), dtype="uint8")
    np.testing.assert_array_equal(processor(page, "q", dtype="uint8").pixel_values, expected)
    batch = processor.collator(dtype="uint8")([{"image": page, "question": "q", "answer": "a"}])
    np.testing.assert_array_equal(batch.pixel_values, expected)
    with pytest.raises(TypeError, match="not Mine, whose code would never run"):
        processor.image_processor = type("Mine", (transformers.DonutImageProcessor,), {})()


def test_a_subclass_is_not_saved_as_its_base(p, tmp_path):
    mine = type("Mine", (DIVEdocProcessor,), {})(p.image_processor, p.tokenizer)
    for subclassed in mine, DIVEdocProcessor(Inverting(), p.tokenizer), Inverting():
        with pytest.raises(TypeError, match=r"(Mine|Inverting) cannot be saved: its code would be left behind"):
            subclassed.save_pretrained(tmp_path)
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    "listing",
    [
        {"added_tokens_decoder": {"1513": {"content": "<cell>", "special": False, "normalized": False}}},
        {"additional_special_tokens": ["<image>", "<cell>"]},
    ],
    ids=["numbered", "special"],
)
def test_a_token_that_only_the_config_lists_is_kept(p, page, listing, tmp_path):
    p.save_pretrained(tmp_path)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | listing))
    ids = DIVEdocProcessor.from_pretrained(tmp_path)(page, "<cell>").input_ids[0]
    assert ids[5:-1] == AutoTokenizer.from_pretrained(tmp_path)("<cell>").input_ids == [1513]


def test_what_transformers_itself_passes_is_taken(p, page):
    options = {"dtype": "auto", "device_map": "cpu", "user_agent": {"a": "b"}, "size": 64, "image_seq_length": 4}
    processor = AutoProcessor.from_pretrained(ROOT, trust_remote_code=True, **options)
    np.testing.assert_array_equal(pixels(processor, page, do_convert_rgb=True), pixels(p, page))
    chat = [{"role": "user", "content": "Hi"}]
    assert processor.apply_chat_template(chat, load_audio_from_video=False) == "<bos>Hi\n"
    processor.chat_template = {"default": "{{ tone }}: {{ messages[0].content }}", "bare": "{{ messages[0].content }}"}
    assert processor.apply_chat_template(chat, tone="Kindly") == "Kindly: Hi"
    assert processor.apply_chat_template(chat, "bare") == "Hi"
    with pytest.raises(TypeError, match="unknown option 'tone'"):
        processor.apply_chat_template(chat, "bare", tone="Kindly")
    with pytest.raises(ValueError, match=r"no chat template named 'bar'; the names are \['default', 'bare'\]"):
        processor.apply_chat_template(chat, "bar")
