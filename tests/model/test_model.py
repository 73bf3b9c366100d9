import json

import pytest
import torch
from helpers import assistant, draw_page, lively_stub, tiny, user
from transformers import AutoModelForImageTextToText, AutoModelForTokenClassification, GenerationConfig, pipeline

from divedoc import StubForConditionalGeneration, StubForTokenClassification

A, B = draw_page(0), draw_page(40).rotate(180)
ROWS = [
    {"image": A, "question": "Who?", "answer": "Me"},
    {"image": [B, A], "question": "And where?", "answer": "There"},
]


@pytest.fixture(scope="module")
def model(p):
    return StubForConditionalGeneration.from_processor(p).eval()


def test_the_seed_decides_the_weights(p, model):
    state = torch.get_rng_state()
    weights = [StubForConditionalGeneration.from_processor(p, seed).get_output_embeddings().weight for seed in (0, 1)]
    assert torch.equal(weights[0], model.get_output_embeddings().weight) and not torch.equal(*weights)
    assert torch.equal(state, torch.get_rng_state())


def test_no_later_token_reaches_an_earlier_answer(p, model):
    chat = [user("Who?", A), assistant("Me"), user("When?"), assistant("Now")]
    inputs = p.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt")
    logits, prefix = model(**inputs).logits, int((inputs.token_type_ids == 0).sum())
    for position in range(prefix - 1, inputs.input_ids.shape[1]):
        changed = inputs.input_ids.clone()
        changed[0, position] += 1
        other = model(**{**inputs, "input_ids": changed}).logits
        assert torch.equal(other[:, :position], logits[:, :position]) == (position >= prefix)


def test_padding_and_filler_pages_leave_the_loss_unchanged(p, model):
    def loss(rows, **options):
        return model(**p.collator(**options)(rows)).loss.item()

    expected = (3 * loss(ROWS[:1]) + 6 * loss(ROWS[1:])) / 9
    for options in {"padding_side": "left"}, {"padding_side": "right"}, {"max_length": 40, "max_pages": 3}:
        assert loss(ROWS, **options) == pytest.approx(expected, abs=1e-5)
    assert loss([ROWS[0] | {"image": B}]) != loss(ROWS[:1])


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}])
def test_generation_is_the_same_batched_alone_and_uncached(p, options):
    model = lively_stub(p)

    def answers(rows, **more):
        inputs = p.collator(mode="predict", max_pages=2)(rows)
        output = model.generate(
            **inputs, max_new_tokens=5, output_logits=True, return_dict_in_generate=True, **options, **more
        )
        return p.decode_answers(output, inputs), torch.stack(output.logits, 1)

    together, uncached, alone = answers(ROWS), answers(ROWS, use_cache=False), [answers([row]) for row in ROWS]
    assert together[0] == uncached[0] == [texts[0] for texts, _ in alone]
    torch.testing.assert_close(together[1], uncached[1], atol=1e-4, rtol=0)
    torch.testing.assert_close(together[1], torch.cat([logits for _, logits in alone]), atol=1e-4, rtol=0)


def test_stop_words_end_generation(p, model):
    inputs = p(A, "Who?", return_tensors="pt")
    free = model.generate(**inputs, max_new_tokens=8)
    stop = [free[0, -8:-5].tolist()]
    assert torch.equal(
        model.generate(**inputs, max_new_tokens=8, stopping_criteria=p.stopping_criteria(stop, inputs)), free[:, :-5]
    )
    search = {"max_new_tokens": 8, "num_beams": 3, "num_return_sequences": 3, "length_penalty": 0}
    start = inputs.input_ids.shape[1]
    stop = model.generate(**inputs, **search)[0, start : start + 3].tolist()
    beams = model.generate(**inputs, **search, stopping_criteria=p.stopping_criteria([stop], inputs))
    best, *others = beams[:, start:].tolist()
    assert best[:3] == stop and set(best[3:]) <= {p.tokenizer.pad_token_id, p.tokenizer.eos_token_id}
    assert any(row[:3] != stop and row[3] > p.tokenizer.eos_token_id for row in others)
    assert p.decode_answers(beams, inputs, [stop])[0] == ""


def test_saved_stubs_load_by_auto_class_and_serve_the_pipeline(p, tmp_path):
    model = lively_stub(p)
    model.save_pretrained(tmp_path)
    p.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").exists()
    loaded, inputs = (
        AutoModelForImageTextToText.from_pretrained(tmp_path, trust_remote_code=True),
        p(A, "Who?", return_tensors="pt"),
    )
    p.check_model(loaded)
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)
    answer = pipeline("image-text-to-text", model=str(tmp_path), trust_remote_code=True, device="cpu")
    options, answers = {"max_new_tokens": 4, "return_full_text": False}, set()
    for page, question in (A, "Who?"), (B, "Who?"), (A, "And where?"):
        generated = model.generate(**p(page, question, return_tensors="pt"), max_new_tokens=4)
        expected = p.decode(generated[0, -4:], skip_special_tokens=True)
        assert answer(page, text=question, **options)[0]["generated_text"] == expected
        assert answer(text=[user(question, page)], **options)[0]["generated_text"] == expected
        answers.add(expected)
    assert len(answers) == 3


