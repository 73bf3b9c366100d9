"""Write LLVM's portable vector instructions, and hand them to Numba as functions.

A vector is LANES pixels of one channel, which fill one of the processor's registers.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

try:  # Outside a `try`, transformers would refuse to load the repo where Numba is missing.
    import numba
    from llvmlite import ir
    from llvmlite.ir import Type, Value
    from numba.core import cgutils, codegen
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("the fast pixel path needs Numba: pip install numba") from error
if sys.byteorder != "little":
    raise ImportError("the kernels need a little-endian processor")

_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
CACHE_LINE = 64
BLOCK = 16  # edge of a transposed square, and the bytes within which shuffles are cheapest

BIT, BYTE, SHORT, INT, LONG = map(ir.IntType, (1, 8, 16, 32, 64))
PIXELS, SUMS, LINE = ir.VectorType(BYTE, LANES), ir.VectorType(INT, LANES), ir.VectorType(BYTE, BLOCK)
WORDS, QUARTER = ir.VectorType(SHORT, LANES // 2), ir.VectorType(INT, LANES // 4)  # each as many bytes as PIXELS


Emit = Callable[..., Value | None]


def vector(element: Type, count: int) -> Type:
    return ir.VectorType(element, count)


def every(kind: Type, number: int) -> Value:
    return kind([number] * kind.count)


class Code:
    """An instruction builder, with the steps that the primitives are made of."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.ir = builder

    def at(self, address: Value, stride: Value | int, index: Value | int) -> Value:
        stride, index = (LONG(value) if isinstance(value, int) else value for value in (stride, index))
        return self.ir.add(address, self.ir.mul(stride, index))

    def load(self, kind: Type, address: Value) -> Value:
        return self.ir.load(self.ir.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: Value, address: Value, align: int = 1) -> Value:
        return self.ir.store(value, self.ir.inttoptr(address, value.type.as_pointer()), align=align)

    def prefetch(self, address: Value) -> None:
        pointer = self.ir.inttoptr(address, BYTE.as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, INT, INT, INT])
        hint = cgutils.get_or_insert_function(self.ir.module, signature, "llvm.prefetch.p0i8")
        self.ir.call(hint, [pointer, INT(0), INT(3), INT(1)])

    def pick(self, first: Value, second: Value, lanes: Iterable[int]) -> Value:
        lanes = list(lanes)
        return self.ir.shuffle_vector(first, second, vector(INT, len(lanes))(lanes))

    def spread(self, value: Value, count: int = LANES) -> Value:
        one = self.ir.insert_element(vector(value.type, 1)(ir.Undefined), value, INT(0))
        return self.pick(one, one, [0] * count)

    def differ(self, first: Value, second: Value) -> Value:
        lanes = self.ir.bitcast(self.ir.icmp_unsigned("!=", first, second), ir.IntType(LANES))
        return self.ir.zext(self.ir.icmp_unsigned("!=", lanes, lanes.type(0)), LONG)

    def when(self, value: Value, relation: str, number: int) -> AbstractContextManager[object]:
        return self.ir.if_then(self.ir.icmp_signed(relation, value, LONG(number)))

    def ring_row(self, kind: Type, ring: Value, pitch: Value, wrap: Value, row: Value) -> Value:
        return self.load(kind, self.at(ring, pitch, self.ir.and_(row, wrap)))

    def zipped(self, first: Value, second: Value) -> list[Value]:
        """Two vectors' elements in turns: from the first half of each BLOCK bytes, and from the second."""
        count = first.type.count
        block = count * BLOCK // LANES
        return [
            self.pick(
                first, second, (n // block * block + start + n % block // 2 + n % 2 * count for n in range(count))
            )
            for start in (0, block // 2)
        ]

    def unpacked(self, words: Value) -> list[Value]:
        """The even bytes and the odd bytes, as words."""
        return [self.ir.and_(words, every(WORDS, 255)), self.ir.lshr(words, every(WORDS, 8))]

    def product(self, first: Value, second: Value) -> Value:
        return self.ir.mul(*(self.ir.sext(words, vector(INT, WORDS.count)) for words in (first, second)))

    def dot(self, first: Value, second: Value) -> Value:
        """The words' products, added up in pairs."""
        products = self.product(first, second)
        return self.ir.add(*(self.pick(products, products, range(start, WORDS.count, 2)) for start in (0, 1)))

    def loop(self, count: Value) -> AbstractContextManager[Any]:
        return cgutils.for_range(self.ir, count)

    def variable(self, first: Value) -> Value:
        return cgutils.alloca_once_value(self.ir, first)

    def totals(self, starts: Sequence[Value], count: Value, terms: Callable[[Value], Iterable[Value]]) -> list[Value]:
        """Add each index's terms to the starts."""
        totals = [self.variable(start) for start in starts]
        with self.loop(count) as loop:
            for total, term in zip(totals, terms(loop.index), strict=True):
                self.ir.store(self.ir.add(self.ir.load(total), term), total)
        return [self.ir.load(total) for total in totals]

    def clipped(self, words: Value) -> Value:
        for relation, limit in (("<", every(words.type, 0)), (">", every(words.type, 255))):
            words = self.ir.select(self.ir.icmp_signed(relation, words, limit), limit, words)
        return words

    def transposed(self, vectors: list[Value]) -> list[Value]:
        """Transpose the squares that lie side by side in 16 vectors: four perfect shuffles of their rows."""
        for _ in range(4):
            vectors = [part for y in range(BLOCK // 2) for part in self.zipped(vectors[y], vectors[y + BLOCK // 2])]
        return vectors


def primitive(emit: Emit) -> Callable[..., int]:
    """Make a function that kernels can call, of whole numbers, from one that writes its instructions."""

    def typing(_context: object, *arguments: object) -> tuple[object, Emit]:
        def write(_context: object, builder: ir.IRBuilder, _signature: object, values: list[Value]) -> Value:
            return emit(Code(builder), *cgutils.unpack_tuple(builder, values[0])) or LONG(0)

        return numba.int64(numba.types.StarArgUniTuple(numba.int64, emit.__code__.co_argcount - 1)), write

    return intrinsic(typing)
