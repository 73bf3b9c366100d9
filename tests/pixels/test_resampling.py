"""The plan, and the two ways to run it."""

import hashlib
import json
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ROOT, noise, pixels, run_python, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from divedoc import DIVEdocImageProcessor, resample_divedoc, tiles_divedoc
from divedoc.hub.digests import VARIANT_DIGESTS
from divedoc.hub.fingerprints import pixel_digests
from divedoc.settings import VARIANTS


def obvious(image, width, height, resample):
    """Donut's steps in whole-image Pillow calls. Right while nothing is 100 times as tall as wide."""
    edge, short, long = min(width, height), min(image.size), max(image.size)
    size = (edge, int(edge * long / short))
    image = image.convert("RGB").resize(size if image.width <= image.height else size[::-1], resample)
    w, h = min(image.width, width), min(image.height, height)
    if image.height > image.width:
        w = int(image.width * h / image.height)
    elif image.width > image.height:
        h = int(image.height * w / image.width)
    image = image.resize((max(w, 1), max(h, 1)), Image.Resampling.BICUBIC, reducing_gap=2.0)
    canvas = Image.new("RGB", (width, height))
    canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
    return np.asarray(canvas).transpose(2, 0, 1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_own_goldens(variant, either_path):
    assert pixel_digests(DIVEdocImageProcessor(size=VARIANTS[variant])) == VARIANT_DIGESTS[variant]


def test_goldens_of_real_pages(data, either_path):
    for name, digests in json.loads((data / "golden-pixels.json").read_text()).items():
        for size, digest in digests.items():
            height, width = map(int, size.split("x"))
            values = DIVEdocImageProcessor()(data / "pages" / name, size={"height": height, "width": width})
            assert hashlib.sha256(values["pixel_values"][0]).hexdigest() == digest, (name, size)


@settings(max_examples=300)
@given(
    short=st.integers(1, 260),
    ratio=st.one_of(st.floats(1, 2), st.floats(1, 100)),
    tall=st.booleans(),
    canvas=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    tint=st.sampled_from(["grey", "grey as RGB", "one pixel", "colour"]),
    resample=st.sampled_from([2, 3]),
    tile=st.sampled_from([3000, 640_000]),
)
def test_kernels_equal_pillow_on_noise(short, ratio, tall, canvas, tint, resample, tile):
    size = (short, int(short * ratio))[:: 1 if tall else -1]
    image = Image.fromarray(noise(*size, 3 if tint == "colour" else 1, seed=short))
    image = image if tint == "grey" else image.convert("RGB")
    if tint == "one pixel":
        image.putpixel((size[0] - 1, size[1] - 1), (0, 0, 255))
    encode = DIVEdocImageProcessor(size=canvas, resample=resample)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles_divedoc, "TILE_PIXELS", tile)
        fast = encode(image, dtype="uint8")["pixel_values"][0]
        patch.setattr(tiles_divedoc, "load_kernels", lambda: None)
        patch.setattr(resample_divedoc, "STRIP_PIXELS", tile)
        patch.setattr(resample_divedoc, "MOST_COLOUR_PIXELS", tile)
        plain = encode(image, dtype="uint8")["pixel_values"][0]
    np.testing.assert_array_equal(fast, plain)
    if ratio < 3:
        np.testing.assert_array_equal(fast, obvious(image, *canvas, resample))


@pytest.mark.parametrize("resample", range(6))
def test_every_filter(p, resample, either_path):
    image = Image.fromarray(noise(131, 217))
    np.testing.assert_array_equal(
        pixels(p, image, resample=resample, dtype="uint8")[0], obvious(image, 64, 64, resample)
    )


def test_threads_follow_torch(monkeypatch):
    helpers, image, before = [], noise(1800, 2400), torch.get_num_threads()
    submit = ThreadPoolExecutor.submit
    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda pool, work: helpers.append(work) or submit(pool, work))
    try:
        torch.set_num_threads(1)
        alone = pixels(tiny(size=1024), image)
        assert not helpers
        torch.set_num_threads(3)
        np.testing.assert_array_equal(pixels(tiny(size=1024), image), alone)
        assert max(map(helpers.count, helpers)) == 2
    finally:
        torch.set_num_threads(before)


def test_callers_on_several_threads(either_path):
    processor, images = tiny(size=700), [noise(400 + 30 * n, 500, seed=n) for n in range(8)]
    expected = [processor(image, f"q{n}", return_tensors="np") for n, image in enumerate(images)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: processor(images[n], f"q{n}", return_tensors="np"), range(8))
    for result, wanted in zip(results, expected, strict=True):
        assert all(np.array_equal(result[name], wanted[name]) for name in wanted)


def checksum():
    values = DIVEdocImageProcessor(size=1024)(noise(900, 1200), data_format="channels_last")["pixel_values"]
    return hashlib.sha256(values[0]).hexdigest()


def test_survives_fork():
    expected = checksum()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(checksum).get(timeout=60) == expected


def test_compiled_code_is_cached_and_needs_no_cache(tmp_path):
    shutil.copy(ROOT / "kernels_divedoc.py", tmp_path)
    code = "import kernels_divedoc as k; print(sum(k.across.stats.cache_hits.values()), len(k.across.signatures))"
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # A file in the way stops root too, which permissions do not.
    nowhere = {"NUMBA_CACHE_DIR": blocked, "XDG_CACHE_HOME": blocked, "HOME": blocked}
    assert run_python(code, cwd=tmp_path, **nowhere).stdout.split() == ["0", "1"]
    blocked.unlink()
    assert [run_python(code, cwd=tmp_path).stdout.split()[0] for _ in range(2)] == ["0", "1"]
