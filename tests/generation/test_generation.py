import numpy as np
import pytest
import torch
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st


def ids(p, text):
    return p.tokenizer(text, add_special_tokens=False).input_ids


def generated(p, inputs, *texts):
    """What generate would return had it written these texts."""
    new = [ids(p, text) for text in texts]
    new = [row + [p.tokenizer.pad_token_id] * (max(map(len, new)) - len(row)) for row in new]
    prompts = inputs.input_ids.repeat_interleave(len(texts) // len(inputs.input_ids), 0)
    return torch.cat([prompts, torch.tensor(new)], 1)


@pytest.mark.parametrize("stop", ["END", "𓀀𓀁", "a long stop " * 9 + "!", "<loc0003>"])
def test_a_row_stops_on_the_token_that_completes_the_stop(any_vocabulary, page, stop):
    p = any_vocabulary
    inputs = p(page, stop, return_tensors="pt")
    criteria, sequence = p.stopping_criteria(stop, inputs), generated(p, inputs, f"𓀂{stop}\nmore")
    start, end = inputs.input_ids.shape[1], inputs.input_ids.shape[1] + len(ids(p, f"𓀂{stop}"))
    for _ in range(2):
        steps = range(start + 1, sequence.shape[1] + 1)
        assert [bool(criteria(sequence[:, :n], None)) for n in steps] == [n >= end for n in steps]
    assert p.decode_answers(sequence, inputs, stop) == ["𓀂"]


def test_stops_are_per_row_and_never_reach_into_the_prompt(p, page):
    inputs = p(page, ["x", "y"], return_tensors="pt")
    criteria = p.stopping_criteria(["\na", ids(p, "\nb"), ids(p, "cd")], inputs)
    sequences = generated(p, inputs, "ab", "cd", "bc", "\na")
    assert criteria(sequences, None).tolist() == [False, True, False, True]
    assert criteria(sequences.flip(0), None).tolist() == [True, False, True, False]


@pytest.mark.parametrize(("stops", "error"), [("", ValueError), (["a", []], ValueError), ([5, 6], TypeError)])
def test_bad_stops(p, page, stops, error):
    with pytest.raises(error, match="stop"):
        p.stopping_criteria(stops, p(page))


def test_answers_are_the_new_text_up_to_a_stop(p, page):
    inputs = p(page, ["Who?", "And where?"], return_tensors="pt")
    sequences = generated(p, inputs, "Me<eos>junk", "<loc0001><seg002> é", "a.b;c", "a;b.c")
    assert p.decode_answers(sequences, inputs, [ids(p, "."), ";"]) == ["Me", "<loc0001><seg002> é", "a", "a"]
    assert p.decode_answers(generated(p, inputs, "合计", "合计")[:, :-1], inputs) == ["合\ufffd"] * 2
    with pytest.raises(ValueError, match="row 0 does not begin with its prompt"):
        p.decode_answers(sequences[:, 3:], inputs)


@pytest.mark.parametrize("marked", ["I12", "12I", "1II2", "12", ""])
@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_expanding_marks(p, marked, kind):
    def numbers(text, mark):
        return [mark if character == "I" else int(character) for character in text]

    short, wide = kind(numbers(marked, p.image_token_id)), marked.replace("I", "IIII")
    input_ids, labels = p.expand_image_tokens(short, short)
    assert type(input_ids) is type(short)
    assert (list(input_ids), list(labels)) == (numbers(wide, p.image_token_id), numbers(wide, -100))


def test_expanding_a_batch(p):
    mark = p.image_token_id
    assert p.expand_image_tokens([[mark, 5], [6]]) == ([[mark] * 4 + [5], [6]], None)
    with pytest.raises(ValueError, match="differ in shape"):
        p.expand_image_tokens([mark, 5], [5])
    with pytest.raises(ValueError, match="one mark a page"):
        p.expand_image_tokens([mark] * 4096)


@pytest.mark.parametrize(
    ("text", "keys", "regex", "fields"),
    [
        ("A:1A:B:2", ["A:", "A:B:"], False, [("A:", "1"), ("A:B:", "2")]),
        ("x a.b", ["."], False, [("", "x a"), (".", "b")]),
        ("text", [], False, [("", "text")]),
        ("", ["a"], False, []),
        ("Q1: a\nq22: b", [r"(?i)(q)(\d+):"], True, [("Q1:", " a\n"), ("q22:", " b")]),
        ("1aa2bb", [r"(a)\1", r"(b)\1", "z*"], True, [("", "1"), ("aa", "2"), ("bb", "")]),
    ],
)
def test_splitting_fields(p, text, keys, regex, fields):
    assert p.split_fields(text, keys, regex) == fields


@given(st.text("ab.("), st.lists(st.text("ab.(", min_size=1, max_size=3)))
def test_fields_lose_nothing(p, text, keys):
    fields = p.split_fields(text, keys)
    assert "".join(key + content for key, content in fields) == text
    assert not any(key in content for key in keys for _, content in fields)


def test_decoding_skips_ignored_labels(p, page):
    labels = p(page, ["a", "b"], suffix=["Me", "You"], return_tensors="pt").labels
    for kind in labels, labels.numpy(), labels.tolist():
        assert p.batch_decode(kind) == ["Me<eos>", "You<eos>"] and p.decode(kind[0], skip_special_tokens=True) == "Me"
    assert p.decode(-100) == "" and p.decode(labels[0, -1]) == "<eos>"


def test_added_special_tokens_can_be_kept(page):
    p = tiny()
    p.tokenizer.add_tokens(["<sep/>"], special_tokens=True)
    inputs = p(page, "q", return_tensors="pt")
    sequences = generated(p, inputs, "7<sep/>9<eos><pad>")
    assert p.decode_answers(sequences, inputs) == ["79"]
    assert p.decode_answers(sequences, inputs, skip_special_tokens=False) == ["7<sep/>9"]
