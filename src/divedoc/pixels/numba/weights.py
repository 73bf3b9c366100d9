"""The weights of a resampling pass, as Pillow computes them. Importing this module compiles it."""

import numpy as np

from .compiling import kernel
from .vectors import PRECISION

# An output pixel's window: its first input pixel, the one after its last, and how many pairs of taps that makes.
START, STOP, PAIRS = range(3)
MIX = 0  # in place of the pairs, where a pixel lies between just two


@kernel("void(int64, float64, float64, int64[:, ::1], int16[:, :, :, ::1], float64[::1])")
def weigh(
    length: int, scale: float, radius: float, windows: np.ndarray, weights: np.ndarray, curve: np.ndarray
) -> None:
    """Fill in each output pixel's window and its fixed-point weights. Radius 1 is bilinear, and 2 is bicubic.

    The axes of `weights` are the pixel, the pair of taps, the low or high half, and the tap. `curve` is scratch memory.
    The order of the floating-point operations is Pillow's, since another order rounds some weights differently.
    """
    reach, narrowing = radius * max(scale, 1.0), 1.0 / max(scale, 1.0)
    for pixel, window in enumerate(windows):
        centre = (pixel + 0.5) * scale
        start, stop = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)
        taps, total = stop - start, 0.0
        for tap in range(taps):
            x = abs((tap + start - centre + 0.5) * narrowing)
            if x >= radius:
                curve[tap] = 0.0
            elif radius == 1:
                curve[tap] = 1.0 - x
            elif x < 1:
                curve[tap] = (1.5 * x - 2.5) * x * x + 1
            else:
                curve[tap] = (((x - 5) * x + 8) * x - 4) * -0.5
            total += curve[tap]
        magnitude = 0
        for tap in range(taps):
            share = curve[tap] / total * (1 << PRECISION)
            weight = int(share - 0.5 if share < 0 else share + 0.5)
            high = (weight + 2**15) >> 16
            weights[pixel, tap // 2, 0, tap % 2] = weight - (high << 16)
            weights[pixel, tap // 2, 1, tap % 2] = high
            magnitude += abs(weight)
        is_mix = taps <= 2 and magnitude == 1 << PRECISION and curve[0] >= 0 and curve[taps - 1] >= 0
        window[START], window[STOP], window[PAIRS] = start, stop, MIX if is_mix else (taps + 1) // 2
