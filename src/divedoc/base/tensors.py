"""Lists, arrays and tensors, as callers and models hand them over."""

from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from typing import Any

import numpy as np
import torch

from .errors import shown

Array = np.ndarray | torch.Tensor
Numbers = Array | Sequence[Any]  # ids or scores, nested to any depth
DType = torch.dtype | np.dtype | type | str
Device = torch.device | str | int


def as_array(values: Numbers, dtype: type | None = None) -> np.ndarray:
    """`dtype` is for values that are not a tensor. Torch computes nothing here: its threads hang after a fork."""
    if isinstance(values, torch.Tensor):
        if values.dtype != torch.bfloat16:
            return values.numpy(force=True)
        upper_halves = values.detach().view(torch.int16).numpy(force=True)
        return (upper_halves.astype(np.int32) << 16).view(np.float32)
    try:
        return np.asarray(values, dtype)
    except ValueError:
        raise ValueError(f"expected numbers in rows of one length, not {shown(values)}") from None


def is_batch(ids: Numbers) -> bool:
    first = next(iter(ids), 0)
    return isinstance(first, (list, tuple)) or np.ndim(first) > 0


def id_rows(ids: Numbers) -> list[np.ndarray]:
    """The rows of a batch, which may be ragged, or one row as a batch of one."""
    rows = [as_array(row, np.int64) for row in (ids if is_batch(ids) else [ids])]
    if any(row.ndim != 1 for row in rows):
        raise ValueError("ids must be one row or a batch of rows, and these are nested deeper")
    return rows


def listed(value: object) -> list[Any] | None:
    """The members of a list, or of what stands for one: a tuple, an array, a pandas Series or a `datasets` column."""
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, (str, bytes, bytearray, memoryview, Mapping, Set)) or hasattr(value, "columns"):
        return None
    if isinstance(value, Iterable) and isinstance(value, Sized) and getattr(value, "ndim", None) != 0:
        return list(value)
    return None
