"""Draw pages into one batch: allocate it, share out the work, and send it where it is wanted."""

import math
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from ..base.errors import naming, one_line
from ..base.limits import MAX_PAGE_PIXELS
from ..base.settings import Settings
from ..base.threads import for_each
from ..pages.bitmap import Bitmap
from ..pages.documents import Page
from .pillow_backend import run as run_with_pillow
from .plan import FILTER_RADII, Plan, Reduce, plan_page
from .values import CPU, allocate, bits, value_table

THREAD_PIXELS = 250_000  # A smaller page is finished before a second thread would have started.

BackEnd = Callable[[Bitmap, Plan, np.ndarray, Sequence[np.ndarray], int], None]


class Job(NamedTuple):
    """A page and its place on the canvas. It is drawn once, however many slots of the batch it stands in."""

    page: Page
    placement: tuple[float, float] | None


def draw(
    pages: Sequence[Page | None], settings: Settings, dtype: torch.dtype, device: torch.device | None = None
) -> torch.Tensor | list[torch.Tensor]:
    """The pages' tensors: one batch, or a list where they differ in size or in scale. None is a blank page."""
    remote = device is not None and device.type != "cpu"
    drawn_as = torch.uint8 if remote else dtype  # Bytes are a quarter of the traffic on the bus.
    canvases = Canvases(len(pages), settings, drawn_as, pinned=device is not None and device.type == "cuda")
    slots_of: dict[Job, list[int]] = {}
    for slot, page in enumerate(pages):
        if page is None:
            canvases.blank(slot)
        else:
            placement = (np.random.random(), np.random.random()) if settings.random_padding else None
            slots_of.setdefault(Job(page, placement), []).append(slot)
    threads, side_by_side = _share_threads(slots_of, settings)

    def draw_page(job: Job) -> None:
        bitmap = job.page.decode()
        # The last pages get the threads that have run out of pages.
        canvases.draw(job, bitmap, slots_of[job], threads // min(side_by_side, len(slots_of)))
        del slots_of[job]

    for_each(list(slots_of), draw_page, side_by_side)

    def deliver(pixels: torch.Tensor, settings: Settings) -> torch.Tensor:
        pixels = pixels.to(device) if remote else pixels
        return pixels if drawn_as == dtype else finish(pixels, settings, dtype)

    if canvases.batch is not None and (not remote or len(set(canvases.scales)) == 1):
        return deliver(canvases.batch, canvases.scales[0])
    return [deliver(canvases.tensors[slot], scale) for slot, scale in enumerate(canvases.scales)]


def finish(pixels: torch.Tensor, settings: Settings, dtype: torch.dtype) -> torch.Tensor:
    """Look uint8 pages up in the table, on their own device. No arithmetic runs there, so none can round otherwise."""
    axis = -3 if settings.data_format == "channels_first" else -1
    if pixels.dtype != torch.uint8 or pixels.ndim < 3 or pixels.shape[axis] != 3:
        raise ValueError(
            f"expected the {settings.data_format} pixel_values of a call with dtype='uint8', "
            f"not {pixels.dtype} of shape {tuple(pixels.shape)}"
        )
    planar = _planes(pixels, settings)
    pages = [planar[index] for index in np.ndindex(*planar.shape[:-3])]
    return finish_planes(pages, planar.shape, settings, dtype, pixels.device)


def finish_planes(
    pages: Sequence[torch.Tensor], shape: Sequence[int], settings: Settings, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """`finish`, for the pages of a channels-first batch of this shape. On the CPU, a grey one may be a single plane."""
    table, result = value_table(settings, dtype).to(device), _allocate(shape, settings, dtype, device=device)
    size = shape[-1], shape[-2]
    plan = Plan(size, rotate=False, steps=(), size=size, corner=(0, 0), canvas=size)
    for planes, target in zip(pages, _planes(result.view(len(pages), *result.shape[-3:]), settings), strict=True):
        if device == CPU:
            bitmap = Bitmap(planes.numpy().transpose(1, 2, 0))
            _back_end(plan)(bitmap, plan, bits(table), [bits(target)], torch.get_num_threads())
        else:
            for values, plane, numbers in zip(table, planes, target, strict=True):
                numbers.copy_(values.index_select(0, plane.flatten().int()).view(plane.shape))
    return result


def _allocate(shape: Sequence[int], settings: Settings, dtype: torch.dtype, **where: Any) -> torch.Tensor:
    """For pages of this channels-first shape, in the settings' data format."""
    is_first = settings.data_format == "channels_first"
    return allocate(shape if is_first else (*shape[:-3], *shape[-2:], 3), dtype, **where)


def _planes(pixels: torch.Tensor, settings: Settings) -> torch.Tensor:
    """A channels-first view."""
    return pixels if settings.data_format == "channels_first" else pixels.movedim(-1, -3)


class Canvases:
    """A tensor for each slot: views of one batch with `do_pad`, and otherwise each as large as its page."""

    def __init__(self, count: int, settings: Settings, dtype: torch.dtype, *, pinned: bool) -> None:
        width, height = settings.size
        self.settings, self.dtype = settings, dtype
        self.batch = _allocate((count, 3, height, width), settings, dtype, pinned=pinned) if settings.do_pad else None
        self.tensors = {} if self.batch is None else dict(enumerate(self.batch))
        self.scales = [settings] * count  # the settings by which each slot's bytes become numbers

    def blank(self, slot: int) -> None:
        bits(_planes(self.tensors[slot], self.settings))[:] = bits(value_table(self.settings, self.dtype))[:, :1, None]

    def draw(self, job: Job, bitmap: Bitmap, slots: Sequence[int], threads: int) -> None:
        scale = self.settings
        with naming(job.page.name):
            plan = plan_page(bitmap.size, self.settings, job.placement)
        if bitmap.from_fractions and not scale.do_rescale:
            scale = replace(scale, do_rescale=True, rescale_factor=1 / 255)
        for slot in slots:
            self.scales[slot] = scale
            if self.batch is None:
                self.tensors[slot] = _allocate((3, plan.canvas[1], plan.canvas[0]), scale, self.dtype)
        table = bits(value_table(scale, self.dtype))
        targets = [bits(_planes(self.tensors[slot], scale)) for slot in slots]
        _back_end(plan)(bitmap.turned_clockwise() if plan.rotate else bitmap, plan, table, targets, threads)


@cache
def numba_back_end() -> BackEnd | None:
    """Loaded at first use, since that compiles the kernels or reads their cache."""
    try:
        from .numba.numba_backend import run
    except Exception as error:  # Besides an ImportError, a later Numba may fail to compile them.
        if find_spec("numba"):
            warnings.warn(
                f"Numba is installed but cannot be used ({one_line(error)[:300]}); "
                "pages get the same bits from Pillow, several times more slowly",
                RuntimeWarning,
                stacklevel=2,
            )
        return None
    return run


def _back_end(plan: Plan) -> BackEnd:
    has_kernels = all(isinstance(step, Reduce) or step.resample in FILTER_RADII for step in plan.steps)
    return (has_kernels and numba_back_end()) or run_with_pillow


def _share_threads(jobs: Collection[Job], settings: Settings) -> tuple[int, int]:
    """How many threads to use, and how many pages to work on at once.

    Decoding a file takes one thread, so pages go side by side, as far as they fit the memory of one largest page.
    """
    sizes = [settings.size, *(job.page.decoder.size for job in jobs)]
    # A long, thin page is largest midway, once its short edge is scaled up to the canvas.
    enlarged = [min(settings.size) ** 2 * max(size) // max(min(size), 1) // 2 for size in sizes]
    largest = max(*map(math.prod, sizes), *enlarged)
    threads = torch.get_num_threads() if largest > THREAD_PIXELS else 1
    return threads, max(1, min(threads, len(jobs), MAX_PAGE_PIXELS // largest))
