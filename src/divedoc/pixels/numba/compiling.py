"""Compile a kernel, or load it from Numba's cache."""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path

from .instructions import Code, numba
from .vectors import levels

if numba.config.DISABLE_JIT:
    raise ImportError("the kernels cannot be interpreted, as NUMBA_DISABLE_JIT asks")

OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# Numba refreshes its cache only when a kernel's own file changes, so the primitives' files go into the cache's names.
PRIMITIVES = zlib.crc32(b"".join(Path(inspect.getfile(part)).read_bytes() for part in (Code, levels)))


def step[Function: Callable[..., object]](function: Function) -> Function:
    """For a function that only kernels call. It is compiled and cached as a part of them."""
    return numba.njit(no_cpython_wrapper=True, **OPTIONS)(function)


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """For one that calls steps in its turn. LLVM would otherwise optimise those again at each level."""
    return numba.njit(inline="always", **OPTIONS)(function)


def kernel[Function: Callable[..., object]](signature: object) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Function:
        function.__qualname__ += f"_{PRIMITIVES:x}"
        try:
            compiled = numba.njit(cache=True, **OPTIONS)(function)
            try:
                compiled.compile(signature)
            except Exception:  # A cache file is empty or cut short, as a full disk or a crash leaves it.
                compiled.recompile()  # which discards the cache
                compiled.compile(signature)
            compiled.disable_compile()
        except Exception:  # There is nowhere to write the cache.
            return numba.njit(signature, **OPTIONS)(function)
        return compiled

    return compile_
