"""PDFs of which PDFium alone would show less than a viewer does."""

import io
import zlib

import numpy as np
import pypdfium2
import pytest
from helpers import draw_page, noise, pdf_stream, pixels, saved, write_pdf
from PIL import Image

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


def note(keys, *more):
    return write_pdf(page=b"/Annots[5 0 R]", more=[b"<</Type/Annot/Rect[20 60 280 110]%s>>" % keys, *more])


@pytest.mark.parametrize(
    "keys", [b"/FreeText/DA(0 0 0 rg)", b"/FreeText", b"/FreeText/DA(/H 20 Tf 0 g)", b"/Widget/FT/Tx/T(a)"]
)
def test_typed_text_without_an_appearance_is_shown_or_refused_by_name(p, keys):
    pages = p.load_pages(note(b"/Subtype%s/Contents(Paid 3 May)/V(Paid 3 May)" % keys))
    for _ in range(2):  # PDFium may add an appearance at the first rendering.
        try:
            inside_the_border = pixels(p, pages, size=300, dtype="uint8")[0, 0, 142:188, 22:278]
        except ValueError as error:
            assert "has the typed note 'Paid 3 May', which has no appearance" in str(error)
        else:
            assert inside_the_border.min() < 200


def test_a_note_that_shows_or_has_nothing_to_show_is_no_fault(p):
    typed, box = b"/Subtype/FreeText/Contents(Paid)", b"/Subtype/Form/BBox[0 0 260 50]/Resources<<FONTS>>"
    outlines = b"".join(b"%d 9 5 30 re f " % x for x in range(0, 90, 10))
    for look in b"BT 2 15 Td/H 24 Tf (Paid) Tj ET", outlines:
        assert not np.array_equal(pixels(p, note(typed + b"/AP<</N 6 0 R>>", pdf_stream(look, box))), pixels(p, PLAIN))
    np.testing.assert_array_equal(pixels(p, note(typed + b"/F 2")), pixels(p, PLAIN))
    assert len(pixels(p, note(b"/Subtype/FreeText/Contents( )"))) == 1


@pytest.mark.parametrize(
    ("entry", "unit"),
    [(b"", 1), (b"/UserUnit 10", 10), (b"/UserUnit 2.5", 2.5), (b"/UserUnit 5 0 R", 4), (b"/UserUnit 0", 1)],
)
def test_a_page_s_size_is_in_points_whatever_its_unit(p, entry, unit):
    content = write_pdf(page=entry + b"/Rotate 90", more=[b"4"])
    assert p.load_pages(content).page_size(0) == (200 * unit, 300 * unit)
    both, buffer = pypdfium2.PdfDocument(PLAIN), io.BytesIO()
    both.import_pages(pypdfium2.PdfDocument(content))
    both.save(buffer)
    assert [p.load_pages(buffer).page_size(n) for n in (0, 1)] == [(300, 200), (200 * unit, 300 * unit)]


PICTURE = Image.blend(draw_page(size=(128, 160)), Image.fromarray(noise(128, 160)), 0.2)
JPEG, JPX, SAMPLES = saved(PICTURE, "JPEG"), saved(PICTURE, "JPEG2000"), PICTURE.tobytes()
PACKED = zlib.compress(SAMPLES)
RGB, BILEVEL = b"/ColorSpace/DeviceRGB/BitsPerComponent 8", b"/ColorSpace/DeviceGray/BitsPerComponent 1"
GREY = b"/ColorSpace/DeviceGray/BitsPerComponent 8"
DCT, FLATE, JBIG2 = RGB + b"/Filter/DCTDecode", RGB + b"/Filter/FlateDecode", BILEVEL + b"/Filter/JBIG2Decode"
GROUP_3, GROUP_4 = (BILEVEL + b"/Filter/CCITTFaxDecode/DecodeParms<</K %d/Columns 128>>" % k for k in (0, -1))


