"""Read PDFs through pypdfium2, and refuse those of which it would show less than a viewer does."""

from __future__ import annotations

import io
import os
import re

from ...base.errors import BadValue
from ...base.limits import check_file_pages
from ...base.settings import Size
from ...sources.source_file import File
from ..bitmap import Bitmap
from .pdfium import Handle, PdfHandle, library
from .render_pool import render_page
from .rendering import largest_render

END_MARK = re.compile(rb"%%EOF|startxref\s+\d+(?:\s*%%?E?O?F?)?")
MORE_OBJECTS = re.compile(rb"\d\s+\d+\s+obj\b|\A\s*\d[\d\s]*(?:ob?)?\Z")
TAIL_BYTES = 1024  # PDFium looks this far, at least, for the end mark.


class Pdf:
    def __init__(self, file: File, canvas: Size, password: str | None) -> None:
        self.handle, self.canvas = PdfHandle(_without_junk(file), password), canvas
        with self.handle.document() as document:
            self.count = len(document)
            check_file_pages(self.count)
            _check_has_real_pages(document)
        self.size = largest_render(canvas)

    def points(self, number: int) -> Size:
        with self.handle.document() as document:
            return document.get_page_size(number)

    def read(self, number: int) -> Bitmap:
        return Bitmap(render_page(self.handle, number, self.canvas))


def _without_junk(file: File) -> File:
    """The file up to its end mark, which may be clipped.

    One that was cut before that is refused: PDFium would repair it, and show blank or outdated pages without a word.
    """
    with file.open() as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTES))
        tail = stream.read()
    content = tail if END_MARK.search(tail) else file.read()
    end = max((mark.end() for mark in END_MARK.finditer(content)), default=0)
    if not end or MORE_OBJECTS.search(content[end:]):
        raise BadValue("is a truncated or damaged PDF (its end is missing); save or download it again")
    return file if content is tail else File(content[:end])


def _check_has_real_pages(document: Handle) -> None:
    if document.get_formtype() == library()[0].raw.FORMTYPE_XFA_FULL:
        raise BadValue(
            "is a dynamic XFA form, whose only page is a notice for other viewers; "
            "open it in Adobe Reader or Firefox, and print it to a new PDF"
        )
    if document.count_attachments() and _is_portfolio(document):
        raise BadValue(
            "is a PDF portfolio, whose only page is a cover; "
            "extract its files, as with `pypdfium2 attachments FILE extract -o FOLDER`, and pass those"
        )


def _is_portfolio(document: Handle) -> bool:
    """PDFium has no call for it. In a copy that it saves, the catalogue is plain text and every stream compressed."""
    copy = io.BytesIO()
    document.save(copy)
    content = copy.getvalue()
    root = re.search(rb"/Root (\d+) ", content[content.rfind(b"trailer") :])
    catalogue = root and re.search(rb"\n%s \d+ obj(.*?)endobj" % root[1], content, re.DOTALL)
    return bool(catalogue and re.search(rb"/Collection[ <]", catalogue[1]))
