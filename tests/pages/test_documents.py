"""Files of many pages, and files that cannot be read."""

import copy
import io
import os
import pickle
import re
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL
import pypdfium2
import pytest
from helpers import draw_page, noise, pixels, saved
from packaging.version import Version
from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin

from divedoc.pages.pdf import pdf_file

PAGES = [draw_page(seed) for seed in (0, 15, 30)]
TIFF = saved(PAGES[0], "TIFF", save_all=True, append_images=PAGES[1:], compression="tiff_lzw")
PDF = saved(PAGES[0], "PDF", save_all=True, append_images=PAGES[1:], quality=95)


def test_a_tiff_brings_all_its_pages(p):
    inputs = p(TIFF, "q", return_tensors="np")
    np.testing.assert_array_equal(inputs.pixel_values, pixels(p, PAGES))
    assert (inputs.input_ids == p.image_token_id).sum() == 12


def test_an_opened_image_is_the_frame_it_stands_on(p):
    image = Image.open(io.BytesIO(TIFF))
    image.seek(1)
    np.testing.assert_array_equal(pixels(p, image), pixels(p, PAGES[1]))
    assert image.tell() == 1


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"])
@pytest.mark.parametrize("do_exif_transpose", [True, False])
def test_an_opened_image_that_is_loaded_copied_or_pickled(p, format, do_exif_transpose):
    content = saved(PAGES[0], format)
    image, expected = Image.open(io.BytesIO(content)), pixels(p, content)
    for source in copy.deepcopy(image), pickle.loads(pickle.dumps(image)), image:
        np.testing.assert_array_equal(pixels(p, source, do_exif_transpose=do_exif_transpose), expected)


def test_an_mpo_and_a_tiff_s_thumbnail_add_no_pages(p):
    assert len(p.load_pages(saved(PAGES[0], "MPO", save_all=True, append_images=PAGES[1:]))) == 1
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as writer:
        for image, subfile_type in (PAGES[0].resize((9, 12)), 1), (PAGES[0], 0):
            image.save(writer, "TIFF", tiffinfo={254: subfile_type})
            writer.newFrame()
    assert [page.size for page in p.load_pages(buffer)] == [(90, 120)]


@pytest.mark.parametrize(
    ("pages", "picked"), [(None, [0, 1, 2]), (1, [1]), ([2, 0], [2, 0]), (slice(1, None), [1, 2]), (-1, [2])]
)
def test_picking_pages(p, pages, picked):
    loaded = p.load_pages(TIFF, pages)
    assert [page.tobytes() for page in loaded] == [PAGES[index].tobytes() for index in picked]
    np.testing.assert_array_equal(p(loaded, "q", return_tensors="np").pixel_values, pixels(p, list(loaded)))


def test_a_page_that_is_not_there(p):
    with pytest.raises(ValueError, match="has 3 pages, so no page 3; pages count from 0"):
        p.load_pages(TIFF, [3])


def test_pdf_pages_come_in_order_and_rotation_is_honoured(p):
    errors = np.abs(pixels(p, PDF)[:, None] - pixels(p, PAGES)).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == [0, 1, 2]
    document, turned = pypdfium2.PdfDocument(saved(PAGES[0].rotate(90, expand=True), "PDF", quality=95)), io.BytesIO()
    document[0].set_rotation(90)
    document.save(turned)
    assert p.load_pages(turned)[0].size == (64, 86)
    assert np.abs(pixels(p, turned, size=360) - pixels(p, PAGES[0], size=360)).mean() < 0.04
    np.testing.assert_array_equal(pixels(p, b"\xef\xbb\xbf\r\n" + PDF + bytes(5000)), pixels(p, PDF))


def test_a_long_pdf_is_rendered_lazily(p, monkeypatch):
    document, buffer, rendered, render = pypdfium2.PdfDocument.new(), io.BytesIO(), [], pdf_file.Pdf.read
    for _ in range(1000):
        document.new_page(600, 800)
    document.save(buffer)
    monkeypatch.setattr(pdf_file.Pdf, "read", lambda self, number: rendered.append(number) or render(self, number))
    pages = p.load_pages(buffer)
    assert len(pages) == 1000 and pages[700:][5].getextrema() == ((255, 255),) * 3
    with pytest.raises(ValueError, match=r"row 0 has 1,000 pages, over the limit of 32 a row; .*load_pages"):
        p(buffer, "q")
    assert rendered == [705]