def test_the_tagging_head_learns_through_the_collator(p, tmp_path):
    names = {0: "O", 2: "B-SUM", 5: "B-DATE"}
    rows = [
        {"image": A, "words": ["pay", f"${n}", "by", f"May{n}"], "tags": ["O", "B-SUM", "O", "B-DATE"]}
        for n in range(6)
    ]
    model = StubForTokenClassification.from_processor(p, id2label=names)
    collate, optimiser = p.collator(label2id=model.config), torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(30):
        model(**collate(rows)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(tmp_path)
    model = AutoModelForTokenClassification.from_pretrained(tmp_path, trust_remote_code=True)
    inputs = p.encode_words("by May2 pay $4", images=A, return_tensors="pt")
    entities = p.decode_entities(model(**inputs).logits, inputs, model.config.id2label)[0]
    assert [(entity.label, entity.text) for entity in entities] == [("DATE", "May2"), ("SUM", "$4")]


REAL = {
    "image_token_index": 257152,
    "text_config": {"num_image_tokens": 4096, "vocab_size": 257216},
    "vision_config": {"encoder_config": {"image_size": [2560, 1920]}},
}


def test_check_model_explains_each_mismatch(p, model):
    with pytest.raises(
        ValueError, match=r"257152, but the embedded vocabulary's is 1512.*\[2560, 1920\].*\[64, 64\].*4096.* is 4"
    ):
        p.check_model(REAL)
    grown = tiny()
    grown.tokenizer.add_tokens(["<new>"])
    with pytest.raises(ValueError, match=r"vocab_size\) is 1513, but the processor's has 1514"):
        grown.check_model(model.config)
    with pytest.raises(TypeError, match="neither"):
        p.check_model("a/repo")


def test_check_model_accepts_the_real_config(standin):
    type(standin)(tiny(size=(1920, 2560), image_seq_length=4096).image_processor, standin.tokenizer).check_model(REAL)


@torch.no_grad()
def test_forward_and_generate_agree_without_token_types(p):
    model, inputs = lively_stub(p), p([A, B], ["Who?\nAnd why?", "Me"], return_tensors="pt")
    expected, _ = model(**inputs).logits, inputs.pop("token_type_ids")
    assert torch.equal(model(**inputs).logits, expected)
    output = model.generate(**inputs, max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    mask = torch.nn.functional.pad(inputs.attention_mask, (0, 3), value=1)
    again = model(output.sequences, mask, pixel_values=inputs.pixel_values).logits
    torch.testing.assert_close(again[:, -4:-1], torch.stack(output.logits, 1), atol=1e-4, rtol=0)


@torch.no_grad()
def test_without_token_types_an_answer_still_never_sees_itself(p):
    model, batch = lively_stub(p), p([A, B], ["Two\nlines?", "One?"], suffix=["Yes\nso", "No"], return_tensors="pt")
    expected, _ = model(**batch).loss, batch.pop("token_type_ids")
    assert torch.equal(model(**batch).loss, expected)
    with pytest.raises(ValueError, match="cannot tell where a row's question ends"):
        model(**{**batch, "labels": None})
    batch = p(A, "Look:\n<image>One?", suffix="No", return_tensors="pt")
    assert torch.equal(model(batch.input_ids, pixel_values=batch.pixel_values).logits, model(**batch).logits)


def test_what_transformers_expects_of_a_language_model(p):
    model, inputs = lively_stub(p), p(A, "Who?\nAnd why?", return_tensors="pt")
    assert model.get_decoder().embed_tokens is model.get_input_embeddings()
    logits = model(**inputs).logits
    torch.testing.assert_close(model(**inputs, logits_to_keep=torch.tensor([0, 5])).logits, logits[:, [0, 5]])
    torch.testing.assert_close(model(**inputs, logits_to_keep=3).logits, logits[:, -3:])
    chunked = {"generation_config": GenerationConfig(prefill_chunk_size=4)}
    for options in {"assistant_model": model}, {"prefill_chunk_size": 4}, chunked:
        with pytest.raises(ValueError, match=r"assistant_model.*leave it out|leave prefill_chunk_size out"):
            model.generate(**inputs, **options, max_new_tokens=2)


def test_a_new_image_size_needs_its_feature_map(p):
    model, taller = StubForConditionalGeneration.from_processor(p), tiny(size=(64, 96))
    inputs, vision = taller(A, "Who?", return_tensors="pt"), model.config.vision_config
    vision.encoder_config.image_size = [96, 64]
    with pytest.raises(ValueError, match="gave 96 features"):
        model(**inputs)
    for vision.pam_config.student_fmap_dim in [8, 8], [8, 12]:
        for form in model, model.config.to_dict():
            with pytest.raises(ValueError, match=r"feature map of \[12, 8\]"):
                taller.check_model(form)
    vision.pam_config.student_fmap_dim = [12, 8]
    taller.check_model(model)
    assert model(**inputs).logits.isfinite().all()
    vision.pam_config.sequence_mapping_layer_type = None
    with pytest.raises(ValueError, match="sequence_mapping_layer_type=None"):
        taller.check_model(model)


def test_check_model_accepts_the_feature_maps_of_the_published_configs(data, standin):
    for path in (data / "checkpoints/full-size").glob("*.json"):
        config = json.loads(path.read_text())
        size = config["vision_config"]["encoder_config"]["image_size"][::-1]
        type(standin)(tiny(size=size, image_seq_length=4096).image_processor, standin.tokenizer).check_model(config)
