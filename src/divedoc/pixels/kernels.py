"""Pillow's 8-bit resampling arithmetic as Numba kernels. Importing this module compiles them, or loads the cache.

A tile is a uint8 array of (planes, rows, columns), with rows and columns padded to whole vectors. The kernels
compute on the padding too, and nothing reads the result. Numba refreshes its cache only when this file changes,
so the two vector primitives live here as well.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

try:  # Outside a `try`, transformers would refuse to load the repo where Numba is missing.
    from llvmlite import ir
    from numba import config, njit, types
    from numba.core import cgutils
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("the fast pixel path needs Numba: pip install numba") from error
if config.DISABLE_JIT:
    raise ImportError("the kernels cannot be interpreted, as NUMBA_DISABLE_JIT asks")

PRECISION = 22  # fractional bits of a weight
LANES = 32  # pixels to a vector; LLVM splits it into whatever registers the processor has
BLOCK = 16  # edge of a transposed square

_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_TILE = "uint8[:, :, ::1]"
_FILTER = "int64[::1], int32[:, ::1]"

Function = TypeVar("Function")
Intrinsic = tuple[object, Callable[..., None]]  # a signature, and what emits its code


def _kernel(*signatures: str) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Function:
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        try:
            kernel = njit(cache=True, **options)(function)
            try:
                for signature in signatures:
                    kernel.compile(signature)
            except Exception:  # A cache file is empty or cut short, as a full disk or a crash leaves it.
                kernel.recompile()  # which discards the cache
                for signature in signatures:
                    kernel.compile(signature)
            kernel.disable_compile()
        except Exception:  # There is nowhere to write the cache.
            return njit(list(signatures), **options)(function)
        return kernel

    return compile_


def _at(builder: ir.IRBuilder, kind: ir.Type, address: ir.Value, stride: ir.Value, index: ir.Value) -> ir.Value:
    """A pointer to the `kind` at `address + stride * index`."""
    return builder.inttoptr(builder.add(address, builder.mul(stride, index)), kind.as_pointer())


@intrinsic
def _blend(_typing: object, source: int, pitch: int, weights: int, taps: int, target: int) -> Intrinsic:
    """Write the weighted sum of `taps` vectors of bytes, `pitch` apart, rounded and clipped to bytes."""

    def emit(_context: object, builder: ir.IRBuilder, _signature: object, arguments: Sequence[ir.Value]) -> None:
        source, pitch, weights, taps, target = arguments
        pixels, sums = ir.VectorType(_BYTE, LANES), ir.VectorType(_INT, LANES)

        def every(value: int) -> ir.Value:
            return sums([value] * LANES)

        total = cgutils.alloca_once(builder, sums)
        builder.store(every(1 << (PRECISION - 1)), total)
        with cgutils.for_range(builder, taps) as tap:
            row = builder.zext(builder.load(_at(builder, pixels, source, pitch, tap.index), align=1), sums)
            weight = builder.load(_at(builder, _INT, weights, taps.type(4), tap.index))
            weight = builder.shuffle_vector(builder.insert_element(every(0), weight, _INT(0)), every(0), every(0))
            builder.store(builder.add(builder.load(total), builder.mul(row, weight)), total)
        value = builder.ashr(builder.load(total), every(PRECISION))
        value = builder.select(builder.icmp_signed("<", value, every(0)), every(0), value)
        value = builder.select(builder.icmp_signed(">", value, every(255)), every(255), value)
        builder.store(builder.trunc(value, pixels), builder.inttoptr(target, pixels.as_pointer()), align=1)

    return types.void(*[types.intp] * 5), emit


@intrinsic
def _transpose(_typing: object, source: int, source_pitch: int, target: int, target_pitch: int) -> Intrinsic:
    """Transpose a square of 16x16 bytes: four perfect shuffles of its rows."""

    def emit(_context: object, builder: ir.IRBuilder, _signature: object, arguments: Sequence[ir.Value]) -> None:
        source, source_pitch, target, target_pitch = arguments
        line, half = ir.VectorType(_BYTE, BLOCK), BLOCK // 2
        zips = [
            ir.VectorType(_INT, BLOCK)([start + lane // 2 + lane % 2 * BLOCK for lane in range(BLOCK)])
            for start in (0, half)
        ]
        rows = [builder.load(_at(builder, line, source, source_pitch, source.type(y)), align=1) for y in range(BLOCK)]
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[y], rows[y + half], order) for y in range(half) for order in zips]
        for y, row in enumerate(rows):
            builder.store(row, _at(builder, line, target, target_pitch, target.type(y)), align=1)

    return types.void(*[types.intp] * 4), emit


@_kernel("UniTuple(int64, 2)(int64, int64, float64, float64)")
def _window(pixel: int, length: int, scale: float, radius: float) -> tuple[int, int]:
    centre, reach = (pixel + 0.5) * scale, radius * max(scale, 1.0)
    return max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)


@_kernel("int64(int64, int64, float64, float64)")
def count_taps(length: int, count: int, scale: float, radius: float) -> int:
    """The most input pixels that any of `count` output pixels draws on."""
    taps = 0
    for pixel in range(count):
        start, stop = _window(pixel, length, scale, radius)
        taps = max(taps, stop - start)
    return taps


@_kernel(f"void(int64, float64, float64, {_FILTER}, float64[::1])")
def weigh(length: int, scale: float, radius: float, firsts: np.ndarray, weights: np.ndarray, curve: np.ndarray) -> None:
    """Fill in each output pixel's first input pixel and its fixed-point weights. Radius 1 is bilinear, 2 bicubic.

    The order of the floating-point operations is Pillow's: another order rounds some weights otherwise.
    """
    count, taps = weights.shape
    for pixel in range(count):
        start, stop = _window(pixel, length, scale, radius)
        total = 0.0
        for tap in range(stop - start):
            x = abs((tap + start - (pixel + 0.5) * scale + 0.5) * (1.0 / max(scale, 1.0)))
            if x >= radius:
                curve[tap] = 0.0
            elif radius == 1:
                curve[tap] = 1.0 - x
            elif x < 1:
                curve[tap] = (1.5 * x - 2.5) * x * x + 1
            else:
                curve[tap] = (((x - 5) * x + 8) * x - 4) * -0.5
            total += curve[tap]
        # Every pixel gets the same number of taps, the spare ones weighing 0, so that the loops never mispredict.
        firsts[pixel] = min(start, length - taps)
        for tap in range(stop - start):
            weight = curve[tap] / total * (1 << PRECISION)
            weights[pixel, start - firsts[pixel] + tap] = int(weight - 0.5 if weight < 0 else weight + 0.5)


@_kernel(f"int64(uint32[:, ::1], {_TILE})")
def split(packed: np.ndarray, tile: np.ndarray) -> int:
    """Unpack RGBX pixels into planes. Returns how many it filled: one serves where all the pixels are grey."""
    height, width = packed.shape
    for y in range(height):
        tint = np.uint32(0)
        for x in range(width):
            pixel = packed[y, x]
            tile[0, y, x] = pixel
            tint = np.uint32(tint | (pixel ^ (pixel >> 8)))
        if tint & 0xFFFF:
            break
    else:
        return 1
    for y in range(height):
        for x in range(width):
            pixel = packed[y, x]
            tile[0, y, x] = pixel
            tile[1, y, x] = pixel >> 8
            tile[2, y, x] = pixel >> 16
    return 3


@_kernel(f"void({_TILE}, {_TILE}, int64, {_FILTER})")
def down(source: np.ndarray, target: np.ndarray, top: int, firsts: np.ndarray, weights: np.ndarray) -> None:
    """A vertical pass. `source` begins at row `top` of its image."""
    planes, rows, pitch = source.shape
    count, taps = weights.shape
    for plane in range(planes):
        for y in range(count):
            read = source.ctypes.data + (plane * rows + firsts[y] - top) * pitch
            write = target.ctypes.data + (plane * target.shape[1] + y) * pitch
            for x in range(0, pitch, LANES):
                _blend(read + x, pitch, weights.ctypes.data + y * taps * 4, taps, write + x)


@_kernel(f"void({_TILE}, {_TILE}, uint8[::1], {_FILTER})")
def across(
    source: np.ndarray, target: np.ndarray, scratch: np.ndarray, firsts: np.ndarray, weights: np.ndarray
) -> None:
    """A horizontal pass. It stands LANES rows on end in `scratch`, so that a vector holds one column of them."""
    planes, rows, pitch = source.shape
    target_pitch = target.shape[2]
    count, taps = weights.shape
    blended = scratch.ctypes.data + 0
    columns = blended + BLOCK * LANES
    for top in range(0, planes * rows, LANES):
        read = source.ctypes.data + top * pitch
        write = target.ctypes.data + top * target_pitch
        for y in range(0, LANES, BLOCK):
            for x in range(0, pitch, BLOCK):
                _transpose(read + y * pitch + x, pitch, columns + x * LANES + y, LANES)
        for left in range(0, count, BLOCK):
            for x in range(left, min(left + BLOCK, count)):
                weighing = weights.ctypes.data + x * taps * 4
                _blend(columns + firsts[x] * LANES, LANES, weighing, taps, blended + (x - left) * LANES)
            for y in range(0, LANES, BLOCK):
                _transpose(blended + y, LANES, write + y * target_pitch + left, target_pitch)


@_kernel(f"void({_TILE}, {_TILE}, uint32[::1], uint32[::1], int64, int64, int64)")
def reduce(
    source: np.ndarray, target: np.ndarray, sums: np.ndarray, blocks: np.ndarray, height: int, across: int, down: int
) -> None:
    """Average blocks of `across` x `down` pixels. The blocks at the right and bottom edges may be smaller."""
    width = len(sums)
    for plane in range(source.shape[0]):
        for y in range((height + down - 1) // down):
            rows = min(down, height - y * down)
            for x in range(width):
                sums[x] = blocks[x] = 0
            for row in range(rows):
                pixels = source[plane, y * down + row]
                for x in range(width):
                    sums[x] += pixels[x]
            # A block is summed at every column, not only where one begins: that vectorises, and strides do not.
            for shift in range(across):
                shifted = sums[shift:]
                for x in range(len(shifted)):
                    blocks[x] += shifted[x]
            whole, averages = width // across, target[plane, y]
            for start, stop, area in ((0, whole, rows * across), (whole, -(-width // across), rows * (width % across))):
                inverse = int(np.float32(1 << 24) / np.float32(max(area, 1)))
                for x in range(start, stop):
                    averages[np.uint64(x)] = ((blocks[np.uint64(x * across)] + area // 2) * inverse) >> 24


@_kernel(*(f"void({_TILE}, uint{n}[:, ::1], uint{n}[:, :, ::1], int64, int64, int64, int64)" for n in (8, 16, 32)))
def paint(
    tile: np.ndarray, table: np.ndarray, canvas: np.ndarray, left: int, top: int, width: int, height: int
) -> None:
    """Write whole canvas rows: the tile's pixels looked up in each channel's table, with black on either side."""
    alike = tile.shape[0] == 1
    for value in range(256):
        alike &= table[0, value] == table[1, value] == table[2, value]
    for y in range(height):
        first = canvas[0, top + y]
        for channel in range(3):
            row, values, pixels = canvas[channel, top + y], table[channel], tile[channel % tile.shape[0], y]
            if channel and alike:
                for x in range(len(row)):
                    row[x] = first[x]
                continue
            black, middle, right = values[0], row[left:], row[left + width :]
            for x in range(left):
                row[x] = black
            for x in range(width):
                middle[x] = values[pixels[x]]
            for x in range(len(right)):
                right[x] = black
