"""Draw pages into one batch: allocate it, share out the work, and turn bytes into the model's numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .plan import plan_page
from ..limits import MAX_PAGE_PIXELS, naming
from ..pages.bitmap import Page, PendingPage, Turn
from .strips import run as run_with_pillow
from ..settings import Settings
from ..threads import for_each
from .tiles import can_run
from .tiles import run as run_with_kernels

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "uint8": torch.uint8}
BITS = {1: np.uint8, 2: np.uint16, 4: np.uint32}  # The kernels move bit patterns, whatever number they stand for.
CPU = torch.device("cpu")
THREAD_PIXELS = 250_000  # Less than this is done before a second thread has started.


def parse_dtype(dtype: Any) -> torch.dtype:
    """A torch type, from itself, its name or NumPy's."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    return DTYPES[name]


def value_table(settings: Settings, dtype: torch.dtype, *, was_unit: bool = False) -> torch.Tensor:
    """What each byte becomes in each channel, (3, 256), with the roundings of the training pipeline."""
    values = np.tile(np.arange(256, dtype=np.float64), (3, 1))
    if dtype != torch.uint8:
        factor = settings.rescale_factor if settings.do_rescale else 1 / 255 if was_unit else 1
        values = (values * factor).astype(np.float32)
        if settings.do_normalize:
            mean, deviation = np.array([settings.image_mean, settings.image_std], np.float32)[:, :, None]
            values = (values - mean) / deviation
    return torch.from_numpy(values).to(dtype)


def finish(pixels: torch.Tensor, settings: Settings, dtype: torch.dtype, *, was_unit: bool = False) -> torch.Tensor:
    """Look uint8 pages up in the table, on their own device. No arithmetic runs there, so none can round otherwise."""
    axis = -3 if settings.data_format == "channels_first" else -1
    if pixels.dtype != torch.uint8 or pixels.ndim < 3 or pixels.shape[axis] != 3:
        raise ValueError(
            f"expected the {settings.data_format} pixel_values of a call with dtype='uint8', "
            f"not {pixels.dtype} of shape {tuple(pixels.shape)}"
        )
    table = value_table(settings, dtype, was_unit=was_unit).to(pixels.device)
    pages = pixels.reshape(-1, *pixels.shape[-3:])
    result = _allocate(pages.shape, dtype, pages.device)
    for page, target in zip(pages, result, strict=True):
        for values, plane, into in zip(table, page.unbind(axis), target.unbind(axis), strict=True):
            into.copy_(values.index_select(0, plane.flatten().int()).view(plane.shape))
    return result.view(pixels.shape)


def draw(
    pages: Sequence[PendingPage | None], settings: Settings, dtype: torch.dtype, device: torch.device | None = None
) -> torch.Tensor | list[torch.Tensor]:
    """The pages' tensors: one batch, or a list where `do_pad` is off. None is a blank page."""
    remote = device is not None and device.type != "cpu"
    drawn_as = torch.uint8 if remote else dtype  # Bytes are a quarter of the traffic on the bus.
    batch = None
    if settings.do_pad:
        shape = (len(pages), 3, settings.size[1], settings.size[0])
        batch = _allocate(shape, drawn_as, pinned=device is not None and device.type == "cuda")
    canvases: dict[int, torch.Tensor] = {} if batch is None else dict(enumerate(batch))
    units = _draw_pages(pages, settings, drawn_as, canvases)

    def deliver(pixels: torch.Tensor, was_unit: bool) -> torch.Tensor:
        if settings.data_format == "channels_last":
            pixels = _channels_last(pixels)
        pixels = pixels.to(device) if remote else pixels
        return pixels if drawn_as == dtype else finish(pixels, settings, dtype, was_unit=was_unit)

    if batch is not None and (not remote or len(set(units)) == 1):
        return deliver(batch, any(units))
    return [deliver(canvases[slot], was_unit) for slot, was_unit in enumerate(units)]


