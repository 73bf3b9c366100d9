"""Render PDF pages through pypdfium2."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

from ..errors import BadValue
from ..limits import check_aspect_ratio
from ..settings import Size
from .bitmap import Bitmap
from .sources import File

TAIL_BYTES = 2**20  # Some programs pad a PDF after its end mark.


@cache
def _pdfium() -> tuple[Any, Any]:
    """The library, and the lock that every call into it must hold: it is not thread-safe, even across documents."""
    try:
        import pypdfium2
    except ImportError:
        raise BadValue("is a PDF, which needs pypdfium2: pip install pypdfium2") from None
    # The lock is kept on the library, since one process may hold several copies of this module.
    fresh = threading.RLock()
    lock = vars(pypdfium2).setdefault("_divedoc_lock", fresh)
    if lock is fresh and hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return pypdfium2, lock


def _check_complete(file: File) -> None:
    """PDFium repairs what it can of a file that was cut short, and shows blank or outdated pages without a word."""
    with file.open() as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTES))
        _, end_mark, after = stream.read().rpartition(b"%%EOF")
    if not end_mark or b" obj" in after:
        raise BadValue("is a truncated or damaged PDF (its end mark is missing); save or download it again")


class Pdf:
    """A PDF file. It is opened anew for each page, because PDFium keeps all that it has parsed until it is closed."""

    def __init__(self, file: File, canvas: Size, password: str | None) -> None:
        self.file, self.canvas, self.password = file, canvas, password
        _check_complete(file)
        with self._open() as document:
            self.count = len(document)
        self.size = (2 * canvas[0], 2 * canvas[1])  # A long, thin page is rendered with no more pixels than this.

    def read(self, numbers: Iterable[int]) -> Iterator[Bitmap]:
        return map(self._render, numbers)

    def _render(self, number: int) -> Bitmap:
        with self._open() as document:
            document.init_forms()  # or filled-in fields stay blank
            with closing(document[number]) as page:
                width, height = page.get_size()  # with the page's rotation applied
                check_aspect_ratio(width, height)
                # At this scale the plan's first resize has nothing to do. The hair less keeps PDFium's ceil() on it.
                scale = min(min(self.canvas) / min(width, height), math.sqrt(math.prod(self.size) / (width * height)))
                with closing(page.render(scale=scale * (1 - 1e-9), rev_byteorder=True)) as bitmap:
                    image = bitmap.to_pil()
                    return Bitmap(image.convert("RGB") if image.readonly else image)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        pdfium, lock = _pdfium()
        try:
            with lock, closing(pdfium.PdfDocument(self.file.content, password=self.password)) as document:
                yield document
        except pdfium.PdfiumError as error:
            if getattr(error, "err_code", None) != pdfium.raw.FPDF_ERR_PASSWORD:
                raise BadValue(f"is a truncated or damaged PDF ({error}); save or download it again") from None
            cause = "is password-protected" if self.password is None else "does not open with that password"
            raise BadValue(f"{cause}; open it with load_pages(source, password=...)") from None
