"""Refuse a PDF page of which PDFium leaves something out without a word: letters, a typed note or an image."""

import ctypes
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache, cached_property
from itertools import product
from typing import Any

from ...base.errors import BadValue, shown
from ..streams import decode_whole_jpeg, ends_in_grey, inflated_size, is_cut_jbig2, is_regular_jpeg, with_true_height

try:  # Outside a `try`, transformers would refuse to load the repo where pypdfium2 is missing.
    import pypdfium2 as pdfium
    from pypdfium2 import raw
except ImportError:
    raise

# PDFium carries Latin fonts of its own. Of the rest, letters and digits count: a lost bullet changes no answer.
NOT_ASCII = re.compile(r"[^\W\0-\x7f]")
TEXT_KEYS = {raw.FPDF_ANNOT_WIDGET: b"V", raw.FPDF_ANNOT_FREETEXT: b"Contents"}
BORDER_SEGMENTS = 20  # A note's border and arrow have fewer, and letters that are drawn as outlines have more.
DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # PDFium tells an image's bits a pixel only after converting it.
JPX_LEVELS = 5  # how often an encoder halves a JPEG 2000 image by default
FAX_END = re.compile(r"0{11}1.?0{11,}1.?0*$")  # in bits: a second end of line straight after the first
FAX_STREAM = re.compile(rb"/CCITTFaxDecode\b.*?(?=\r\nendstream)", re.DOTALL)  # in a saved copy

Size = tuple[int, int]


class Rendering:
    """A page's BGRx pixels, and what is worked out once for all its images. `save` gives its `saved_copy`."""

    def __init__(self, size: Size, pixels: memoryview | bytearray, save: Callable[[], bytes]) -> None:
        self.size, self.pixels, self.saved = size, pixels, cache(save)

    @cached_property
    def has_flat_grey(self) -> bool:
        """Whether a sample of its pixels has a run of the grey that `ends_in_grey` looks for."""
        return b"\x80\x80\x80\xff" * 3 in memoryview(self.pixels).cast("I")[::61].tobytes()

    @cached_property
    def has_whole_faxes(self) -> bool:
        """Whether it looks the same with noise after each fax's data. That moves objects, so their index is cut off."""
        padded = FAX_STREAM.sub(lambda stream: stream[0] + bytes(range(256)) * 8, self.saved())
        thumbnails = []
        for content in self.saved(), padded:
            with closing(pdfium.PdfDocument(content.rpartition(b"startxref")[0])) as copy:
                thumbnails.append(bytes(copy[0].render(512 / max(copy.get_page_size(0))).buffer))
        return thumbnails[0] == thumbnails[1]


def saved_copy(document: Any, page: int | None = None) -> bytes:
    """The document or one page, for values that PDFium has no call for. It saves all dictionaries as plain text."""
    with closing(pdfium.PdfDocument.new()) as single, io.BytesIO() as stream:
        if page is not None:
            single.import_pages(document, [page])
        (document if page is None else single).save(stream)
        return stream.getvalue()


def check_page(page: Any, rendering: Rendering) -> None:
    """It may move the page's images, so it comes last."""
    with closing(page.get_textpage()) as text:
        _check_glyphs(_characters(text))
    _check_images(page, rendering, _objects(page, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject))
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if not raw.FPDFAnnot_GetFlags(annotation) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW):
                parts = list(_objects(annotation, raw.FPDFAnnot_GetObjectCount, raw.FPDFAnnot_GetObject))
                _check_typed_text(annotation, parts)
                _check_images(page, rendering, parts, is_nested=True)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _objects(parent: Any, count: Any, get: Any) -> Iterator[Any]:
    return (get(parent, index) for index in range(count(parent)))


def _characters(text: Any) -> Iterator[tuple[str, Any]]:
    """Each character that may lack a glyph, and the run of text that it is in."""
    for match in NOT_ASCII.finditer(text.get_text_range() if text.count_chars() > 0 else ""):
        index = raw.FPDFText_GetCharIndexFromTextIndex(text, match.start())
        character = chr(raw.FPDFText_GetUnicode(text, index))
        if NOT_ASCII.match(character) and not raw.FPDFText_HasUnicodeMapError(text, index):
            yield character, raw.FPDFText_GetTextObject(text, index)


def _check_glyphs(characters: Iterable[tuple[str, Any]]) -> None:
    seen = set()
    for character, run in characters:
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


def _check_typed_text(annotation: Any, parts: list[Any]) -> None:
    """Check a filled field or a typed note. `parts` are the objects of its appearance."""
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind not in TEXT_KEYS:
        return
    value = (ctypes.c_ushort * raw.FPDFAnnot_GetStringValue(annotation, TEXT_KEYS[kind], None, 0))()
    raw.FPDFAnnot_GetStringValue(annotation, TEXT_KEYS[kind], value, ctypes.sizeof(value))
    text = bytes(value).decode("utf-16-le", "ignore").rstrip("\0").strip()
    segments = [raw.FPDFPath_CountSegments(part) for part in parts]  # -1 for what is not a path
    if text and kind == raw.FPDF_ANNOT_FREETEXT and -1 not in segments and sum(segments) < BORDER_SEGMENTS:
        raise BadValue(
            f"has the typed note {shown(text)}, which has no appearance, so it would come out blank; "
            "open it in a viewer that shows the note, and print it to a new PDF"
        )
    run_of_font = {ctypes.addressof(font.contents): run for run in parts if (font := raw.FPDFTextObj_GetFont(run))}
    if len(run_of_font) == 1:  # With several, it is not known which character is in which.
        _check_glyphs(product(NOT_ASCII.findall(text), run_of_font.values()))


