"""Run PDFium in helper processes, where a page can neither crash the program nor hold up another thread's PDFs."""

import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
import weakref
from collections import deque
from contextlib import ExitStack, suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, cast

import numpy as np

from ...base.errors import BadValue
from ...base.threads import hold_across_forks
from .rendering import OUT_OF_MEMORY, Reply, Request, SharedMemory, answer_here, serve

MAX_SECONDS, MAX_MEMORY = 60, 2 * 2**30  # to open a file, or to render one page
IDLE_SECONDS, TICK_SECONDS = 10, 0.1
MOST_LENDERS = 4  # With more helpers, pixels are copied, so that a caller who holds many pages starts no more.
THREAD_NAME = "divedoc-pdf"
# multiprocessing would fork a process that has threads, or run the user's main module again, and a DataLoader's worker
# may not use it. The package is loaded from its folder, since remote code may have a name that cannot be imported.
START = """
import importlib, sys, types
_, folder, module, max_memory, *sys.path = sys.argv
sys.modules["package"] = types.ModuleType("package")
sys.modules["package"].__path__ = [folder]
importlib.import_module("package" + module).serve(int(max_memory))
"""
PACKAGE = __package__.removesuffix(".pages.pdf")  # Remote code has no folders.
FOLDER = sys.modules[PACKAGE].__path__[0]

_starting = threading.Lock()
hold_across_forks(_starting)  # A fork that kept a helper's end of its pipe would hide that the helper has ended.


class CannotStart(Exception):
    """No helper has seen the file. Only then may it be read in this process."""


def run(request: Request) -> tuple[Any, np.ndarray]:
    """The task's result and the bytes that it rendered. Their helper takes other work once nothing holds them."""
    idle, reply = _idle_helpers(os.getpid()), None
    try:
        while reply is None:
            helper = _take(idle)
            reply = helper.ask(request)
    except CannotStart as error:
        message = f"no helper process can be started ({error}), so PDFs are read without limits on memory and time"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        result, rendered = answer_here(request)
        return result, np.frombuffer(rendered, np.uint8)
    if reply.error:
        idle.append(helper)
        raise BadValue(reply.error)
    pixels = np.frombuffer(helper.memory(reply.byte_count), np.uint8)
    weakref.finalize(pixels, idle.append, helper).atexit = False
    running = sum(thread.name == THREAD_NAME for thread in threading.enumerate())
    return reply.result, pixels if running <= MOST_LENDERS else pixels.copy()


def _take(idle: deque[Helper]) -> Helper:
    with suppress(IndexError):
        return idle.pop()
    try:
        return Helper(idle)
    except (OSError, RuntimeError) as error:  # The system allows no more, or the interpreter is exiting.
        raise CannotStart(error) from None


@cache
def _idle_helpers(_process: int) -> deque[Helper]:
    """Each process has its own, since a fork must not talk to its parent's."""
    return deque()


class Helper:
    """One process, and a thread that ends it when its time is up."""

    def __init__(self, idle: deque[Helper]) -> None:
        if not Path(sys.executable or "").name.lower().startswith("python") or hasattr(sys, "frozen"):
            raise CannotStart(f"{sys.executable} is not a Python interpreter")  # as under uWSGI
        files = ExitStack()
        weakref.finalize(self, files.close).atexit = False
        shared = os.fdopen(os.memfd_create("divedoc"), "r+b") if hasattr(os, "memfd_create") else TemporaryFile()  # noqa: SIM115
        files.enter_context(shared)
        # Its end of this pipe stays open here too, so that writing to a helper that has ended raises no SIGPIPE.
        their_end, self._wake = os.pipe()
        files.callback(os.close, their_end)
        files.callback(os.close, self._wake)
        module = serve.__module__.removeprefix(PACKAGE)
        path = map(str, filter(None, sys.path))  # No file of the current folder may pass for a library.
        with _starting:
            self.process = subprocess.Popen(
                [sys.executable, "-ISBc", START, FOLDER, module, str(MAX_MEMORY), *path],
                stdin=shared,  # The standard streams are the only files that every system hands to a child.
                stdout=subprocess.PIPE,
                stderr=their_end,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is the program's to handle. The next line does that on Windows.
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        self._replies = files.enter_context(cast(IO[bytes], self.process.stdout))
        self.stop = Finalize(self, _stop, [self.process], exitpriority=0)  # Unlike atexit, it runs in workers too.
        self.memory, self.has_started, self._has_timed_out = SharedMemory(shared.fileno()), False, False
        self._open_key: object = None
        self._seconds_left, self._clock = float(MAX_SECONDS), threading.Lock()
        threading.Thread(target=self._watch, args=[idle], name=THREAD_NAME, daemon=True).start()

    def ask(self, request: Request) -> Reply | None:
        """None if it ended while it was idle, which is not this file's fault."""
        try:
            self._allow(IDLE_SECONDS if self.has_started else MAX_SECONDS)
            message = pickle.dumps(tuple(request._replace(content=None) if request.key == self._open_key else request))
            self.memory(len(message))[:] = message
            os.write(self._wake, len(message).to_bytes(8, "big"))
            if not self._replies.read(1):
                status = self.process.wait()
                if self.has_started:
                    return None
                if status >= 0 and not self._has_timed_out:
                    raise CannotStart(f"it exited with status {status}")
            self.has_started = True
            self._allow(MAX_SECONDS)
            if not (message := self._replies.read(2**16)):
                raise BadValue(f"{self._cause_of_end()}; if a viewer shows it, export the page as an image")
        except BaseException:  # After Ctrl-C, its reply must not be taken for another page's.
            self.stop()
            raise
        self._allow(IDLE_SECONDS)
        reply = Reply(*pickle.loads(message))
        self._open_key = None if reply.error else request.key
        return reply

    def _cause_of_end(self) -> str:
        if self.process.wait() == OUT_OF_MEMORY:
            return f"needs more than the limit of {MAX_MEMORY / 2**30:g} GiB of memory for a PDF page"
        if self._has_timed_out:
            return f"takes longer than the limit of {MAX_SECONDS:g} seconds for a PDF page"
        return f"crashed PDFium, or its process was killed or ran out of memory (status {self.process.returncode})"

    def _allow(self, seconds: float) -> None:
        with self._clock:
            self._seconds_left = seconds

    def _watch(self, idle: deque[Helper]) -> None:
        while self.process.poll() is None:
            time.sleep(TICK_SECONDS)
            with self._clock:  # Ticks are counted, so the time for which the program is suspended does not count.
                self._seconds_left -= TICK_SECONDS
                if self._seconds_left <= 0:
                    self._has_timed_out = True
                    self.stop()
        with suppress(ValueError, IndexError):
            idle.remove(self)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
