from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from divedoc import Region, embedded_processor
from divedoc.base.settings import VARIANTS

SIZE = (1023, 2046)
BOX = "<loc0010><loc0020><loc0030><loc0040>"
SEG = "".join(f"<seg{code:03}>" for code in range(16))
FRACTIONS = st.tuples(st.floats(0, 0.6), st.floats(0, 0.6), st.floats(0.1, 0.4), st.floats(0.1, 0.4))


def box_on(size, fractions):
    x, y, width, height = fractions
    return tuple(round(value * edge) for value, edge in zip((x, y, x + width, y + height), size * 2, strict=True))


def test_literal_text(p):
    regions = [Region((20, 20, 40, 60), "sum", tuple(range(16))), {"box": (-5, 0, 9999, 2046)}]
    assert p.encode_regions(regions, SIZE) == f"{BOX}{SEG} sum ; <loc0000><loc0000><loc1023><loc1023>"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (BOX, [("", None)]),
        (f"It is {BOX} $3.50<eos><pad>", [("$3.50", None)]),
        (f"{BOX} {SEG} a ; {BOX}{SEG} ; {BOX} b; c", [("a", tuple(range(16))), ("", tuple(range(16))), ("b; c", None)]),
        (f"{BOX} a; ; {BOX} 1 < 2", [("a;", None), ("1 < 2", None)]),
        (f"{BOX}<loc0050> five ; {BOX} good", [("good", None)]),
        (f"{BOX}{SEG[8:]} fifteen", []),
        (f"{BOX}{SEG}<seg001> seventeen", []),
        ("<loc0010><loc0020><loc0030> three", []),
        ("<loc0030><loc0020><loc0010><loc0040> inverted", []),
        ("<loc0010><loc0020><loc0030><loc1024> beyond", []),
    ],
)
def test_decoding(p, text, found):
    regions = p.decode_regions(text, SIZE)
    assert [(region.label, region.seg) for region in regions] == found
    assert all(region.box == pytest.approx((20, 20, 40, 60)) for region in regions)


@pytest.mark.parametrize(
    "region",
    [
        {"box": (5, 0, 1, 1)},
        {"box": (0, 0, 1)},
        {"box": (0, 0, np.nan, 1)},
        {"box": (0, 0, 9, 9), "seg": [1]},
        Region((0, 0, 9, 9), BOX),
    ],
)
def test_bad_regions(p, region):
    with pytest.raises(ValueError, match="on region 0"):
        p.encode_regions([region], SIZE)


@pytest.fixture(scope="module", params=VARIANTS)
def on_canvas(request):
    processor = embedded_processor(size=VARIANTS[request.param])
    processor.region_frame = "canvas"
    return processor


@settings(max_examples=12)
@given(st.tuples(st.integers(300, 2500), st.integers(300, 2500)), FRACTIONS, st.booleans())
def test_canvas_boxes_are_where_the_pixels_are(on_canvas, size, fractions, align):
    on_canvas.image_processor.do_align_long_axis = align
    page, box = Image.new("L", size), box_on(size, fractions)
    page.paste(255, box)
    lit = on_canvas(page, return_tensors="np").pixel_values[0, 0] > 0
    rows, columns = np.flatnonzero(lit.any(1)), np.flatnonzero(lit.any(0))
    seen = np.array([rows[0], columns[0], rows[-1] + 1, columns[-1] + 1]) / (lit.shape * 2) * 1023
    text = on_canvas.encode_regions([Region(box)], size)
    assert [int(text[start + 4 : start + 8]) for start in range(0, 36, 9)] == pytest.approx(seen, abs=1)
    assert on_canvas.decode_regions(text, size)[0].box == pytest.approx(box, abs=max(size) / 1023)


@given(st.tuples(st.integers(50, 5000), st.integers(50, 5000)), FRACTIONS)
def test_page_boxes_agree_with_supervision(p, size, fractions):
    supervision = pytest.importorskip("supervision")
    box = box_on(size, fractions)
    text = p.encode_regions([Region(box, "total")], size)
    theirs = supervision.Detections.from_vlm(supervision.VLM.PALIGEMMA, text, resolution_wh=size).xyxy[0]
    ours, one_bin = np.array(p.decode_regions(text, size)[0].box), np.array(size * 2) / 1023
    assert (abs(theirs - ours) <= one_bin).all() and (abs(ours - box) <= one_bin).all()


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.float16, np.float32, Decimal, Fraction, torch.tensor])
def test_boxes_of_any_numeric_type_give_the_same_tokens(p, kind):
    for edge in range(101, 250, 3):
        box, size = (3, 100, edge, 250), (251, 253)
        expected = p.encode_regions([{"box": box}], size)
        assert p.encode_regions([{"box": tuple(map(kind, box))}], tuple(map(kind, size))) == expected


@pytest.mark.parametrize("text", [BOX, f"{BOX}{SEG} total"], ids=["no label", "seg"])
def test_what_supervision_does_not_read(text):
    """docs/regions.md says so."""
    supervision = pytest.importorskip("supervision")
    assert len(supervision.Detections.from_vlm(supervision.VLM.PALIGEMMA, text, resolution_wh=SIZE)) == 0
