"""Memory for the output."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from ..base.buffers import Buffers

CPU = torch.device("cpu")
SMALLEST_KEPT = 2**20

_outputs = Buffers()


def allocate(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device = CPU, *, pinned: bool = False
) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if pinned or device != CPU or size < SMALLEST_KEPT:
        return torch.empty(shape, dtype=dtype, device=device, pin_memory=pinned)
    return torch.from_numpy(_outputs.take(size)).view(dtype).view(*shape)
