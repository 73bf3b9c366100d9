"""Find PDF text that would come out blank, because its font is neither embedded nor on this machine."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, product
from types import ModuleType

from ...base.errors import BadValue
from .pdfium import Handle, library

# PDFium carries Latin fonts of its own. Of the rest, letters and digits count: a lost bullet changes no answer.
NOT_ASCII = re.compile(r"[^\W\0-\x7f]")


def check_fonts(page: Handle) -> None:
    raw = library()[0].raw
    seen = set()
    with closing(page.get_textpage()) as text, closing(_in_annotations(raw, page)) as in_annotations:
        for character, run in chain(_on_page(raw, text), in_annotations):
            font = run and raw.FPDFTextObj_GetFont(run)
            if not font or raw.FPDFFont_GetIsEmbedded(font):
                continue
            if raw.FPDFTextObj_GetTextRenderMode(run) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:  # a scan's OCR layer
                continue
            key = ctypes.addressof(font.contents), character
            if key not in seen and not raw.FPDFFont_GetGlyphPath(font, ord(character), 1):
                name = ctypes.create_string_buffer(256)
                raw.FPDFFont_GetBaseFontName(font, name, len(name))
                raise BadValue(
                    f"has text, such as {character!r}, in the font {name.value.decode(errors='replace')}, which is "
                    "neither embedded nor installed, so it would come out blank; install that font or one for its "
                    "script (Noto has most, as in `apt install fonts-noto-cjk`), or export the PDF with its fonts"
                )
            seen.add(key)


def _on_page(raw: ModuleType, text: Handle) -> Iterator[tuple[str, Handle]]:
    """Each character that may lack a glyph, and the run of text that it is in."""
    for match in NOT_ASCII.finditer(text.get_text_range() if text.count_chars() > 0 else ""):
        index = raw.FPDFText_GetCharIndexFromTextIndex(text, match.start())
        character = chr(raw.FPDFText_GetUnicode(text, index))
        if NOT_ASCII.match(character) and not raw.FPDFText_HasUnicodeMapError(text, index):
            yield character, raw.FPDFText_GetTextObject(text, index)


def _in_annotations(raw: ModuleType, page: Handle) -> Generator[tuple[str, Handle], None, None]:
    """The same for filled fields and typed notes, where those are set in one font."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            key = {raw.FPDF_ANNOT_WIDGET: b"V", raw.FPDF_ANNOT_FREETEXT: b"Contents"}.get(
                raw.FPDFAnnot_GetSubtype(annotation)
            )
            if not key or raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                continue
            value = (ctypes.c_ushort * 1024)()
            raw.FPDFAnnot_GetStringValue(annotation, key, value, ctypes.sizeof(value))
            characters = NOT_ASCII.findall(bytes(value).decode("utf-16-le", "ignore"))
            parts = range(raw.FPDFAnnot_GetObjectCount(annotation) if characters else 0)
            runs = [raw.FPDFAnnot_GetObject(annotation, part) for part in parts]
            run_of = {ctypes.addressof(font.contents): run for run in runs if (font := raw.FPDFTextObj_GetFont(run))}
            if len(run_of) == 1:
                yield from product(characters, run_of.values())
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
