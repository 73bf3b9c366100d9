"""A PNG gives Pillow's pixels or is refused, with kornia-rs as without."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
from helpers import noise, saved
from PIL import Image

from divedoc.pages.raster import png

RAW = b"".join(bytes([y % 5]) + bytes(row.ravel() // 64) for y, row in enumerate(noise(12, 9)))
PACKED = zlib.compress(RAW)
EXIF = Image.Exif()
EXIF[274] = 6


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def file(packed=PACKED, before=b"", after=b"", size=(12, 9), depth=8, colour_type=2, interlaced=False):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, interlaced))
    return (
        png.PNG_SIGNATURE
        + header
        + before
        + chunk(b"IDAT", packed[:20])
        + chunk(b"IDAT", packed[20:])
        + after
        + chunk(b"IEND")
    )


def flipped(content):
    return [content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :] for at in range(len(content))]


def outcomes(p, files):
    def outcome(content):
        try:
            return [(page.size, page.tobytes()) for page in p.load_pages(content)]
        except ValueError as error:
            return str(error)

    return list(map(outcome, files))


IMAGE = Image.fromarray(noise(70, 40, 4))
FILES = {
    "modes": [saved(IMAGE.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")],
    "metadata": [
        saved(IMAGE.convert(mode), "PNG", **options)
        for mode in ("L", "RGB", "RGBA")
        for options in ({"exif": EXIF}, {"dpi": (200, 100)}, {"save_all": True, "append_images": [IMAGE.rotate(180)]})
    ],
    "chunks": [
        file(**{place: chunk(kind, data)})
        for place in ("before", "after")
        for kind, data in [
            (b"eXIf", EXIF.tobytes()[6:]),
            (b"tRNS", bytes(6)),
            (b"gAMA", b"\0\0\1\0"),
            (b"pHYs", b"x"),
            (b"ABCD", b""),
            (b"fdAT", bytes(8)),
        ]
    ],
    "streams": list(map(file, [PACKED[:-4], PACKED + b"junk", zlib.compress(RAW * 2), PACKED[:-1] + b"xjunk"])),
    "cut": [file()[:length] for length in range(len(file()))],
    "damaged": flipped(file()),
    "damaged within intact chunks": list(map(file, flipped(PACKED))),
}


@pytest.mark.parametrize("kind", FILES)
def test_with_and_without(p, kind, monkeypatch):
    with_it = outcomes(p, FILES[kind])
    monkeypatch.setitem(sys.modules, "kornia_rs", None)
    monkeypatch.setitem(sys.modules, "deflate", None)
    assert outcomes(p, FILES[kind]) == with_it


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_kornia_rs_decodes_a_plain_file(p, mode, monkeypatch):
    kornia_rs = pytest.importorskip("kornia_rs")
    image, calls, decode = IMAGE.convert("RGB").convert(mode), [], kornia_rs.io.decode_image_png_u8
    monkeypatch.setattr(kornia_rs.io, "decode_image_png_u8", lambda *given: calls.append(1) or decode(*given))
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load", lambda _: pytest.fail("Pillow decoded it"))
    assert p.load_pages(saved(image, "PNG"))[0].tobytes() == image.convert("RGB").tobytes() and calls == [1]


@pytest.mark.parametrize("kind", ["streams", "cut", "damaged", "damaged within intact chunks"])
def test_a_damaged_file_gives_the_undamaged_pixels_or_is_refused(p, kind):
    whole = [((12, 9), Image.open(io.BytesIO(file())).tobytes())]
    assert all(outcome == whole or isinstance(outcome, str) for outcome in outcomes(p, FILES[kind]))
    assert outcomes(p, [file(), *FILES["streams"][1:3]]) == [whole] * 3


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (13, 9)])
@pytest.mark.parametrize("depth", [1, 8, 16])
def test_a_file_with_too_few_rows(p, size, depth, interlaced):
    """The pattern says in which of the seven passes each pixel of an interlaced image comes."""
    pattern = ["16462646", "77777777", "56565656", "77777777", "36463646", "77777777", "56565656", "77777777"]
    passes = np.tile([list(row) for row in pattern], (2, 2))[: size[1], : size[0]]
    counts = [row.count(name) for name in "1234567" for row in passes.tolist()] if interlaced else [size[0]] * size[1]
    rows = [b"\0" + b"\xff" * -(-count * depth // 8) for count in counts if count]
    whole, short = (
        file(zlib.compress(b"".join(kept)), size=size, depth=depth, colour_type=0, interlaced=interlaced)
        for kept in (rows, rows[:-1])
    )
    assert p.load_pages(whole)[0].getextrema() == ((255, 255),) * 3
    for source in short, Image.open(io.BytesIO(short)):
        with pytest.raises(ValueError, match=r"truncated or damaged.*pixel data is too short"):
            p(source)
