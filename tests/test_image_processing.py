"""Donut's settings, and the forms that pixel_values come in."""

import numpy as np
import pytest
import torch
import transformers
from helpers import noise, pixels, tiny
from PIL import Image

from divedoc import DIVEdocImageProcessor
from divedoc.pixels import canvas

SIZE = {"height": 80, "width": 60}


@pytest.mark.skipif(transformers.__version__ >= "5", reason="transformers 4.57 is the reference")
@pytest.mark.parametrize("shape", [(90, 120), (120, 90), (31, 31), (50, 20), (20, 300)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_align_long_axis": True},
        {"do_thumbnail": False, "do_pad": False},
        {"do_resize": False, "do_pad": False},
        {"resample": 1},
        {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
        {"rescale_factor": 0.01, "do_normalize": False},
        {"do_rescale": False},
        {"data_format": "channels_last"},
        {"size": [40, 72]},
    ],
)
def test_settings_equal_the_reference(shape, options, either_path):
    image = Image.fromarray(noise(*shape))
    expected = transformers.DonutImageProcessor(size=SIZE)(image, **options)["pixel_values"][0]
    for ours in (
        DIVEdocImageProcessor(size=SIZE)(image, **options),
        DIVEdocImageProcessor(**{"size": SIZE} | options)(image),
    ):
        np.testing.assert_array_equal(ours["pixel_values"][0], expected, strict=True)


@pytest.mark.skipif(transformers.__version__ >= "5", reason="transformers 4.57 is the reference")
def test_floats_without_rescaling_equal_the_reference():
    floats = np.random.default_rng(0).random((120, 70, 3), np.float32)
    expected = transformers.DonutImageProcessor(size=SIZE)(floats, do_rescale=False)["pixel_values"][0]
    np.testing.assert_array_equal(
        DIVEdocImageProcessor(size=SIZE)(floats, do_rescale=False)["pixel_values"][0], expected
    )


def test_long_axis_is_turned_clockwise(page, either_path):
    wide = page.transpose(Image.Transpose.ROTATE_90)
    np.testing.assert_array_equal(pixels(tiny(size=SIZE), wide, do_align_long_axis=True), pixels(tiny(size=SIZE), page))


def test_random_padding_moves_the_page_and_follows_the_seed(p, page):
    np.random.seed(0)
    moved = pixels(p, [page] * 6, random_padding=True, dtype="uint8")
    lefts = [np.flatnonzero(each[0].any(0))[0] for each in moved]
    assert len(set(lefts)) > 1
    for each, left in zip(moved, lefts, strict=True):
        np.testing.assert_array_equal(np.roll(each, 8 - left, 2), pixels(p, page, dtype="uint8")[0])
    np.random.seed(0)
    np.testing.assert_array_equal(pixels(p, [page] * 6, random_padding=True, dtype="uint8"), moved)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("data_format", ["channels_first", "channels_last"])
def test_each_type_equals_a_cast_and_bytes_finish_to_it(dtype, data_format, either_path):
    encode = DIVEdocImageProcessor(size=SIZE, image_mean=[0.4, 0.5, 0.6], image_std=0.3, data_format=data_format)
    images = [noise(90, 70), noise(40, 90, 1)]
    expected = encode(images, return_tensors="pt").pixel_values.to(dtype)
    direct = encode(images, return_tensors="pt", dtype=dtype, device="cpu").pixel_values
    compact = encode(images, return_tensors="pt", dtype=torch.uint8).pixel_values
    assert direct.dtype == dtype and compact.dtype == torch.uint8
    assert torch.equal(direct, expected) and torch.equal(encode.finish(compact, dtype), expected)


@pytest.mark.parametrize("device", ["pretend", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_bytes_travel_to_a_device(p, device, dtype, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    images, sent, move = [noise(90, 70), noise(90, 70) / 255], [], torch.Tensor.to

    def to(tensor, target=None, **options):
        if isinstance(target, torch.device):
            sent.append(tensor)
            target = "cpu" if target.type == "meta" else target  # The device path, run on the CPU.
        return move(tensor, target, **options)

    for options in {}, {"do_rescale": False}:
        expected = p(images, return_tensors="pt", dtype=dtype, **options).pixel_values
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "to", to)
            actual = p(images, return_tensors="pt", dtype=dtype, device=device.replace("pretend", "meta"), **options)
        assert torch.equal(actual.pixel_values.cpu(), expected)
    assert {tensor.dtype for tensor in sent if tensor.ndim > 2} == {torch.uint8}


def test_without_return_tensors_pages_are_a_list_of_arrays(p, page):
    values = p.image_processor([page, page.rotate(90, expand=True)], do_pad=False)["pixel_values"]
    assert [(value.shape, value.dtype) for value in values] == [((3, 64, 48), np.float32), ((3, 48, 64), np.float32)]


def test_settings_changed_after_loading_count(page):
    processor = tiny()
    processor.image_processor.size["height"] = 96
    processor.image_processor.image_seq_length = 2
    inputs = processor(page, "", return_tensors="np")
    assert inputs.pixel_values.shape == (1, 3, 96, 64) and inputs.input_ids.shape == (1, 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"do_flip": True}, TypeError, "unknown image option 'do_flip'"),
        ({"size": {"shortest_edge": 5}}, ValueError, "size must look like"),
        ({"size": 0}, ValueError, "at least 1"),
        ({"size": 20000}, ValueError, "210 megapixels"),
        ({"image_std": 0}, ValueError, "cannot be 0"),
        ({"rescale_factor": float("nan")}, ValueError, "rescale_factor must be a finite number"),
        ({"image_mean": float("nan")}, ValueError, "finite"),
        ({"size": float("nan")}, ValueError, "size must look like"),
        ({"do_pad": "no"}, TypeError, "True or False"),
        ({"resample": 9}, ValueError, "filters"),
        ({"dtype": torch.int32}, ValueError, "dtype must be one of"),
        ({"dtype": "bfloat16"}, ValueError, "return_tensors='pt'"),
        ({"do_thumbnail": False}, ValueError, "row 0: the page comes to 64x85 pixels, which does not fit"),
    ],
)
def test_bad_options(p, page, options, error, message):
    with pytest.raises(error, match=message):
        p.image_processor(page, **options)


@pytest.mark.parametrize("data_format", ["channels_first", "channels_last"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_look_up_on_a_device_gives_the_bits_of_a_direct_call(data_format, dtype, monkeypatch):
    encode = DIVEdocImageProcessor(size=SIZE, image_mean=[0.4, 0.5, 0.6], image_std=0.3, data_format=data_format)
    images = [noise(90, 70), noise(40, 90, 1)]
    expected = encode(images, return_tensors="pt", dtype=dtype).pixel_values
    compact = encode(images, return_tensors="pt", dtype="uint8").pixel_values
    monkeypatch.setattr(canvas, "CPU", torch.device("meta"))  # So the CPU counts as another device.
    monkeypatch.setattr(canvas, "_back_end", None)
    assert torch.equal(encode.finish(compact, dtype), expected)
