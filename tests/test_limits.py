import sys

import pytest
from helpers import pixels, run_python
from PIL import Image

REFUSALS = """
    import io, resource, signal, struct, warnings, zlib
    import numpy as np, pypdfium2, pytest
    from PIL import Image
    from divedoc import embedded_processor

    def png(width, height):
        chunk = lambda body: struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
        header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
        return b"\\x89PNG\\r\\n\\x1a\\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(99)))

    ribbon, document = io.BytesIO(), pypdfium2.PdfDocument.new()
    document.new_page(10, 14400)
    document.save(ribbon)
    p, page = embedded_processor(), Image.new("L", (9, 9))
    p(page)
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
    signal.alarm(30)
    for images, text, limit in [
        (png(13300, 13300), "", "175 megapixels"),
        (png(60000, 60000), "", "175 megapixels"),
        (Image.open(io.BytesIO(png(13300, 13300))), "", "175 megapixels"),
        (np.broadcast_to(np.float32(0), (20000, 20000, 3)), "", "175 megapixels"),
        (png(1000, 100001), "", "100:1"),
        (ribbon, "", "100:1"),
        ([[page] * 33], "", "32 a row"),
        (page, "x" * 1_000_001, "1,000,000 a row"),
    ]:
        with pytest.raises(ValueError, match=f"^row 0.*{limit}"):
            p(images, text)
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
def test_refusals_come_before_any_large_allocation():
    assert run_python(REFUSALS).stdout == "refused\n"


@pytest.mark.parametrize("size", [(1, 1), (1, 100), (100, 1), (7, 700)])
def test_the_thinnest_pages_keep_one_pixel(p, size, either_path):
    values = pixels(p, Image.new("L", size, 255))
    assert (values == 1).sum() == 3 * 64 * (64 if size == (1, 1) else 1)


def test_rows_at_the_limits(p, page):
    inputs = p([[page] * 32], "x" * 1_000_000, return_tensors="np")
    assert inputs.input_ids.shape == (1, 32 * 4 + 1_000_002) and len(inputs.pixel_values) == 32


def test_every_way_in_has_the_limits(p, page):
    long = "x" * 1_000_001
    for call in (
        lambda: p(page, "", suffix=long),
        lambda: p.apply_chat_template([{"role": "user", "content": long}], tokenize=True),
        lambda: p.collator()([{"image": page, "question": "q", "answer": long}]),
        lambda: p.collator()([{"images": [page] * 33, "question": "q", "answer": "a"}]),
        lambda: p.encode_words([long]),
        lambda: p.encode_words(["a"], images=[[page] * 33]),
    ):
        with pytest.raises(ValueError, match=r"^row 0 has .* over the limit"):
            call()
