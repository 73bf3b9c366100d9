import gc
import threading
import weakref
from functools import partial

import pytest
import torch
from helpers import draw_page, lively_stub, noise, saved, tiny

from divedoc.pages.documents import Page

PAGES = [draw_page(0), draw_page(40).rotate(180), noise(50, 70)]
QUESTIONS = ["Who?", "And where is it?"]


@pytest.fixture(scope="module")
def model(p):
    return lively_stub(p)


def by_hand(p, model, page, question, stops=(), **options):
    """One page and one question, scored by a second pass over what was generated."""
    inputs = p(page, question, return_tensors="pt")
    criteria = p.stopping_criteria(stops, inputs)
    ids = model.generate(**inputs, max_new_tokens=6, stopping_criteria=criteria, **options)
    count = ids.shape[1] - inputs.input_ids.shape[1]
    types = torch.cat([inputs.token_type_ids, torch.ones(1, count, dtype=torch.long)], 1)
    logits = model(ids, token_type_ids=types, pixel_values=inputs.pixel_values).logits[0, -count - 1 : -1]
    confidence = logits.softmax(-1).gather(1, ids[0, -count:, None]).double().prod() ** (1 / count)
    return p.decode_answers(ids, inputs, stops)[0], pytest.approx(confidence.item(), rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}], ids=["greedy", "beams"])
@pytest.mark.parametrize("batch_size", [1, 4, 9])
def test_the_most_confident_page_answers(p, model, batch_size, options):
    answers = p.answer(model, PAGES, QUESTIONS, max_new_tokens=6, batch_size=batch_size, **options)
    for answer, question in zip(answers, QUESTIONS, strict=True):
        expected = [by_hand(p, model, page, question, **options) for page in PAGES]
        assert len({text for text, _ in expected}) > 1
        assert [each[:2] for each in sorted(answer.candidates, key=lambda each: each.page_index)] == expected
        confidences = [each.confidence for each in answer.candidates]
        assert confidences == sorted(confidences, reverse=True) and answer[:3] == answer.candidates[0][:3]


def test_what_follows_an_end_is_not_scored(p, model):
    inputs = p(PAGES[0], "Who?", return_tensors="pt")
    third = model.generate(**inputs, max_new_tokens=3)[0, -1].item()
    text, confidence = by_hand(p, model, PAGES[0], "Who?", [[third]])
    for ending in {"stop_words": [[third]]}, {"eos_token_id": third}:
        (answer,) = p.answer(model, PAGES, "Who?", max_new_tokens=6, **ending)
        assert (text, confidence, 0, (), True) in answer.candidates


def test_each_page_is_encoded_once_and_soon_let_go(p, model):
    features, alive = [], []

    def note(_, pixels, output):
        gc.collect(0)
        features.append(weakref.ref(output))
        alive.append(sum(each() is not None for each in features))

    tiff = saved(PAGES[0], "TIFF", save_all=True, append_images=[PAGES[1]] * 39)
    with model.multi_modal_projector.register_forward_hook(note):
        answers = p.answer(model, [p.load_pages(tiff, slice(1, None)), PAGES[2]], QUESTIONS * 2, max_new_tokens=1)
    assert len(features) == len(answers[0].candidates) == 40 and max(alive) <= 3


def test_a_model_in_training_goes_on_training(p):
    model = lively_stub(p).train()
    model.vision_tower.eval()
    p.answer(model, PAGES[0], "q", max_new_tokens=1)
    assert model.training and not model.vision_tower.training


def test_refusals(p, model):
    with pytest.raises(ValueError, match="does not fit this processor"):
        tiny(size=32).answer(model, PAGES, "q")
    with pytest.raises(ValueError, match="no pages"):
        p.answer(model, [], "q")
    with pytest.raises(ValueError, match="the file is truncated"):
        p.answer(model, [PAGES[0], saved(PAGES[0], "PNG")[:200]], "q", max_new_tokens=1)
    with pytest.raises(ValueError, match="max_new_tokns"):
        p.answer(model, PAGES, "q", max_new_tokns=1)