def _check_images(page: Any, rendering: Rendering, objects: Iterable[Any], *, is_nested: bool = False) -> None:
    for item in objects:
        kind = raw.FPDFPageObj_GetType(item)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            members = _objects(item, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)
            _check_images(page, rendering, members, is_nested=True)
        elif kind == raw.FPDF_PAGEOBJ_IMAGE:
            image = pdfium.PdfObject(item, page=page, pdf=page.pdf)
            width, height = image.get_px_size()
            if width and height and not _is_whole(image, rendering, is_nested):
                raise BadValue(
                    f"has an image of {width}x{height} pixels that is truncated or damaged, or that PDFium cannot "
                    "decode, so it would come out blank or in part; scan or export the page again"
                )


def _is_whole(image: Any, rendering: Rendering, is_nested: bool) -> bool:
    codecs = image.get_filters(skip_simple=True)
    if "JPXDecode" in codecs:
        return _decodes_as_jpx(image, rendering.size)
    bits = image.get_metadata().bits_per_pixel  # 0 if no decoder starts on its header
    if not bits:
        return is_nested and not codecs  # Its colour space may be named in its form, where that call does not look.
    if "DCTDecode" in codecs:
        return _is_whole_jpeg(image, rendering)
    if "JBIG2Decode" in codecs:
        with suppress(pdfium.PdfiumError):
            image.get_bitmap()  # Only decoding it again tells whether that fails.
            return not is_cut_jbig2(bytes(image.get_data(decode_simple=True)))
        return False
    if codecs:  # A fax may end in a mark, but need not.
        ending = bytes(image.get_data(decode_simple=True)).rstrip(b"\0\r\n")[-8:]
        return bool(FAX_END.search(f"{int.from_bytes(ending, 'big'):064b}")) or rendering.has_whole_faxes
    return _has_all_rows(image, bits, rendering.saved)


def _has_all_rows(image: Any, bits: int, saved: Callable[[], bytes]) -> bool:
    width, height = image.get_px_size()
    if image.get_filters() == ["FlateDecode"]:
        length, has_ended = inflated_size(bytes(image.get_data()), 10 * width * height)
    else:
        length, has_ended = raw.FPDFImageObj_GetImageDataDecoded(image, None, 0), True
    row_bytes = length // height  # A predictor adds a byte to each row.
    fits_exactly = any(row_bytes - math.ceil(width * depth / 8) in (0, 1) for depth in DEPTHS)
    if 8 * row_bytes >= width * bits:
        return fits_exactly or has_ended
    # Half the rows at 8 bits a sample are as long as all rows at 4. Only the image's dictionary tells which it is.
    entries = rb"/BitsPerComponent (\d+)/.*/Height %d/.*/Width %d\b" % (height, width)
    stated = set(map(int, re.findall(entries, saved())))  # An inline image gives none, and a mask a second.
    least_bits = min(stated, default=0)
    if bits == 24 and least_bits == 8:  # PDFium converts pixels of two samples to 24 bits too.
        least_bits = 16
    is_depth_known = bits == 8 and len(stated) == 1
    return 8 * row_bytes >= width * least_bits and (fits_exactly or (has_ended and is_depth_known))


def _is_whole_jpeg(image: Any, rendering: Rendering) -> bool:
    content = bytes(image.get_data(decode_simple=True))
    if is_regular_jpeg(content) and not (rendering.has_flat_grey and ends_in_grey(image.get_bitmap().to_pil())):
        return True
    from PIL.JpegImagePlugin import JpegImageFile

    with suppress(OSError, SyntaxError, ValueError):
        return bool(decode_whole_jpeg(with_true_height(io.BytesIO(content)).read(), JpegImageFile))
    return False


def _decodes_as_jpx(image: Any, size: Size) -> bool:
    """A thumbnail of JPEG 2000 takes little time, and meets the same faults as the whole image."""
    width, height = image.get_px_size()
    thumbnail = min(width >> JPX_LEVELS, size[0]), min(height >> JPX_LEVELS, size[1])
    image.set_matrix(pdfium.PdfMatrix().scale(*thumbnail))
    with suppress(pdfium.PdfiumError):
        bitmap = image.get_bitmap(render=True, scale_to_original=False)
        if any(bytes(bitmap.buffer)[3::4]):  # Some pixel is not transparent.
            return True
    # PDFium halves an image as often as the page's size allows, and draws nothing if the file has fewer levels.
    levels = re.search(rb"\xff\x4f\xff\x51.*?\xff\x52\0.{6}(.)", bytes(image.get_data(decode_simple=True)), re.DOTALL)
    has_enough_levels = levels and min(width // size[0], height // size[1]) < 2 << levels[1][0]
    return bool(has_enough_levels and image.get_metadata().bits_per_pixel)
