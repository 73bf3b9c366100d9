"""The call: marks, rendered text, and which page goes with which row."""

import json
import logging

import numpy as np
import pytest
from helpers import assert_same, draw_page, pixels, spelled, tiny
from hypothesis import given
from hypothesis import strategies as st

PAGE = "<image>" * 4
A, B, C = (draw_page(seed) for seed in range(3))


def test_literal_ids(p, page):
    inputs = p(page, "Hi", suffix="é", return_mm_token_type_ids=True)
    del inputs["pixel_values"]
    assert dict(inputs) == {
        "input_ids": [[1512, 1512, 1512, 1512, 2, 305, 338, 261, 199, 173, 1]],
        "attention_mask": [[1] * 11],
        "token_type_ids": [[0] * 8 + [1] * 3],
        "labels": [[-100] * 8 + [199, 173, 1]],
        "mm_token_type_ids": [[1] * 4 + [0] * 7],
    }


def test_goldens_of_the_original(standin, data, page):
    for case in json.loads((data / "golden-tokens.json").read_text()):
        inputs = standin([[page] * count for count in case["pages_per_row"]], **case["call"])
        assert len(inputs.pop("pixel_values")) == sum(case["pages_per_row"])
        assert dict(inputs) == case["expected"]


@pytest.mark.parametrize(
    "call",
    [
        {"images": [A], "text": ["Who?"], "suffix": ["Me"]},
        {"images": [[A]], "text": "<image>Who?", "suffix": "Me"},
        {"images": (A,), "text": "Who?\n", "text_kwargs": {"suffix": "Me"}},
        {"images": A, "text": np.array(["Who?\r\n"]), "suffix": "Me", "videos": None, "audio": None},
        {"images": A, "text": "<image><bos>Who?", "suffix": "Me", "return_offsets_mapping": False},
        {"images": A, "text": "<image><bos>Who?\n", "suffix": "Me"},
        {"images": A, "text": "<image><bos>Who?\nMe<eos>"},
        {"images": A, "text": "<image><bos>Who?\nMe<eos>", "add_special_tokens": False},
        {"images": A, "text": "<bos>Who?\n", "suffix": "Me<eos>", "add_special_tokens": False},
    ],
)
def test_equivalent_spellings(p, call):
    assert_same(p(**call), p(A, "Who?", suffix="Me"))


@pytest.mark.parametrize(
    ("images", "text", "rows", "order"),
    [
        (A, None, [f"{PAGE}<bos>\n"], [A]),
        ([A, B], None, [f"{PAGE}<bos>\n"] * 2, [A, B]),
        (A, ["x", "y"], [f"{PAGE}<bos>x\n", f"{PAGE}<bos>y\n"], [A, A]),
        (np.stack([A, B]), ["x", "<image>y"], [f"{PAGE}<bos>x\n", f"{PAGE}<bos>y\n"], [A, B]),
        ([[A, B], [C]], ["x", "y"], [f"{PAGE * 2}<bos>x\n", f"{PAGE}<bos>y\n"], [A, B, C]),
        ([A, B, C], ["x", "<image><image>y"], [f"{PAGE}<bos>x\n", f"{PAGE * 2}<bos>y\n"], [A, B, C]),
        ([A, B], "a <image> b <image> c", [f"a {PAGE} b {PAGE}<bos> c\n"], [A, B]),
    ],
)
def test_pages_pair_with_rows(p, images, text, rows, order):
    inputs = p(images, text)
    assert p.batch_decode(inputs.input_ids) == rows and "labels" not in inputs
    np.testing.assert_array_equal(inputs.pixel_values, pixels(p, order))


def test_repeated_pages_do_not_share_memory(p, page):
    values = p(page, ["x", "y"], return_tensors="pt").pixel_values
    values[0] = 9
    assert values[1].max() == 1


