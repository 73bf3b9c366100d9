"""Pillow's 8-bit resampling as one Numba kernel. Importing this module compiles it, or loads the cache.

A band of the canvas is made one channel at a time. Rows stream through the stages, each of which keeps its latest in
a ring, so that nothing large is ever written but the output. Rows are padded to whole vectors; the stages compute on
the padding too, and nothing reads the result. The records hold addresses, which the caller keeps alive.
"""

from typing import Any

import numpy as np

from .compiling import inlined, kernel, step
from .instructions import BLOCK, LANES
from .vectors import (
    PAIR_BYTES,
    average,
    blend,
    columns_to_rows,
    end_streams,
    fill,
    gather,
    look_up,
    mix,
    peek,
    poke,
    rows_to_columns,
    stream,
    sum_rows,
)
from .weights import MIX, PAIRS, START, STOP

try:
    from numba import from_dtype, int64, void
except ImportError as error:
    raise ImportError("the fast pixel path needs Numba: pip install numba") from error

READ, PASS_ACROSS, PASS_DOWN, REDUCE = range(4)
NO_WRAP = -1  # as a ring's `wrap`, it masks nothing
STRETCH = 64  # columns that a pass across makes at a time, so that their input stays in the nearest cache
AHEAD = 32  # rows of a turned page between those that are fetched and those that are read


def _record(fields: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in fields.split()], align=True)


# The page as it is stored. With `swap`, its rows are the upright page's columns.
SOURCE = _record("width step channel_step channels swap mirror")
# A step's output: `wrap + 1` rows of a ring, of which the first holds row `top`, and which is filled up to row `done`.
# Each channel has a first stage of its own, in `readers`, which may hold the rows from `read_from` on already.
# A pass's windows begin at the index `windows`, and each has room for `taps` weights.
STAGE = _record(
    "kind width height ring pitch wrap top bottom done windows weights taps across down read_from transposed"
)
# Where the page lies on the canvas, and a table of 256 values of `size` bytes for each channel.
# With `channels_last`, the last stage has a ring for each channel, and they lie `plane` bytes apart.
CANVAS = _record("width height left top table size tables_alike channels_last plane")

Record = Any  # one of the above, with its fields as attributes
Targets = tuple[int, int, int]  # an address for each channel, or 0


@step
def _read_spans(
    source: Record, rows: np.ndarray, start: int, count: int, channel: int, targets: Targets, pitch: int, ahead: int
) -> int:
    """Write the same pixels of some stored rows, for each channel that has a target. Returns 1 unless they are grey."""
    tinted, step, mirror = 0, source.step, source.mirror
    if step > 1 and source.channel_step < 0:
        targets = targets[2], targets[1], targets[0]
    one, two, three = targets
    first = channel * source.channel_step if step == 1 and source.channels > 1 else 0
    first += (source.width - 1 - start if mirror else start) * step
    stride = -step if mirror else step
    lowest = stride * (LANES - 1) * mirror  # from a vector's first pixel to its first byte
    for y in range(len(rows)):
        row, coming, offset = rows[y] + first, rows[min(y + ahead, len(rows) - 1)] + first, y * pitch
        for next_x in range(0, count if count >= LANES else 0, LANES):
            x = min(next_x, count - LANES)  # The last vector overlaps the one before it.
            place = x * stride + lowest
            tinted |= gather(row + place, coming + place, step, mirror, one, two, three, offset + x)
        for x in range(count if count < LANES else 0):
            pixel = row + x * stride
            for index in range(3):
                value = peek(pixel + index * (step > 1))
                tinted |= value != peek(pixel)
                if targets[index]:
                    poke(targets[index] + offset + x, value)
    return tinted


@step
def _row(stage: Record, y: int) -> int:
    return stage.ring + ((y - stage.top) & stage.wrap) * stage.pitch


@inlined
def _read(
    source: Record,
    stage: Record,
    rows: np.ndarray,
    readers: np.ndarray,
    y: int,
    count: int,
    channel: int,
    all_three: bool,
    work: int,
) -> int:
    """A turned page's rows come stood on end, and stay so if that is how the next stage wants them."""
    lies_down = source.swap and not stage.transposed
    own = work if lies_down else _row(stage, y)
    targets = own * (channel == 0), own * (channel == 1), own * (channel == 2)
    if all_three:
        targets = own, _row(readers[1], y), _row(readers[2], y)
    if source.swap:  # A whole vector is quicker than part of one.
        spans, start, length, pitch, ahead = rows, y, min(LANES, stage.height - y), LANES, AHEAD
    else:
        spans, start, length, pitch, ahead = rows[y : y + count], 0, stage.width, stage.pitch, 1
    tinted = _read_spans(source, spans, start, length, channel, targets, pitch, ahead)
    for left in range(0, stage.width if lies_down else 0, BLOCK):
        columns_to_rows(work + left * LANES, _row(stage, y) + left, stage.pitch)
    return tinted


