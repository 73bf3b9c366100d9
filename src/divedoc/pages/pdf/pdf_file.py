"""A PDF file as pages. PDFium opens and renders it in a helper process."""

import math
import os
import re
import uuid
from typing import Any

import numpy as np

from ...base.errors import BadValue
from ...base.settings import Size
from ...sources.source_file import File
from ..bitmap import Bitmap

END_MARK = re.compile(rb"%%EOF|startxref\s+\d+(?:\s*%%?E?O?F?)?")
MORE_OBJECTS = re.compile(rb"\d\s+\d+\s+obj\b|\A\s*\d[\d\s]*(?:ob?)?\Z")
TAIL_BYTES = 1024  # PDFium looks this far, at least, for the end mark.


class Pdf:
    def __init__(self, file: File, canvas: Size, password: str | None) -> None:
        self.file, self.canvas, self.password = _without_junk(file), canvas, password
        self._key = uuid.uuid4().bytes
        self.count: int = self._run("count_pages")[0]
        self.size = 2 * canvas[0], 2 * canvas[1]  # A long, thin page is rendered with no more pixels than this.

    def points(self, number: int) -> Size:
        return self._run("points", number)[0]

    def read(self, number: int) -> Bitmap:
        (width, height), pixels = self._run("render", number, min(self.canvas), math.prod(self.size))
        return Bitmap(pixels.reshape(height, width, -1)[:, :, 2::-1])

    def _run(self, task: str, *arguments: int) -> tuple[Any, np.ndarray]:
        try:
            from .helpers import Request, run
        except ImportError:
            raise BadValue("is a PDF, which needs pypdfium2: pip install pypdfium2") from None
        self.file.open().close()  # which refuses a file that has changed
        # A helper keeps its last file open, and Windows would not let the program delete that.
        content = self.file.read() if os.name == "nt" else self.file.content
        return run(Request(self._key, content, self.password, task, tuple(map(int, arguments))))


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
