"""Run a plan with Pillow and NumPy alone: the reference that the kernels are tested against.

A pass treats the lines along its axis independently, so strips of lines give the same bits as the whole image.
Strips let threads share the work, and bound the memory that a long, thin page takes when it is scaled up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image

from ..base.settings import Size
from ..base.threads import for_each, spans
from ..pages.bitmap import Bitmap, is_grey
from .plan import ACROSS, Pass, Plan, Reduce, Step

STRIP_PIXELS = 400_000
NARROWEST_STRIP = 128  # Pillow works out a pass's weights again for every strip.
MOST_COLOUR_PIXELS = 100_000_000  # Beyond this, channels go one by one, at a byte a pixel rather than four.


def run(bitmap: Bitmap, plan: Plan, table: np.ndarray, canvases: Sequence[np.ndarray], threads: int) -> None:
    if isinstance(bitmap.pixels, Image.Image):
        bitmap = Bitmap(bitmap.image, bitmap.transpose)  # converted once
    bitmap = _resized(bitmap, plan.steps, threads)
    (left, top), (width, height) = plan.corner, plan.size

    def paint(span: tuple[int, int]) -> None:
        planes = [np.asarray(plane).astype(np.intp) for plane in bitmap.crop((0, span[0], width, span[1])).split()]
        rows = slice(top + span[0], top + span[1])
        for channel, values in enumerate(table):
            band = canvases[0][channel, rows]
            band[:, :left] = band[:, left + width :] = values[0]
            if channel == 0 or len(planes) == 3 or not np.array_equal(values, table[channel - 1]):
                looked_up = values.take(planes[channel % len(planes)], mode="wrap")
            band[:, left : left + width] = looked_up
        for canvas in canvases[1:]:
            canvas[:, rows] = canvases[0][:, rows]

    for_each(spans(height, STRIP_PIXELS // 4 // width), paint, threads)
    if height < plan.canvas[1]:
        margins = [margin for canvas in canvases for margin in (canvas[:, :top], canvas[:, top + height :])]
        for_each(margins, lambda margin: np.copyto(margin, table[:, :1, None]), threads)


def _resized(bitmap: Bitmap, steps: Sequence[Step], threads: int) -> Bitmap:
    if bitmap.mode == "RGB" and _is_all_grey(replace(bitmap, transpose=None), threads):
        return _resized(bitmap.channel(0), steps, threads)
    if bitmap.mode == "RGB" and any(math.prod(step.size) > MOST_COLOUR_PIXELS for step in steps):
        return Bitmap(Image.merge("RGB", [_resized(bitmap.channel(index), steps, threads).image for index in range(3)]))
    for group in _groups(steps):
        bitmap = Bitmap(_run_in_strips(bitmap, group, threads))
    return bitmap


def _is_all_grey(bitmap: Bitmap, threads: int) -> bool:
    width, height = bitmap.size
    coloured_strips: list[int] = []

    def check(span: tuple[int, int]) -> None:
        if not coloured_strips and not is_grey(*map(np.asarray, bitmap.crop((0, span[0], width, span[1])).split())):
            coloured_strips.append(span[0])

    for_each(spans(height, STRIP_PIXELS // 2 // width), check, threads)
    return not coloured_strips


def _groups(steps: Sequence[Step]) -> list[list[Step]]:
    """Each reduction joins the pass before it, whose result, the largest of all, then never exists whole."""
    groups: list[list[Step]] = []
    for step in steps:
        if groups and isinstance(step, Reduce):
            groups[-1].append(step)
        else:
            groups.append([step])
    return groups


def _run_in_strips(bitmap: Bitmap, steps: Sequence[Step], threads: int) -> Image.Image:
    first, last = steps[0], steps[-1]
    axis = 1 - (first.axis if isinstance(first, Pass) else ACROSS)  # the one that is cut into strips
    block = last.factor[axis] if isinstance(last, Reduce) else 1
    lines = max(NARROWEST_STRIP, STRIP_PIXELS // first.size[1 - axis])
    result = Image.new(bitmap.mode, last.size, None)

    def work(span: tuple[int, int]) -> None:
        box, corner = [0, 0, *bitmap.size], [0, 0]
        box[axis], box[axis + 2] = span
        corner[axis] = span[0] // block
        strip = bitmap.crop((box[0], box[1], box[2], box[3]))
        for step in steps:
            strip = _apply(step, strip)
        result.paste(strip, (corner[0], corner[1]))

    for_each(spans(bitmap.size[axis], math.ceil(lines / block) * block), work, threads)
    return result


def _apply(step: Step, strip: Image.Image) -> Image.Image:
    if isinstance(step, Reduce):
        return Image.merge(strip.mode, [_reduced(plane, step.factor) for plane in strip.split()])
    if step.axis == ACROSS:
        return strip.resize((step.size[0], strip.height), step.resample, (0, 0, step.extent, strip.height))
    return strip.resize((strip.width, step.size[1]), step.resample, (0, 0, strip.width, step.extent))


def _reduced(plane: Image.Image, factor: Size) -> Image.Image:
    """The mean of each block, rounded as in training. Pillow's own `reduce` rounds otherwise from 13.1 on."""
    across, down = factor
    sums = _sum_rows(_sum_rows(np.asarray(plane), down).T, across).T
    for (rows, height), (columns, width) in product(_blocks(plane.height, down), _blocks(plane.width, across)):
        sums[rows, columns] += height * width // 2
        sums[rows, columns] *= np.uint32(np.float32(1 << 24) / np.float32(height * width))
    return Image.fromarray((sums >> 24).astype(np.uint8))


def _sum_rows(values: np.ndarray, block: int) -> np.ndarray:
    sums = values[::block].astype(np.uint32)
    for rows in (values[start::block] for start in range(1, block)):
        sums[: len(rows)] += rows
    return sums


def _blocks(length: int, block: int) -> list[tuple[slice, int]]:
    """Where the whole blocks lie, and where the smaller last one does, each with its length."""
    whole, rest = divmod(length, block)
    return [(slice(whole), block), (slice(whole, None), rest or block)]
