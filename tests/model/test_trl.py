"""TRL's trainers: each form of row teaches the answers alone, or is refused."""

import datasets
import pytest
import torch
from helpers import assistant, draw_page, lively_stub, saved, tiny
from toy_task import ANSWERS, LEARN, ROWS, WHITE, answers

from divedoc import DIVEdocForConditionalGeneration

trl = pytest.importorskip("trl")
ON_CPU = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "gradient_checkpointing": False}


def asks(text):
    return {"role": "user", "content": text}


FORMS = {
    "messages": lambda question, answer: {"messages": [asks(question), assistant(answer)]},
    "completion": lambda question, answer: {"prompt": [asks(question)], "completion": [assistant(answer)]},
    "rendered": lambda question, answer: {"prompt": f"<image><bos>{question}\n", "completion": f"{answer}<eos>"},
    "plain": lambda question, answer: {"prompt": question, "completion": answer},
    "no BOS": lambda question, answer: {"prompt": f"{question}\n", "completion": f"{answer}<eos>"},
    "no newline": lambda question, answer: {"prompt": f"<image><bos>{question}", "completion": f"{answer}<eos>"},
    "no EOS": lambda question, answer: {"prompt": f"<image><bos>{question}\n", "completion": answer},
}


def dataset(form):
    rows = [{"images": [row["image"]]} | FORMS[form](row["question"], row["answer"]) for row in ROWS]
    return datasets.Dataset.from_list(rows)


def sft(model, rows, folder, **options):
    config = trl.SFTConfig(folder, **ON_CPU | {"max_steps": 1} | options)
    return trl.SFTTrainer(model, config, train_dataset=rows, processing_class=tiny(size=32))


@pytest.mark.parametrize(
    ("form", "options"),
    [("messages", {}), ("completion", {}), ("completion", {"completion_only_loss": False}), ("rendered", {})],
    ids=str,
)
def test_sft_takes_a_step_with_our_ids_types_and_labels(small, base, form, options, tmp_path, monkeypatch):
    monkeypatch.setattr("divedoc.model.modeling_dive.MOST_LOGITS", 0)  # as for every real row
    ours = small.collator(padding_side="right")(ROWS)
    expected = base(**ours).loss.item()
    trainer = sft(base, dataset(form), tmp_path, **options)
    theirs = trainer.data_collator(list(trainer.train_dataset))
    for name in ours:
        assert torch.equal(theirs[name], ours[name]), name
    assert trainer.train().training_loss == pytest.approx(expected, abs=1e-3)


def test_sft_learns_from_messages(small, base, tmp_path):
    trainer = sft(base, dataset("messages"), tmp_path, **LEARN)
    trainer.train()
    trainer.save_model(tmp_path / "tuned")
    assert answers(small, DIVEdocForConditionalGeneration.from_pretrained(tmp_path / "tuned")) == ANSWERS


@pytest.mark.skipif(trl.__version__.startswith("0."), reason="TRL 0 refuses this option for images")
def test_assistant_only_loss_leaves_later_questions_out(small, base, tmp_path):
    chat = [asks("Who?"), assistant("Me"), asks("Why?"), assistant("So")]
    rows = datasets.Dataset.from_list([{"images": [WHITE], "messages": chat}])
    theirs = sft(base, rows, tmp_path, assistant_only_loss=True).data_collator(list(rows))
    assert torch.equal(theirs["labels"], small.collator()([{"image": WHITE, "messages": chat}]).labels)
    with pytest.raises(ValueError, match="max_length=None"):
        sft(base, rows, tmp_path, assistant_only_loss=True, max_length=16).train()


@pytest.mark.parametrize(
    ("form", "options", "cause"),
    [
        ("plain", {}, "lacks the BOS"),
        ("no BOS", {}, "lacks the BOS"),
        ("no newline", {}, "or the newline"),
        ("no EOS", {}, "would not learn to stop"),
        ("completion", {"max_length": 3}, "max_length=None"),
        ("messages", {"max_length": 12}, "max_length=None"),
    ],
)
def test_rows_that_would_teach_another_format_are_refused(base, form, options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        sft(base, dataset(form), tmp_path, **options).train()


def test_a_question_of_several_lines_is_refused_with_a_way_out(base, tmp_path):
    rows = datasets.Dataset.from_list([{"images": [WHITE]} | FORMS["completion"]("Who?\nOr what?", "Me")])
    with pytest.raises(ValueError, match=r"a line break in an answered question.*processor\.collator\(\)"):
        sft(base, rows, tmp_path).train()


def test_rows_without_pages_never_teach_the_prefix(base, tmp_path):
    with pytest.raises(ValueError, match=r"processor\.collator\(\)"):
        sft(base, dataset("messages").remove_columns("images"), tmp_path).train()


@pytest.mark.parametrize("form", ["messages", "completion"])
def test_a_decoded_tiff_of_several_pages_is_refused(base, form, tmp_path):
    image = {"bytes": saved(WHITE, "TIFF", save_all=True, append_images=[WHITE]), "path": None}
    rows = datasets.Dataset.from_list([{"images": [image]} | FORMS[form]("Who?", "Me")])
    with pytest.raises(ValueError, match="TIFF of several pages"):
        sft(base, rows.cast_column("images", datasets.List(datasets.Image())), tmp_path).train()


@pytest.mark.parametrize(
    "prompt",
    [[asks("Who?")], [asks("Who?\nA: me\nB: you")], [asks("Who?"), assistant("Me"), asks("Why?")]],
    ids=["one line", "several lines", "several turns"],
)
def test_grpo_scores_completions_as_they_were_generated(p, prompt, tmp_path):
    page, model, scored = draw_page(), lively_stub(p), []
    newline, letter = p.tokenizer.convert_tokens_to_ids(["\n", "a"])
    others = sorted(set(range(len(p.tokenizer))) - {newline, letter})
    options = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 5, "max_steps": 1}
    config = trl.GRPOConfig(tmp_path, generation_kwargs={"suppress_tokens": others}, **ON_CPU, **options)
    rows = datasets.Dataset.from_list([{"image": page, "prompt": prompt}] * 4)

    def reward(completions, **_):
        return [float(index) for index in range(len(completions))]

    class Recording(trl.GRPOTrainer):
        def _get_per_token_logps_and_entropies(self, model, input_ids, *arguments, **options):
            result = super()._get_per_token_logps_and_entropies(model, input_ids, *arguments, **options)
            scored.append((input_ids, result[0].detach()))
            return result

    Recording(model, reward, config, rows, processing_class=tiny()).train()
    ids, scores = scored[0]
    inputs = p.apply_chat_template([prompt] * 4, images=page, tokenize=True, return_dict=True, return_tensors="pt")
    types = torch.nn.functional.pad(inputs.token_type_ids, (0, 5), value=1)
    untrained = lively_stub(p)
    logits = untrained(ids, token_type_ids=types, pixel_values=inputs.pixel_values).logits
    assert (ids[:, -5:] == newline).any()
    torch.testing.assert_close(scores, logits[:, -6:-1].log_softmax(-1).gather(2, ids[:, -5:, None])[..., 0])
    assert not torch.equal(model.multi_modal_projector.linear.weight, untrained.multi_modal_projector.linear.weight)
