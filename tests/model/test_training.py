"""Ordinary set-ups of Trainer and PEFT: each learns the toy task and keeps it when saved, or is refused."""

import copy
import json
import os
import pickle
import socket
import subprocess
import sys
from unittest import mock

import datasets
import numpy as np
import peft
import pytest
import torch
from helpers import ROOT, draw_page, pixels, saved, spelled, tiny, tiny_paligemma
from PIL import Image
from toy_task import ANSWERS, DECODER, LEARN, RED, ROWS, WHITE, answers
from transformers import BatchFeature, Seq2SeqTrainer, Trainer

from divedoc import (
    DIVEdocForConditionalGeneration,
    DIVEdocForTokenClassification,
    StubForConditionalGeneration,
)

load = DIVEdocForConditionalGeneration.from_pretrained


def test_the_base_has_the_task_wrong(small, base):
    assert answers(small, base) == ANSWERS[::-1]


@pytest.mark.parametrize(
    "options", [{"label_smoothing_factor": 0.1}, {"neftune_noise_alpha": 5, "gradient_accumulation_steps": 2}], ids=str
)
def test_training_arguments(small, base, arguments, options, tmp_path):
    trainer = Trainer(base, arguments(**LEARN, **options), small.collator(), ROWS)
    trainer.train()
    trainer.save_model(tmp_path / "tuned")
    assert answers(small, load(tmp_path / "tuned")) == ANSWERS
    assert repr(base).startswith("DIVEdocForConditionalGeneration(")


@pytest.mark.parametrize("generates", [False, True])
def test_the_smoothed_loss_of_an_evaluation(small, base, arguments, generates):
    options = arguments(label_smoothing_factor=0.1, predict_with_generate=generates, generation_max_length=2)
    trainer = Seq2SeqTrainer(base, options, small.collator(), processing_class=small, compute_metrics=lambda _: {})
    batch = small.collator()(ROWS)
    logits, labels = base(**batch).logits[:, :-1].flatten(0, 1), batch.labels[:, 1:].flatten()
    expected = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
    assert trainer.evaluate(ROWS)["eval_loss"] == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": DECODER, "modules_to_save": ["lm_head"]},
        {"target_modules": [*DECODER, "lm_head"]},
        {"target_modules": [*DECODER, "embed_tokens"]},
    ],
    ids=["a new head", "on the head", "on the embeddings"],
)
def test_lora_on_the_tied_layers_survives_a_merge(small, base, arguments, options, tmp_path):
    model, batch = peft.get_peft_model(base, peft.LoraConfig(lora_alpha=16, **options)), small.collator()(ROWS)
    Trainer(model, arguments(**LEARN), small.collator(), ROWS).train()
    expected = model.eval()(**batch).logits
    merged = model.merge_and_unload()
    merged.tie_weights()  # as resizing the embeddings does
    merged.save_pretrained(tmp_path)
    torch.testing.assert_close(load(tmp_path)(**batch).logits, expected, atol=1e-3, rtol=0)
    assert answers(small, load(tmp_path)) == ANSWERS


@pytest.mark.parametrize("is_tied", [False, True], ids=["as release 2 saved it", "as older PEFT leaves it"])
def test_a_stored_head_is_loaded_whatever_the_config_says(small, base, is_tied, tmp_path):
    base.get_output_embeddings().weight = head = torch.nn.Parameter(torch.randn(len(small.tokenizer), 32))
    base.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"tie_word_embeddings": is_tied}
    config["text_config"]["tie_word_embeddings"] = True
    (tmp_path / "config.json").write_text(json.dumps(config))
    loaded = load(tmp_path)
    assert torch.equal(loaded.get_output_embeddings().weight, head) and not loaded.config.tie_word_embeddings
    assert torch.equal(loaded.get_input_embeddings().weight, base.get_input_embeddings().weight)
    tagger = DIVEdocForTokenClassification.from_pretrained(tmp_path, id2label={0: "O", 1: "B-X", 2: "I-X"})
    assert torch.equal(tagger.get_input_embeddings().weight, base.get_input_embeddings().weight)
    logits = tagger(**small.encode_words(["a", "b"], images=RED, return_tensors="pt")).logits
    assert logits.shape[-1] == 3 and 0 < tagger.classifier.weight.std() < 0.2 and logits.isfinite().all()


