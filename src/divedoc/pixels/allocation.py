"""Memory for the output. Getting it fresh from the system takes about as long as resizing a page."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

CPU = torch.device("cpu")
ALIGNMENT = 64
SMALLEST_KEPT, LARGEST_KEPT = 2**20, 512 * 2**20

_spare: deque[np.ndarray] = deque(maxlen=1)  # the memory of the output that was let go last


def allocate(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device = CPU, *, pinned: bool = False
) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if pinned or device != CPU or size < SMALLEST_KEPT:
        return torch.empty(shape, dtype=dtype, device=device, pin_memory=pinned)
    return torch.from_numpy(_memory(size)).view(dtype).view(*shape)


def _memory(size: int) -> np.ndarray:
    try:
        block = _spare.pop()
    except IndexError:
        block = None
    if block is None or len(block) != size + ALIGNMENT:
        del block
        block = np.empty(size + ALIGNMENT, np.uint8)  # NumPy asks for huge pages and torch does not.
    start = -block.ctypes.data % ALIGNMENT
    # Through a memoryview, so that every view of this array, and every tensor, holds on to it and not to the block.
    memory = np.frombuffer(block.data[start : start + size], np.uint8)
    if size <= LARGEST_KEPT:
        weakref.finalize(memory, _spare.append, block).atexit = False
    return memory
