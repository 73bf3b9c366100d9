"""Padding and truncation."""

import pytest
import torch
from helpers import spelled, tiny

PAGE = "<image>" * 4


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding(p, page, side):
    inputs = p(page, ["a", "abc"], suffix=["x", "x"], padding=True, padding_side=side)

    def padded(values, blank):
        return [blank] * 2 + values if side == "left" else values + [blank] * 2

    alone = p(page, "a", suffix="x")
    for name, blank in {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0, "labels": -100}.items():
        assert inputs[name][0] == padded(alone[name][0], blank)


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ({}, [7, 9]),
        ({"return_tensors": "np"}, [9, 9]),
        ({"padding": "longest", "pad_to_multiple_of": 8}, [16, 16]),
        ({"padding": "max_length", "max_length": 11}, [11, 11]),
        ({"max_length": 8}, [7, 8]),
        ({"truncation": True}, [7, 9]),
    ],
)
def test_lengths(p, page, options, lengths):
    assert list(map(len, p(page, ["a", "abc"], **options).input_ids)) == lengths


def test_tensors_are_int64_and_padded_on_the_left(p, page):
    inputs = p(page, ["a", "ab"], suffix=["x", "y"], return_tensors="pt", return_attention_mask=False)
    assert {name: value.dtype for name, value in inputs.items()} == dict.fromkeys(
        ["input_ids", "token_type_ids", "labels"], torch.int64
    ) | {"pixel_values": torch.float32}
    assert inputs.input_ids[0, 0] == 0


@pytest.mark.parametrize(
    ("truncation", "max_length", "kept"),
    [
        (True, 15, "abcde\nxyz"),
        (True, 11, "ab\nxy"),
        (True, 7, "\n"),
        ("only_first", 11, "a\nxyz"),
        ("only_second", 14, "abcdef\nx"),
    ],
)
def test_truncation_cuts_only_text(p, page, truncation, max_length, kept):
    inputs = p(page, "abcdef", suffix="xyz", truncation=truncation, max_length=max_length)
    assert spelled(p, inputs.input_ids[0]) == f"{PAGE}<bos>{kept}<eos>"
    assert spelled(p, inputs.labels[0]) == kept.partition("\n")[2] + "<eos>"


def test_truncation_follows_the_tokenizer_s_side(page):
    processor = tiny()
    processor.tokenizer.truncation_side = "left"
    assert spelled(processor, processor(page, "abcdef", max_length=8).input_ids[0]) == f"{PAGE}<bos>ef\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truncation": True, "max_length": 6}, "row 0 needs max_length of at least 7"),
        ({"padding": "max_length", "max_length": 8}, "row 0 has 11 tokens, over max_length=8"),
        ({"padding": "max_length"}, "needs max_length"),
        ({"max_length": 10, "pad_to_multiple_of": 8}, "not a multiple"),
        ({"padding_side": "up"}, "padding_side must be"),
    ],
)
def test_lengths_that_cannot_be_met(p, page, options, message):
    with pytest.raises(ValueError, match=message):
        p(page, "abc", suffix="x", **options)
