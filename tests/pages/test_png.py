"""Every PNG gives the same page, or the same refusal, with kornia-rs as without."""

import io
import struct
import zlib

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


def file(packed=PACKED, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 12, 9, 8, 2, 0, 0, 0))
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
    "streams": list(map(file, [PACKED[:-4], PACKED + b"junk", zlib.compress(RAW * 2)])),
    "cut": [file()[:length] for length in range(len(file()))],
    "damaged": flipped(file()),
}


@pytest.mark.parametrize("kind", FILES)
def test_with_and_without(p, kind, monkeypatch):
    with_it = outcomes(p, FILES[kind])
    monkeypatch.setattr(png, "_kornia", lambda: None)
    assert outcomes(p, FILES[kind]) == with_it


def test_it_is_used_and_damage_is_refused(p):
    assert (
        png.decode_plain(file(), Image.open(io.BytesIO(file()))).tobytes() == Image.open(io.BytesIO(file())).tobytes()
    )
    (whole,) = outcomes(p, [file()])
    assert all(outcome == whole or isinstance(outcome, str) for outcome in outcomes(p, FILES["damaged"] + FILES["cut"]))
