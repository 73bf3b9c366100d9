"""One clean page, in each form that people save it in, gives the clean page's tensor."""

import base64
import io
import struct
from urllib.parse import quote

import numpy as np
import pytest
import torch
from helpers import draw_page, noise, pixels, saved
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from divedoc.pages.orientation import INVERSES, ORIENTATIONS

CLEAN = draw_page()
GREY = CLEAN.convert("L")
BILEVEL = GREY.convert("1", dither=Image.Dither.NONE)
RGB, LEVELS = np.asarray(CLEAN), np.asarray(GREY)
DEEP = LEVELS.astype(np.uint16) * 257
PNG = saved(CLEAN, "PNG")
PAPER = (RGB == 255).all(2)


def cut_out(values):
    """The paper is transparent black, as drawing programs leave it."""
    return Image.fromarray(np.dstack([values, np.full_like(LEVELS, 255)]) * ~PAPER[..., None])


def keyed(values, key):
    values = values.copy()
    values[PAPER] = key
    return Image.fromarray(values)


def keyed_palette():
    image = keyed(RGB, (0, 255, 0)).quantize()
    return saved(image, "PNG", transparency=image.getpixel((0, 0)))


FORMS = {
    "bytes": (PNG, CLEAN),
    "bytearray": (bytearray(PNG), CLEAN),
    "open file": (io.BytesIO(PNG), CLEAN),
    "datasets dict": ({"bytes": PNG, "path": "elsewhere.png"}, CLEAN),
    "data URL with percent escapes": ("data:image/png," + quote(PNG), CLEAN),
    "data URL": ("data:image/png;base64," + base64.b64encode(PNG).decode(), CLEAN),
    "BMP": (saved(CLEAN, "BMP"), CLEAN),
    "GIF": (saved(CLEAN, "GIF"), CLEAN),
    "WebP": (saved(CLEAN, "WEBP", lossless=True), CLEAN),
    "JPEG 2000": (saved(CLEAN, "JPEG2000"), CLEAN),
    "palette": (CLEAN.quantize(), CLEAN),
    "grey palette": (GREY.convert("P"), GREY),
    "CMYK": (saved(CLEAN.convert("CMYK"), "TIFF"), CLEAN),
    "RGBX": (CLEAN.convert("RGBX"), CLEAN),
    "grey": (GREY, GREY),
    "1-bit": (saved(BILEVEL, "TIFF", compression="group4"), BILEVEL),
    "alpha": (saved(cut_out(RGB), "PNG"), CLEAN),
    "premultiplied": (cut_out(RGB).convert("RGBa"), CLEAN),
    "grey alpha": (saved(cut_out(LEVELS), "PNG"), GREY),
    "palette tRNS": (keyed_palette(), CLEAN),
    "palette alpha": (saved(cut_out(RGB).quantize(), "PNG"), CLEAN),
    "colour tRNS": (saved(keyed(RGB, (0, 255, 0)), "PNG", transparency=(0, 255, 0)), CLEAN),
    "grey tRNS": (saved(keyed(LEVELS, 7), "PNG", transparency=7), GREY),
    "16-bit PNG": (saved(Image.fromarray(DEEP), "PNG"), GREY),
    "16-bit tRNS": (saved(keyed(DEEP, 7), "PNG", transparency=7), GREY),
    "16-bit big-endian": (saved(Image.frombytes("I;16B", GREY.size, DEEP.astype(">u2").tobytes()), "TIFF"), GREY),
    "16-bit white is zero": (saved(Image.fromarray(65535 - DEEP), "TIFF", tiffinfo={262: 0}), GREY),
    "16-bit PGM": (saved(Image.fromarray(DEEP), "PPM"), GREY),
    "mode I": (GREY.convert("I"), GREY),
    "mode F": (GREY.convert("F"), GREY),
    "float TIFF": (saved(Image.fromarray((LEVELS / 255).astype(np.float32)), "TIFF"), GREY),
    "HWC": (RGB, CLEAN),
    "CHW": (RGB.transpose(2, 0, 1).copy(), CLEAN),
    "2-D": (LEVELS, GREY),
    "1HW": (LEVELS[None], GREY),
    "batched": (RGB[None], CLEAN),
    "negative strides": (RGB[::-1, ::-1].copy()[::-1, ::-1], CLEAN),
    "Fortran order": (np.asfortranarray(RGB), CLEAN),
    "RGBA array": (np.asarray(cut_out(RGB)), CLEAN),
    "int64": (RGB.astype(np.int64), CLEAN),
    "uint16": (RGB.astype(">u2") * 257, CLEAN),
    "bool": (np.asarray(BILEVEL), BILEVEL),
    "floats to 1": (RGB / 255, CLEAN),
    "floats to 255": (RGB.astype(np.float32), CLEAN),
    "tensor": (torch.tensor(RGB).permute(2, 0, 1), CLEAN),
    "tensor with grad": ((torch.tensor(RGB) / 255).requires_grad_(), CLEAN),
    "half": ((torch.tensor(RGB) / 255).half(), CLEAN),
    "bfloat16": ((torch.tensor(RGB) / 255).bfloat16(), CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
def test_lossless_forms_are_exact(p, form):
    source, clean = FORMS[form]
    np.testing.assert_array_equal(p(source, "q", return_tensors="np").pixel_values, pixels(p, clean.convert("RGB")))


def test_a_12_bit_tiff_is_scaled_by_its_own_white(p):
    """Pillow writes none, so an 8-bit file's tags are changed: two pixels take three bytes."""
    content = saved(Image.frombytes("L", (3, 2), bytes.fromhex("fff000 808101")), "TIFF")
    for tag, kind, old, new in (256, 4, 3, 2), (258, 3, 8, 12):
        content = content.replace(struct.pack("<HHII", tag, kind, 1, old), struct.pack("<HHII", tag, kind, 1, new))
    assert np.asarray(p.load_pages(content)[0])[..., 0].tolist() == [[255, 0], [128, 16]]


@pytest.mark.parametrize(("mode", "format"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGB", "WEBP"), ("RGB", "PDF")])
def test_lossy_forms_are_close(p, mode, format):
    lossy = saved(CLEAN.convert(mode), format, quality=95)
    assert np.abs(pixels(p, lossy, size=360) - pixels(p, CLEAN, size=360)).mean() < 0.04


def test_heic(p):
    pillow_heif = pytest.importorskip("pillow_heif")
    buffer = io.BytesIO()
    pillow_heif.from_pillow(CLEAN).save(buffer, quality=95)
    assert np.abs(pixels(p, buffer) - pixels(p, CLEAN)).mean() < 0.04


def test_half_transparent_ink_is_grey(p):
    assert p.load_pages(Image.new("RGBA", (4, 4), (0, 0, 0, 128)))[0].getpixel((0, 0)) == (127, 127, 127)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGB"), ("TIFF", "RGB"), ("TIFF", "L")])
def test_orientation_is_applied_once(p, orientation, format, mode, tmp_path, either_path):
    clean, exif, path = CLEAN.convert(mode), Image.Exif(), tmp_path / "photo"
    stored = clean.transpose(INVERSES.get(ORIENTATIONS[orientation], ORIENTATIONS[orientation]))
    exif[274] = orientation
    stored.save(path, format, exif=exif)

    def opened():
        return Image.open(io.BytesIO(path.read_bytes()))

    used = opened()
    for source in (
        path,
        str(path),
        Image.open(path),
        used,
        used,
        opened().convert("RGB"),
        ImageOps.exif_transpose(opened()),
    ):
        np.testing.assert_array_equal(pixels(p, source), pixels(p, clean))
    np.testing.assert_array_equal(pixels(p, p.load_pages(path)[0]), pixels(p, clean))
    fresh = Image.open(path)
    for source in path, fresh, fresh, used:
        np.testing.assert_array_equal(pixels(p, source, do_exif_transpose=False), pixels(p, stored))


@pytest.mark.parametrize("format", ["TIFF", "PNG"])
def test_fax_pixels_are_made_square(p, format):
    squashed = BILEVEL.resize((90, 60))
    clean, fax = squashed.resize((90, 120)), saved(squashed, format, dpi=(200, 100))
    opened = Image.open(io.BytesIO(fax))
    for source in fax, opened, p.load_pages(fax)[0], opened.convert("RGB"), opened.resize((90, 120)):
        np.testing.assert_array_equal(pixels(p, source), pixels(p, clean))
    with pytest.raises(ValueError, match=r"row 0: .*not square.*Image\.open.*info\.pop\('dpi'\)"):
        pixels(p, strip := opened.crop((0, 0, 90, 9)))
    strip.info.pop("dpi")
    assert p.load_pages(strip)[0].size == (90, 9)


@pytest.mark.parametrize(
    ("edit", "size"),
    [
        (lambda fax: fax.convert("RGB"), (1728, 2290)),
        (lambda fax: fax.resize((1728, 2290)), (1728, 2290)),
        (lambda fax: fax.resize((830, 1100)), (830, 1100)),
        (lambda fax: fax.resize((864, 550)), (864, 1145)),
        (lambda fax: fax.rotate(90, expand=True), (2290, 1728)),
        (lambda fax: fax.resize((1728, 2290)).rotate(90, expand=True), (2290, 1728)),
    ],
)
def test_a_fax_is_stretched_once_whatever_was_done_to_it(p, edit, size):
    fax = Image.open(io.BytesIO(saved(Image.new("1", (1728, 1100)), "TIFF", dpi=(204, 98))))
    assert p.load_pages(edit(fax))[0].size == size


def test_a_photo_that_was_turned_by_hand_is_left(p):
    exif = Image.Exif()
    exif[274], exif[0x8769] = 6, {40962: 120, 40963: 90}
    photo = Image.open(io.BytesIO(saved(CLEAN.rotate(90, expand=True), "PNG", exif=exif)))
    turned = photo.rotate(-90, expand=True)
    for source in photo, turned, saved(turned, "PNG", exif=exif):
        assert p.load_pages(source)[0].tobytes() == CLEAN.tobytes()
    assert p.load_pages(turned.resize((45, 60)))[0].size == (45, 60)
    assert p.load_pages(photo.crop((0, 0, 30, 90)))[0].size == (90, 30)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_an_orientation_in_xmp_alone_is_ignored(p, format):
    xmp, texts, exif = b'<rdf:Description tiff:Orientation="6"/>', PngImagePlugin.PngInfo(), Image.Exif()
    texts.add_itxt("XML:com.adobe.xmp", xmp.decode())
    content = saved(CLEAN, format, xmp=xmp, pnginfo=texts, tiffinfo={700: xmp})
    for source in content, Image.open(io.BytesIO(content)):
        assert p.load_pages(source)[0].size == (90, 120)
        if format in ("PNG", "TIFF"):
            np.testing.assert_array_equal(pixels(p, source), pixels(p, CLEAN))
    exif[274] = 6
    assert p.load_pages(saved(CLEAN, format, xmp=xmp, pnginfo=texts, exif=exif))[0].size == (120, 90)


@pytest.mark.parametrize(
    ("ink", "card", "logo", "ground"),
    [("white", 0, 0, 0), ("#eee", 0, 1, 0), ("black", 0, 0, 255), ("black", 1, 0, 255), ("red", 0, 1, 255)],
)
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_only_light_ink_is_laid_on_black(p, ink, card, logo, ground, mode):
    image = Image.new("RGBA", (300, 200))
    draw = ImageDraw.Draw(image)
    if card:
        draw.rectangle((10, 10, 150, 150), "white")
    if logo:
        draw.ellipse((250, 20, 270, 40), "navy")
    draw.text((20, 60), "Total 794", ink, font_size=24)
    assert p.load_pages(saved(image.convert(mode), "PNG"))[0].getpixel((0, 199)) == (ground,) * 3


@pytest.mark.parametrize(("dpi", "size"), [((204, 98), (90, 250)), ((204, 196), (90, 120)), ((300, 1), (90, 120))])
def test_only_a_real_difference_in_resolution_counts(p, dpi, size):
    assert p.load_pages(saved(BILEVEL, "TIFF", dpi=dpi))[0].size == size


@pytest.mark.parametrize("format", ["TIFF", "PNG"])
def test_a_turned_fax_is_stretched_along_its_stored_axis(p, format):
    exif = Image.Exif()
    exif[274] = 6
    assert p.load_pages(saved(GREY, format, dpi=(200, 100), exif=exif))[0].size == (240, 90)


def test_floats_without_rescaling(p):
    np.testing.assert_array_equal(pixels(p, RGB / 255, do_rescale=False), pixels(p, CLEAN))


def test_a_pil_image_s_layout_is_never_guessed(p):
    thin = noise(200, 3)
    np.testing.assert_array_equal(pixels(p, Image.fromarray(thin)), pixels(p, thin, input_data_format="channels_last"))
    with pytest.raises(ValueError, match="could be first or last; pass input_data_format"):
        pixels(p, thin)
    np.testing.assert_array_equal(pixels(p, noise(200, 4)), pixels(p, Image.fromarray(noise(200, 4))))


@pytest.mark.parametrize("values", [RGB / 127.5 - 1, RGB / 250, np.full((9, 9), np.nan), RGB.astype(int) + 9])
def test_values_of_no_known_range_are_refused(p, values):
    with pytest.raises(ValueError, match=r"row 1: the page holds values from .*uint8"):
        pixels(p, [CLEAN, values])


def test_the_caller_s_pages_are_unchanged(p):
    image, array, file = cut_out(RGB), RGB / 255, io.BytesIO(PNG)
    image.getexif()[274] = 6
    file.seek(5)
    before = image.tobytes()
    p([image, array, file])
    assert (image.mode, image.size, image.tobytes(), image.getexif()[274]) == ("RGBA", (90, 120), before, 6)
    assert np.array_equal(array, RGB / 255) and file.tell() == 5
