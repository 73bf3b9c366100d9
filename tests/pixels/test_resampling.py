"""The plan, and the two ways to run it."""

import hashlib
import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ROOT, noise, pixels, run_python, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from divedoc import DIVEdocImageProcessor
from divedoc.base.files import write_files
from divedoc.base.settings import Settings
from divedoc.hub.digests import REFERENCE_DIGESTS, REFERENCE_SETTINGS
from divedoc.hub.fingerprints import pattern, pixel_digests
from divedoc.pages import memory
from divedoc.pages.bitmap import Bitmap
from divedoc.pixels import pillow_backend
from divedoc.pixels.numba import numba_backend
from divedoc.pixels.plan import plan_page
from divedoc.pixels.values import bits, value_table


def block_means(image, across, down):
    """`Image.reduce` of Pillow 11: it multiplies by a truncated inverse, where 13.1 divides."""
    sums = np.dstack([image, np.ones(image.size[::-1], np.int64)])
    sums = np.add.reduceat(np.add.reduceat(sums, range(0, image.height, down)), range(0, image.width, across), 1)
    totals, area = sums[..., :3], sums[..., 3:]
    inverse = (np.float32(2**24) / area.astype(np.float32)).astype(np.int64)
    return Image.fromarray(((totals + area // 2) * inverse >> 24).astype(np.uint8))


def obvious(image, width, height, resample):
    """Donut's steps in whole-image Pillow calls. Across comes first, as on Pillow 11; Pillow 13 picks an order."""

    def resize(image, size, resample, extent):
        image = image.resize((size[0], image.height), resample, (0, 0, extent[0], image.height))
        return image.resize(size, resample, (0, 0, size[0], extent[1]))

    edge, short, long = min(width, height), min(image.size), max(image.size)
    size = (edge, int(edge * long / short))
    image = resize(image.convert("RGB"), size if image.width <= image.height else size[::-1], resample, image.size)
    w, h = min(image.width, width), min(image.height, height)
    if image.height > image.width:
        w = int(image.width * h / image.height)
    elif image.width > image.height:
        h = int(image.height * w / image.width)
    w, h = max(w, 1), max(h, 1)
    across, down = max(image.width // w // 2, 1), max(image.height // h // 2, 1)
    extent = image.width / across, image.height / down
    image = resize(block_means(image, across, down), (w, h), Image.Resampling.BICUBIC, extent)
    canvas = Image.new("RGB", (width, height))
    canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
    return np.asarray(canvas).transpose(2, 0, 1)


@pytest.mark.parametrize("name", REFERENCE_SETTINGS)
def test_own_goldens(name, either_path):
    assert pixel_digests(DIVEdocImageProcessor(**REFERENCE_SETTINGS[name])) == REFERENCE_DIGESTS[name]


@pytest.mark.parametrize(
    ("file", "layout"), [("golden-pixels.json", "letterbox"), ("golden-pixels-paligemma.json", "stretch")]
)
def test_goldens_of_real_pages(data, file, layout, either_path):
    for name, digests in json.loads((data / file).read_text()).items():
        for size, digest in digests.items():
            height, width = map(int, size.split("x"))
            values = DIVEdocImageProcessor(layout=layout)(
                data / "pages" / name, size={"height": height, "width": width}
            )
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
        patch.setattr(numba_backend, "BAND_ROWS", 7 if tile == 3000 else 256)
        fast = encode(image, dtype="uint8")["pixel_values"][0]
        patch.setattr("divedoc.pixels.canvas.numba_back_end", lambda: None)
        patch.setattr(pillow_backend, "STRIP_PIXELS", tile)
        patch.setattr(pillow_backend, "MOST_COLOUR_PIXELS", tile)
        plain = encode(image, dtype="uint8")["pixel_values"][0]
    np.testing.assert_array_equal(fast, plain)
    if ratio < 3:
        np.testing.assert_array_equal(fast, obvious(image, *canvas, resample))


def test_blocks_are_averaged_as_in_training_on_every_pillow(either_path):
    """The digest is of what DonutImageProcessor gives, on transformers 4.57 and Pillow 11.1."""
    encode, digest = DIVEdocImageProcessor(size=40), hashlib.sha256()
    for size in (30, 200), (200, 30), (17, 301), (601, 19):
        digest.update(encode(pattern(*size, 3), dtype="uint8")["pixel_values"][0])
    assert digest.hexdigest()[:16] == "681b044fec306eea"


def test_a_reduced_page_s_fractional_extent_is_rounded_as_pillow_rounds_it(either_path):
    image = Image.fromarray(noise(331, 2203))  # It is enlarged to 700 x 4658, and then reduced by 3.
    np.testing.assert_array_equal(pixels(tiny(size=700), image, dtype="uint8")[0], obvious(image, 700, 700, 2))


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


def test_compiled_code_is_cached_survives_a_damaged_cache_and_needs_none(tmp_path):
    for name in "compiling.py", "instructions.py", "vectors.py", "weights.py":
        write_files(tmp_path / "copied", {name: (ROOT / "src/divedoc/pixels/numba" / name).read_bytes()})
    code = "from copied.weights import weigh; print(sum(weigh.stats.cache_hits.values()), len(weigh.signatures))"
    blocked = tmp_path / "copied/__pycache__"
    blocked.touch()  # A file in the way stops root too, which permissions do not.
    nowhere = {"NUMBA_CACHE_DIR": blocked, "XDG_CACHE_HOME": blocked, "HOME": blocked}
    assert run_python(code, cwd=tmp_path, **nowhere).stdout.split() == ["0", "1"]
    blocked.unlink()
    run_python(code, cwd=tmp_path)
    for suffix, length in ("*.nbi", 0), ("*.nbc", 99):
        for path in blocked.glob(suffix):
            path.write_bytes(path.read_bytes()[:length])
        assert [run_python(code, cwd=tmp_path).stdout.split()[0] for _ in range(2)] == ["0", "1"]


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_pillow_s_private_structure_has_a_public_stand_in(p, mode, monkeypatch):
    image = Image.fromarray(noise(131, 217)).convert(mode)
    assert memory._row_table_offset()
    in_place = pixels(p, image, dtype="uint8")[0]
    monkeypatch.setattr(Image.Image, "getim", None)
    monkeypatch.setattr(memory, "_row_table_offset", memory._row_table_offset.__wrapped__)
    for result in in_place, pixels(p, image, dtype="uint8")[0]:
        np.testing.assert_array_equal(result, obvious(image, 64, 64, 2))


STORED = {
    "image": Image.fromarray,
    "grey above": lambda values: Image.fromarray(
        np.where(np.arange(len(values))[:, None, None] < 70, values[..., :1], values)
    ),
    "palette": lambda values: Image.fromarray(values).quantize(),
    "packed": lambda values: values,
    "planar": lambda values: values.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "one of three": lambda values: values[..., :1],
    "blue first": lambda values: values[..., ::-1].copy()[..., ::-1],
    "blue first, padded": lambda values: np.dstack([values[..., ::-1], values[..., :1]])[..., 2::-1],
    "padded": lambda values: np.dstack([values, values[..., :1]])[::-1, :, :3],
    "padded in front": lambda values: np.dstack([values[..., :1], values])[..., 1:],
    "planar, blue first": lambda values: values.transpose(2, 0, 1).copy().transpose(1, 2, 0)[..., ::-1],
    "three of six": lambda values: np.dstack([values, values])[::-1, :, 1:4],
}


@pytest.mark.parametrize("kind", STORED)
def test_any_memory_gives_the_same_image(kind):
    stored = STORED[kind](noise(70, 9))
    expected = np.asarray(stored.convert("RGB")) if isinstance(stored, Image.Image) else stored
    assert (np.asarray(Bitmap(stored).to_image()) == expected).all()


def test_no_byte_beyond_an_array_is_read():
    block = np.zeros((9, 70, 4), np.uint8)
    assert memory.array_memory(block[..., :3]).step == memory.array_memory(block[:8, :, 1:]).step == 4
    assert memory.array_memory(block[..., 1:]).step == memory.array_memory(block[::-1, :, :0:-1]).step == 3


@settings(max_examples=250)
@given(
    size=st.tuples(st.integers(5, 300), st.integers(5, 300)),
    kind=st.sampled_from(list(STORED)),
    transpose=st.sampled_from([None, *Image.Transpose]),
    edge=st.integers(1, 300),
    options=st.sampled_from([{}, {"layout": "stretch"}, {"do_align_long_axis": True}, {"image_std": [0.2, 0.3, 0.4]}]),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.uint8]),
    channels_last=st.booleans(),
    resizes=st.sampled_from([True, True, False]),
)
def test_the_kernel_reads_any_memory_at_any_turn(size, kind, transpose, edge, options, dtype, channels_last, resizes):
    options = options if resizes else {"do_resize": False, "do_thumbnail": False, "do_pad": False}
    bitmap, chosen = Bitmap(STORED[kind](noise(*size)), transpose), Settings.parse({"size": (edge, 130), **options})
    plan, table = plan_page(bitmap.size, chosen), bits(value_table(chosen, dtype))
    bitmap = bitmap.turned_clockwise() if plan.rotate else bitmap
    fast, plain = np.zeros((2, 2, 3, *plan.canvas[::-1]), table.dtype)
    if channels_last:
        fast = np.zeros((2, *plan.canvas[::-1], 3), table.dtype).transpose(0, 3, 1, 2)
    numba_backend.run(bitmap, plan, table, list(fast), 2)
    pillow_backend.run(bitmap, plan, table, list(plain), 2)
    np.testing.assert_array_equal(fast, plain)


def test_an_output_s_memory_is_used_again_only_once_nothing_holds_it():
    encode, black, white = DIVEdocImageProcessor(size=600), Image.new("L", (9, 9)), Image.new("L", (9, 9), 255)
    corner = encode(white, return_tensors="pt").pixel_values[0, 0].numpy()[:2, :2]
    address = encode(black, return_tensors="pt").pixel_values.data_ptr()
    assert encode(black, return_tensors="pt").pixel_values.data_ptr() == address and (corner == 1).all()


def test_a_numba_that_cannot_be_used_is_reported_once(tmp_path):
    (tmp_path / "numba.py").write_text("raise RuntimeError('built for another NumPy')")
    code = """
        import warnings, numpy, divedoc
        warnings.simplefilter("always", RuntimeWarning)
        for _ in range(2):
            print(divedoc.DIVEdocImageProcessor(size=8)(numpy.full((9, 9), 255, "uint8"))["pixel_values"][0].min())
    """
    result = run_python(code, cwd=tmp_path)
    assert result.stdout.split() == ["1.0", "1.0"]
    assert result.stderr.count("Numba is installed but cannot be used (built for another NumPy)") == 1


@given(st.tuples(st.integers(5, 400), st.integers(5, 400)), st.tuples(st.integers(1, 90), st.integers(1, 90)))
def test_stretching_is_two_bicubic_passes(p, size, canvas):
    image = Image.fromarray(noise(*size))
    expected = image.resize((canvas[0], size[1]), Image.Resampling.BICUBIC).resize(canvas, Image.Resampling.BICUBIC)
    options = {"dtype": "uint8", "data_format": "channels_last"}
    np.testing.assert_array_equal(pixels(p, image, size=canvas, layout="stretch", **options)[0], expected)


def test_a_grey_palette_is_read_as_pillow_converts_it():
    image = Image.frombytes("P", (4, 1), bytes([0, 1, 2, 200]))
    image.putpalette([250] * 3 + [7] * 3 + [90] * 3)
    assert Bitmap(image).image.tobytes() == image.convert("L").tobytes() == bytes([250, 7, 90, 0])