def fax(compression="group4"):
    """libtiff ends group 4 in a mark of three bytes, and group 3 in none."""
    tiff = saved(PICTURE.convert("1"), "TIFF", compression=compression)
    tags = Image.open(io.BytesIO(tiff)).tag_v2
    return tiff[tags[273][0] :][: tags[279][0]]


def jbig2():
    """Two segments: the page's size, and one region in a fax's code."""
    size = (128).to_bytes(4, "big") + (160).to_bytes(4, "big")
    bodies = {48: size + bytes(11), 38: size + bytes(9) + b"\1" + fax()}
    return b"".join(
        bytes([0, 0, 0, number, kind, 0, 1]) + len(body).to_bytes(4, "big") + body
        for number, (kind, body) in enumerate(bodies.items())
    )


def scan(keys, content, place="page"):
    """The image is drawn by the page, by a form, or by a stamp. A line of text comes with it."""
    image = pdf_stream(content, b"/Subtype/Image/Width 128/Height 160" + keys)
    draw, resources = b"q 300 0 0 200 0 0 cm/I Do Q", b"/Resources<<FONTS/XObject<</I 6 0 R/F 7 0 R>>>>"
    page = b"/Contents[5 0 R 4 0 R]" + resources
    if place == "stamp":
        page += b"/Annots[<</Subtype/Stamp/Rect[0 0 300 200]/AP<</N 7 0 R>>>>]"
    form = pdf_stream(draw, b"/Subtype/Form/BBox[0 0 300 200]" + resources)
    return write_pdf(page=page, more=[pdf_stream({"page": draw, "form": b"/F Do", "stamp": b""}[place]), image, form])


