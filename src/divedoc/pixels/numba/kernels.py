"""Pillow's 8-bit resampling as one Numba kernel. Importing this module compiles it, or loads the cache.

The canvas is drawn in bands of rows, one channel at a time. Rows stream through the stages: reading, then each step of
the plan. A stage keeps only its latest rows, in a ring buffer, so the output is the only large thing that is written.
Rows are padded to whole vectors. The stages compute on the padding too, and nothing reads that result.
The records hold raw addresses, whose memory the caller keeps alive.
"""

from typing import Any

import numpy as np

from .compiling import inlined, kernel, step
from .instructions import BLOCK, LANES, numba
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

READ, PASS_ACROSS, PASS_DOWN, REDUCE = range(4)
NO_WRAP = -1  # as a ring's `wrap`, it masks nothing
CHUNK = 64  # columns that a horizontal pass makes at a time, so that their input stays in the L1 cache
PREFETCH_ROWS = 32  # how far ahead the stored rows of a rotated page are prefetched


def _record(*fields: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in fields], align=True)


SOURCE = _record(  # the page as it is stored
    "width",
    "step",  # bytes from one pixel to the next
    "channel_step",  # bytes from one channel to the next
    "channels",
    "swap",  # whether its rows are the upright page's columns
    "mirror",  # whether its rows are read from right to left
)
STAGE = _record(  # the reading, or a step of the plan, with the ring buffer of its output
    *("kind", "width", "height"),
    *("ring", "pitch", "wrap"),  # its address, the bytes in a row, and the mask that maps a row to its place
    *("top", "bottom", "done"),  # the rows that this band needs, and the next one to make
    *("windows", "weights", "taps"),  # of a pass: its first window's index, its weights' address, and how many each has
    *("across", "down"),  # of a reduction: the size of a block
    "read_from",  # of the reading: rows from this one on were read along with channel 0
    "plane",  # of the last stage: the bytes between its channels, or 0 where one ring serves them all
    "transposed",  # of the reading: it holds columns, as the horizontal pass after it wants them
)
CANVAS = _record(
    *("width", "height", "left", "top"),  # its size, and the page's corner on it
    *("table", "size", "tables_alike"),  # 256 values for each channel, the bytes in a value, and whether they agree
    *("channels_last", "plane"),  # If so, the last stage has a ring for each channel, `plane` bytes apart.
)
Int = numba.int64
Sources, Stages, Canvases = (numba.from_dtype(record)[::1] for record in (SOURCE, STAGE, CANVAS))

Record = Any  # one of the above, with its fields as attributes
Targets = tuple[int, int, int]  # an address for each channel, or 0


@step
def _read_spans(
    source: Record, rows: np.ndarray, start: int, count: int, channel: int, targets: Targets, pitch: int, ahead: int
) -> int:
    """Write the same pixels of some stored rows, for each channel that has a target. Returns 1 unless they are grey."""
    has_colour, step, mirror = 0, source.step, source.mirror
    if step > 1 and source.channel_step < 0:
        targets = targets[2], targets[1], targets[0]
    one, two, three = targets
    first = channel * source.channel_step if step == 1 and source.channels > 1 else 0
    first += (source.width - 1 - start if mirror else start) * step
    stride = -step if mirror else step
    lowest = stride * (LANES - 1) * mirror  # from a vector's first pixel to its first byte
    for y in range(len(rows)):
        row, upcoming, offset = rows[y] + first, rows[min(y + ahead, len(rows) - 1)] + first, y * pitch
        for next_x in range(0, count if count >= LANES else 0, LANES):
            x = min(next_x, count - LANES)  # The last vector overlaps the one before it.
            place = x * stride + lowest
            has_colour |= gather(row + place, upcoming + place, step, mirror, one, two, three, offset + x)
        for x in range(count if count < LANES else 0):
            pixel = row + x * stride
            for index in range(3):
                value = peek(pixel + index * (step > 1))
                has_colour |= value != peek(pixel)
                if targets[index]:
                    poke(targets[index] + offset + x, value)
    return has_colour


@step
def _row(stage: Record, y: int) -> int:
    return stage.ring + ((y - stage.top) & stage.wrap) * stage.pitch


