"""Render a scanned PDF page in two halves, with the very pixels that it has when rendered whole.

PDFium promises that of no page: text, paths and slanted images are rounded by where they lie in the bitmap. But it
stretches an unslanted image over whole rows, by weights that depend only on how many they are. So only a page that is
one such image is halved, and the halves must agree where they meet.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from types import ModuleType

import numpy as np

from ...sources.source_file import File
from .pdfium import Handle, library
from .rendering import PIXEL_BYTES, Sheet

SMALLEST_SCAN = 1_000_000  # pixels, stored and rendered; with fewer, stretching takes too little time to share
LARGEST_FILE = 4 * 2**20  # bytes; to search more would take what the halves save
MOST_ENLARGED = 8  # At a half's cut, the image's last row lacks its neighbour, and spoils at most so many rows.
COMPARED = 4  # rows on each side of the seam
OVERLAP = MOST_ENLARGED + COMPARED
QUICK_FILTERS = {"CCITTFaxDecode", "JBIG2Decode", "DCTDecode", "FlateDecode"}

# Renders the page so many rows lower, elsewhere, and meanwhile calls a function here. None if it cannot.
Elsewhere = Callable[[int, Callable[[], None]], np.ndarray | None]


def render_halves(sheet: Sheet, memory: Callable[[int], np.ndarray], elsewhere: Elsewhere) -> np.ndarray:
    """The page as (height, width, 4). If the other half fails, or does not fit this one, it is rendered whole.

    A half is the page moved partly out of a bitmap of its full size, since a decoder may skip detail for a smaller one.
    """
    seam = sheet.height // 2
    shift = seam - OVERLAP
    pixels = memory((shift + sheet.height) * sheet.width * PIXEL_BYTES).reshape(-1, sheet.width, PIXEL_BYTES)
    moved = elsewhere(shift, lambda: sheet.render(pixels[shift:], -shift))
    shared = slice(seam - COMPARED, seam + COMPARED)
    if moved is not None and np.array_equal(moved[shift:][shared], pixels[shared]):
        pixels[:seam] = moved[shift:][:seam]
    else:
        sheet.render(pixels)
    return pixels[: sheet.height]


def is_plain_scan(sheet: Sheet, file: File) -> bool:
    """Whether all that shows is one large image, which fills the page exactly. Its edges then round alike if moved."""
    page, (pdfium, _) = sheet.page, library()
    raw = pdfium.raw
    shown = _shown(raw, page, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject)
    first = next(shown, None)
    if raw.FPDFPageObj_GetType(first) != raw.FPDF_PAGEOBJ_IMAGE or raw.FPDFPage_GetAnnotCount(page):
        return False
    image, (left, bottom, right, top) = pdfium.PdfObject(first, page=page), page.get_bbox()
    width, height = image.get_px_size()
    return (
        (left, bottom, image.get_matrix().get()) == (0, 0, (right, 0, 0, top, 0, 0))
        and min(width * height, sheet.width * sheet.height) >= SMALLEST_SCAN
        and sheet.height <= min(width, height) * MOST_ENLARGED
        and raw.FPDFClipPath_CountPaths(raw.FPDFPageObj_GetClipPath(image)) <= 0
        and not raw.FPDFPageObj_HasTransparency(image)
        and _decodes_quickly(image)
        and image.get_metadata().colorspace != raw.FPDF_COLORSPACE_UNKNOWN  # A stencil may be filled with a pattern.
        and next(shown, None) is None
        and not _may_have_masks(file)
    )


def _decodes_quickly(image: Handle) -> bool:
    """Each half decodes the whole image, which for JPEG 2000 is most of the work."""
    try:
        return QUICK_FILTERS.issuperset(image.get_filters())
    except UnicodeDecodeError:  # a damaged name
        return False


def _may_have_masks(file: File) -> bool:
    """A coarse mask spoils rows beyond the overlap. PDFium has no call for masks, but their keys are plain text."""
    with file.open() as stream:
        if stream.seek(0, os.SEEK_END) > LARGEST_FILE:
            return True
        stream.seek(0)
        return b"Mask" in stream.read()


def _shown(raw: ModuleType, parent: Handle, count: Handle, member: Handle) -> Iterator[Handle]:
    """The objects of a page or a form, less the hidden text that OCR adds, and the forms that hold nothing else."""
    for index in range(count(parent)):
        item = member(parent, index)
        if raw.FPDFPageObj_GetType(item) == raw.FPDF_PAGEOBJ_FORM:
            if any(_shown(raw, item, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)):
                yield item
        elif raw.FPDFTextObj_GetTextRenderMode(item) != raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            yield item
