"""Which PDF pages are rendered in halves, and that no pixel shows it."""

import random
import zlib
from functools import partial
from unittest.mock import Mock

import numpy as np
import pypdfium2
import pytest
from helpers import draw_page, pdf_stream, saved, write_pdf

from divedoc.pages.pdf import scans
from divedoc.pages.pdf.pdfium import PdfHandle
from divedoc.pages.pdf.rendering import open_sheet
from divedoc.sources.source_file import File

CANVAS = 200, 200
SCAN = b"q 300 0 0 200 0 0 cm/I Do Q "
HIDDEN = b"BT 3 Tr/H 24 Tf (Invoice) Tj ET "
SPACES = {b"/DeviceGray": 1, b"/DeviceRGB": 3, b"/DeviceCMYK": 4, b"[/Indexed/DeviceRGB 1<102030f0e0d0>]": 1}

memory = partial(np.full, fill_value=7, dtype=np.uint8)


def image(size, keys, content):
    return pdf_stream(content, b"/Subtype/Image/Width %d/Height %d%s" % (*size, keys))


def noise(size=(120, 90), space=b"/DeviceGray", bits=8, keys=b""):
    content = random.Random(0).randbytes(size[1] * -(-size[0] * SPACES[space] * bits // 8))
    keys += b"/ColorSpace%s/BitsPerComponent %d/Filter/FlateDecode" % (space, bits)
    return image(size, keys, zlib.compress(content, 1))


def pdf_with(content=SCAN, picture=None, page=b"", seventh=b"null"):
    """/I is the picture, /X is object 7, and /G makes things half transparent."""
    keys = b"/Contents 5 0 R/Resources<<FONTS/XObject<</I 6 0 R/X 7 0 R>>/ExtGState<</G<</ca 0.5>>>>>>"
    return write_pdf(page=keys + page, more=[pdf_stream(content), picture or noise(), seventh])


def form(content):
    return pdf_stream(content, b"/Subtype/Form/BBox[0 0 300 200]/Resources<<FONTS>>")


def is_plain_scan(content):
    with open_sheet(PdfHandle(File(content), None), 0, CANVAS) as sheet:
        return scans.is_plain_scan(sheet, File(content))


def halves(content, canvas=CANVAS, error=0):
    """With the other half from a document of its own, as a helper has. Only if that is rows off is the whole made."""

    def elsewhere(shift, meanwhile):
        meanwhile()
        with open_sheet(PdfHandle(File(content), None), 0, canvas) as sheet:
            moved = memory((sheet.height, sheet.width, 4))
            sheet.render(moved, shift + error)
            return moved

    with open_sheet(PdfHandle(File(content), None), 0, canvas) as sheet:
        assert scans.is_plain_scan(sheet, File(content))
        watched = Mock(wraps=sheet, width=sheet.width, height=sheet.height)
        pixels = scans.render_halves(watched, memory, elsewhere)
    assert watched.render.call_count == (2 if error else 1)
    return pixels


@pytest.fixture(autouse=True)
def small_scans(monkeypatch):
    monkeypatch.setattr(scans, "SMALLEST_SCAN", 1000)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_the_halves_make_the_page_that_pypdfium2_renders(rotation):
    chance = random.Random(rotation)
    for _ in range(40):
        edge, size = chance.choice([64, 100, 128]), (chance.randint(33, 500), chance.randint(33, 500))
        points = tuple(b"%.3f" % chance.uniform(400, 800) for _ in "xy")
        jpeg = b"/ColorSpace/DeviceRGB/BitsPerComponent 8/Filter/DCTDecode", saved(draw_page(0, size), "JPEG")
        flate = chance.choice(list(SPACES)), chance.choice([1, 4, 8]), chance.choice([b"", b"/Interpolate true"])
        picture = image(size, *jpeg) if chance.random() < 0.3 else noise(size, *flate)
        page = b"/MediaBox[0 0 %s %s]/Rotate %d" % (*points, rotation)
        content = pdf_with(b"%s 0 0 %s 0 0 cm/I Do" % points, picture, page)
        whole = pypdfium2.PdfDocument(content)[0]
        expected = whole.render(edge / min(whole.get_size()) * (1 - 1e-9), prefer_bgrx=True).to_numpy()
        np.testing.assert_array_equal(halves(content, (edge, edge))[..., :3], expected[..., :3])


def test_halves_that_disagree_are_not_used():
    np.testing.assert_array_equal(halves(pdf_with(), error=1), halves(pdf_with()))


@pytest.mark.parametrize("content", [SCAN + HIDDEN, b"/X Do " + SCAN, b"0 0 300 200 re W n " + SCAN])
def test_what_does_not_show_is_no_obstacle(content):
    np.testing.assert_array_equal(halves(pdf_with(content, seventh=form(HIDDEN))), halves(pdf_with()))


WHOLE = {
    "blank": pdf_with(b""),
    "text alone": write_pdf(),
    "text on it": pdf_with(SCAN + b"BT/H 24 Tf (Paid) Tj ET"),
    "text in a form": pdf_with(SCAN + b"/X Do", seventh=form(b"BT/H 24 Tf (Paid) Tj ET")),
    "a line": pdf_with(SCAN + b"0 0 m 99 199 l S"),
    "two images": pdf_with(SCAN + SCAN),
    "a note": pdf_with(page=b"/Annots[<</Subtype/Square/Rect[9 9 99 199]>>]"),
    "slanted": pdf_with(b"300 2 -2 200 0 0 cm/I Do"),
    "inset": pdf_with(b"280 0 0 180 10 10 cm/I Do"),
    "cropped": pdf_with(page=b"/CropBox[0 10.3 300 200]"),
    "clipped": pdf_with(b"0 0 m 300 0 l 99 200 l W n " + SCAN),
    "transparent": pdf_with(b"/G gs " + SCAN),
    "masked": pdf_with(picture=noise(keys=b"/SMask 7 0 R"), seventh=noise((2, 2))),
    "a stencil": pdf_with(b"300 0 0 200 0 0 cm BI/IM true/W 64/H 64 ID " + bytes(512) + b" EI"),
    "JPEG 2000": pdf_with(picture=image((120, 90), b"/Filter/JPXDecode", saved(draw_page(0, (120, 90)), "JPEG2000"))),
    "a damaged filter": pdf_with().replace(b"/FlateDecode", b"/Fl\xffteDecode"),
    "small": pdf_with(picture=noise((30, 30))),
    "coarse": pdf_with(picture=noise((500, 20))),
    "a large file": pdf_with(seventh=pdf_stream(bytes(scans.LARGEST_FILE))),
}


@pytest.mark.parametrize("name", WHOLE)
def test_any_other_page_is_rendered_whole(name):
    assert is_plain_scan(pdf_with()) and not is_plain_scan(WHOLE[name])