@inlined
def _read(
    source: Record, stage: Record, rows: np.ndarray, readers: np.ndarray, channel: int, all_three: bool, work: int
) -> int:
    """Read upright rows into a ring. A rotated page's arrive transposed, and stay so if the next stage wants that."""
    y, needs_transposing = stage.done, source.swap and not stage.transposed
    own = work if needs_transposing else _row(stage, y)
    targets = own * (channel == 0), own * (channel == 1), own * (channel == 2)
    if all_three:
        targets = own, _row(readers[1], y), _row(readers[2], y)
    if source.swap:  # Reading a whole vector is quicker than reading part of one.
        spans, start, length, pitch, ahead = rows, y, min(LANES, stage.height - y), LANES, PREFETCH_ROWS
    else:
        spans, start, length, pitch, ahead = rows[y : min(y + LANES, stage.bottom)], 0, stage.width, stage.pitch, 1
    has_colour = _read_spans(source, spans, start, length, channel, targets, pitch, ahead)
    if needs_transposing:
        for left in range(0, stage.width, BLOCK):
            columns_to_rows(work + left * LANES, _row(stage, y) + left, stage.pitch)
    return has_colour


@step
def _across(before: Record, stage: Record, windows: np.ndarray, blended: int) -> None:
    """Transpose LANES rows, so that a vector holds one column of them, and the pass runs as a vertical one."""
    source, target, pitch = _row(before, stage.done), _row(stage, stage.done), stage.pitch
    weights, weight_bytes = stage.weights, stage.taps // 2 * PAIR_BYTES
    columns = source if before.transposed else blended + CHUNK * LANES
    for left in range(0, stage.width, CHUNK):
        first, count = stage.windows + left, min(CHUNK, stage.width - left)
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
    rows, target = min(stage.down, before.height - first), _row(stage, stage.done)
    means = sums + 4 * (width + 2 * LANES)
    for x in range(0, width, LANES):
        sum_rows(before.ring + x, before.pitch, first - before.top, before.wrap, rows, sums + 4 * x)
    # Averaging at every column, and then picking those where a block begins, is quicker: it can be done in vectors.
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
    """Fill the last stage. Each stage runs as soon as it has its input, so the rings never overflow.

    `readers` has a first stage for each channel. Once channel 0 meets a coloured pixel, the other two are read along
    with it, while the page is in the cache, if they have rings of their own. Returns 1 unless the rows were grey.
    """
    for stage in stages:
        stage.done = stage.top
    has_colour, index, last = 0, 0, len(stages) - 1
    while stages[last].done < stages[last].bottom:
        stage, before = stages[index], stages[max(index - 1, 0)]
        count = min(LANES if stage.kind <= PASS_ACROSS else 1, stage.bottom - stage.done)
        if index and before.done < _needed(stage, windows, stage.done, stage.done + count, before)[1]:
            index -= 1
            continue
        if stage.kind == READ:
            all_three = channel == 0 and has_colour != 0 and readers[1].ring != readers[2].ring
            if stage.done < readers[channel].read_from:
                has_colour |= _read(source, stage, rows, readers, channel, all_three, work)
            if all_three:
                readers[1].read_from = readers[2].read_from = min(readers[1].read_from, stage.done)
        elif stage.kind == PASS_ACROSS:
            _across(before, stage, windows, work)
        elif stage.kind == PASS_DOWN:
            _down(before, stage, windows)
        else:
            _reduce(before, stage, work)
        stage.done += count
        index = min(index + 1, last)
    return has_colour


@step
def _paint(
    page: Record, canvas: Record, targets: np.ndarray, top: int, bottom: int, first: int, stop: int, work: int
) -> None:
    """Write canvas rows of the channels from `first` to `stop`: black, and where the page lies, its rows."""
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
                pixels = _row(page, y - canvas.top) + channel * page.plane - canvas.left if on_page else work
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


@kernel((Sources, Int[::1], Stages, Stages, Int[:, ::1], Canvases, Int[::1], Int, Int, Int))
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
    on_page, page_ring = page.top < page.bottom, page.ring
    for index in range(len(stages) - 1 if on_page else 0, 0, -1):
        stage, before = stages[index], stages[index - 1]
        before.top, before.bottom = _needed(stage, windows, stage.top, stage.bottom, before)
    for reader in readers:
        reader.top, reader.bottom, reader.read_from = stages[0].top, stages[0].bottom, stages[0].bottom
    for channel in range(3):
        stages[0].ring, stages[0].wrap = readers[channel].ring, readers[channel].wrap
        page.ring = page_ring + channel * canvas.plane
        has_colour = _resize(source, rows, readers, stages, windows, channel, work) if on_page else 0
        has_seen_all_channels = source.channels == 1 or source.step > 1
        is_grey = not on_page or (channel == 0 and has_seen_all_channels and not has_colour)
        page.ring, page.plane = page_ring, 0 if is_grey else canvas.plane
        if not (is_grey or canvas.channels_last):
            _paint(page, canvas, targets, top, bottom, channel, channel + 1, work)
        elif is_grey or channel == 2:  # Channels can be interleaved only once all three are there.
            _paint(page, canvas, targets, top, bottom, 0, 3, work)
            break
    end_streams(0)
