import sys
from functools import partial

import pytest
from helpers import pixels, run_python, saved, tiny, user
from PIL import Image

REFUSALS = """
    import io, resource, signal, struct, zlib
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
    claims = lambda count: (
        b"%%PDF-1.4\\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj 2 0 obj<</Type/Pages/Count %d/Kids[3 0 R]>>endobj\\n"
        b"3 0 obj<</Type/Page/MediaBox[0 0 9 9]>>endobj\\ntrailer<</Root 1 0 R>>\\n%%%%EOF" % count
    )
    endless = b"II*\\0" + b"".join(struct.pack("<IH", 8 + 6 * n, 0) for n in range(10**6))
    nested = []
    for _ in range(5000):
        nested = [nested]
    p, page = embedded_processor(), Image.new("L", (9, 9))
    p(page)
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    opened, Image.MAX_IMAGE_PIXELS = Image.open(io.BytesIO(png(14500, 14500))), limit
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
    signal.alarm(30)
    for images, text, limit in [
        (png(14500, 14500), "", "210 megapixels"),
        (png(60000, 60000), "", "210 megapixels"),
        (opened, "", "210 megapixels"),
        (np.broadcast_to(np.float32(0), (20000, 20000, 3)), "", "210 megapixels"),
        (png(1000, 100001), "", "100:1"),
        (ribbon, "", "100:1"),
        (claims(10**6), "", "10,000 a file"),
        (claims(9000), "", "32 a row"),
        (endless, "", "10,000 a file"),
        ("data:," + "%20" * 3_000_000, "", "1,000,000 percent escapes"),
        ("/dev/zero", "", "not a regular file"),
        ([[page] * 33], "", "32 a row"),
        (page, "x" * 1_000_001, "1,000,000 a row"),
    ]:
        with pytest.raises(ValueError, match=f"^row 0.*{limit}"):
            p(images, text)
    with pytest.raises(ValueError, match="nested over 16 deep"):
        p(nested, "")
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


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_200_megapixel_photo_leaves_pillow_s_limit_alone(p, format, tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 255).save(tmp_path / "photo", format, compression="packbits")
    assert (pixels(p, tmp_path / "photo")[0, :, 8:56] == 1).all()
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_lower_limit_that_the_program_gave_pillow_holds(p, page, monkeypatch):
    content = saved(page, "JPEG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ValueError, match="or Pillow's own"):
        p(content)


def test_deep_nesting_is_a_clear_error_everywhere(p, page):
    deep, loop = [], {}
    for _ in range(5000):
        deep = [deep]
    loop["path"] = loop
    for call in (
        lambda: p(deep, "q"),
        lambda: p(loop, "q"),
        lambda: p(page, deep),
        lambda: p(page, "q", padding=deep),
        lambda: p(page, "q", image_mean=deep),
        lambda: p.image_processor(deep),
        lambda: p.apply_chat_template(deep),
        lambda: p.apply_chat_template([{"role": deep, "content": "q"}]),
        lambda: p.apply_chat_template([{"role": "user", "content": deep}]),
        lambda: p.collator()([{"image": deep, "question": "q", "answer": "a"}]),
        lambda: p.collator()([{"image": page, "question": "q", "answers": deep}]),
        lambda: p.encode_words(deep),
        lambda: p.encode_words(["a"], deep),
        lambda: p.encode_words(["a"], boxes=deep),
        lambda: p.encode_regions(deep, (9, 9)),
        lambda: p.encode_regions([], deep),
        lambda: p.expand_image_tokens(deep),
        lambda: p.decode_answers(deep, [[1]]),
    ):
        with pytest.raises((TypeError, ValueError)) as caught:
            call()
        assert len(str(caught.value)) < 300 and "divedoc" in str(caught.traceback[-1].path)


def test_a_deployment_can_lower_the_limit_on_pages(page, tmp_path):
    tiny().save_pretrained(tmp_path)
    processor = type(tiny()).from_pretrained(tmp_path, page_limit=2)
    chat = partial(processor.apply_chat_template, tokenize=True, return_dict=True)
    assert len(chat([user("q", page, page)]).pixel_values) == 2
    three_in_one = saved(page, "TIFF", save_all=True, append_images=[page] * 2)
    for pages in [page] * 3, [three_in_one]:
        with pytest.raises(ValueError, match="row 0 has 3 pages, over the limit of 2 a row"):
            chat([user("q", *pages)])
    with pytest.raises(ValueError, match="over the limit of 1 a row"):
        chat([user("q", page, page)], page_limit=1)
    with pytest.raises(ValueError, match="page_limit can only be lowered"):
        chat([user("q", page)], page_limit=33)
    assert b"page_limit" not in processor.files()["processor_config.json"]
