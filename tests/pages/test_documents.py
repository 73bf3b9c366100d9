"""Files of many pages, URLs, and files that cannot be read."""

import io
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pypdfium2
import pytest
from helpers import draw_page, noise, pixels, saved
from PIL import Image, ImageOps, TiffImagePlugin

from divedoc.pages import pdf, raster, sources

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
    document, buffer, rendered, render = pypdfium2.PdfDocument.new(), io.BytesIO(), [], pdf.Pdf._render
    for _ in range(1000):
        document.new_page(600, 800)
    document.save(buffer)
    monkeypatch.setattr(pdf.Pdf, "_render", lambda self, number: rendered.append(number) or render(self, number))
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
    monkeypatch.setattr(raster, "_register_heif", raster._register_heif.__wrapped__)
    monkeypatch.setattr(pdf, "_pdfium", pdf._pdfium.__wrapped__)
    with pytest.raises(ValueError, match="pip install pillow-heif"):
        p(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(ValueError, match="pip install pypdfium2"):
        p(PDF)


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0]
        self.send_response(404 if name == "/gone" else 200)
        if name in ("/announced", "/short"):
            self.send_header("Content-Length", str(10**12 if name == "/announced" else len(TIFF) + 1))
        self.end_headers()
        try:
            for _ in range(40 if name == "/slow" else 0):
                self.wfile.write(b"x")
                time.sleep(0.05)
            self.wfile.write(bytes(2**21) if name == "/large" else TIFF)
        except ConnectionError:
            pass

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["scan.tif", "März scan.tif"])
def test_a_url(p, site, name):
    np.testing.assert_array_equal(pixels(p, f"{site}/{name}"), pixels(p, PAGES))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone", "404"),
        ("announced", "limit of 1 MiB"),
        ("large", "limit of 1 MiB"),
        ("slow", "timed out"),
        ("short", "cut short"),
    ],
)
def test_a_url_that_fails(p, site, name, cause, monkeypatch):
    monkeypatch.setattr(sources, "MAX_DOWNLOAD_BYTES", 2**20)
    monkeypatch.setattr(sources, "DOWNLOAD_SECONDS", 0.5 if name == "slow" else 30)
    with pytest.raises(ValueError, match=rf"row 0: {site}/{name} could not be fetched \(.*{cause}") as caught:
        p(f"{site}/{name}?signature=secret")
    assert "secret" not in str(caught.value)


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
