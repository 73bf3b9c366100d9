"""The vector primitives of the kernels. Each works on raw addresses."""

from .instructions import (
    BIT,
    BLOCK,
    BYTE,
    CACHE_LINE,
    INT,
    LANES,
    LINE,
    LONG,
    PIXELS,
    QUARTER,
    SHORT,
    SUMS,
    WORDS,
    Code,
    Type,
    Value,
    every,
    primitive,
    vector,
)

PRECISION = 22  # fractional bits of a weight
HALF = 1 << (PRECISION - 17)  # half a grey level, in the units of a weight's high half
PAIR_BYTES = 8  # Two weights are stored as their low halves, which are signed, and then their high halves.


@primitive
def peek(code: Code, address: Value) -> Value:
    return code.ir.zext(code.load(BYTE, address), LONG)


@primitive
def poke(code: Code, address: Value, value: Value) -> None:
    code.store(code.ir.trunc(value, BYTE), address)


@primitive
def blend(
    code: Code,
    ring: Value,
    pitch: Value,
    first: Value,
    wrap: Value,
    weights: Value,
    pairs: Value,
    target: Value,
) -> None:
    """Write the weighted sum of the vectors in `pairs` pairs of a ring's rows, from `first` on, rounded and clipped.

    Processors multiply two 16-bit numbers and add them in one instruction, so each weight comes in two halves.
    """

    def terms(pair: Value) -> list[Value]:
        rows = [code.ring_row(WORDS, ring, pitch, wrap, code.at(code.at(first, 2, pair), 1, row)) for row in (0, 1)]
        quarters = [quarter for zipped in code.zipped(*rows) for quarter in code.unpacked(zipped)]
        halves = [code.load(INT, code.at(code.at(weights, PAIR_BYTES, pair), 4, half)) for half in (0, 1)]
        factors = [code.ir.bitcast(code.spread(half, QUARTER.count), WORDS) for half in halves]
        return [code.dot(quarter, factor) for factor in factors for quarter in quarters]

    sums = code.totals([every(QUARTER, 0)] * 4 + [every(QUARTER, HALF)] * 4, pairs, terms)
    code.store(levels(code, sums[:4], sums[4:]), target)