def test_threads_can_share_a_pdf_and_an_undecoded_image(p):
    content = saved(Image.fromarray(noise(900, 900)), "PNG")
    files, expected = [Image.open(io.BytesIO(content)), PDF], pixels(p, [content, PDF])
    with ThreadPoolExecutor(6) as pool:
        assert all(np.array_equal(result, expected) for result in pool.map(lambda _: pixels(p, files), range(12)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"name,total\n", "is not an image"),
        (saved(Image.fromarray(noise(99, 99)), "PNG")[:9000], "is truncated"),
        (saved(Image.fromarray(noise(99, 99)), "JPEG")[:3000], "is truncated"),
        (PDF[:900], "is a truncated or damaged PDF"),
        (PDF + b"\n9 0 obj <<", "is a truncated or damaged PDF"),
        (b"%PDF-1.4 %%EOF", "is a truncated or damaged PDF"),
    ],
    ids=["empty", "text", "PNG", "JPEG", "PDF", "PDF cut in an update", "PDF of nothing"],
)
def test_errors_name_the_row_the_file_and_the_cause(p, page, content, cause, tmp_path):
    (tmp_path / "scan.png").write_bytes(content)
    with pytest.raises(ValueError, match=rf"^row 1: \S*scan\.png {cause}"):
        p([page, tmp_path / "scan.png"], ["a", "b"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "group4"])
def test_a_tiff_cut_anywhere_never_loses_pages_silently(p, compression):
    pages = [page.convert("1") for page in PAGES]
    whole = saved(pages[0], "TIFF", save_all=True, append_images=pages[1:], compression=compression)
    for length in range(1, len(whole), 7):
        try:
            result = pixels(p, whole[:length])
        except ValueError as error:
            assert "truncated" in str(error)
        else:
            np.testing.assert_array_equal(result, pixels(p, pages), err_msg=str(length))


def test_a_fax_that_has_lost_only_its_resolution_is_refused_rather_than_squashed(p):
    whole = saved(PAGES[0].convert("1"), "TIFF", compression="group4", dpi=(200, 100))
    assert whole.endswith(struct.pack("<II", 100, 1))
    with pytest.raises(ValueError, match="ends within the tags of a page"):
        p(whole[:-1])


@pytest.mark.parametrize("mode", ["1", "L"])
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_an_uncompressed_plane_is_read_rightly_or_refused(p, mode, white_is_zero):
    page, contiguous = PAGES[0].convert(mode), struct.pack("<HHII", 284, 3, 1, 1)
    content = saved(page, "TIFF", tiffinfo={262: int(not white_is_zero)})
    assert content.count(contiguous) == 1
    planar = content.replace(contiguous, struct.pack("<HHII", 284, 3, 1, 2))
    if white_is_zero and Version(PIL.__version__) < Version("13.1"):
        with pytest.raises(ValueError, match="planes that this Pillow misreads"):
            p(planar)
    else:
        np.testing.assert_array_equal(pixels(p, planar), pixels(p, page))


def test_things_that_are_not_files(p, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"row 0: \S*lost\.png does not exist"):
        p(tmp_path / "lost.png")
    with pytest.raises(ValueError, match="cannot be opened"):
        p(tmp_path)
    with pytest.raises(TypeError, match="row 0: the page is of type int"):
        p(7)
    with pytest.raises(TypeError, match="open it with 'rb'"):
        p(io.StringIO("x"))


