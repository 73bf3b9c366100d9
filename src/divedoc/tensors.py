"""Lists, arrays and tensors, as callers and models hand them over."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

Array = np.ndarray | torch.Tensor
Numbers = Array | Sequence[Any]  # ids or scores, nested to any depth
DType = torch.dtype | np.dtype | type | str
Device = torch.device | str | int


def as_array(values: Numbers, dtype: type | None = None) -> np.ndarray:
    """`dtype` is for values that are not a tensor."""
    if isinstance(values, torch.Tensor):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values, dtype)


def is_batch(ids: Numbers) -> bool:
    return len(ids) > 0 and np.ndim(ids[0]) > 0


def id_rows(ids: Numbers) -> list[np.ndarray]:
    """The rows of a batch, which may be ragged, or one row as a batch of one."""
    return [as_array(row, np.int64) for row in (ids if is_batch(ids) else [ids])]
