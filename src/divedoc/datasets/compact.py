"""Send pages from a DataLoader's worker as uint8, a grey one as a single plane. Shared memory is slow to fill."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info
from transformers import BatchFeature

from ..base.settings import Settings
from ..batches.call import Call
from ..pages.bitmap import is_grey
from ..pixels.canvas import finish_planes
from ..pixels.values import parse_dtype


class Pending(NamedTuple):
    """What is needed to turn the planes of bytes into `pixel_values`."""

    plane_counts: list[int]  # 1 for each grey page, and 3 for each other
    settings: Settings
    dtype: torch.dtype

    def finish(self, planes: torch.Tensor) -> torch.Tensor:
        shape = len(self.plane_counts), 3, *planes.shape[1:]
        return finish_planes(planes.split(self.plane_counts), shape, self.settings, self.dtype, planes.device)


class CompactBatch(BatchFeature):
    """Its pages stay bytes until the batch is first read, so prefetched batches stay small too."""

    pending: Pending | None = None

    @property
    def data(self) -> dict[str, Any]:
        if pending := self.pending:
            self.data = self._data | {"pixel_values": pending.finish(self._data["pixel_values"])}
        return self._data

    @data.setter
    def data(self, data: dict[str, Any]) -> None:
        self._data, self.pending = data, None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Outside the worker, it pickles as a plain BatchFeature, which unpickles without this code."""
        if self.pending and get_worker_info():
            return _compact, (self._data, self.pending)
        return BatchFeature, (self.data,)

    def __copy__(self) -> BatchFeature:
        return BatchFeature(self.data)

    copy = __copy__


def can_defer(call: Call) -> bool:
    """Whether this is a DataLoader's worker, and the final values can be computed from the bytes alone."""
    options, settings = call.options, call.settings
    is_plain = settings.do_rescale and options.device is None and not call.image_processor.is_customised
    return get_worker_info() is not None and is_plain and parse_dtype(options.dtype or "float32") != torch.uint8


def as_bytes(call: Call) -> Call:
    settings = replace(call.settings, data_format="channels_first")
    return replace(call, settings=settings, options=replace(call.options, dtype=torch.uint8))


def deferred(batch: BatchFeature, call: Call) -> BatchFeature:
    """For a batch that was made with `as_bytes(call)`, whose pixels it overwrites."""
    if "pixel_values" not in batch:
        return batch
    pages = batch["pixel_values"].numpy()
    counts = [1 if is_grey(*page) else 3 for page in pages]
    planes = pages.reshape(-1, *pages.shape[2:])
    kept = [3 * page + channel for page, count in enumerate(counts) for channel in range(count)]
    for target, source in enumerate(kept):
        planes[target] = planes[source]
    data = batch.data | {"pixel_values": torch.from_numpy(planes[: len(kept)])}
    return _compact(data, Pending(counts, call.settings, parse_dtype(call.options.dtype or "float32")))


def _compact(data: Mapping[str, Any], pending: Pending) -> CompactBatch:
    batch = CompactBatch(data)
    batch.pending = pending
    return batch