@step
def _across(before: Record, stage: Record, windows: np.ndarray, blended: int) -> None:
    """Transpose LANES rows, so that a vector holds one column of them, and the pass runs as a vertical one."""
    source, target, pitch = _row(before, stage.done), _row(stage, stage.done), stage.pitch
    weights, weight_bytes = stage.weights, stage.taps // 2 * PAIR_BYTES
    columns = source if before.transposed else blended + STRETCH * LANES
    for left in range(0, stage.width, STRETCH):
        first, count = stage.windows + left, min(STRETCH, stage.width - left)
        origin = 0
        if not before.transposed:
            origin = windows[first, START] // BLOCK * BLOCK
            for x in range(origin, windows[first + count - 1, STOP], BLOCK):
                rows_to_columns(source + x, before.pitch, columns + (x - origin) * LANES)
        for x in range(count):
            column, pairs = columns + (windows[first + x, START] - origin) * LANES, windows[first + x, PAIRS]
            if pairs == MIX:
                mix(column, column + LANES, weights, blended + x * LANES)
            else:
                blend(column, LANES, 0, NO_WRAP, weights, pairs, blended + x * LANES)
            weights += weight_bytes
        for x in range(0, count, BLOCK):
            columns_to_rows(blended + x * LANES, target + left + x, pitch)