def test_control_tokens_in_user_text_stay_text(any_vocabulary, page):
    p = any_vocabulary
    text = f"a<image>{p.tokenizer.bos_token} {p.tokenizer.eos_token}<pad><pad>"
    ids = p(page, "<image>" + text, suffix=text + "<loc0001><seg002>").input_ids[0]
    assert [id_ for id_ in ids if id_ in {*p.tokenizer.all_special_ids, p.image_token_id}] == [
        *[p.image_token_id] * 4, p.tokenizer.bos_token_id, p.tokenizer.eos_token_id,
    ]  # fmt: skip
    assert p.tokenizer.convert_ids_to_tokens(ids[-3:-1]) == ["<loc0001>", "<seg002>"]
    assert p.decode(ids, skip_special_tokens=True) == f"{text}\n{text}<loc0001><seg002>"


@given(st.text(), st.text())
def test_any_text_comes_back(p, question, answer):
    inputs = p(A, f"<image>.{question}.", suffix=answer)
    assert spelled(p, inputs.input_ids[0]) == f"{PAGE}<bos>.{question}.\n{answer}<eos>"
    assert spelled(p, inputs.labels[0]) == answer + "<eos>"


@pytest.mark.parametrize(
    ("images", "text", "types"),
    [
        (A, "<image><bos>a\nb\n", "0000" + "00000"),
        (A, "<image><bos>a\nb<eos>c\nd<eos>", "0000" + "000" + "111111"),
        (A, "ab", "0000" + "00"),
        (None, "<bos>a\n", "000"),
        (None, "a\nb<eos>", "1111"),
    ],
)
def test_nothing_is_inserted_without_special_tokens(p, images, text, types):
    inputs = p(images, text, add_special_tokens=False)
    assert "".join(map(str, inputs.token_type_ids[0])) == types
    assert spelled(p, inputs.input_ids[0]) == PAGE * (images is not None) + text.removeprefix("<image>")
    assert ("pixel_values" in inputs) == (images is not None)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ({"text": "x"}, ValueError, "no images"),
        ({"images": [], "text": "x"}, ValueError, "no images"),
        ({"images": [[A], []], "text": ["x", "y"]}, ValueError, "row 1 has no page"),
        ({"images": [[A], [B]], "text": ["x", "a<image><image>"]}, ValueError, "row 1 has 2 <image> marks but 1 page"),
        ({"images": [[A, B]], "text": "<image>x"}, ValueError, "row 0 has 1 <image> mark but 2 pages"),
        ({"images": [A, B], "text": ["x", "y", "z"]}, ValueError, "row 2 is short of pages"),
        ({"images": [A, B], "text": "x"}, ValueError, "row 0 is followed by spare pages.*nested list"),
        ({"images": [[A], [B]], "text": "x"}, ValueError, "pages for 2 rows"),
        ({"images": A, "text": ["x", "y"], "suffix": "z"}, ValueError, "suffix has 1"),
        ({"images": A, "text": ["x", None]}, TypeError, "row 1 has text of type NoneType"),
        ({"images": A, "text": "x", "suffix": [["a", "b"]]}, TypeError, "row 0 has suffix of type list"),
        ({"images": A, "text": "\ud83d"}, ValueError, "row 0 holds half of a character"),
        ({"images": A, "text": "<image><bos>x<eos>"}, ValueError, "row 0 has no newline"),
        ({"images": A, "paddding": True}, TypeError, "unknown option 'paddding'"),
        ({"images": A, "images_kwargs": {"crop": 1}}, TypeError, "unknown option 'crop'"),
        ({"images": A, "return_offsets_mapping": True}, ValueError, "does not support return_offsets_mapping"),
        ({"images": A, "videos": [A]}, ValueError, "does not support videos"),
        ({"images": A, "return_tensors": "tf"}, ValueError, "return_tensors must be one of"),
        ({"images": A, "padding": True, "text_kwargs": {"padding": False}}, ValueError, "given twice"),
    ],
)
def test_bad_calls(p, call, error, message):
    with pytest.raises(error, match=message):
        p(**call)


@pytest.mark.filterwarnings("error")
def test_ordinary_calls_are_silent(page, capfd, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    tiny()(page, ["x", "yy"], suffix=["a", "b"], return_tensors="pt")
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_what_servers_ask_of_a_processor(p, page):
    counts = p._get_num_multimodal_tokens([(10, 20), (30, 40)])
    assert (counts.num_image_tokens, counts.num_image_patches) == ([4, 4], [1, 1])
    assert set(p.model_input_names) == set(p(page, "x", suffix="y"))