def _allocate(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device = CPU, *, pinned: bool = False
) -> torch.Tensor:
    if pinned or device != CPU or not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=device, pin_memory=pinned)
    # NumPy asks for huge pages and torch does not, which makes the first write ten times quicker.
    return torch.from_numpy(np.empty(shape, f"i{dtype.itemsize}")).view(dtype)


def _bits(tensor: torch.Tensor) -> np.ndarray:
    return tensor.view(torch.uint8).numpy().view(BITS[tensor.element_size()])


def _channels_last(pixels: torch.Tensor) -> torch.Tensor:
    # Copied by NumPy: torch's own threads hang in a forked process once its parent has used them.
    result = _allocate(pixels.movedim(-3, -1).shape, pixels.dtype)
    for channel in range(3):
        _bits(result)[..., channel] = _bits(pixels)[..., channel, :, :]
    return result


def _draw_pages(
    pages: Sequence[PendingPage | None], settings: Settings, dtype: torch.dtype, canvases: dict[int, torch.Tensor]
) -> list[bool]:
    """Fill `canvases`, adding those that are missing. Returns whether each page came as floats in 0..1."""
    units = [False] * len(pages)
    usual_table = _bits(value_table(settings, dtype))
    # A page that stands in several slots is drawn once, unless each slot places it at random.
    jobs: dict[tuple[PendingPage, Any], list[int]] = {}
    for slot, pending in enumerate(pages):
        if pending is None:
            _bits(canvases[slot])[:] = usual_table[:, :1, None]
        else:
            luck = tuple(np.random.random(2)) if settings.random_padding else None
            jobs.setdefault((pending, luck), []).append(slot)
    side_by_side, threads_each = _share_threads(jobs, settings)

    def draw_one(job: tuple[PendingPage, Any]) -> None:
        (pending, luck), slots = job, jobs[job]
        with naming(pending.name):
            page = pending.load()
            plan = plan_page(page.size, settings, luck)
        table = _bits(value_table(settings, dtype, was_unit=True)) if page.was_unit else usual_table
        for slot in slots:
            units[slot] = page.was_unit
            if not settings.do_pad:
                canvases[slot] = _allocate((3, plan.canvas[1], plan.canvas[0]), dtype)
        if plan.rotate:
            page = _quarter_turned(page)
        targets = [_bits(canvases[slot]) for slot in slots]
        (run_with_kernels if can_run(plan) else run_with_pillow)(page, plan, table, targets, threads_each)
        top, bottom = plan.corner[1], plan.corner[1] + plan.size[1]
        if plan.size[1] < plan.canvas[1]:
            margins = [margin for target in targets for margin in (target[:, :top], target[:, bottom:])]
            for_each(margins, lambda margin: np.copyto(margin, table[:, :1, None]), threads_each)

    for_each(jobs, draw_one, side_by_side)
    return units


def _quarter_turned(page: Page) -> Page:
    return replace(page, image=page.image if page.turn is None else page.to_image(), turn=Turn.ROTATE_270)


def _share_threads(jobs: Mapping[tuple[PendingPage, Any], Any], settings: Settings) -> tuple[int, int]:
    """How many pages to work on at once, and with how many threads each.

    Decoding a file takes one thread, so pages go side by side, as far as they fit the memory of one largest page.
    """
    sizes = [settings.size, *(pending.size for pending, _ in jobs)]
    # A long, thin page counts by what it swells to when its short edge is scaled up.
    swollen = [min(settings.size) ** 2 * max(size) // max(min(size), 1) // 2 for size in sizes]
    largest = max(*map(math.prod, sizes), *swollen)
    threads = torch.get_num_threads() if largest > THREAD_PIXELS else 1
    side_by_side = max(1, min(threads, len(jobs), MAX_PAGE_PIXELS // largest))
    return side_by_side, threads // side_by_side