@step
def _down(before: Record, stage: Record, windows: np.ndarray) -> None:
    start, pairs = windows[stage.windows + stage.done, START], windows[stage.windows + stage.done, PAIRS]
    weights, target = stage.weights + stage.done * (stage.taps // 2) * PAIR_BYTES, _row(stage, stage.done)
    if pairs == MIX:
        upper, lower = _row(before, start), _row(before, start + 1)
        for x in range(0, stage.width, LANES):
            mix(upper + x, lower + x, weights, target + x)
    else:
        ring, pitch, first, wrap = before.ring, before.pitch, start - before.top, before.wrap
        for x in range(0, stage.width, LANES):
            blend(ring + x, pitch, first, wrap, weights, pairs, target + x)


@step
def _reduce(before: Record, stage: Record, sums: int) -> None:
    """Average blocks of `across` x `down` pixels. The blocks at the right and bottom edges may be smaller."""
    first, across, width = stage.done * stage.down, stage.across, before.width
    rows, means, target = (
        min(stage.down, before.height - first),
        sums + 4 * (width + 2 * LANES),
        _row(stage, stage.done),
    )
    for x in range(0, width, LANES):
        sum_rows(before.ring + x, before.pitch, first - before.top, before.wrap, rows, sums + 4 * x)
    # A block is averaged at every column, not only where one begins: that is done in vectors, and strides are not.
    whole = width // across * across
    for start, stop, count in ((0, whole - across + 1, across), (whole, min(whole + 1, width), width - whole)):
        inverse = int(np.float32(1 << 24) / np.float32(max(rows * count, 1)))
        for x in range(start, stop, LANES):
            average(sums + 4 * x, count, rows * count, inverse, means + x)
    for x in range(stage.width):
        poke(target + x, peek(means + x * across))


@step
def _needed(stage: Record, windows: np.ndarray, top: int, bottom: int, before: Record) -> tuple[int, int]:
    """The rows of the stage before that these rows are made from."""
    if stage.kind == PASS_DOWN:
        return windows[stage.windows + top, START], windows[stage.windows + bottom - 1, STOP]
    if stage.kind == REDUCE:
        return top * stage.down, min(bottom * stage.down, before.height)
    return top, bottom


@inlined
def _resize(
    source: Record,
    rows: np.ndarray,
    readers: np.ndarray,
    stages: np.ndarray,
    windows: np.ndarray,
    channel: int,
    work: int,
) -> int:
    """Fill the last stage. Each takes a turn as soon as it has its input, so the rings never overflow.

    Once channel 0 meets colour, the other two are read along with it while the page is in the cache, if there is room.
    """
    for stage in stages:
        stage.done = stage.top
    tinted, index, last = 0, 0, len(stages) - 1
    while stages[last].done < stages[last].bottom:
        stage, before = stages[index], stages[max(index - 1, 0)]
        count = min(LANES if stage.kind <= PASS_ACROSS else 1, stage.bottom - stage.done)
        if index and before.done < _needed(stage, windows, stage.done, stage.done + count, before)[1]:
            index -= 1
            continue
        if stage.kind == READ:
            all_three = channel == 0 and tinted != 0 and readers[1].ring != readers[2].ring
            if stage.done < readers[channel].read_from:
                tinted |= _read(source, stage, rows, readers, stage.done, count, channel, all_three, work)
            for reader in readers[1 : 3 * all_three]:
                reader.read_from = min(reader.read_from, stage.done)
        elif stage.kind == PASS_ACROSS:
            _across(before, stage, windows, work)
        elif stage.kind == PASS_DOWN:
            _down(before, stage, windows)
        else:
            _reduce(before, stage, work)
        stage.done += count
        index = min(index + 1, last)
    return tinted


@step
def _paint(
    page: Record,
    canvas: Record,
    targets: np.ndarray,
    top: int,
    bottom: int,
    first: int,
    stop: int,
    plane: int,
    work: int,
) -> None:
    """Write canvas rows of the channels from `first` to `stop`: black, and where the page lies, its rows.

    The page's channels lie `plane` bytes apart, which is 0 where one ring serves them all.
    """
    size, channels_last = canvas.size, canvas.channels_last
    stride = 3 * size if channels_last else size
    length, values = canvas.width * stride, work + canvas.width + -canvas.width % LANES
    on_page = True
    for y in range(top, bottom):
        repeats_margin = not on_page and not 0 <= y - canvas.top < page.height
        on_page = 0 <= y - canvas.top < page.height
        for channel in range(first, stop):
            # `values` still holds the row before, with all its channels, or else the channel before.
            repeats_channel = canvas.tables_alike and (channel > first or repeats_margin)
            if not (repeats_margin if channels_last else repeats_channel):
                pixels = _row(page, y - canvas.top) + channel * plane - canvas.left if on_page else work
                _blacken_margins(pixels, canvas.left if on_page else 0, page.width if on_page else 0, canvas.width)
                table, start = canvas.table + 256 * size * channel, values + channel * size * channels_last
                for x in range(0, canvas.width, LANES):
                    look_up(pixels + x, table, size, stride, start + x * stride)
            if not channels_last or channel == 2:
                row = y if channels_last else channel * canvas.height + y
                for target in targets:
                    _copy(values, target + row * length, length)


@step
def _blacken_margins(pixels: int, left: int, page_width: int, width: int) -> None:
    for x in range(left - LANES, -LANES, -LANES):
        fill(pixels + x, 0)
    for x in range(left + page_width, width, LANES):
        fill(pixels + x, 0)


@step
def _copy(source: int, target: int, length: int) -> None:
    start = min(-target % LANES, length)
    stop = length - (length - start) % LANES
    for x in range(start):
        poke(target + x, peek(source + x))
    for x in range(start, stop, LANES):
        stream(source + x, target + x)
    for x in range(stop, length):
        poke(target + x, peek(source + x))


@kernel(
    void(
        from_dtype(SOURCE)[::1],
        int64[::1],
        from_dtype(STAGE)[::1],
        from_dtype(STAGE)[::1],
        int64[:, ::1],
        from_dtype(CANVAS)[::1],
        int64[::1],
        int64,
        int64,
        int64,
    )
)
def draw_band(
    sources: np.ndarray,
    rows: np.ndarray,
    readers: np.ndarray,
    stages: np.ndarray,
    windows: np.ndarray,
    canvases: np.ndarray,
    targets: np.ndarray,
    top: int,
    bottom: int,
    work: int,
) -> None:
    """Write canvas rows from `top` to `bottom` in each of the targets. `rows` has the address of each stored row."""
    source, canvas, page = sources[0], canvases[0], stages[-1]
    page.top, page.bottom = max(top - canvas.top, 0), min(bottom - canvas.top, page.height)
    on_page = page.top < page.bottom
    for index in range(len(stages) - 1 if on_page else 0, 0, -1):
        stage, before = stages[index], stages[index - 1]
        before.top, before.bottom = _needed(stage, windows, stage.top, stage.bottom, before)
    for reader in readers:
        reader.top, reader.bottom, reader.read_from = stages[0].top, stages[0].bottom, stages[0].bottom
    page_ring = page.ring
    for channel in range(3):
        stages[0].ring, stages[0].wrap = readers[channel].ring, readers[channel].wrap
        page.ring = page_ring + channel * canvas.plane
        tinted = _resize(source, rows, readers, stages, windows, channel, work) if on_page else 0
        page.ring = page_ring
        is_grey = not on_page or (channel == 0 and not tinted and (source.channels == 1 or source.step > 1))
        if is_grey:
            _paint(page, canvas, targets, top, bottom, 0, 3, 0, work)
            break
        if not canvas.channels_last:
            _paint(page, canvas, targets, top, bottom, channel, channel + 1, 0, work)
        elif channel == 2:  # Channels can be interleaved only once all three are there.
            _paint(page, canvas, targets, top, bottom, 0, 3, canvas.plane, work)
    end_streams(0)
