"""A batch on its way out of a DataLoader's worker. Shared memory is slow to fill, and bytes are a quarter of floats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import get_worker_info
from transformers import BatchFeature

from ..pixels.canvas import finish
from ..pixels.values import parse_dtype
from ..settings import Settings
from .call import Call

Pending = tuple[Settings, torch.dtype]  # what makes numbers of the bytes


class CompactBatch(BatchFeature):
    """Its pages stay bytes until anything reads the batch. So batches that wait for their turn stay small too."""

    def __init__(self, data: Mapping[str, Any] | None = None, tensor_type: str | None = None) -> None:
        self.pending: Pending | None = None
        super().__init__(data, tensor_type)

    @property
    def data(self) -> dict[str, Any]:
        if pending := self.pending:
            self.data = self._data | {"pixel_values": finish(self._data["pixel_values"], *pending)}
        return self._data

    @data.setter
    def data(self, data: dict[str, Any]) -> None:
        self._data, self.pending = data, None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Anywhere but on its way out of the worker, it is a plain BatchFeature, which unpickles without this code."""
        if self.pending and get_worker_info():
            return _compact, (self._data, self.pending)
        return BatchFeature, (self.data,)

    def __copy__(self) -> BatchFeature:
        return BatchFeature(self.data)

    copy = __copy__


def can_defer(call: Call) -> bool:
    """Whether this is a worker, and the bytes alone decide the numbers."""
    options, settings = call.options, call.settings
    is_plain = settings.do_rescale and options.device is None and not call.image_processor.is_customised
    return get_worker_info() is not None and is_plain and parse_dtype(options.dtype or "float32") != torch.uint8


def deferred(batch: BatchFeature, call: Call) -> BatchFeature:
    """For a batch that was made with dtype uint8 in place of the call's."""
    if "pixel_values" not in batch:
        return batch
    return _compact(batch.data, (call.settings, parse_dtype(call.options.dtype or "float32")))


def _compact(data: Mapping[str, Any], pending: Pending) -> CompactBatch:
    batch = CompactBatch(data)
    batch.pending = pending
    return batch
