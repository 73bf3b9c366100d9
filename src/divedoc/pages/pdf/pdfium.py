"""Reach PDFium: one lock for all calls into it, and a few documents that are kept open between pages."""

from __future__ import annotations

import atexit
import os
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

from ...base.errors import BadValue
from ...base.threads import hold_across_forks
from ...sources.source_file import File

OPEN_DOCUMENTS = 4
# PDFium keeps all that it has parsed until a document is closed, so that is opened anew after about this much.
PARSED_BYTES = 32 * 2**20

Handle: TypeAlias = Any  # an object of pypdfium2's, which is optional


@cache
def library() -> tuple[ModuleType, threading.RLock]:
    """The library, and the lock that every call into it must hold: it is not thread-safe, even across documents."""
    try:
        import pypdfium2
    except ImportError:
        raise BadValue("is a PDF, which needs pypdfium2: pip install pypdfium2") from None
    # The lock is kept on the library, since one process may hold several copies of this module.
    fresh = threading.RLock()
    lock = vars(pypdfium2).setdefault("_divedoc_lock", fresh)
    if lock is fresh:
        hold_across_forks(lock)
    atexit.register(_close_oldest, 0)  # or pypdfium2 would complain of them
    return pypdfium2, lock


@dataclass
class _Open:
    document: Handle
    process: int
    parsed: float = 0


_open: dict[object, _Open] = {}  # the one that was used last comes last


class PdfHandle:
    """A PDF file, opened on demand. Opening takes time in proportion to its pages, so it is not done for each."""

    def __init__(self, file: File, password: str | None) -> None:
        self.file, self.password = file, password
        self._key = uuid.uuid4()
        weakref.finalize(self, _close, self._key).atexit = False

    def __reduce__(self) -> tuple[type, tuple[File, str | None]]:
        return PdfHandle, (self.file, self.password)

    @contextmanager
    def document(self) -> Iterator[Handle]:
        """The open document, under the lock, for the work of one page."""
        pdfium, lock = library()
        with self.file.open() as stream:  # which refuses a file that has changed
            size = stream.seek(0, os.SEEK_END)
        try:
            with lock:
                known = _open.get(self._key)
                if known and (known.process != os.getpid() or known.parsed > PARSED_BYTES):
                    _close(self._key)
                _open[self._key] = opened = _open.pop(self._key, None) or _Open(self._load(pdfium), os.getpid())
                _close_oldest(OPEN_DOCUMENTS)
                opened.parsed += size / max(len(opened.document), 1)
                yield opened.document
        except pdfium.PdfiumError as error:
            if getattr(error, "err_code", None) != pdfium.raw.FPDF_ERR_PASSWORD:
                raise BadValue(f"is a truncated or damaged PDF ({error}); save or download it again") from None
            cause = "is password-protected" if self.password is None else "does not open with that password"
            raise BadValue(f"{cause}; open it with load_pages(source, password=...)") from None

    def _load(self, pdfium: ModuleType) -> Handle:
        document = pdfium.PdfDocument(self.file.content, password=self.password)
        # Only `init_forms` gets fields and signatures drawn, and it would skip a split file that has lost its form.
        document.get_formtype = lambda: pdfium.raw.FORMTYPE_ACRO_FORM
        document.init_forms()
        del document.get_formtype
        return document


def _close_oldest(keep: int) -> None:
    for key in list(_open)[::-1][keep:]:
        _close(key)


def _close(key: object) -> None:
    if key in _open:
        with library()[1]:
            if opened := _open.pop(key, None):
                opened.document.close()
