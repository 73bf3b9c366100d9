"""Render one PDF page, here or as a helper process. Neither NumPy nor torch is imported, so a helper starts at once."""

from __future__ import annotations

import ctypes
import inspect
import math
import mmap
import os
import zlib
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..limits import check_aspect_ratio
from .fonts import check_fonts
from .pdfium import Handle, PdfHandle, library

PIXEL_BYTES = 4  # PDFium is quickest in its own order, BGRx.
IDLE_SECONDS = 10


def largest_render(canvas: tuple[int, int]) -> tuple[int, int]:
    """A long, thin page is rendered with no more pixels than this."""
    return 2 * canvas[0], 2 * canvas[1]


def render(pdf: PdfHandle, number: int, canvas: tuple[int, int], memory: Callable[[int], Any]) -> tuple[Any, int, int]:
    """Returns the buffer that `memory` gave for so many bytes, and the width and height of the page in it."""
    buffers = []

    def new_bitmap(width: int, height: int, **options: Any) -> Handle:
        size = PIXEL_BYTES * width * height
        buffers.append(memory(size))
        pixels = (ctypes.c_ubyte * size).from_buffer(buffers[0])
        return library()[0].PdfBitmap.new_native(width, height, **options, buffer=pixels)

    with pdf.document() as document, closing(document[number]) as page:
        width, height = page.get_size()  # with the page's rotation applied
        check_aspect_ratio(width, height)
        check_fonts(page)
        # At this scale the plan's first resize has nothing to do. The hair less keeps PDFium's ceil() on it.
        most = math.sqrt(math.prod(largest_render(canvas)) / (width * height))
        scale = min(min(canvas) / min(width, height), most)
        with closing(page.render(scale * (1 - 1e-9), prefer_bgrx=True, bitmap_maker=new_bitmap)) as bitmap:
            return buffers[0], bitmap.width, bitmap.height


class SharedMemory:
    """A nameless file that both processes map. It grows to the largest page, and is used again for the next."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._mapped: mmap.mmap | None = None

    def __call__(self, size: int) -> memoryview:
        if self._mapped is None or len(self._mapped) < size:
            os.ftruncate(self.descriptor, max(size, os.fstat(self.descriptor).st_size))
            self._mapped = mmap.mmap(self.descriptor, size)
        return memoryview(self._mapped)[:size]


def identity() -> str:
    """What decides the pixels. A helper loads it later than its caller did, when an upgrade may have replaced it."""
    return f"{library()[0].PYPDFIUM_INFO} {library()[0].PDFIUM_INFO} {_SOURCES}"


_FILES = [Path(inspect.getfile(part)) for part in (render, check_fonts, PdfHandle)]
_SOURCES = [zlib.crc32(file.read_bytes()) for file in _FILES if file.is_file()]


def serve(line: int, shared: int) -> None:
    """A helper's whole life. It ends when no work comes, and keeps no document beyond that."""
    connection, memory = Connection(line), SharedMemory(shared)
    connection.send(identity())
    while connection.poll(IDLE_SECONDS):
        new_pdf, number, canvas = connection.recv()
        if new_pdf:  # Otherwise it is the last one, which may be large to send.
            pdf = new_pdf
        try:
            size = render(pdf, number, canvas, memory)[1:]
        except Exception:  # The caller will meet the same fault, and report it.
            size = None
        connection.send(size)
