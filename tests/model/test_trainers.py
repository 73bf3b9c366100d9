"""Training and evaluation through the real Trainer, Seq2SeqTrainer and PEFT."""

import datasets
import numpy as np
import peft
import pytest
import torch
from helpers import draw_page
from transformers import Seq2SeqTrainer, Trainer, set_seed

from divedoc import DIVEdocForConditionalGeneration, StubForConditionalGeneration, StubForTokenClassification, anls

A = draw_page(0)
ROWS = [
    {"image": A, "question": "Who?", "answers": ["Me"]},
    {"image": A, "question": "And where?", "answers": ["There"]},
]


def learned_by_trainer(p, arguments, row, **options):
    """The text that reaches the model as labels in a step of Trainer."""
    model, seen = StubForConditionalGeneration.from_processor(p), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs["labels"]), with_kwargs=True)
    Trainer(model, arguments(max_steps=1), data_collator=p.collator(**options), train_dataset=[row]).train()
    return p.decode(seen[0][0])


def test_what_trainer_learns_from_stored_rows(p, arguments, tmp_path):
    A.save(tmp_path / "a.tif", save_all=True, append_images=[A])
    row = {"file_name": "a.tif", "page_number": 2, "question": "Total?", "answers": "['794', '$794']"}
    assert learned_by_trainer(p, arguments, row, image_root=tmp_path) == "794<eos>"
    turns = [("user", "a", None), ("assistant", "b", False), ("user", "c", None), ("assistant", "d", True)]
    chat = {"image": A, "messages": [dict(zip(("role", "content", "loss"), turn, strict=True)) for turn in turns]}
    assert learned_by_trainer(p, arguments, chat) == "d<eos>"
    for bad, cause in [
        ({"scan": "a.tif", "question": "q", "answer": "a"}, r"no page in its columns \['scan', 'question', 'answer'\]"),
        ({"pdf": "a.tif", "page": 1, "question": "q", "answer": "a"}, "page_index .* or page_number"),
        (chat | {"system": "In French"}, "system prompt"),
    ]:
        with pytest.raises(ValueError, match=cause):
            learned_by_trainer(p, arguments, bad, image_root=tmp_path)


@pytest.mark.parametrize("side", ["left", "right"])
def test_one_evaluation_gives_the_loss_and_an_honest_anls(p, arguments, side):
    def score(output):
        predictions = p.batch_decode(output.predictions, skip_special_tokens=True)
        return {"anls": anls([text.strip() for text in predictions], [["me"], ["there"]])}

    model, collate = StubForConditionalGeneration.from_processor(p), p.collator(padding_side=side)
    options = arguments(predict_with_generate=True, generation_max_length=8, max_steps=60, learning_rate=5e-3)
    trainer = Seq2SeqTrainer(model, options, collate, ROWS, ROWS, processing_class=p, compute_metrics=score)
    before = trainer.evaluate()
    assert before["eval_anls"] == 0 and before["eval_loss"] == pytest.approx(model(**collate(ROWS)).loss.item())
    prompts = p.collator(mode="predict")(ROWS)
    expected = model.generate(**prompts, max_new_tokens=8)[:, -8:]
    np.testing.assert_array_equal(trainer.predict(ROWS).predictions[:, :8], expected)
    trainer.train()
    after = trainer.evaluate()
    assert after["eval_anls"] == 1 and after["eval_loss"] < before["eval_loss"] / 4


def test_every_word_of_a_long_document_is_scored_once(p, arguments):
    names, tags = ["O", "B-X", "I-X"], [[(n + k) % 3 for k in range(40 + n)] for n in range(3)]
    rows = [
        {"image": A, "words": [f"w{k}" for k in range(len(row))], "tags": row, "id": n} for n, row in enumerate(tags)
    ]
    with pytest.raises(ValueError, match="does not support stride"):
        p.collator(label2id=names, max_length=32, stride=8)
    collate = p.collator(label2id=names, max_length=32)
    windows = datasets.Dataset.from_list(rows).map(collate.windows, batched=True, fn_kwargs={"stride": 8})
    whole = p.encode_words(
        rows[0]["words"], images=A, max_length=32, stride=8, padding="max_length", return_tensors="pt"
    )
    assert torch.equal(collate([row for row in windows if row["id"] == 0]).input_ids, whole.input_ids)
    model = StubForTokenClassification.from_processor(p, id2label=dict(enumerate(names)))
    output = Trainer(model, arguments(per_device_eval_batch_size=4), collate).predict(windows)
    assert len(output.predictions) == len(windows) > 20
    assert output.label_ids[output.label_ids != -100].tolist() == [tag for row in tags for tag in row]


def test_random_answers_repeat_under_a_seed_and_differ_between_workers(p):
    rows, collate = [ROWS[0] | {"answers": list("abcdefgh")}] * 24, p.collator(answer_choice="random")

    def epoch(seed, workers):
        set_seed(seed)
        loader = torch.utils.data.DataLoader(rows, 12, collate_fn=collate, num_workers=workers)
        return [p.batch_decode(batch["labels"], skip_special_tokens=True) for batch in loader]

    for workers in 0, 2:
        first = epoch(0, workers)
        assert first == epoch(0, workers) != epoch(1, workers) and first[0] != first[1]


@pytest.mark.parametrize("reentrant", [False, True])
def test_lora_on_all_linear_layers_trains_saves_reloads_and_merges(p, arguments, reentrant, tmp_path):
    StubForConditionalGeneration.from_processor(p).save_pretrained(tmp_path / "base")
    load, batch = DIVEdocForConditionalGeneration.from_pretrained, p.collator()(ROWS)
    config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM" if reentrant else None)
    model = peft.get_peft_model(load(tmp_path / "base"), config)
    checkpointing = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": reentrant}}
    Trainer(model, arguments(max_steps=3, learning_rate=1e-2, **checkpointing), p.collator(), ROWS).train()
    updates = {name: value for name, value in model.named_parameters() if "lora_B" in name}
    assert all(value.any() for value in updates.values()) and not any("lm_head" in name for name in updates)
    assert all(any(part in name for name in updates) for part in ("encoder_model", "pam", "projector", "q_proj"))
    model.eval().save_pretrained(tmp_path / "adapter")
    reloaded = peft.PeftModel.from_pretrained(load(tmp_path / "base"), tmp_path / "adapter")
    assert p.answer(reloaded, A, "Who?", max_new_tokens=3) == p.answer(model, A, "Who?", max_new_tokens=3)
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    torch.testing.assert_close(load(tmp_path / "merged")(**batch).logits, model(**batch).logits, atol=1e-4, rtol=0)


def test_an_answer_of_type_0_never_sees_itself(p):
    model, batch = StubForConditionalGeneration.from_processor(p), p.collator()(ROWS)
    all_prefix = {**batch, "token_type_ids": torch.zeros_like(batch.input_ids)}
    assert torch.equal(model(**all_prefix).loss, model(**batch).loss)
    model.config.separator_token_id = None
    with pytest.raises(ValueError, match="its answer would see itself"):
        model(**all_prefix)


def test_accumulated_gradients_weigh_every_answer_token_alike(p, arguments):
    def step(rows_at_once):
        model = StubForConditionalGeneration.from_processor(p)
        sizes = {"per_device_train_batch_size": rows_at_once, "gradient_accumulation_steps": 2 // rows_at_once}
        Trainer(model, arguments(max_steps=1, optim="sgd", learning_rate=1, **sizes), p.collator(), ROWS).train()
        return model.get_input_embeddings().weight

    torch.testing.assert_close(step(1), step(2))
