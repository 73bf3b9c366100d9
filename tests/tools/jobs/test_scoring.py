import pytest
from hypothesis import given
from hypothesis import strategies as st

from divedoc import anls


@pytest.mark.parametrize(
    ("prediction", "answers", "score"),
    [
        (" Annual\t REPORT ", ["annual report"], 1),
        ("795", ["x", "794", "$794"], 2 / 3),
        ("ab", ["ax"], 0.5),
        ("abc", ["axy"], 0),
        ("", [""], 1),
        ("794", "794", 1),
    ],
)
def test_scores(prediction, answers, score):
    assert anls([prediction, "a"], [answers, ["b"]]) == pytest.approx(score / 2)


@given(st.text("aAß b", max_size=6), st.lists(st.text("aAß b", max_size=6), min_size=1, max_size=3))
def test_the_anls_package_differs_only_at_the_tie(prediction, answers):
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
