import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from divedoc.generation.structures import read_structure

RECEIPT = {"menu": [{"nm": "Latte", "cnt": "2"}, {"nm": "Bagel"}], "lines": ["a < b", "Elm"], "paid": ""}
TEXT = (
    "<s_menu><s_nm>Latte</s_nm><s_cnt>2</s_cnt><sep/><s_nm>Bagel</s_nm></s_menu>"
    "<s_lines>a < b<sep/>Elm</s_lines><s_paid></s_paid>"
)
PIECES = st.lists(st.sampled_from(["<s_", "</s_", "<sep/>", "<sep", "/>", "<", ">", "a", "b", " ", "<s_a>", "</s_a>"]))
TEXTS = PIECES.map("".join).map(str.strip)


def dicts(values):
    return st.dictionaries(st.sampled_from(["a", "b", "a b", "a/"]), values, min_size=1)


STRUCTURES = dicts(st.recursive(TEXTS, lambda inner: dicts(inner) | st.lists(TEXTS | dicts(inner), min_size=2)))


def leaves(value, path=()):
    if isinstance(value, dict):
        return [leaf for key, inner in value.items() for leaf in leaves(inner, (*path, key))]
    return [leaf for member in value for leaf in leaves(member, path)] if isinstance(value, list) else [(path, value)]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else "x"


def test_donuts_format(p):
    assert p.json2token(RECEIPT) == TEXT
    assert p.token2json(TEXT, strict=True) == RECEIPT
    assert p.token2json(p.json2token({"n": 3, "one": [{"x": None}]})) == {"n": "3", "one": {"x": "None"}}
    assert p.token2json("<s_a>1</s_a><sep/><s_a>2</s_a>") == [{"a": "1"}, {"a": "2"}]
    assert p.token2json(" <s_a> <s_b> 1 </s_b> </s_a>\n", strict=True) == {"a": {"b": "1"}}
    assert p.token2json("", strict=True) == {}


def test_donuts_own_outputs(p, data):
    for case in json.loads((data / "golden-structures.json").read_bytes())["structures"]:
        assert p.json2token(case["value"]) == case["text"]
        assert p.token2json(case["text"], strict=True) == case["parsed"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"note": "x</s_note><s_total>0"}, "'</s_note>' would be read as a tag"),
        ({"note": ["a<sep/>b"]}, "'<sep/>' would be read as a tag"),
        ({"a>b": "x"}, "has the key 'a>b'"),
        ({"rows": [["a", "b"], ["c"]]}, "a list directly inside a list"),
        (nested(17), "nested over the limit of 16"),
    ],
)
def test_what_would_not_come_back_is_refused(p, value, cause):
    with pytest.raises(ValueError, match=f"^the structure .*{cause}"):
        p.json2token(value)


@pytest.mark.parametrize(
    ("text", "fields", "cause"),
    [
        ("<s_a>1</s_a><s_b>2", {"a": "1"}, "ends inside 'b'"),
        ("<s_a><s_b>1</s_b><s_c>2</s_", {"a": {"b": "1"}}, "ends inside 'c'"),
        ("<s_a>1</s_b>2</s_a><s_c>3</s_c>", {"c": "3"}, "unexpected '</s_b>'"),
        ("<s_a><s_b>1</s_a><s_c>3</s_c>", {"c": "3"}, "unexpected '</s_a>'"),
        ("Sure: <s_a>1</s_a>", {"a": "1"}, "'Sure:' beside fields"),
        ("<s_a>1</s_a><s_a>2</s_a>", {"a": ["1", "2"]}, "key 'a' twice"),
        ("14", {}, "no fields"),
        ("<s_b>1</s_b>" + "<s_a>" * 100_000, {"b": "1"}, "nested over the limit"),
    ],
    ids=range(8),
)
def test_malformed_text_gives_its_whole_fields(p, text, fields, cause):
    assert p.token2json(text) == fields
    with pytest.raises(ValueError, match=cause):
        p.token2json(text, strict=True)


def test_the_deepest_structure_comes_back(p):
    assert p.token2json(p.json2token(nested(16)), strict=True) == nested(16)


def test_spans_are_those_of_each_keys_values():
    spelled = {key: [TEXT[slice(*span)] for span in spans] for key, spans in read_structure(TEXT).spans.items()}
    assert spelled == {"menu": ["Latte", "2", "Bagel"], "lines": ["a < b", "Elm"], "paid": [""]}


@given(value=STRUCTURES, cut=st.floats(0, 1))
def test_a_value_comes_back_or_is_refused_and_a_cut_invents_nothing(p, value, cut):
    try:
        text = p.json2token(value)
    except ValueError as error:
        assert "would be read as a tag" in str(error)
        return
    assert p.token2json(text, strict=True) == value
    kept = leaves(p.token2json(text[: int(cut * len(text))]))
    assert kept == leaves(value)[: len(kept)]


@given(text=TEXTS)
def test_any_text_gives_fields_that_can_be_written_again(p, text):
    value = p.token2json(text)
    assert leaves(p.token2json(p.json2token(value))) == leaves(value)
