"""Render PDF pages side by side. PDFium does one at a time in a process, so the others go to helper processes.

A helper only ever saves time. None is waited for while it starts, and a page that one fails at is rendered here.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import weakref
from collections import deque
from functools import cache
from multiprocessing import Pipe
from pathlib import Path

import numpy as np

from ...base.settings import Size
from ...base.threads import active_threads
from .pdfium import PdfHandle, library
from .rendering import PIXEL_BYTES, SharedMemory, identity, open_sheet, serve

MOST_HELPERS = 7
# multiprocessing would fork a process that has threads, or else run the user's main module again.
START = """
import importlib, sys
_, module, line, shared, *sys.path = sys.argv
importlib.import_module(module).serve(int(line), int(shared))
"""


def render_page(pdf: PdfHandle, number: int, canvas: Size) -> np.ndarray:
    """The page as (height, width, 3)."""
    lock, pixels = library()[1], None
    is_free = lock.acquire(blocking=False)
    try:
        if not is_free:
            pixels = _helpers(os.getpid()).render(pdf, number, canvas)
        if pixels is None:
            with open_sheet(pdf, number, canvas) as sheet:
                pixels = np.empty((sheet.height, sheet.width, PIXEL_BYTES), np.uint8)
                sheet.render(pixels)
    finally:
        if is_free:
            lock.release()
    return pixels[:, :, 2::-1]


class Helper:
    """One process. It is stopped when nothing holds this object, as after an error or Ctrl-C."""

    def __init__(self) -> None:
        self.memory = SharedMemory(os.memfd_create("divedoc"))
        weakref.finalize(self, os.close, self.memory.descriptor)
        self.connection, theirs = Pipe()
        with theirs:
            shared = theirs.fileno(), self.memory.descriptor
            path = map(str, filter(None, sys.path))  # No file of the current folder may pass for a library.
            command = [sys.executable, "-I", "-c", START, serve.__module__, *map(str, shared), *path]
            nowhere = subprocess.DEVNULL
            self.process = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, pass_fds=shared)
        weakref.finalize(self, _stop, self.process)
        self.has_started = False
        self._pdf: weakref.ref[PdfHandle] | None = None

    def is_ready(self) -> bool:
        if self.connection.poll():  # It has started, or it has ended, which raises.
            if self.connection.recv() != identity():
                raise OSError("the code or PDFium has been replaced since this process loaded it")
            self.has_started = True
        return self.has_started

    def render(self, pdf: PdfHandle, number: int, canvas: Size) -> Size | None:
        is_known = self._pdf is not None and self._pdf() is pdf
        self.connection.send((None if is_known else pdf, number, canvas))
        self._pdf = weakref.ref(pdf)
        return self.connection.recv()


class Helpers:
    def __init__(self) -> None:
        self.can_start = _can_start()
        self.idle: deque[Helper] = deque()
        self._alive: weakref.WeakSet[Helper] = weakref.WeakSet()
        self._starting = threading.Lock()

    def render(self, pdf: PdfHandle, number: int, canvas: Size) -> np.ndarray | None:
        """The page as (height, width, 4), if a helper is at hand. That one is idle again once nothing holds it."""
        try:
            helper = self.idle.pop()
        except IndexError:
            self._start_one(most=active_threads() - 1)
            return None
        try:
            size = helper.render(pdf, number, canvas) if helper.is_ready() else None
        except (EOFError, OSError):
            self.can_start &= helper.has_started  # What stopped this one from starting would stop the next.
            return None
        if size is None:
            self.idle.appendleft(helper)
            return None
        width, height = size
        pixels = np.frombuffer(helper.memory(PIXEL_BYTES * width * height), np.uint8)
        weakref.finalize(pixels, self.idle.append, helper).atexit = False
        return pixels.reshape(height, width, PIXEL_BYTES)

    def _start_one(self, most: int) -> None:
        with self._starting:
            if not self.can_start or len(self._alive) >= min(most, MOST_HELPERS):
                return
            try:
                helper = Helper()
            except (OSError, RuntimeError):  # The system allows no more, or the interpreter is exiting.
                self.can_start = False
            else:
                self._alive.add(helper)
                self.idle.appendleft(helper)


@cache
def _helpers(_process: int) -> Helpers:
    """Its own for each process, since a fork must not talk to its parent's."""
    return Helpers()


def _can_start() -> bool:
    """In a frozen program, or inside a server such as uWSGI, `sys.executable` is that program."""
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    return is_python and hasattr(os, "memfd_create")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()  # In a fork, to which it is no child, neither call does anything.
    process.wait()
