"""The output's memory, and the table of its numbers. It avoids torch's threads, which hang after a fork."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from ..base.errors import shown
from ..base.settings import Settings
from ..base.tensors import DType
from ..model.modeling_dive_pixels import normalised_bytes

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "uint8": torch.uint8}
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
UNCHANGED = (0.0,) * 3, (1.0,) * 3  # a mean and a deviation
CPU = torch.device("cpu")
CACHE_LINE = 64
# Fresh memory takes about as long to get as a page takes to resize. So the block that was released last is kept.
KEPT_SIZES = range(2**20, 512 * 2**20 + 1)

_spare: deque[np.ndarray] = deque(maxlen=1)


def parse_dtype(dtype: DType) -> torch.dtype:
    """A torch type, from itself, its name or NumPy's."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {shown(dtype)}")
    return DTYPES[name]


@lru_cache(maxsize=8)
def value_table(settings: Settings, dtype: torch.dtype) -> torch.Tensor:
    """What each byte becomes in each channel, (3, 256), with the roundings of the training pipeline."""
    is_bytes = dtype == torch.uint8
    factor = settings.rescale_factor if settings.do_rescale and not is_bytes else 1.0
    mean, std = (settings.image_mean, settings.image_std) if settings.do_normalize and not is_bytes else UNCHANGED
    return torch.from_numpy(normalised_bytes(factor, mean, std)).to(dtype)


def bits(tensor: torch.Tensor) -> np.ndarray:
    """A view of the bit patterns, which NumPy and the kernels move whatever number they stand for."""
    size = tensor.element_size()
    return tensor.view(INTEGERS[size]).numpy().view(f"u{size}")


def allocate(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device = CPU, *, pinned: bool = False
) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if pinned or device != CPU or size < KEPT_SIZES.start:
        return torch.empty(shape, dtype=dtype, device=device, pin_memory=pinned)
    try:
        block = _spare.pop()
    except IndexError:
        block = None
    if block is None or len(block) != size + CACHE_LINE:
        del block
        block = np.empty(size + CACHE_LINE, np.uint8)  # NumPy asks for huge pages, and torch does not.
    start = -block.ctypes.data % CACHE_LINE
    # With a memoryview in between, every view and tensor keeps `memory` alive, rather than the block itself.
    memory = np.frombuffer(block.data[start : start + size], np.uint8)
    if size in KEPT_SIZES:
        weakref.finalize(memory, _spare.append, block).atexit = False
    return torch.from_numpy(memory).view(dtype).view(*shape)


def stack(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    if any(tensor.device != CPU or tensor.dtype != tensors[0].dtype or tensor.requires_grad for tensor in tensors):
        return torch.stack(list(tensors))
    result = allocate((len(tensors), *tensors[0].shape), tensors[0].dtype)
    np.stack([bits(tensor) for tensor in tensors], out=bits(result))
    return result
