"""Checkpoints in the published layout: what they compute, and how they load and save."""

import json
import math
import os
import sys

import pytest
import torch
import transformers
from helpers import draw_page, run_python, tiny
from safetensors.torch import load_file, save_file
from torch.nn import functional

from divedoc import DIVEdocForConditionalGeneration, StubForConditionalGeneration

PAGES, QUESTIONS = [draw_page(0), draw_page(40).rotate(180)], ["Who?", "And where?"]
SWIN, PAM, GEMMA = "vision_tower.model.encoder_model.", "vision_tower.model.pam.", "language_model."


def write_checkpoint(folder, mapping="bilinear", teacher=(2, 2)):
    """Config and weights under the published names, made from transformers' own parts and none of our model's code."""
    torch.manual_seed(0)
    encoder = {"image_size": [64, 48], "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 3}
    text = {"vocab_size": 1536, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 1, "rope_theta": 500.0, "initializer_range": 0.2}
    swin = transformers.DonutSwinModel(transformers.DonutSwinConfig(**encoder)).eval()
    gemma = transformers.GemmaForCausalLM(transformers.GemmaConfig(**text)).eval()
    weights = {SWIN + name: value for name, value in swin.state_dict().items()}
    weights |= {GEMMA + name: value for name, value in gemma.state_dict().items() if name != "lm_head.weight"}
    layers = {PAM + "embedding_projection_layer.0": (24, 16), PAM + "embedding_projection_layer.1": (24,)}
    layers |= {"multi_modal_projector.linear": (32, 24)}
    if mapping == "linear_projection":
        layers[PAM + "sequence_mapping_layer"] = (math.prod(teacher), 48)
    for name, shape in layers.items():
        weights |= {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}
    pam = {"sequence_mapping_layer_type": mapping, "student_fmap_dim": [8, 6], "student_embedding_dim": 16}
    pam |= {"teacher_fmap_dim": teacher, "teacher_embedding_dim": 24}
    config = {
        "model_type": "DIVEdoc",
        "auto_map": {"AutoConfig": "configuration_divedoc.DIVEdocConfig", "AutoModel": "modeling_divedoc.DIVEdoc"},
        "image_token_index": 1512,
        "projection_dim": 32,
        "text_config": text | {"model_type": "gemma"},
        "vision_config": {"model_type": "swinpam", "encoder_config": encoder, "pam_config": pam},
    } | {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    for name in "configuration_divedoc.py", "modeling_divedoc.py":
        (folder / name).write_text("raise SystemExit('their code ran')")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return swin, gemma, weights


def obvious(swin, gemma, weights, mapping, teacher, ids, pixels, prefix):
    """The logits of one unpadded row, step by step as docs/model.md has them."""

    def parameters(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    features = swin(pixels[None]).last_hidden_state[0]
    if mapping == "linear_projection":
        features = functional.linear(features.T, *parameters(PAM + "sequence_mapping_layer")).T
    elif mapping:
        features = functional.interpolate(features.T.reshape(1, 16, 8, 6), teacher, mode=mapping).reshape(16, -1).T
    features = functional.linear(features, *parameters(PAM + "embedding_projection_layer.0"))
    features = functional.layer_norm(features, (24,), *parameters(PAM + "embedding_projection_layer.1"), eps=1e-6)
    features = functional.linear(features, *parameters("multi_modal_projector.linear")) / 32**0.5
    table = gemma.model.embed_tokens.weight
    gemma.model.embed_tokens.weight = torch.nn.Parameter(torch.cat([table, features]))  # A page's tokens become words.
    ids = torch.cat([1536 + torch.arange(len(features)), ids[len(features) :]])
    visible = torch.ones(len(ids), len(ids)).tril().bool() | (torch.arange(len(ids)) < prefix)
    mask, positions = torch.where(visible, 0, -1e30)[None, None], torch.arange(len(ids))[None] + 1
    hidden = gemma.model(ids[None], attention_mask=mask, position_ids=positions).last_hidden_state[0]
    gemma.model.embed_tokens.weight = table
    return hidden @ table.T


@pytest.mark.parametrize(
    ("mapping", "teacher"),
    [
        (None, (8, 6)),
        ("bilinear", (3, 4)),
        ("bicubic", (9, 7)),
        ("nearest-exact", (3, 4)),
        ("linear_projection", (2, 2)),
    ],
)
@torch.no_grad()
def test_logits_tokens_and_loss_equal_the_obvious_steps(mapping, teacher, tmp_path):
    parts = (*write_checkpoint(tmp_path, mapping, teacher), mapping, teacher)
    model = DIVEdocForConditionalGeneration.from_pretrained(tmp_path)
    p = tiny(size=(48, 64), image_seq_length=math.prod(teacher))
    p.check_model(model)
    batch = p(PAGES, QUESTIONS, suffix=["Me", "There"], return_tensors="pt")
    output, losses = model(**batch), []
    generated = model.generate(**p(PAGES, QUESTIONS, return_tensors="pt"), max_new_tokens=3)[:, -3:]
    for row, real in enumerate(batch.attention_mask.bool()):
        ids, prefix = batch.input_ids[row, real], int((batch.token_type_ids[row, real] == 0).sum())
        logits = obvious(*parts, ids, batch.pixel_values[row], prefix)
        torch.testing.assert_close(output.logits[row, real], logits, atol=1e-3, rtol=1e-4)
        losses.append(functional.cross_entropy(logits[prefix - 1 : -1], ids[prefix:], reduction="none"))
        continued = obvious(*parts, torch.cat([ids[:prefix], generated[row]]), batch.pixel_values[row], prefix)
        assert continued[prefix - 1 : -1].argmax(-1).tolist() == generated[row].tolist()
    assert output.loss.item() == pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)


@pytest.mark.parametrize("name", ["frd", "ard-hres", "ard-linear"])
@torch.no_grad()
def test_goldens_of_dive_doc_s_own_class(data, name):
    folder = data / "checkpoints" / name
    call, golden = json.loads((folder / "golden.json").read_text()), load_file(folder / "golden.safetensors")
    p = tiny(size=call["size"], image_seq_length=call["image_seq_length"])
    model, pages = DIVEdocForConditionalGeneration.from_pretrained(folder), [data / "pages" / x for x in call["pages"]]
    inputs = p(pages, call["questions"], return_tensors="pt")
    torch.testing.assert_close(model.get_image_features(inputs.pixel_values), golden["image_features"])
    torch.testing.assert_close(model(**inputs).logits[:, -1], golden["last_logits"], atol=1e-4, rtol=0)
    assert torch.equal(model.generate(**inputs, max_new_tokens=12)[:, -12:], golden["generated"])
    loss = model(**p(pages, call["questions"], suffix=call["answers"], return_tensors="pt")).loss
    torch.testing.assert_close(loss, golden["loss"])
    (answer,) = p.answer(model, pages[0], call["questions"][0], max_new_tokens=12)
    assert answer.confidence == pytest.approx(golden["log_probabilities"][0].mean().exp().item(), rel=1e-4)


@pytest.mark.parametrize("name", [SWIN + "embeddings.norm.bias", GEMMA + "model.embed_tokens.weight"])
@pytest.mark.parametrize("fault", ["lacks", "has the wrong shape in", "has no place in its config for"])
def test_a_faulty_weight_is_never_a_random_start(name, fault, tmp_path):
    weights = write_checkpoint(tmp_path)[2]
    if fault == "lacks":
        del weights[name]
    else:
        weights[name if "shape" in fault else name + "2"] = weights[name][:3].clone()
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match=f"{fault} .*{name}"):
        DIVEdocForConditionalGeneration.from_pretrained(tmp_path)


@pytest.mark.parametrize("python", [sys.executable, os.environ.get("DIVEDOC_OTHER_PYTHON")], ids=["this", "other"])
def test_a_save_has_the_same_layout_and_its_own_code(python, tmp_path):
    if python is None:
        pytest.skip("set DIVEDOC_OTHER_PYTHON to a Python with the other major version of transformers")
    weights = write_checkpoint(tmp_path / "theirs")[2]
    model = DIVEdocForConditionalGeneration.from_pretrained(tmp_path / "theirs")
    model.save_pretrained(tmp_path / "ours")
    torch.testing.assert_close(load_file(tmp_path / "ours/model.safetensors"), weights, atol=0, rtol=0)
    assert "_divedoc." not in (tmp_path / "ours/config.json").read_text()
    inputs = tiny(size=(48, 64))(PAGES, QUESTIONS, return_tensors="pt")
    save_file({**inputs, "logits": model(**inputs).logits.detach()}, tmp_path / "call")
    code = """
        import sys, torch, transformers, safetensors.torch
        sys.modules.update(divedoc=None)
        model = transformers.AutoModelForImageTextToText.from_pretrained("ours", trust_remote_code=True)
        call = safetensors.torch.load_file("call")
        torch.testing.assert_close(call.pop("logits"), model(**call).logits, atol=1e-3, rtol=1e-4)
    """
    run_python(code, python=python, cwd=tmp_path, HF_MODULES_CACHE=tmp_path / "modules")


def test_a_stub_of_release_1_is_sent_to_its_own_code(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "divedoc_stub"}')
    with pytest.raises(ValueError, match="AutoModelForImageTextToText"):
        StubForConditionalGeneration.from_pretrained(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_device_maps(dtype, tmp_path):
    write_checkpoint(tmp_path / "model")
    p, load = tiny(size=(48, 64)), DIVEdocForConditionalGeneration.from_pretrained
    batch, whole = p(PAGES, QUESTIONS, suffix=["Me", "There"], return_tensors="pt"), load(tmp_path / "model")
    half = load(tmp_path / "model", dtype=dtype, device_map="auto")
    assert half(**batch).loss.item() == pytest.approx(whole(**batch).loss.item(), rel=0.05)
    on_disk = {"vision_tower": "disk", "multi_modal_projector": "cpu", "language_model": "cpu"}
    offloaded = load(tmp_path / "model", dtype=dtype, device_map=on_disk, offload_folder=tmp_path / "offload")
    assert p.answer(offloaded, PAGES, "Who?", max_new_tokens=3) == p.answer(half, PAGES, "Who?", max_new_tokens=3)


def test_uint8_pages_give_the_logits_of_floats():
    p = tiny(image_mean=[0.4, 0.5, 0.6], image_std=0.3)
    model = StubForConditionalGeneration.from_processor(p).eval()
    floats, compact = (model(**p(PAGES, QUESTIONS, return_tensors="pt", dtype=dtype)) for dtype in ("float32", "uint8"))
    assert torch.equal(floats.logits, compact.logits)
    with pytest.raises(ValueError, match=r"pages of shape \(3, 32, 32\), but the model takes \(3, 64, 64\)"):
        model(**p(PAGES, QUESTIONS, return_tensors="pt", size=32))
