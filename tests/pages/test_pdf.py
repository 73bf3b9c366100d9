"""PDFs of which PDFium alone would show less than a viewer does."""

import io
import pickle

import numpy as np
import pypdfium2
import pytest
from helpers import pdf_stream, pixels, write_pdf

from divedoc.pages.pdf import pdfium

PLAIN = write_pdf()
CHINESE = b"/C 40 Tf <54088ba1> Tj"
ATTACHED = b"/Names<</EmbeddedFiles<</Names[(a.pdf)<</Type/Filespec/F(a.pdf)/EF<</F 5 0 R>>>>]>>>>"


def form(catalogue=b"", kind=b"/FT/Tx/V(42)", text=b"/H 24 Tf (42) Tj"):
    widget = b"<</Type/Annot/Subtype/Widget/F 4/Rect[20 60 280 110]/T(a)%s/AP<</N 6 0 R>>>>" % kind
    look = pdf_stream(b"BT 2 15 Td %s ET" % text, b"/Subtype/Form/BBox[0 0 260 50]/Resources<<FONTS>>")
    return write_pdf(catalogue=catalogue, page=b"/Annots[5 0 R]", more=[widget, look])


@pytest.fixture
def without_chinese_fonts():
    if pypdfium2.PdfDocument(write_pdf(CHINESE))[0].render().to_numpy().min() < 255:
        pytest.skip("this machine has a Chinese font")


@pytest.mark.parametrize("kind", [b"/FT/Tx/V(42)", b"/FT/Sig"], ids=["field", "signature"])
def test_a_split_form_keeps_its_fields(p, kind):
    whole = pixels(p, form(b"/AcroForm<</Fields[5 0 R]>>", kind), size=200)
    np.testing.assert_array_equal(pixels(p, form(kind=kind), size=200), whole)
    assert not np.array_equal(whole, pixels(p, PLAIN, size=200))


@pytest.mark.parametrize(
    "content",
    [write_pdf(CHINESE), write_pdf(b"/C 40 Tf <00415408> Tj"), form(kind=b"/FT/Tx/V<feff54088ba1>", text=CHINESE)],
    ids=["alone", "after Latin", "in a field"],
)
def test_a_missing_font_is_named(p, content, without_chinese_fonts):
    with pytest.raises(ValueError, match=r"'合', in the font Nowhere-Light, .*install that font"):
        p(content)


def test_text_that_shows_or_is_meant_not_to_is_no_fault(p):
    assert pixels(p, write_pdf(b"/H 40 Tf (\\351\\337) Tj"), size=200, dtype="uint8")[0, 0, 40:160].min() == 0
    assert pixels(p, write_pdf(b"3 Tr " + CHINESE), size=200, dtype="uint8")[0, 0, 40:160].min() == 255


def test_a_cover_page_is_never_taken_for_the_document(p):
    xfa = b"/AcroForm<</Fields[]/XFA 5 0 R>>"
    for catalogue, cause in (
        (b"/NeedsRendering true" + xfa, "dynamic XFA"),
        (b"/Collection<<>>" + ATTACHED, "portfolio"),
    ):
        with pytest.raises(ValueError, match=f"is a .*{cause}.*, whose only page is"):
            p(write_pdf(catalogue=catalogue, more=[pdf_stream(PLAIN)]))
    for catalogue in xfa, ATTACHED:
        content = write_pdf(catalogue=catalogue, more=[pdf_stream(write_pdf(catalogue=b"/Collection<<>>"))])
        np.testing.assert_array_equal(pixels(p, content), pixels(p, PLAIN))


@pytest.mark.parametrize(
    "content",
    [*(PLAIN[:-n] for n in range(2, 8)), PLAIN + b"<html>var obj = 1</html>" * 99, PLAIN + bytes(3_000_000)],
    ids=len,
)
def test_a_whole_pdf_with_an_odd_end(p, content):
    np.testing.assert_array_equal(pixels(p, content), pixels(p, PLAIN))


def test_a_pdf_that_is_cut_short(p):
    update = b"4 0 obj\n" + pdf_stream(b"BT ET" * 400) + b"\nendobj\n"
    cuts = [PLAIN[:n] for n in range(9, PLAIN.index(b"startxref"), 41)] + [PLAIN + update[:n] for n in (1, 5, 30, 2000)]
    for content in cuts:
        with pytest.raises(ValueError, match="truncated or damaged PDF"):
            p(content)


def test_a_pdf_is_opened_once_for_many_pages_and_closed_with_them(p, monkeypatch):
    document, buffer, opened, load = pypdfium2.PdfDocument.new(), io.BytesIO(), [], pdfium.PdfHandle._load
    for height in range(50):
        document.new_page(64, 64 + height)
    document.save(buffer)
    monkeypatch.setattr(pdfium.PdfHandle, "_load", lambda *given: opened.append(load(*given)) or opened[-1])
    pages = p.load_pages(buffer)
    assert [pages[n].height for n in range(50)] == list(range(64, 114)) and len(opened) == 1
    monkeypatch.setattr(pdfium, "PARSED_BYTES", len(buffer.getvalue()) / 2)
    assert [page.height for page in pickle.loads(pickle.dumps(pages))] == list(range(64, 114)) and len(opened) == 3
    del pages
    assert not any(document.raw for document in opened)
