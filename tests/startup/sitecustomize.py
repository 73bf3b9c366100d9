"""Runs first in each process that a test starts. It saves a third of the time that loading torch and ending take.

Triton then lists leaks on standard error, so a test that reads that clears PYTHONPATH.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