def test_an_answer_says_whether_a_limit_cut_it(p):
    model = lively_stub(p)
    (answer,) = p.answer(model, PAGES, "Who?", max_new_tokens=3)
    assert not answer.is_complete and not any(each.is_complete for each in answer.candidates)
    third = model.generate(**p(PAGES[0], "Who?", return_tensors="pt"), max_new_tokens=3)[0, -1].item()
    assert p.answer(model, PAGES[0], "Who?", max_new_tokens=3, eos_token_id=third)[0].is_complete


@pytest.mark.parametrize(("own_limit", "steps"), [(None, 512), (7, 7)])
def test_the_default_length_is_the_models_own_or_512(p, own_limit, steps):
    model, calls = lively_stub(p), []
    model.generation_config.max_new_tokens = own_limit
    model.get_output_embeddings().register_forward_hook(lambda *_: calls.append(1))
    (answer,) = p.answer(model, PAGES[0], "Who?", suppress_tokens=[p.tokenizer.eos_token_id])
    assert len(calls) == steps and not answer.is_complete


def test_a_nested_list_gives_each_question_its_own_document(p, model):
    ask = partial(p.answer, model, max_new_tokens=4)
    apart = [*ask(PAGES[:2], QUESTIONS[0]), *ask(PAGES[2], QUESTIONS[1])]
    for nested in [PAGES[:2], PAGES[2:]], [tuple(PAGES[:2]), PAGES[2]]:
        answers = ask(nested, QUESTIONS)
        assert [(each.text, each.page_index) for each in answers] == [(each.text, each.page_index) for each in apart]
        assert [len(each.candidates) for each in answers] == [2, 1]
    assert ask([PAGES], QUESTIONS) == ask(PAGES, QUESTIONS)
    with pytest.raises(ValueError, match="3 documents for 2 questions"):
        ask([[page] for page in PAGES], QUESTIONS)


def test_the_context_bounds_a_question_and_its_answer(p):
    model = lively_stub(p)
    model.config.text_config.max_position_embeddings = 20
    with pytest.raises(ValueError, match=r"row 1 has 100,006 tokens .* context of 20"):
        p.answer(model, PAGES[0], ["Who?", "x" * 100_000])
    short, long = p.answer(model, PAGES[0], ["Who?", "x" * 12], max_new_tokens=6)
    assert short[:2] == by_hand(p, model, PAGES[0], "Who?")
    assert long.text == p.answer(model, PAGES[0], "x" * 12, max_new_tokens=2)[0].text and not long.is_complete


def test_running_out_of_memory_names_the_ways_out(p, model, monkeypatch):
    def run_out(**_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(model, "generate", run_out)
    with pytest.raises(torch.OutOfMemoryError, match=r"--batch-size 1.*--dtype bfloat16"):
        p.answer(model, PAGES[0], "Who?")


def test_the_next_page_is_decoded_while_the_model_works(p, model, monkeypatch):
    decoded, decode = [threading.Event() for _ in PAGES], Page.decode
    waiting = iter(decoded)

    def noted(page):
        if threading.current_thread() is not threading.main_thread():
            next(waiting).set()
        return decode(page)

    ahead = []

    def look_ahead(*_):
        upcoming = decoded[len(ahead) + 1 :]
        ahead.append(all(event.wait(30) for event in upcoming[:1]) and not any(e.is_set() for e in upcoming[1:]))

    monkeypatch.setattr(Page, "decode", noted)
    with model.multi_modal_projector.register_forward_hook(look_ahead):
        p.answer(model, PAGES, "Who?", max_new_tokens=1)
    assert ahead == [True] * 3


def test_neither_dropout_nor_random_padding_changes_an_answer(p, model):
    expected = p.answer(model, PAGES, "Who?", max_new_tokens=3)
    training = lively_stub(p).train()
    for module in training.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.9
    assert tiny(random_padding=True).answer(training, PAGES, "Who?", max_new_tokens=3) == expected


def test_nan_logits_are_refused(p):
    model = lively_stub(p)
    model.multi_modal_projector.linear.bias.data.fill_(torch.nan)
    with pytest.raises(ValueError, match=r"logits are NaN in torch\.float32"):
        p.answer(model, PAGES[0], "Who?", max_new_tokens=1)
