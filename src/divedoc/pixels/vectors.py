"""The vector primitives of the kernels, in LLVM's portable instructions. Each works on raw addresses.

A vector is LANES pixels of one channel. LLVM splits it into whatever registers the processor has.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

try:  # Outside a `try`, transformers would refuse to load the repo where Numba is missing.
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("the fast pixel path needs Numba: pip install numba") from error

PRECISION = 22  # fractional bits of a weight
LANES = 64
REPEATED = 0x01010101  # A byte times this is its 255ths, to 32 binary places.
BLOCK = 16  # edge of a transposed square

BIT, BYTE, SHORT, INT, LONG = map(ir.IntType, (1, 8, 16, 32, 64))
PIXELS, SUMS, LINE = ir.VectorType(BYTE, LANES), ir.VectorType(INT, LANES), ir.VectorType(BYTE, BLOCK)

Emit = Callable[..., ir.Value | None]


class Code:
    """An instruction builder, with the few steps that every primitive takes."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.ir = builder

    def at(self, address: ir.Value, stride: ir.Value | int, index: ir.Value | int) -> ir.Value:
        stride, index = (LONG(value) if isinstance(value, int) else value for value in (stride, index))
        return self.ir.add(address, self.ir.mul(stride, index))

    def load(self, kind: ir.Type, address: ir.Value) -> ir.Value:
        return self.ir.load(self.ir.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: ir.Value, address: ir.Value, align: int = 1) -> ir.Value:
        return self.ir.store(value, self.ir.inttoptr(address, value.type.as_pointer()), align=align)

    def pick(self, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
        lanes = list(lanes)
        return self.ir.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(lanes))

    def spread(self, value: ir.Value) -> ir.Value:
        one = self.ir.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT(0))
        return self.pick(one, one, [0] * LANES)

    def differ(self, first: ir.Value, second: ir.Value) -> ir.Value:
        lanes = self.ir.bitcast(self.ir.icmp_unsigned("!=", first, second), ir.IntType(LANES))
        return self.ir.zext(self.ir.icmp_unsigned("!=", lanes, lanes.type(0)), LONG)

    def when(self, *pairs: tuple[ir.Value, int]) -> AbstractContextManager[object]:
        """A block that runs where each value equals its number."""
        tests = [self.ir.icmp_signed("==", value, LONG(number)) for value, number in pairs]
        return self.ir.if_then(functools.reduce(self.ir.and_, tests))

    def ring_row(self, ring: ir.Value, pitch: ir.Value, first: ir.Value, wrap: ir.Value, index: ir.Value) -> ir.Value:
        address = self.at(ring, pitch, self.ir.and_(self.ir.add(first, index), wrap))
        return self.ir.zext(self.load(PIXELS, address), SUMS)

    def total(self, start: int, count: ir.Value, term: Callable[[ir.Value], ir.Value]) -> ir.Value:
        total = cgutils.alloca_once_value(self.ir, SUMS([start] * LANES))
        with cgutils.for_range(self.ir, count) as loop:
            self.ir.store(self.ir.add(self.ir.load(total), term(loop.index)), total)
        return self.ir.load(total)

    def transposed(self, vectors: list[ir.Value]) -> list[ir.Value]:
        """Transpose the squares that lie side by side in 16 vectors: four perfect shuffles of their rows."""
        half = BLOCK // 2
        zips = [
            [lane // BLOCK * BLOCK + start + lane % BLOCK // 2 + lane % 2 * LANES for lane in range(LANES)]
            for start in (0, half)
        ]
        for _ in range(4):
            vectors = [self.pick(vectors[y], vectors[y + half], order) for y in range(half) for order in zips]
        return vectors


def primitive(emit: Emit) -> Callable[..., int]:
    """Make a function that kernels can call, of whole numbers, from one that writes its instructions."""

    def typing(_context: object, *arguments: object) -> tuple[object, Emit]:
        def write(_context: object, builder: ir.IRBuilder, _signature: object, values: list[ir.Value]) -> ir.Value:
            return emit(Code(builder), *cgutils.unpack_tuple(builder, values[0])) or LONG(0)

        return types.int64(types.StarArgUniTuple(types.int64, emit.__code__.co_argcount - 1)), write

    return intrinsic(typing)


@primitive
def peek(code: Code, address: ir.Value) -> ir.Value:
    return code.ir.zext(code.load(BYTE, address), LONG)


@primitive
def poke(code: Code, address: ir.Value, value: ir.Value) -> None:
    code.store(code.ir.trunc(value, BYTE), address)


@primitive
def blend(
    code: Code,
    ring: ir.Value,
    pitch: ir.Value,
    first: ir.Value,
    wrap: ir.Value,
    weights: ir.Value,
    taps: ir.Value,
    target: ir.Value,
) -> None:
    """Write the weighted sum of the vectors in `taps` rows of a ring, from row `first` on, rounded and clipped."""

    def weighted(tap: ir.Value) -> ir.Value:
        weight = code.spread(code.load(INT, code.at(weights, 4, tap)))
        return code.ir.mul(code.ring_row(ring, pitch, first, wrap, tap), weight)

    # The result lies in each sum's upper half, and narrower numbers take fewer instructions.
    halves = code.ir.bitcast(code.total(1 << (PRECISION - 1), taps, weighted), ir.VectorType(SHORT, 2 * LANES))
    upper = code.pick(halves, halves, range(sys.byteorder == "little", 2 * LANES, 2))
    value = code.ir.ashr(upper, upper.type([PRECISION - 16] * LANES))
    for relation, limit in (("<", upper.type([0] * LANES)), (">", upper.type([255] * LANES))):
        value = code.ir.select(code.ir.icmp_signed(relation, value, limit), limit, value)
    code.store(code.ir.trunc(value, PIXELS), target)


@primitive
def stand_up(code: Code, rows: ir.Value, pitch: ir.Value, columns: ir.Value) -> None:
    """Write 16 columns of LANES rows as 16 vectors."""
    vectors = []
    for y in range(BLOCK):
        parts = [code.load(LINE, code.at(rows, pitch, row)) for row in range(y, LANES, BLOCK)]
        while len(parts) > 1:
            parts = [code.pick(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        vectors += parts
    for x, vector in enumerate(code.transposed(vectors)):
        code.store(vector, code.at(columns, LANES, x))


@primitive
def lay_down(code: Code, columns: ir.Value, rows: ir.Value, pitch: ir.Value) -> None:
    """The inverse of `stand_up`."""
    vectors = code.transposed([code.load(PIXELS, code.at(columns, LANES, x)) for x in range(BLOCK)])
    for start in range(0, LANES, BLOCK):
        for y, vector in enumerate(vectors):
            code.store(code.pick(vector, vector, range(start, start + BLOCK)), code.at(rows, pitch, start + y))


@primitive
def gather(
    code: Code, pixels: ir.Value, step: ir.Value, channel: ir.Value, mirror: ir.Value, target: ir.Value
) -> ir.Value:
    """Write one channel of pixels that are 1, 3 or 4 bytes apart. Channel 0 returns 1 if any of them is not grey."""
    vector, tinted = cgutils.alloca_once(code.ir, PIXELS), cgutils.alloca_once_value(code.ir, LONG(0))
    for width, index in ((1, 0), *((width, index) for width in (3, 4) for index in range(3))):
        with code.when((step, width), (channel, index)):
            packed = code.load(ir.VectorType(BYTE, width * LANES), pixels)
            planes = [code.pick(packed, packed, range(start, width * LANES, width)) for start in range(min(width, 3))]
            code.ir.store(planes[index], vector)
            if width > 1 and index == 0:
                code.ir.store(code.ir.or_(code.differ(*planes[:2]), code.differ(*planes[1:])), tinted)
    forwards = code.ir.load(vector)
    backwards = code.pick(forwards, forwards, reversed(range(LANES)))
    code.store(code.ir.select(code.ir.trunc(mirror, BIT), backwards, forwards), target)
    return code.ir.load(tinted)


@primitive
def fill(code: Code, target: ir.Value, value: ir.Value) -> None:
    code.store(code.spread(code.ir.trunc(value, BYTE)), target)


@primitive
def look_up(code: Code, pixels: ir.Value, table: ir.Value, size: ir.Value, target: ir.Value) -> None:
    """Write each pixel's entry in a table, which has 1, 2 or 4 bytes. On paper, one entry often serves them all."""

    def entry(kind: ir.Type, pixel: ir.Value) -> ir.Value:
        return code.load(kind, code.at(table, kind.width // 8, code.ir.zext(code.load(BYTE, pixel), LONG)))

    is_mixed = code.ir.trunc(code.differ(code.load(PIXELS, pixels), code.spread(code.load(BYTE, pixels))), BIT)
    for kind in (BYTE, SHORT, INT):
        with code.when((size, kind.width // 8)), code.ir.if_else(is_mixed) as (mixed, even):
            with mixed, cgutils.for_range(code.ir, LONG(LANES)) as lane:
                code.store(entry(kind, code.at(pixels, 1, lane.index)), code.at(target, kind.width // 8, lane.index))
            with even:
                code.store(code.spread(entry(kind, pixels)), target)


@primitive
def scale(code: Code, pixels: ir.Value, line: ir.Value, target: ir.Value) -> None:
    """Write float32(pixel * REPEATED | 1) * slope + offset, where `line` holds those two as float32."""
    slope, offset = (code.spread(code.load(ir.FloatType(), code.at(line, 4, index))) for index in (0, 1))
    repeated = code.ir.mul(code.ir.zext(code.load(PIXELS, pixels), SUMS), SUMS([REPEATED] * LANES))
    repeated = code.ir.or_(repeated, SUMS([1] * LANES))  # for the places beyond, which break a tie
    code.store(code.ir.fadd(code.ir.fmul(code.ir.uitofp(repeated, slope.type), slope), offset), target)


@primitive
def prefetch(code: Code, address: ir.Value) -> None:
    pointer = code.ir.inttoptr(address, BYTE.as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, INT, INT, INT])
    hint = cgutils.get_or_insert_function(code.ir.module, signature, "llvm.prefetch.p0i8")
    code.ir.call(hint, [pointer, INT(0), INT(3), INT(1)])


@primitive
def stream(code: Code, source: ir.Value, target: ir.Value) -> None:
    """Copy LANES bytes to an aligned address, past the cache: the output is far larger, and is not read again here."""
    store = code.store(code.load(PIXELS, source), target, LANES)
    store.set_metadata("nontemporal", code.ir.module.add_metadata([INT(1)]))


@primitive
def end_streams(code: Code, _unused: ir.Value) -> None:
    """Make what was streamed visible to other threads."""
    code.ir.fence("seq_cst")


@primitive
def sum_rows(
    code: Code, ring: ir.Value, pitch: ir.Value, first: ir.Value, wrap: ir.Value, count: ir.Value, sums: ir.Value
) -> None:
    """Write the sum of the vectors in `count` rows of a ring, as 32-bit numbers."""
    code.store(code.total(0, count, lambda row: code.ring_row(ring, pitch, first, wrap, row)), sums)


@primitive
def average(code: Code, sums: ir.Value, count: ir.Value, area: ir.Value, inverse: ir.Value, target: ir.Value) -> None:
    """Write the mean of the block of `count` sums that begins at each column, as Pillow rounds it."""
    half, factor = (code.spread(code.ir.trunc(value, INT)) for value in (code.ir.ashr(area, LONG(1)), inverse))
    total = code.ir.add(half, code.total(0, count, lambda column: code.load(SUMS, code.at(sums, 4, column))))
    code.store(code.ir.trunc(code.ir.lshr(code.ir.mul(total, factor), SUMS([24] * LANES)), PIXELS), target)