WHOLE_IMAGES = {
    "JPEG": (DCT, JPEG),
    "progressive JPEG": (DCT, saved(PICTURE, "JPEG", progressive=True)),
    "JPEG without its end mark": (DCT, JPEG[:-2]),
    "JPEG with a trailer": (DCT, JPEG + b"scanner 7"),
    "grey JPEG": (DCT, saved(Image.new("RGB", PICTURE.size, "grey"), "JPEG")),
    "fax": (GROUP_4, fax()),
    "fax without its end mark": (GROUP_4, fax()[:-3]),
    "group 3 fax": (GROUP_3, fax("group3")),
    "packed JPEG": (RGB + b"/Filter[/FlateDecode/DCTDecode]", zlib.compress(JPEG)),
    "JPEG 2000": (b"/Filter/JPXDecode", JPX),
    "JPEG 2000 of two levels": (b"/Filter/JPXDecode", saved(PICTURE, "JPEG2000", num_resolutions=2)),
    "JBIG2": (JBIG2, jbig2()),
    "Flate": (FLATE, PACKED),
    "Flate without its checksum": (FLATE, PACKED[:-4]),
    "Flate with rows to spare": (FLATE, zlib.compress(SAMPLES + bytes(5000))),
    "a predictor": (
        FLATE + b"/DecodeParms<</Predictor 15/Colors 3/Columns 128>>",
        zlib.compress(b"".join(b"\0" + row.tobytes() for row in np.asarray(PICTURE))),
    ),
    "four bits": (b"/ColorSpace/DeviceGray/BitsPerComponent 4", SAMPLES[: 64 * 160]),
    "four bits, with rows to spare": (b"/ColorSpace/DeviceGray/BitsPerComponent 4", SAMPLES[: 64 * 170]),
    "sixteen bits": (b"/ColorSpace/DeviceGray/BitsPerComponent 16", SAMPLES[: 256 * 160]),
    "CMYK": (b"/ColorSpace/DeviceCMYK/BitsPerComponent 8", PICTURE.convert("CMYK").tobytes()),
    "a colour key": (RGB + b"/Mask[0 9 0 9 0 9]", SAMPLES),
    "a grey colour key": (GREY + b"/Mask[0 9]", SAMPLES[: 128 * 160]),
    "four bits in colour": (b"/ColorSpace/DeviceRGB/BitsPerComponent 4", SAMPLES[: 192 * 160]),
    "a stencil": (b"/ImageMask true", SAMPLES[: 16 * 160]),
}
DAMAGED_IMAGES = {
    "cut JPEG": (DCT, JPEG[: len(JPEG) // 2]),
    "cut JPEG with an end mark": (DCT, JPEG[: len(JPEG) // 2] + JPEG[-2:]),
    "JPEG with a comment in its data": (DCT, JPEG[:2000] + b"\xff\xfe\0\2" + JPEG[2004:]),
    "cut fax": (GROUP_4, fax()[: len(fax()) // 2]),
    "fax without its last rows": (GROUP_4, fax()[:-99]),
    "cut group 3 fax": (GROUP_3, fax("group3")[:900]),
    "cut packed JPEG": (RGB + b"/Filter[/FlateDecode/DCTDecode]", zlib.compress(JPEG[:2000])),
    "JPEG with a stray marker": (DCT, JPEG[:2000] + b"\xff\xc0\0\2" + JPEG[2004:]),
    "JPEG without a height": (DCT, JPEG.replace(b"\x08\0\xa0", b"\x08\0\0")[:-2] + b"\xff\xdc\0\4\0\xa0\xff\xd9"),
    "no JPEG": (DCT, PACKED),
    "cut JPEG 2000": (b"/Filter/JPXDecode", JPX[: len(JPX) // 2]),
    "JPEG 2000 with a hole": (b"/Filter/JPXDecode", JPX[:150] + b"\xff" * 3000 + JPX[3150:]),
    "cut JBIG2": (JBIG2, jbig2()[:900]),
    "JBIG2 without its page": (JBIG2, jbig2()[30:]),
    "cut Flate": (FLATE, PACKED[: len(PACKED) * 9 // 10]),
    "Flate with a hole": (FLATE, PACKED[:900] + bytes(9) + PACKED[909:]),
    "too few rows": (FLATE, zlib.compress(SAMPLES[: 384 * 100])),
    "cut samples": (RGB, SAMPLES[:50_000]),
    "half the rows": (FLATE, zlib.compress(SAMPLES[: 384 * 80])),
    "a quarter of the grey rows": (GREY, SAMPLES[: 128 * 40]),
    "half the rows of four bits": (b"/ColorSpace/DeviceGray/BitsPerComponent 4", SAMPLES[: 64 * 80]),
    "an unknown filter": (RGB + b"/Filter/Unknown", SAMPLES),
}


@pytest.mark.parametrize("name", WHOLE_IMAGES)
def test_a_whole_image_is_drawn_as_pypdfium2_draws_it(p, name):
    for place in "page", "form", "stamp":
        content = scan(*WHOLE_IMAGES[name], place)
        expected = pypdfium2.PdfDocument(content)[0].render(0.32 * (1 - 1e-9), prefer_bgrx=True).to_pil().convert("RGB")
        assert p.load_pages(content)[0].tobytes() == expected.tobytes() != p.load_pages(PLAIN)[0].tobytes()


@pytest.mark.parametrize("name", DAMAGED_IMAGES)
def test_a_damaged_image_is_refused(p, name):
    for place in "page", "form", "stamp":
        with pytest.raises(ValueError, match=r"^row 0: the file has an image of 128x160 pixels that is truncated"):
            p(scan(*DAMAGED_IMAGES[name], place))


def test_jpeg_2000_that_pdfium_cannot_shrink_is_never_a_white_page(p):
    content = scan(b"/Filter/JPXDecode", saved(PICTURE, "JPEG2000", num_resolutions=1))
    assert len(pixels(p, content, size=200)) == 1
    with pytest.raises(ValueError, match="that PDFium cannot decode"):
        pixels(p, content, size=32)
