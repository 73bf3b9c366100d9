import base64

import numpy as np
import pytest
from helpers import assert_same, assistant, draw_page, pixels, saved, spelled, user
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import TemplateError

PAGE = "<image>" * 4
A, B = draw_page(0), draw_page(9)
CHAT = [user("Who?", A), assistant("Me"), user("When?"), assistant("Now")]
ENCODED = base64.b64encode(saved(A, "PNG")).decode()


def encode(p, chat, **options):
    return p.apply_chat_template(chat, tokenize=True, return_dict=True, **options)


def jinja(p, chat, **options):
    return p.tokenizer.apply_chat_template(chat, chat_template=p.chat_template, **{"tokenize": False} | options)


def test_one_turn_equals_the_plain_call(any_vocabulary):
    p = any_vocabulary
    assert_same(encode(p, CHAT[:2]), p(A, "Who?", suffix="Me"))
    assert_same(encode(p, CHAT[:1], add_generation_prompt=True), p(A, "Who?"))
    assert_same(p(A, p.apply_chat_template(CHAT)), encode(p, CHAT))
    assert p.apply_chat_template(CHAT, tokenize=True) == encode(p, CHAT).input_ids


def test_later_questions_are_causal_and_not_learned(p):
    inputs = encode(p, CHAT, return_assistant_tokens_mask=True)
    assert spelled(p, inputs.input_ids[0]) == f"{PAGE}<bos>Who?\nMe<eos>When?\nNow<eos>"
    assert inputs.token_type_ids == [[0] * 10 + [1] * 13]
    assert inputs.assistant_masks == [[0] * 10 + [1] * 3 + [0] * 6 + [1] * 4]
    assert spelled(p, inputs.labels[0]) == "Me<eos>Now<eos>"


def test_a_batch_with_a_text_only_row(p):
    inputs = encode(
        p,
        [CHAT, [user("Hi"), assistant("Ho")], [user("Both?", B, A)]],
        return_assistant_tokens_mask=True,
        return_tensors="np",
    )
    assert [spelled(p, row[mask == 1]) for row, mask in zip(inputs.input_ids, inputs.assistant_masks, strict=True)] == [
        "Me<eos>Now<eos>", "Ho<eos>", "",
    ]  # fmt: skip
    np.testing.assert_array_equal(inputs.pixel_values, pixels(p, [A, B, A]))


@pytest.mark.parametrize(
    ("part", "images"),
    [
        ({"type": "image", "base64": ENCODED}, None),
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}, None),
        ({"type": "image", "image": A, "text": None}, None),
        ({"type": "image"}, [A]),
    ],
)
def test_ways_to_give_a_page(p, part, images):
    chat = [{"role": "user", "content": [{"type": "text", "text": "Who?"}, part]}]
    assert_same(encode(p, chat, images=images), p(A, "Who?"))


def test_prompts_for_generation_have_no_labels(p):
    assert "labels" not in encode(p, CHAT[:3], add_generation_prompt=True)
    inputs = encode(p, CHAT, continue_final_message=True)
    assert spelled(p, inputs.input_ids[0]).endswith("When?\nNow") and "labels" not in inputs


TEXTS = st.lists(
    st.sampled_from(["a", " ", "\n", "\r\n", "é", "<image>", "<eos>", "<bos>", "<loc0001>", "{{x}}"]), max_size=3
).map("".join)


@given(st.lists(TEXTS, min_size=1, max_size=4), st.integers(0, 2))
def test_text_and_jinja_agree_with_the_python_path_or_are_refused(p, texts, pages):
    chat = [assistant(text) if n % 2 else user(text, *[A] * (0 if n else pages)) for n, text in enumerate(texts)]
    direct = encode(p, chat)
    assert spelled(p, direct.input_ids[0]) == PAGE * pages + jinja(p, chat).removeprefix("<image>" * pages)
    assert direct.input_ids[0].count(1) == len(texts) // 2 and direct.input_ids[0].count(2) == 1
    try:
        text = p.apply_chat_template(chat)
    except ValueError as error:
        assert "tokenize=True" in str(error)
        assert any(sign in "".join(texts) for sign in ("<eos>", "<bos>", "\n"))
    else:
        assert text == jinja(p, chat)
        assert_same(p([[A] * pages], text, add_special_tokens=False), direct)


def test_the_template_marks_the_answers(p):
    marked = jinja(p, CHAT, tokenize=True, return_dict=True, return_assistant_tokens_mask=True)
    assert spelled(p, np.array(marked["input_ids"])[np.array(marked["assistant_masks"]) == 1]) == "Me<eos>Now<eos>"


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ([{"role": "system", "content": "Be brief"}, *CHAT], "system message"),
        ([*CHAT[:2], user("And this?", B)], "a page in message 2"),
        ([CHAT[0], CHAT[2]], "'assistant' should speak"),
    ],
)
def test_what_has_no_safe_form_is_refused(p, chat, message):
    with pytest.raises(ValueError, match=f"row 1 .*{message}"):
        encode(p, [CHAT, chat])
    with pytest.raises(TemplateError):
        jinja(p, chat)


def test_unsupported_parts_and_options(p):
    with pytest.raises(ValueError, match="row 0 has a part with 'type', 'video'"):
        encode(p, [{"role": "user", "content": [{"type": "video", "video": "a.mp4"}]}])
    with pytest.raises(ValueError, match="1 image placeholder but 0 pages"):
        encode(p, [{"role": "user", "content": [{"type": "image"}]}])
    with pytest.raises(ValueError, match="does not support tools"):
        encode(p, CHAT, tools=[{"name": "search"}])


def test_a_custom_template(p):
    template = p.chat_template.replace("+ bos_token", "+ bos_token + 'answer en '")
    assert_same(encode(p, CHAT[:2], chat_template=template), p(A, "answer en Who?", suffix="Me"))
    with pytest.raises(ValueError, match="spells <eos>"):
        encode(p, [user("<eos>", A)], chat_template=template)
