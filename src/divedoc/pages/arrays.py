"""Read NumPy arrays and torch tensors as images: which axis holds the channels, and which value is white."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image

from ..base.errors import BadType, BadValue
from ..base.limits import check_page_size
from ..base.tensors import Array, as_array
from ..base.threads import spans

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
STRIP_PIXELS = 500_000


def channels_last(array: Array, data_format: str | None) -> Array:
    """A (height, width, channels) view of one page, checked against the limits."""
    shape = tuple(array.shape)
    if len(shape) == 2:
        array = array[:, :, None]
    elif len(shape) != 3:
        raise BadValue(f"has shape {shape}; a page is (height, width), with or without an axis of 1 to 4 channels")
    else:
        likely = {1, 3} if {1, 3} & {shape[0], shape[2]} else {2, 4}  # Pages with an alpha channel are rarer.
        may_be_first, may_be_last = shape[0] in likely, shape[2] in likely
        if data_format is None and may_be_first and may_be_last:
            raise BadValue(
                f"has shape {shape}, so its channels could be first or last; "
                "pass input_data_format='channels_first' or 'channels_last'"
            )
        if data_format == "channels_first" or (data_format is None and may_be_first):
            array = array.swapaxes(0, 1).swapaxes(1, 2)
        if array.shape[2] not in MODES:
            where = "in the axis that input_data_format names" if data_format else "first or last"
            raise BadValue(
                f"has shape {shape}, without 1 to 4 channels {where}; stack grey pages as (pages, 1, height, width)"
            )
    check_page_size(array.shape[1], array.shape[0])
    return array


def array_white(array: Array) -> int:
    return 255 if array.dtype in (np.uint8, torch.uint8) else white_level(strip for _, strip in _strips(array))


def array_image(array: Array, white: int) -> Image.Image:
    """The 8-bit image of a channels-last array."""
    height, width, channels = array.shape
    image = Image.new(MODES[channels], (width, height), None)
    for top, strip in _strips(array):
        strip = strip if strip.dtype == np.uint8 else to_bytes(strip, white)
        if packed := packed_pixels(strip):
            whole, order = packed
            part = Image.frombytes("RGB", (width, len(strip)), np.ascontiguousarray(whole).data, "raw", order)
        elif channels > 1 and strip.flags.c_contiguous:
            part = Image.fromarray(strip)
        else:  # Pillow interleaves planes many times faster than NumPy does.
            planes = [Image.fromarray(np.ascontiguousarray(strip[:, :, channel])) for channel in range(channels)]
            part = Image.merge(image.mode, planes)
        image.paste(part, (0, top))
    return image


def packed_pixels(array: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Where three channels of bytes lie side by side: the whole pixels as they are stored, and the name of their order.

    >>> whole, order = packed_pixels(np.zeros((5, 7, 4), np.uint8)[:, :, 2::-1])
    >>> whole.shape, order
    ((5, 7, 4), 'BGRX')
    """
    height, width, channels = array.shape
    row_step, step, channel_step = array.strides
    if channels != 3 or step not in (3, 4) or abs(channel_step) != 1:
        return None
    forwards, base = array[:, :, ::channel_step], array.base
    if step == 4:  # The last pixel's fourth byte must be in the same allocation.
        end = forwards.ctypes.data + max(row_step, 0) * (height - 1) + step * width
        if not (isinstance(base, np.ndarray) and base.flags.c_contiguous and end <= base.ctypes.data + base.nbytes):
            return None
    whole = np.lib.stride_tricks.as_strided(forwards, (height, width, step), forwards.strides, writeable=False)
    order = "RGB" if channel_step == 1 else "BGR"
    return whole, order if step == 3 else order + "X"


def _strips(array: Array) -> Iterator[tuple[int, np.ndarray]]:
    for top, bottom in spans(array.shape[0], STRIP_PIXELS // array.shape[1]):
        strip = array[top:bottom]
        if isinstance(strip, torch.Tensor):
            # `to_bytes` rounds 16-bit floats rather than truncating them, which makes up for their low precision.
            strip = as_array(strip).astype(np.float16) if strip.dtype == torch.bfloat16 else as_array(strip)
        yield top, strip


def white_level(strips: Iterable[np.ndarray], *, deep: bool = False) -> int:
    """The value that stands for white: 1, 255 or 65535. Only uint16 values and `deep` integers may reach the last."""
    low, high, whole = np.inf, -np.inf, True
    for strip in strips:
        kind = strip.dtype.kind
        if kind not in "buif":
            raise BadType(f"holds {strip.dtype} values; pass integers, floats or booleans")
        deep = kind != "f" and (deep or (kind, strip.itemsize) == ("u", 2))
        low, high = np.minimum(low, float(strip.min())), np.maximum(high, float(strip.max()))
        whole = whole and (kind != "f" or np.allclose(strip, np.rint(strip)))
    if low >= 0 and high <= 1 and kind in "bf":
        return 1
    if low >= 0 and whole and high <= (65535 if deep else 255):
        return 255 if high <= 255 else 65535
    raise BadValue(
        f"holds values from {low:g} to {high:g}, which are neither floats in 0..1 nor whole numbers in 0..255; "
        "pass the page before it is normalised, or clip and convert it to uint8 (or to uint16, for 0..65535)"
    )


def to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    """
    >>> to_bytes(np.array([0, 257, 65535]), 65535).tolist(), to_bytes(np.array([0, 0.5, 1]), 1).tolist()
    ([0, 1, 255], [0, 127, 255])
    """
    if white == 1 and values.itemsize >= 4:
        # Truncated as transformers does it, so that `do_rescale=False` gives its values. k / 255 still gives k.
        return (values.astype(np.float64) * 255).astype(np.float32).astype(np.uint8)
    return np.rint(values.astype(np.float32) * np.float32(255 / white)).astype(np.uint8)