def test_missing_extras_name_their_install_command(p, monkeypatch):
    for library in "pillow_heif", "pypdfium2":
        monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    for name in "helpers", "rendering", "omissions":
        monkeypatch.delitem(sys.modules, f"divedoc.pages.pdf.{name}", raising=False)
    with pytest.raises(ValueError, match="pip install pillow-heif"):
        p(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(ValueError, match="pip install pypdfium2"):
        p(PDF)


def test_real_formats(p, data):
    counts = {"fax_g3_204x196_multipage.tif": 3, "g4_multipage.tiff": 3, "pdf_multipage.pdf": 6}
    counts |= {"pdf_born_digital.pdf": 2, "pdf_born_digital_paper.pdf": 2}
    for path in (data / "formats").iterdir():
        pages = p.load_pages(path, password="password")
        assert len(pixels(p, pages)) == counts.get(path.name, 1), path.name
        if path.suffix in (".jpg", ".webp", ".jp2"):
            assert pages[0].tobytes() == ImageOps.exif_transpose(Image.open(path)).convert("RGB").tobytes()
    for password, cause in (None, "is password-protected"), ("guess", "does not open with that password"):
        with pytest.raises(ValueError, match=f"pdf_password.pdf {cause}"):
            p.load_pages(data / "formats/pdf_password.pdf", password=password)


@pytest.mark.parametrize("format", ["TIFF", "PDF", "BMP"])
@pytest.mark.parametrize("same_time", [False, True], ids=["later", "within the clock's tick"])
def test_a_replaced_file_never_gives_its_new_pages(p, format, same_time, tmp_path, monkeypatch):
    monkeypatch.setattr("divedoc.sources.source_file.SETTLING_SECONDS", 60 if same_time else 0)
    path = tmp_path / "scan"
    PAGES[0].save(path, format)
    before, pages = path.stat(), p.load_pages(path)
    PAGES[1].save(path, format)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if same_time else 1000)))
    with pytest.raises(ValueError, match="scan has changed since it was opened"):
        pages[0]


