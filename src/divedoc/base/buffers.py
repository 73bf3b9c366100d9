"""Large buffers that are used again. Getting one fresh from the system takes about as long as resizing a page."""

from __future__ import annotations

import weakref
from collections import deque

import numpy as np

ALIGNMENT = 64
LARGEST_KEPT = 512 * 2**20


class Buffers:
    """Keeps the buffer that was released last, for the next request of the same size."""

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=1)

    def take(self, size: int) -> np.ndarray:
        try:
            block = self._spare.pop()
        except IndexError:
            block = None
        if block is None or len(block) != size + ALIGNMENT:
            del block
            block = np.empty(size + ALIGNMENT, np.uint8)  # NumPy asks for huge pages and torch does not.
        start = -block.ctypes.data % ALIGNMENT
        # Through a memoryview, so that every view of this array, and every tensor, holds on to it and not to the block.
        memory = np.frombuffer(block.data[start : start + size], np.uint8)
        if size <= LARGEST_KEPT:
            weakref.finalize(memory, self._spare.append, block).atexit = False
        return memory