def levels(code: Code, lows: list[Value], highs: list[Value]) -> Value:
    """Pixels from `blend`'s sums. Each list has the even and the odd pixels' of one zipped vector, then the other's."""
    shift = every(QUARTER, 16)

    def words(low_even: Value, low_odd: Value, high_even: Value, high_odd: Value) -> Value:
        """The upper 16 bits of each pixel's whole sum, in the pixels' order."""
        even = code.ir.add(code.ir.lshr(low_even, shift), high_even)
        odd = code.ir.add(low_odd, code.ir.shl(high_odd, shift))
        lanes = (n + n % 2 * WORDS.count for n in range(WORDS.count))
        return code.pick(code.ir.bitcast(even, WORDS), code.ir.bitcast(odd, WORDS), lanes)

    both = code.pick(words(*lows[:2], *highs[:2]), words(*lows[2:], *highs[2:]), range(LANES))
    zipped = code.ir.trunc(code.clipped(code.ir.ashr(both, every(both.type, PRECISION - 16))), PIXELS)
    starts = [start + side for start in range(0, WORDS.count, BLOCK // 2) for side in (0, WORDS.count)]
    return code.pick(zipped, zipped, (start + n for start in starts for n in range(BLOCK // 2)))


@primitive
def mix(code: Code, first: Value, second: Value, weights: Value, target: Value) -> None:
    """`blend` for two vectors whose weights add up to 1. It needs one product, and nothing wider than 16 bits."""
    low, high = (code.spread(code.load(SHORT, code.at(weights, 2, index)), WORDS.count) for index in (1, 3))
    starts, ends, moves = code.load(WORDS, first), code.load(WORDS, second), []
    for start, end in zip(code.unpacked(starts), code.unpacked(ends), strict=True):
        difference = code.ir.sub(end, start)
        product = code.product(difference, low)
        below = code.ir.trunc(code.ir.ashr(product, every(product.type, 16)), WORDS)
        move = code.ir.add(code.ir.add(code.ir.mul(difference, high), below), every(WORDS, HALF))
        moves.append(code.ir.ashr(move, every(WORDS, PRECISION - 16)))
    moved = code.ir.or_(code.ir.and_(moves[0], every(WORDS, 255)), code.ir.shl(moves[1], every(WORDS, 8)))
    code.store(code.ir.add(code.ir.bitcast(starts, PIXELS), code.ir.bitcast(moved, PIXELS)), target)


@primitive
def rows_to_columns(code: Code, rows: Value, pitch: Value, columns: Value) -> None:
    """Write 16 columns of LANES rows as 16 vectors."""
    vectors = []
    for y in range(BLOCK):
        parts = [code.load(LINE, code.at(rows, pitch, row)) for row in range(y, LANES, BLOCK)]
        while len(parts) > 1:
            parts = [code.pick(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        vectors += parts
    for x, column in enumerate(code.transposed(vectors)):
        code.store(column, code.at(columns, LANES, x))


@primitive
def columns_to_rows(code: Code, columns: Value, rows: Value, pitch: Value) -> None:
    """The inverse of `rows_to_columns`."""
    vectors = code.transposed([code.load(PIXELS, code.at(columns, LANES, x)) for x in range(BLOCK)])
    for start in range(0, LANES, BLOCK):
        for y, row in enumerate(vectors):
            code.store(code.pick(row, row, range(start, start + BLOCK)), code.at(rows, pitch, start + y))


@primitive
def gather(
    code: Code,
    pixels: Value,
    upcoming: Value,
    step: Value,
    mirror: Value,
    one: Value,
    two: Value,
    three: Value,
    offset: Value,
) -> Value:
    """Split pixels that are 1, 3 or 4 bytes apart, and write each channel that has an address at `offset` from it.

    Returns 1 unless all are grey. It prefetches the pixels at `upcoming`, which the hardware would not predict.
    """
    planes = [code.variable(every(PIXELS, 0)) for _ in range(3)]
    for width in (1, 3, 4):
        with code.when(step, "==", width):
            for line in range(0, width * LANES + 1, CACHE_LINE):
                code.prefetch(code.at(upcoming, 1, line))
            packed = code.load(vector(BYTE, width * LANES), pixels)
            for channel, plane in enumerate(planes):
                code.ir.store(code.pick(packed, packed, range(channel % width, width * LANES, width)), plane)
    vectors = [code.ir.load(plane) for plane in planes]
    for forwards, target in zip(vectors, (one, two, three), strict=True):
        with code.when(target, "!=", 0):
            backwards = code.pick(forwards, forwards, reversed(range(LANES)))
            code.store(code.ir.select(code.ir.trunc(mirror, BIT), backwards, forwards), code.ir.add(target, offset))
    return code.ir.or_(code.differ(*vectors[:2]), code.differ(*vectors[1:]))


@primitive
def fill(code: Code, target: Value, value: Value) -> None:
    code.store(code.spread(code.ir.trunc(value, BYTE)), target)


@primitive
def look_up(code: Code, pixels: Value, table: Value, size: Value, stride: Value, target: Value) -> None:
    """Write each pixel's entry in a table, `stride` bytes apart. An entry has `size` bytes: 1, 2 or 4."""

    def entry(kind: Type, pixel: Value) -> Value:
        return code.load(kind, code.at(table, kind.width // 8, code.ir.zext(code.load(BYTE, pixel), LONG)))

    varies = code.differ(code.load(PIXELS, pixels), code.spread(code.load(BYTE, pixels)))
    # On blank paper all the pixels are equal, and one store writes them.
    one_by_one = code.ir.or_(code.ir.trunc(varies, BIT), code.ir.icmp_signed("!=", stride, size))
    for kind in (BYTE, SHORT, INT):
        with code.when(size, "==", kind.width // 8), code.ir.if_else(one_by_one) as (singly, at_once):
            with singly, code.loop(LONG(LANES)) as lane:
                code.store(entry(kind, code.at(pixels, 1, lane.index)), code.at(target, stride, lane.index))
            with at_once:
                code.store(code.spread(entry(kind, pixels)), target)


@primitive
def stream(code: Code, source: Value, target: Value) -> None:
    """Copy LANES bytes to an aligned address, past the cache: the output is far larger, and is not read again here."""
    store = code.store(code.load(PIXELS, source), target, LANES)
    store.set_metadata("nontemporal", code.ir.module.add_metadata([INT(1)]))


@primitive
def end_streams(code: Code, _unused: Value) -> None:
    """Make what was streamed visible to other threads."""
    code.ir.fence("seq_cst")


@primitive
def sum_rows(code: Code, ring: Value, pitch: Value, first: Value, wrap: Value, count: Value, sums: Value) -> None:
    """Write the sum of the vectors in `count` rows of a ring, as 32-bit numbers."""

    def terms(row: Value) -> list[Value]:
        return [code.ir.zext(code.ring_row(PIXELS, ring, pitch, wrap, code.ir.add(first, row)), SUMS)]

    code.store(code.totals([every(SUMS, 0)], count, terms)[0], sums)


@primitive
def average(code: Code, sums: Value, count: Value, area: Value, inverse: Value, target: Value) -> None:
    """Write the mean of the block of `count` sums that begins at each column, as Pillow rounds it."""
    half, factor = (code.spread(code.ir.trunc(value, INT)) for value in (code.ir.ashr(area, LONG(1)), inverse))
    (total,) = code.totals([half], count, lambda column: [code.load(SUMS, code.at(sums, 4, column))])
    code.store(code.ir.trunc(code.ir.lshr(code.ir.mul(total, factor), every(SUMS, 24)), PIXELS), target)
