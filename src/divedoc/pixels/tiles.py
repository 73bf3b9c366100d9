"""Run a plan with the Numba  Each band of rows goes through all its steps while it is still in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..pages.bitmap import Bitmap
from ..settings import Size
from ..threads import share, spans
from .kernels import BLOCK, LANES, across, count_taps, down, paint, reduce, split, weigh
from .plan import ACROSS, FILTER_RADII, Pass, Plan, Reduce, Step

TILE_PIXELS = 640_000  # of a tile at its largest step
MOST_COLUMNS = 1_000_000  # in all threads' tiles together; each takes some 500 bytes


def run(bitmap: Bitmap, plan: Plan, table: np.ndarray, canvases: Sequence[np.ndarray], threads: int) -> None:
    """Write the canvas rows that the page covers."""
    source: Bitmap | np.ndarray = bitmap
    size, steps = bitmap.size, plan.steps
    cut = next((index + 1 for index, step in enumerate(steps) if isinstance(step, Reduce)), 0)
    if cut:
        # Tiles that reached back through a reduction would overlap by hundreds of rows. Its result is small: keep it.
        width, height = steps[cut - 1].size
        reduced = np.empty((3, height, width), np.uint8)
        planes = {1}

        def keep(tile: np.ndarray, top: int, bottom: int) -> None:
            reduced[:, top:bottom] = tile[:, : bottom - top, :width]
            planes.add(len(tile))

        _run_steps(source, size, steps[:cut], keep, threads)
        source, size, steps = reduced[: max(planes)], (width, height), steps[cut:]

    def deliver(tile: np.ndarray, top: int, bottom: int) -> None:
        rows = slice(plan.corner[1] + top, plan.corner[1] + bottom)
        paint(tile, table, canvases[0], plan.corner[0], rows.start, plan.size[0], bottom - top)
        for canvas in canvases[1:]:
            canvas[:, rows] = canvases[0][:, rows]

    _run_steps(source, size, steps, deliver, threads)


@dataclass(frozen=True)
class _Stage:
    """A step, with the size of its input and, for a pass, its filter."""

    step: Step
    input: Size
    firsts: np.ndarray = field(default_factory=lambda: np.empty(0))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def prepare(cls, step: Step, size: Size) -> _Stage:
        if isinstance(step, Reduce):
            return cls(step, size)
        length, count, radius = size[step.axis], step.size[step.axis], FILTER_RADII[step.resample]
        taps = count_taps(length, count, step.extent / count, radius)
        firsts, weights = np.empty(count, np.int64), np.zeros((count, taps), np.int32)
        weigh(length, step.extent / count, radius, firsts, weights, np.empty(taps))
        return cls(step, size, firsts, weights)

    def needs(self, top: int, bottom: int) -> tuple[int, int]:
        """The input rows behind these output rows."""
        if isinstance(self.step, Reduce):
            return top * self.step.factor[1], min(bottom * self.step.factor[1], self.input[1])
        if self.step.axis == ACROSS:
            return top, bottom
        return int(self.firsts[top]), int(self.firsts[bottom - 1]) + self.weights.shape[1]


class _Scratch:
    """One thread's buffers, reused from tile to tile: fresh memory would cost a page fault every 4 kB."""

    def __init__(self) -> None:
        self.buffers: dict[object, np.ndarray] = {}

    def take(self, name: object, count: int) -> np.ndarray:
        if len(self.buffers.get(name, ())) < count:
            self.buffers[name] = np.empty(count + count // 4, np.uint8)
        return self.buffers[name][:count]

    def tile(self, step: int, planes: int, rows: int, width: int) -> np.ndarray:
        """Successive steps alternate between two buffers."""
        # An odd number of vectors a row keeps a column's pixels from competing for one cache set.
        shape = (planes, -(-rows // LANES) * LANES, (-(-width // LANES) | 1) * LANES)
        return self.take(step % 2, math.prod(shape)).reshape(shape)


def _run_steps(
    source: Bitmap | np.ndarray,
    size: Size,
    steps: Sequence[Step],
    deliver: Callable[[np.ndarray, int, int], None],
    threads: int,
) -> None:
    sizes = [size, *(step.size for step in steps)]
    stages = [_Stage.prepare(step, before) for step, before in zip(steps, sizes, strict=False)]

    def worker(bands: Iterator[tuple[int, int]]) -> None:
        scratch = _Scratch()
        for band in bands:
            rows = [band]
            for stage in reversed(stages):
                rows.insert(0, stage.needs(*rows[0]))
            tile = _read(source, *rows[0], scratch)
            for index, stage in enumerate(stages, 1):
                step, (start, stop), (top, bottom) = stage.step, rows[index - 1], rows[index]
                result = scratch.tile(index, len(tile), bottom - top, step.size[0])
                if isinstance(step, Pass) and step.axis == ACROSS:
                    columns = scratch.take("columns", (tile.shape[2] + BLOCK) * LANES)
                    across(tile, result, columns, stage.firsts, stage.weights)
                elif isinstance(step, Pass):
                    down(tile, result, start, stage.firsts[top:bottom], stage.weights[top:bottom])
                else:
                    sums, blocks = scratch.take("columns", 8 * stage.input[0]).view(np.uint32).reshape(2, -1)
                    reduce(tile, result, sums, blocks, stop - start, *step.factor)
                tile = result
            deliver(tile, *band)

    height = sizes[-1][1]
    threads = min(threads, math.ceil(MOST_COLUMNS / max(width for width, _ in sizes)))
    tiles = math.ceil(max(map(math.prod, sizes)) / TILE_PIXELS)
    if tiles > 1:
        tiles += -tiles % threads  # so that the threads finish together
    share(spans(height, math.ceil(height / tiles)), worker, threads)


def _read(source: Bitmap | np.ndarray, top: int, bottom: int, scratch: _Scratch) -> np.ndarray:
    rows = bottom - top
    if isinstance(source, np.ndarray):
        tile = scratch.tile(0, len(source), rows, source.shape[2])
        tile[:, :rows, : source.shape[2]] = source[:, top:bottom]
        return tile
    width = source.size[0]
    if source.image.mode == "L":
        tile = scratch.tile(0, 1, rows, width)
        source.copy_rows(top, tile[0, :rows])
        return tile
    packed = scratch.take("packed", rows * width * 4).view(np.uint32).reshape(rows, width)
    source.copy_rows(top, packed)
    tile = scratch.tile(0, 3, rows, width)
    return tile[: split(packed, tile)]
