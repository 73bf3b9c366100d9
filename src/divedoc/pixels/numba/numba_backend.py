"""Run a plan with the Numba kernel: describe the page, the steps and the canvas to it, and share out the bands."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ...base.settings import Size
from ...base.threads import share, spans
from ...pages.bitmap import MIRRORS_STORED_X, MIRRORS_STORED_Y, SWAPS_AXES, Bitmap
from ..plan import ACROSS, FILTER_RADII, Pass, Plan, Reduce, Step
from .instructions import CACHE_LINE, LANES
from .kernels import CANVAS, CHUNK, PASS_ACROSS, PASS_DOWN, READ, REDUCE, SOURCE, STAGE, draw_band
from .weights import weigh

BAND_ROWS = 176  # Fewer would recompute more where bands meet, and more would leave threads waiting at the end.
MOST_COLUMNS = 1_000_000  # in all threads' rings together; each takes some 500 bytes
MOST_READ_AHEAD = 4 * 2**20  # bytes, for one channel of one band


def run(bitmap: Bitmap, plan: Plan, table: np.ndarray, canvases: Sequence[np.ndarray], threads: int) -> None:
    memory = bitmap.memory()
    turns = bitmap.transpose in SWAPS_AXES, bitmap.transpose in MIRRORS_STORED_X
    source = np.array([(memory.width, memory.step, memory.channel_step, memory.channels, *turns)], SOURCE)
    rows = memory.rows[::-1].copy() if bitmap.transpose in MIRRORS_STORED_Y else memory.rows
    targets = np.array([each.ctypes.data for each in canvases], np.int64)

    widest = max(plan.canvas[0], bitmap.size[0], *(step.size[0] for step in plan.steps))
    threads = min(threads, math.ceil(MOST_COLUMNS / widest))
    bands = _bands(plan, threads)
    stages, windows, weights = _stages(bitmap.size, plan.steps)
    stages["transposed"][0] = bitmap.transpose in SWAPS_AXES and PASS_ACROSS in stages["kind"][1:2]
    band_rows = bands[0][1] - bands[0][0]
    splits = memory.step > 1 and (stages["transposed"][0] or bitmap.transpose not in SWAPS_AXES)
    rings_end = _place_rings(stages, plan, band_rows)
    channels_last = not canvases[0].flags.c_contiguous
    plane = channels_last * (stages["wrap"][-1] + 1) * stages["pitch"][-1]
    readers, work = _readers(stages, rings_end + 2 * plane, band_rows, splits=splits)
    tables = table.ctypes.data, table.itemsize, (table == table[0]).all()
    canvas = np.array([(*plan.canvas, *plan.corner, *tables, channels_last, plane)], CANVAS)

    def worker(drawn: Iterator[tuple[int, int]]) -> None:
        scratch = np.empty(CACHE_LINE + work + (widest + CHUNK + 4 * LANES) * LANES, np.uint8)
        start = scratch.ctypes.data + -scratch.ctypes.data % CACHE_LINE
        own = np.concatenate([readers, stages])
        own["ring"] += start
        for top, bottom in drawn:
            draw_band(source, rows, own[:3], own[3:], windows, canvas, targets, top, bottom, start + work)

    share(bands, worker, threads)
    del weights, memory  # They had to live until now, since the kernel holds only their addresses.


def _bands(plan: Plan, threads: int) -> list[tuple[int, int]]:
    """The page's rows in a whole number of bands for each thread. The margins come last, to even out the work."""
    top, height = plan.corner[1], plan.size[1]
    count = math.ceil(height / BAND_ROWS / threads) * threads
    on_page = spans(top + height, math.ceil(height / count), start=top)
    return on_page + spans(top, BAND_ROWS) + spans(plan.canvas[1], BAND_ROWS, start=top + height)


def _stages(size: Size, steps: Sequence[Step]) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """A record for the reading and for each step, the windows of all passes, and each pass's weights."""
    stages, all_windows, all_weights = np.zeros(len(steps) + 1, STAGE), [np.zeros((0, 3), np.int64)], []
    stages[["kind", "width", "height"]][0] = READ, *size
    for stage, step in zip(stages[1:], steps, strict=True):
        stage["width"], stage["height"] = step.size
        if isinstance(step, Reduce):
            stage["kind"], (stage["across"], stage["down"]) = REDUCE, step.factor
        else:
            windows, weights = _filter(size[step.axis], step)
            stage["kind"] = PASS_ACROSS if step.axis == ACROSS else PASS_DOWN
            stage["windows"] = sum(map(len, all_windows))
            stage["weights"], stage["taps"] = weights.ctypes.data, 2 * weights.shape[1]
            all_windows.append(windows)
            all_weights.append(weights)
        size = step.size
    return stages, np.concatenate(all_windows), all_weights


def _filter(length: int, step: Pass) -> tuple[np.ndarray, np.ndarray]:
    count, radius = step.size[step.axis], FILTER_RADII[step.resample]
    scale = step.extent / count
    most_pairs = int(radius * max(scale, 1)) + 1
    windows, weights = np.empty((count, 3), np.int64), np.zeros((count, most_pairs, 2, 2), np.int16)
    weigh(length, scale, radius, windows, weights, np.empty(2 * most_pairs))
    return windows, weights


def _place_rings(stages: np.ndarray, plan: Plan, band_rows: int) -> int:
    """Give each stage its ring, as an offset into a thread's scratch memory. Returns where the last one ends."""
    end = 0
    for index, stage in enumerate(stages):
        made_at_once = LANES if stage["kind"] in (READ, PASS_ACROSS) else 1
        if index == len(stages) - 1:  # It holds the whole band, with room for the margins beside it.
            rows, width, start = max(band_rows, made_at_once), plan.canvas[0] + 2 * LANES, LANES + plan.corner[0]
        else:
            after = stages[index + 1]
            rows = LANES if after["kind"] == PASS_ACROSS else int(max(after["taps"], after["down"])) + made_at_once - 1
            width, start = int(stage["width"]), 0
        rows = 1 << (rows - 1).bit_length()
        # An odd number of cache lines in a row keeps a column's pixels from competing for one cache set.
        pitch = (math.ceil(width / CACHE_LINE) | 1) * CACHE_LINE
        stage["ring"], stage["pitch"], stage["wrap"] = end + start, pitch, rows - 1
        end += rows * pitch
    return end


def _readers(stages: np.ndarray, end: int, band_rows: int, *, splits: bool) -> tuple[np.ndarray, int]:
    """The first stage for each channel. Where one reading `splits` them, the later two get room for a band's rows."""
    readers, rows = stages[[0, 0, 0]], band_rows
    for before, stage in reversed(list(pairwise(stages))):
        if stage["kind"] != PASS_ACROSS:
            reach = int(max(stage["taps"], stage["down"]))
            rows = math.ceil((rows + 1) * before["height"] / stage["height"]) + reach + 2
    size = (rows + 2 * LANES) * int(readers["pitch"][0])
    if len(stages) == 1 or not splits or size > MOST_READ_AHEAD:
        return readers, end
    readers["ring"][1:], readers["wrap"][1:] = (end, end + size), -1
    return readers, end + 2 * size
