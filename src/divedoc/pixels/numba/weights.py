"""The weights of a resampling pass, as Pillow computes them. Importing this module compiles it."""

import numpy as np

from .compiling import kernel, step
from .vectors import PRECISION


@step
def _window(pixel: int, length: int, scale: float, radius: float) -> tuple[int, int]:
    centre, reach = (pixel + 0.5) * scale, radius * max(scale, 1.0)
    return max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)


@kernel("int64(int64, int64, float64, float64)")
def count_taps(length: int, count: int, scale: float, radius: float) -> int:
    """The most input pixels that any of `count` output pixels draws on."""
    taps = 0
    for pixel in range(count):
        start, stop = _window(pixel, length, scale, radius)
        taps = max(taps, stop - start)
    return taps


@kernel("boolean(int64, float64, float64, int64[::1], int16[:, :, :, ::1], float64[::1])")
def weigh(length: int, scale: float, radius: float, firsts: np.ndarray, weights: np.ndarray, curve: np.ndarray) -> bool:
    """Fill in each output pixel's first input pixel and its fixed-point weights. Radius 1 is bilinear, 2 bicubic.

    `weights` is by pixel, pair of taps, half and tap. Returns whether each pixel has two, which add up to 1.
    The order of the floating-point operations is Pillow's: another order rounds some weights otherwise.
    """
    count, taps, is_mix = len(firsts), len(curve), len(curve) == 2
    narrowing = 1.0 / max(scale, 1.0)
    for pixel in range(count):
        start, stop = _window(pixel, length, scale, radius)
        total = 0.0
        for tap in range(stop - start):
            x = abs((tap + start - (pixel + 0.5) * scale + 0.5) * narrowing)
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
        left = 1 << PRECISION
        for tap in range(stop - start):
            share, place = curve[tap] / total * (1 << PRECISION), start - firsts[pixel] + tap
            weight = int(share - 0.5 if share < 0 else share + 0.5)
            high = (weight + 2**15) >> 16
            weights[pixel, place >> 1, 0, place & 1] = weight - (high << 16)
            weights[pixel, place >> 1, 1, place & 1] = high
            left -= abs(weight)
        is_mix &= left == 0
    return is_mix
