import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from divedoc import anls, field_f1


@pytest.mark.parametrize(
    ("prediction", "answers", "score"),
    [
        (" Annual\t REPORT ", ["annual report"], 1),
        ("795", ["x", "794", "$794"], 2 / 3),
        ("ab", ["ax"], 0.5),
        ("abc", ["axy"], 0),
        (" 15", ["19"], 2 / 3),
        ("15", ["19  "], 3 / 4),
        ("ß", ["s"], 0.5),
        ("", [""], 1),
        ("794", "794", 1),
    ],
)
def test_scores(prediction, answers, score):
    assert anls([prediction, "a"], [answers, ["b"]]) == pytest.approx(score / 2)


@given(st.text("aAß b", max_size=6), st.lists(st.text("aAß b", max_size=6), min_size=1, max_size=3))
def test_the_anls_package_differs_only_at_the_tie_and_in_spare_spaces(prediction, answers):
    prediction, *answers = (" ".join(text.split()) for text in (prediction, *answers))
    theirs, ours = pytest.importorskip("anls").anls_score(prediction, answers), anls([prediction], [answers])
    assert theirs == (0 if ours == 0.5 else pytest.approx(ours))


@pytest.mark.parametrize(
    ("predictions", "answers", "message"),
    [
        (["a"], [], "1 prediction and answers for 0"),
        (["a"], [[]], "row 0 has no right answer"),
        (["7"], [[7]], "row 0 has 7"),
    ],
)
def test_bad_input(predictions, answers, message):
    with pytest.raises((TypeError, ValueError), match=message):
        anls(predictions, answers)


@pytest.mark.parametrize(
    ("predictions", "truths", "score"),
    [
        ([{"a": ["x", "y"], "b": ""}], [{"a": [" y", "x"], "c": None}], 1),
        ([{"a": ["x", "x"]}], [{"a": "x"}], 2 / 3),
        ([{"a": {"b": "x"}}], [{"b": "x"}], 0),
        ([{"a": "X"}], [{"a": "x"}], 0),
        ([{"a": {"b": "0"}}], [{"a": [{"b": 0}]}], 1),
        ([{"a": "x"}, {}], [{"a": "x"}, {"a": "x", "b": "y", "c": "z"}], 0.4),
        ([{"a": "x"}, {"a": "y"}], [{"a": "y"}, {"a": "x"}], 0),
        ([{}], [{}], 1),
    ],
)
def test_field_f1(predictions, truths, score):
    assert field_f1(predictions, truths) == pytest.approx(score)


def test_field_f1_equals_donuts(data):
    for case in json.loads((data / "golden-structures.json").read_bytes())["scores"]:
        assert field_f1(case["predictions"], case["truths"]) == pytest.approx(case["field_f1"], abs=1e-12)


@pytest.mark.parametrize(
    ("predictions", "truths", "message"),
    [
        ({"a": "x"}, {"a": "x"}, "two lists"),
        ([{}], [], "1 prediction and answers for 0"),
        (["<s_a>x</s_a>"], [{}], "row 0 has .* parse text with token2json"),
    ],
)
def test_field_f1_refuses(predictions, truths, message):
    with pytest.raises((TypeError, ValueError), match=message):
        field_f1(predictions, truths)