@pytest.mark.parametrize("kind", [peft.PrefixTuningConfig, peft.PromptTuningConfig])
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_virtual_tokens_are_refused(small, base, arguments, kind):
    model = peft.get_peft_model(base, kind(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(ValueError, match="or use LoRA"):
        Trainer(model, arguments(max_steps=1), small.collator(), ROWS).train()


def seen_by_the_model(processor, arguments, rows, **options):
    """The batch that reaches the model in a step of Trainer."""
    model, seen = StubForConditionalGeneration.from_processor(processor, hidden_size=16), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    Trainer(model, arguments(max_steps=1), processor.collator(**options), rows).train()
    return seen[0]


@pytest.mark.parametrize(
    "settings", [{"layout": "stretch"}, {"do_resize": False, "do_thumbnail": False}, {"random_padding": True}], ids=str
)
def test_regions_on_the_canvas_follow_the_collator_s_pixels(arguments, settings):
    processor, page = tiny(), Image.new("RGB", (20, 60), "blue")
    processor.region_frame = "canvas"
    page.paste("red", (5, 30, 15, 50))
    rows = [{"image": page, "question": "Where?", "regions": [{"box": (5, 30, 15, 50), "label": "x"}]}]
    if "random_padding" in settings:
        with pytest.raises(ValueError, match="random_padding"):
            seen_by_the_model(processor, arguments, rows, **settings)
        return
    batch = seen_by_the_model(processor, arguments, rows, **settings)
    ys, xs = (batch["pixel_values"][0, 0] > 0).nonzero().T
    learned = batch["labels"][batch["labels"] != -100][:4] - processor.tokenizer.convert_tokens_to_ids("<loc0000>")
    np.testing.assert_allclose(learned / 1023 * 64, [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1], atol=1)


def test_a_question_with_ocr_words_and_labels_learns_its_answer(small, arguments):
    row = ROWS[0] | {"words": ["by", "Me"], "labels": [0, 1]}
    assert spelled(small, seen_by_the_model(small, arguments, [row])["labels"][0]) == "Me<eos>"
    assert "word_ids" in small.collator(label2id=["O", "B-X"])([row])
    assert "word_ids" in small.collator()([row | {"answer": None}])


@pytest.mark.parametrize("stored", ["path", "bytes"])
def test_a_tiff_that_datasets_has_decoded_trains_on_all_its_pages(p, arguments, stored, tmp_path):
    pages = [draw_page(0), draw_page(9)]
    content = saved(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    (tmp_path / "a.tif").write_bytes(content)
    image = {"path": str(tmp_path / "a.tif"), "bytes": None} if stored == "path" else {"path": None, "bytes": content}
    rows = datasets.Dataset.from_list([ROWS[0] | {"image": image}]).cast_column("image", datasets.Image())
    np.testing.assert_array_equal(seen_by_the_model(p, arguments, rows)["pixel_values"], pixels(p, pages))
    picked = p.collator(image_root=ROOT)([rows[0] | {"page_number": 2}])
    np.testing.assert_array_equal(picked.pixel_values, pixels(p, pages[1]))
    with pytest.raises(ValueError, match=r"TIFF of several pages.*decode=False"):
        p(rows[0]["image"], "Who?", suffix="Me")
    assert len(p.collator()([copy.deepcopy(rows[0])]).pixel_values) == 1  # A copy has only the page that it showed.
    second = rows[0]["image"]
    second.seek(1)
    np.testing.assert_array_equal(p.collator()([ROWS[0] | {"image": second}]).pixel_values, pixels(p, pages[1]))


@pytest.mark.parametrize("workers", [0, 1])
def test_stock_paligemma_cannot_copy_its_answers_from_the_prompt(arguments, workers):
    processor = tiny(size=28, layout="stretch")

    def trainer(model):
        options = arguments(predict_with_generate=True, generation_max_length=20, dataloader_num_workers=workers)
        return Seq2SeqTrainer(model, options, processor.collator(), processing_class=processor)

    with pytest.raises(ValueError, match="turn predict_with_generate off"):
        trainer(tiny_paligemma(processor)).predict(ROWS)
    assert len(trainer(StubForConditionalGeneration.from_processor(processor)).predict(ROWS).predictions) == 2


def test_labels_that_copy_the_ids_never_teach_the_prefix(small, base):
    batch = small([WHITE, RED], ["Who?", "And who?"], suffix=ANSWERS, return_tensors="pt")
    expected = batch["labels"]
    with pytest.raises(ValueError, match="labels on the prefix"):
        base(**{**batch, "labels": batch.input_ids})
    batch["labels"] = batch.input_ids
    assert torch.equal(batch.labels, expected) and (batch.input_ids >= 0).all()
    assert type(pickle.loads(pickle.dumps(batch))) is type(copy.deepcopy(batch)) is BatchFeature


def test_a_bos_and_an_eos_of_one_s_own_are_no_fault(arguments):
    processor = tiny()
    model = StubForConditionalGeneration.from_processor(processor, hidden_size=16)
    processor.tokenizer.add_special_tokens({"bos_token": "<start>", "eos_token": "<end>"})
    model.resize_token_embeddings(len(processor.tokenizer))
    trainer = Trainer(model, arguments(max_steps=1), processor.collator(), ROWS, processing_class=processor)
    assert trainer.train().training_loss > 0


def test_a_row_past_the_context_is_refused_and_padding_does_not_count(small, base, arguments):
    base.config.text_config.max_position_embeddings = 14
    train = Trainer(base, arguments(max_steps=1), small.collator(max_length=20), ROWS).train
    train()
    base.config.text_config.max_position_embeddings = 13
    with pytest.raises(ValueError, match=r"14 tokens, over the model's context of 13.*max_position_embeddings"):
        train()
    with pytest.raises(ValueError, match="context of 13"):
        base.generate(**small([[WHITE, RED]], "Who?", return_tensors="pt"), max_new_tokens=1)


def test_the_stub_has_room_for_several_full_size_pages():
    config = StubForConditionalGeneration.from_processor(tiny(image_seq_length=4096), hidden_size=16).config
    assert config.text_config.max_position_embeddings > 4 * 4096


def count_logits(model):
    """For each call of the output layer, how many positions it got."""
    counts = []
    model.get_output_embeddings().register_forward_hook(lambda _, __, logits: counts.append(logits.shape[:-1].numel()))
    return counts


@pytest.mark.parametrize("bf16", [False, True])
def test_huge_logits_are_computed_only_for_those_who_read_them(small, base, arguments, bf16, monkeypatch):
    def predict():
        options = {"compute_metrics": lambda _: {}, "preprocess_logits_for_metrics": lambda logits, _: logits.amax(-1)}
        return Trainer(base, arguments(bf16=bf16), small.collator(), **options).predict(ROWS).predictions

    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # transformers 4 leaves its own value there.
    expected = predict()
    monkeypatch.setattr("divedoc.model.modeling_dive.MOST_LOGITS", 0)
    np.testing.assert_array_equal(predict(), expected)
    counts, trainer = count_logits(base), Trainer(base, arguments(max_steps=1, bf16=bf16), small.collator(), ROWS)
    trainer.train()
    trainer.evaluate(ROWS)
    assert max(counts) == len("Me.You.")


@pytest.fixture
def compiled(arguments):
    with mock.patch.dict(os.environ):  # The arguments leave their choices there.
        yield lambda **given: arguments(torch_compile_backend="aot_eager", **given)


@pytest.mark.slow
@pytest.mark.parametrize("bf16", [False, True])
def test_a_compiled_model_learns_without_computing_huge_logits(small, base, compiled, bf16, tmp_path, monkeypatch):
    monkeypatch.setattr("divedoc.model.modeling_dive.MOST_LOGITS", 0)
    counts, trainer = count_logits(base), Trainer(base, compiled(**LEARN, bf16=bf16), small.collator(), ROWS)
    trainer.train()
    trainer.evaluate(ROWS)
    assert max(counts) == len("Me.You.")
    trainer.save_model(tmp_path / "tuned")
    assert answers(small, load(tmp_path / "tuned")) == ANSWERS


@pytest.mark.slow
def test_label_smoothing_under_torch_compile_learns_or_is_refused(small, base, compiled):
    try:
        Trainer(base, compiled(**LEARN, label_smoothing_factor=0.1), small.collator(), ROWS).train()
    except ValueError as error:  # Trainer does not look for the model's name inside the compiled wrapper.
        assert "does not shift the labels" in str(error)
    else:
        assert answers(small, base) == ANSWERS


def test_a_loss_of_one_s_own_must_shift_the_labels(small, base):
    batch = small.collator()(ROWS)
    labels = batch.pop("labels")

    def learn(targets):
        torch.nn.functional.cross_entropy(base(**batch).logits.transpose(1, 2), targets).backward()

    learn(labels.roll(-1, 1))
    base(**batch).logits.square().mean().backward()  # as distillation reads every position
    with pytest.raises(ValueError, match="does not shift the labels"):
        learn(labels)


def test_lazy_logits_have_the_values_and_gradients_of_plain_ones(small, base, monkeypatch):
    def gradient():
        logits = base(**small.collator()(ROWS)).logits
        with torch.no_grad():
            best = logits.argmax(-1)
        loss = torch.cat([logits.float(), logits[:, 1:]], 1).square().mean()
        return best, torch.autograd.grad(loss, base.get_decoder().norm.weight)

    expected = gradient()
    monkeypatch.setattr("divedoc.model.modeling_dive.MOST_LOGITS", 0)
    torch.testing.assert_close(gradient(), expected)


def test_a_clone_of_lazy_logits_keeps_the_values_of_its_moment(small, base, monkeypatch):
    batch = small.collator()(ROWS)
    expected = base(**batch).logits
    monkeypatch.setattr("divedoc.model.modeling_dive.MOST_LOGITS", 0)
    logits = base(**batch).logits
    before = logits.clone()
    logits[..., 0] = 7
    after = logits.clone()
    logits[..., 0] = 8
    assert torch.equal(before, expected) and (after[..., 0] == 7).all()


@pytest.mark.slow
def test_training_and_reading_logits_at_the_real_row_size(arguments):
    processor = tiny(image_seq_length=4096)
    model = StubForConditionalGeneration.from_processor(processor, hidden_size=16)
    model.resize_token_embeddings(257_216, mean_resizing=False)
    model, seen = model.bfloat16(), []
    counts = count_logits(model)

    def best(logits, _):
        seen.append(logits.shape)
        return logits[:, -4:].argmax(-1)

    readers = {"compute_metrics": lambda _: {}, "preprocess_logits_for_metrics": best}
    trainer = Trainer(model, arguments(max_steps=1), processor.collator(), ROWS[:1], **readers)
    trainer.train()
    assert max(counts) == len("Me.")
    predictions = trainer.predict(ROWS[:1]).predictions
    expected = model(**processor.collator()(ROWS[:1]), logits_to_keep=4).logits.argmax(-1)
    assert seen == [(1, 4105, 257_216)] and predictions.tolist() == expected.tolist()


@pytest.mark.slow
def test_the_documented_recipe_on_two_processes(tmp_path):
    recipe = (ROOT / "docs/training.md").read_text("utf-8").split("```python\n")[2].split("```")[0]
    # Five rows do not divide between two processes. Unread logits must stay uncomputed under DDP too.
    recipe = recipe.replace("train_rows = held_out = rows", "train_rows = held_out = rows.select([0, 1, 0, 1, 0])")
    before = """
import divedoc.model.modeling_dive as modeling, sys, torch
sys.setswitchinterval(5)  # Gloo's thread then waits for the GIL, and aborts a process that leaves too early.
modeling.MOST_LOGITS, lazy_logits = 0, modeling.lazy_logits
def unread(head, hidden):
    return lazy_logits(lambda states: head(states) if states.ndim == 1 else 1 / 0, hidden)
modeling.lazy_logits = unread
"""
    after = """
assert trainer.args.world_size == 2 and "eval_anls" in trainer.state.log_history[0]
"""
    (tmp_path / "recipe.py").write_text(before + recipe.replace("report_to=[]", "report_to=[], use_cpu=True") + after)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    shared |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "recipe.py"], cwd=tmp_path, env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert load(tmp_path / "tuned").config.model_type == "DIVEdoc"