def test_a_png_with_bulky_metadata(p):
    texts, exif = PngImagePlugin.PngInfo(), Image.Exif()
    texts.add_itxt("XML:com.adobe.xmp", " " * 3_000_000, zip=True)
    exif[274] = 3
    content = saved(PAGES[0].rotate(180), "PNG", pnginfo=texts, icc_profile=bytes(2_000_000), exif=exif)
    assert p.load_pages(content)[0].tobytes() == PAGES[0].tobytes()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_may_lack_its_end_mark_and_nothing_else(p, options):
    whole = saved(Image.fromarray(noise(40, 56)), "JPEG", **options)
    for source in whole[:-1], whole[:-2], Image.open(io.BytesIO(whole[:-2])):
        np.testing.assert_array_equal(pixels(p, source), pixels(p, whole))
    at_markers = [match.start() for match in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", whole)]
    for length in [*range(20, len(whole) - 8, 37), *at_markers]:
        with pytest.raises(ValueError, match="truncated"):
            pixels(p, whole[:length])


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"restart_marker_rows": 1}], ids=str)
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_marker_does_not_make_a_cut_jpeg_whole(p, mode, options, tmp_path):
    whole, path = saved(Image.fromarray(noise(160, 56)).convert(mode), "JPEG", **options), tmp_path / "cut.jpg"
    for length in range(1000, len(whole) * 9 // 10, 397):
        for rest in b"\xff\xd9", b"\xff\xd9scanner 7", b"\xff\xfe\0\2" + whole[length:]:
            path.write_bytes(whole[:length] + rest)
            for source in path, Image.open(path):
                with pytest.raises(ValueError, match="truncated"):
                    pixels(p, source)
    grey = saved(Image.new(mode, (56, 40), (128,) * len(mode)), "JPEG", **options)
    for content in grey, grey + b"scanner 7", grey + whole:
        np.testing.assert_array_equal(pixels(p, content), pixels(p, Image.open(io.BytesIO(grey)).copy()))


@pytest.mark.parametrize("in_header", [0, 65535, 200])
def test_a_jpeg_that_states_its_height_after_its_data(p, in_header):
    whole, size = saved(PAGES[0], "JPEG"), struct.pack(">HH", 120, 90)
    assert whole.count(size) == 1
    content = whole.replace(size, struct.pack(">HH", in_header, 90))[:-2] + b"\xff\xdc\0\4\0\x78\xff\xd9"
    np.testing.assert_array_equal(pixels(p, content), pixels(p, whole))
    if in_header == 200:  # Pillow does not open the first, and the second is over the limit on aspect ratio.
        np.testing.assert_array_equal(pixels(p, Image.open(io.BytesIO(content))), pixels(p, whole))


def with_tag(content, page, tag, value):
    image = Image.open(io.BytesIO(content))
    image.seek(page)
    at = content.index(struct.pack("<HHI", tag, 3, 1), image.tag_v2.offset) + 8
    return content[:at] + struct.pack("<H", value) + content[at + 2 :]


@pytest.mark.parametrize("bad", [0, 2])
@pytest.mark.parametrize(
    ("code", "name"), [(34712, "JPEG 2000"), (50001, "WebP"), (6, "old-style JPEG"), (99, "an unknown")]
)
def test_a_tiff_page_in_an_unread_codec_fails_alone(p, bad, code, name, tmp_path):
    (tmp_path / "scan.tif").write_bytes(with_tag(TIFF, bad, 259, code))
    pages = p.load_pages(tmp_path / "scan.tif")
    assert all(pages[n].tobytes() == PAGES[n].tobytes() for n in {0, 1, 2} - {bad})
    with pytest.raises(ValueError, match=rf"page {bad} of \S+ uses {name} compression .*convert it"):
        pages[bad]


@pytest.mark.parametrize("big", [False, True])
def test_each_tiff_page_reads_only_its_own_tags(p, big, monkeypatch):
    if big and Image.__version__ < "12":
        pytest.skip("this Pillow cannot write the file")
    pages = [Image.new("L", (8, 8), n) for n in range(60)]
    document = p.load_pages(saved(pages[0], "TIFF", save_all=True, append_images=pages[1:], big_tiff=big))
    loads, load = [], TiffImagePlugin.ImageFileDirectory_v2.load
    monkeypatch.setattr(TiffImagePlugin.ImageFileDirectory_v2, "load", lambda *given: loads.append(1) or load(*given))
    assert [document[n].getpixel((0, 0))[0] for n in range(60)] == list(range(60)) and len(loads) <= 4 * 60


@pytest.mark.parametrize(
    ("content", "name"),
    [(saved(PAGES[0], "EPS"), "PostScript or EPS"), (b"\xff\x0a" + bytes(99), "JPEG XL")],
    ids=["EPS", "JXL"],
)
def test_other_formats_are_named_and_start_no_program(p, content, name, monkeypatch):
    monkeypatch.setattr("PIL.EpsImagePlugin.Ghostscript", lambda *_, **__: pytest.fail("Ghostscript was run"))
    with pytest.raises(ValueError, match=f"is in {name}, which is not read here; convert it"):
        p(content)


def test_the_hard_files(p, data):
    def pages(name, *numbers):
        return [page.tobytes() for page in p.load_pages(data / "hard" / name, numbers or None)]

    assert pages("form_split.pdf") == pages("form_whole.pdf")
    assert (
        len(pages("page3_jpeg2000.tif", 0, 1) + pages("eof_short.pdf") + pages("no_eoi.jpg") + pages("big_xmp.png"))
        == 5
    )
    assert p.load_pages(data / "hard/xmp_only.jpg")[0].size == (400, 560)
    assert p.load_pages(Image.open(data / "hard/fax_orientation1.tif").convert("RGB"))[0].size == (400, 583)
    assert p.load_pages(data / "formats/rgba_text_transparent_bg.png")[0].getextrema() == ((0, 255),) * 3
    assert p.load_pages(data / "hard/height_at_end.jpg")[0].size == (1240, 1754) and pages("height_at_end_twin.pdf")
    causes = {"xfa_dynamic.pdf": "XFA", "portfolio.pdf": "portfolio", "webp.tif": "WebP", "typed_note.pdf": "Paid"}
    causes |= dict.fromkeys(["damaged_image.pdf", "height_at_end.pdf"], "has an image of 600x800 pixels")
    causes |= dict.fromkeys(["damaged_stream.png", "too_few_rows.png"], "truncated or damaged")
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            pages(name)
