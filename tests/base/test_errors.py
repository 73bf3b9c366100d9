import pytest
from helpers import tiny

from divedoc.base.errors import BadValue, naming


def test_only_input_errors_get_a_subject():
    with pytest.raises(ValueError, match=r"^row 2: scan\.png is empty$"), naming("row 2"), naming("scan.png"):
        raise BadValue("is empty")
    with pytest.raises(TypeError, match=r"^'int' object is not iterable$"), naming("row 2"):
        list(7)


def test_a_row_that_is_no_list_of_words(p):
    with pytest.raises(TypeError, match=r"^row 1 has words of type int; pass a list"):
        p.encode_words([["a"], 7])


def test_a_page_that_misses_the_canvas_is_named():
    processor = tiny(do_thumbnail=False)
    processor.region_frame = "canvas"
    with pytest.raises(ValueError, match=r"^a page of 90x120 comes to 64x85 pixels"):
        processor.encode_regions([], (90, 120))
