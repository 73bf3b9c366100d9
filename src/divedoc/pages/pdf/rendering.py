"""What a helper process runs: all calls into PDFium. It imports neither NumPy nor torch, so it starts at once."""

import ctypes
import math
import mmap
import os
import pickle
import re
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import BadValue
from ...base.limits import check_aspect_ratio, check_file_pages
from ...base.threads import hold_across_forks
from .omissions import Rendering, check_page, pdfium, saved_copy

PIXEL_BYTES = 4  # PDFium is quickest in its own order, BGRx.
WHITE = 255, 255, 255, 255
OUT_OF_MEMORY = 77  # a helper's exit status
BLOATED_BYTES = 256 * 2**20  # PDFium keeps all that it has parsed, so a helper that holds this much makes way.

# PDFium is not thread-safe. The lock is kept on the library, since a process may hold several copies of this module.
_lock = vars(pdfium).setdefault("_divedoc_lock", threading.RLock())
hold_across_forks(_lock)


class Request(NamedTuple):
    key: object  # the same for each request about one file
    content: Path | bytes | None  # None for the file that is open already
    password: str | None
    task: str  # a method of `Reader`
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    result: Any = None
    byte_count: int = 0
    error: str = ""


class Reader:
    """Keeps the last file open, since opening one takes time in proportion to its pages."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self.allocate, self.document = allocate, pdfium.PdfDocument.new()

    def answer(self, request: Request) -> Any:
        self.pixels = b""
        try:
            if request.content is not None:
                self._open(request.content, request.password)
            return getattr(self, request.task)(*request.arguments)
        except (pdfium.PdfiumError, UnicodeError) as error:
            if getattr(error, "err_code", None) != pdfium.raw.FPDF_ERR_PASSWORD:
                raise BadValue(f"is a truncated or damaged PDF ({error}); save or download it again") from None
            cause = "is password-protected" if request.password is None else "does not open with that password"
            raise BadValue(f"{cause}; open it with load_pages(source, password=...)") from None

    def _open(self, content: Path | bytes, password: str | None) -> None:
        self.document.close()
        self.document = pdfium.PdfDocument(content, password=password)
        # Only `init_forms` gets fields and signatures drawn, and it would skip a split file that has lost its form.
        self.document.get_formtype = lambda: pdfium.raw.FORMTYPE_ACRO_FORM
        self.document.init_forms()
        del self.document.get_formtype

    def count_pages(self) -> int:
        check_file_pages(len(self.document))
        if self.document.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL:
            raise BadValue(
                "is a dynamic XFA form, whose only page is a notice for other viewers; "
                "open it in Adobe Reader or Firefox, and print it to a new PDF"
            )
        if self.document.count_attachments() and _saved_value(saved_copy(self.document), rb"/Root ", b"Collection"):
            raise BadValue(
                "is a PDF portfolio, whose only page is a cover; "
                "extract its files, as with `pypdfium2 attachments FILE extract -o FOLDER`, and pass those"
            )
        return len(self.document)

    def points(self, number: int) -> tuple[float, float]:
        width, height = self.document.get_page_size(number)
        stated = _saved_value(saved_copy(self.document, number), rb"/Kids\s*\[\s*", b"UserUnit")
        unit = re.match(rb"\+?(\d*\.?\d+)", stated)
        points_per_unit = (unit and float(unit[1])) or 1
        return width * points_per_unit, height * points_per_unit

    def render(self, number: int, short_edge: int, max_pixels: int) -> tuple[int, int]:
        with closing(self.document[number]) as page:
            width, height = page.get_size()  # with the page's rotation applied
            check_aspect_ratio(width, height)
            scale = min(short_edge / min(width, height), math.sqrt(max_pixels / (width * height)))
            scale *= 1 - 1e-9  # Subtract a little, so that ceil() does not add a pixel.
            width, height = math.ceil(width * scale), math.ceil(height * scale)
            self.pixels = self.allocate(PIXEL_BYTES * width * height)
            buffer = (ctypes.c_ubyte * len(self.pixels)).from_buffer(self.pixels)
            bitmap = pdfium.PdfBitmap.new_native(width, height, pdfium.raw.FPDFBitmap_BGRx, buffer=buffer)
            with closing(bitmap):
                bitmap.fill_rect(WHITE, 0, 0, width, height)
                arguments = bitmap, page, 0, 0, width, height, 0, pdfium.raw.FPDF_ANNOT
                pdfium.raw.FPDF_RenderPageBitmap(*arguments)
                pdfium.raw.FPDF_FFLDraw(page.formenv, *arguments)
            check_page(page, Rendering((width, height), self.pixels, partial(saved_copy, self.document, number)))
        return width, height


def _saved_value(content: bytes, owner: bytes, key: bytes) -> bytes:
    """From the dictionary whose number follows the last match of `owner` in a saved copy. Empty if it lacks the key."""

    def body(number: bytes) -> bytes:
        found = re.search(rb"\n%s \d+ obj\s*(.*?)endobj" % number, content, re.DOTALL)
        return found[1] if found else b""

    owners = re.findall(owner + rb"(\d+) \d+ R", content)
    value = owners and re.search(rb"/%s\b\s*(?:(\d+) \d+ R|(.+))" % key, body(owners[-1]))
    return b"" if not value else value[2] or body(value[1])


def answer_here(request: Request) -> tuple[Any, Any]:
    """For a program that can start no helper."""
    with _lock:
        reader = Reader(bytearray)
        try:
            return reader.answer(request), reader.pixels
        finally:
            reader.document.close()


class SharedMemory:
    """A nameless file that both processes map. It holds a request, and then the pixels. It never shrinks."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._mapped: mmap.mmap | None = None

    def __call__(self, size: int) -> memoryview:
        if self._mapped is None or len(self._mapped) < size:
            if os.fstat(self.descriptor).st_size < size:
                os.ftruncate(self.descriptor, size)
            self._mapped = mmap.mmap(self.descriptor, size)
        return memoryview(self._mapped)[:size]


def serve(max_memory: int) -> None:
    """A helper's life. File 0 is the shared memory, file 2 gives each request's length, and file 1 takes replies."""
    threading.Thread(target=_guard, args=[max_memory, os.getppid()], daemon=True).start()
    memory = SharedMemory(0)
    reader = Reader(memory)
    while length := os.read(2, 8):
        os.write(1, b"!")  # From here on, its end is blamed on the file.
        request = Request(*pickle.loads(memory(int.from_bytes(length, "big"))))
        try:
            reply = Reply(reader.answer(request), len(reader.pixels))
        except BadValue as error:
            reply = Reply(error=str(error))
        os.write(1, pickle.dumps(tuple(reply)))
        if _resident_bytes() > BLOATED_BYTES:
            return


def _guard(max_memory: int, parent: int) -> None:
    """Under a limit set by the system, PDFium would not fail, but leave out an image that it has no room for."""
    while _resident_bytes() < max_memory and os.getppid() == parent:
        time.sleep(0.02)
    os._exit(OUT_OF_MEMORY)


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    try:
        import psutil
    except ImportError:
        return 0
    return psutil.Process().memory_info().rss
