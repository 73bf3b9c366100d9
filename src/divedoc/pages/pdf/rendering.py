"""Render one PDF page, here or as a helper process. Neither NumPy nor torch is imported, so a helper starts at once."""

from __future__ import annotations

import ctypes
import inspect
import math
import mmap
import os
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ...base.limits import check_aspect_ratio
from .fonts import check_fonts
from .pdfium import Handle, PdfHandle, library

PIXEL_BYTES = 4  # PDFium is quickest in its own order, BGRx.
WHITE = 255, 255, 255, 255
IDLE_SECONDS = 10


def largest_render(canvas: tuple[int, int]) -> tuple[int, int]:
    """A long, thin page is rendered with no more pixels than this."""
    return 2 * canvas[0], 2 * canvas[1]


@dataclass(frozen=True)
class Sheet:
    """A page that PDFium has open, and the size at which it is rendered."""

    page: Handle
    width: int
    height: int

    @property
    def byte_count(self) -> int:
        return PIXEL_BYTES * self.width * self.height

    def render(self, buffer: Any) -> None:
        pdfium, place = library()[0], (0, 0, self.width, self.height)
        pixels = (ctypes.c_ubyte * self.byte_count).from_buffer(buffer)
        made = pdfium.PdfBitmap.new_native(self.width, self.height, pdfium.raw.FPDFBitmap_BGRx, buffer=pixels)
        with closing(made) as bitmap:
            bitmap.fill_rect(WHITE, *place)
            arguments = bitmap, self.page, *place, 0, pdfium.raw.FPDF_ANNOT
            pdfium.raw.FPDF_RenderPageBitmap(*arguments)
            pdfium.raw.FPDF_FFLDraw(self.page.formenv, *arguments)


@contextmanager
def open_sheet(pdf: PdfHandle, number: int, canvas: tuple[int, int]) -> Iterator[Sheet]:
    with pdf.document() as document, closing(document[number]) as page:
        width, height = page.get_size()  # with the page's rotation applied
        check_aspect_ratio(width, height)
        check_fonts(page)
        # At this scale the plan's first resize has nothing to do. The hair less keeps ceil() on it.
        most = math.sqrt(math.prod(largest_render(canvas)) / (width * height))
        scale = min(min(canvas) / min(width, height), most) * (1 - 1e-9)
        yield Sheet(page, math.ceil(width * scale), math.ceil(height * scale))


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


_FILES = [Path(inspect.getfile(part)) for part in (Sheet, check_fonts, PdfHandle)]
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
            with open_sheet(pdf, number, canvas) as sheet:
                sheet.render(memory(sheet.byte_count))
            size = sheet.width, sheet.height
        except Exception:  # The caller will meet the same fault, and report it.
            size = None
        connection.send(size)
