"""Open any source as a document, whose pages are decoded only when they are needed."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, Protocol, overload

import numpy as np
import torch
from PIL import Image

from ..base.errors import BadValue, counted, naming
from ..base.limits import MAX_NESTING, check_row_pages
from ..base.settings import Settings, Size
from ..base.tensors import Array, listed
from ..sources.access import Access
from ..sources.source_file import File, find_file, source_name
from .arrays import channels_last
from .bitmap import Bitmap
from .conversion import from_array
from .pdf.pdf_file import Pdf
from .raster.image_file import Raster, read_image
from .raster.tiff import TIFF_SIGNATURES, Tiff
from .resolution import square_size


class Decoder(Protocol):
    """Reads one kind of source. Making one reads only headers."""

    count: int
    size: Size  # of its largest page

    def read(self, number: int) -> Bitmap: ...


class InMemory:
    """A PIL image or an array."""

    count = 1

    def __init__(self, source: Image.Image | Array, settings: Settings) -> None:
        self.orient = settings.do_exif_transpose
        if isinstance(source, Image.Image):
            self.source: Image.Image | Array = source
            width, height = square_size(source)
        else:
            self.source = channels_last(source, settings.input_data_format)
            height, width, _ = self.source.shape
        self.size = width, height

    def read(self, number: int) -> Bitmap:
        if isinstance(self.source, Image.Image):
            return read_image(self.source, orient=self.orient)
        return from_array(self.source)


@dataclass(frozen=True, eq=False)
class Page:
    """A page that is within the limits, and not decoded yet."""

    name: str
    decoder: Decoder
    number: int

    def decode(self) -> Bitmap:
        with naming(self.name):
            return self.decoder.read(self.number)


@dataclass(frozen=True, eq=False)
class Document(Sequence[Image.Image]):
    """Pages of a document as upright PIL images. Each is decoded when it is asked for, and none is kept."""

    name: str
    decoder: Decoder
    numbers: Sequence[int]
    file: File | None  # None for an image or an array

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Image.Image: ...
    @overload
    def __getitem__(self, index: slice) -> Document: ...
    def __getitem__(self, index: int | slice) -> Image.Image | Document:
        if isinstance(index, slice):
            return replace(self, numbers=self.numbers[index])
        return self._page(self.numbers[index]).decode().to_image()

    def __iter__(self) -> Iterator[Image.Image]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'page')} of {self.name}>"

    @property
    def is_pdf(self) -> bool:
        return isinstance(self.decoder, Pdf)

    def page_size(self, index: int) -> Size:
        """The upright page's width and height, in the units that boxes have: pixels, or for a PDF, points.

        A PDF's pixels depend on the canvas that it is rendered for. Its points, 72 to the inch, do not.
        """
        page = self._page(self.numbers[index])
        if not isinstance(self.decoder, Pdf):
            return page.decode().size
        with naming(page.name):
            return self.decoder.points(page.number)

    def pages(self, prefix: str = "") -> list[Page]:
        return [self._page(number, prefix) for number in self.numbers]

    def _page(self, number: int, prefix: str = "") -> Page:
        name = self.name if self.decoder.count == 1 else f"page {number} of {self.name}"
        return Page(prefix + name, self.decoder, number)


PageSource = Image.Image | Array | str | os.PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Document
Images = PageSource | Sequence[Any] | None  # one source, or lists of them
PageNumbers = int | slice | Iterable[int] | None


def open_document(
    source: PageSource, settings: Settings, access: Access, pages: PageNumbers = None, password: str | None = None
) -> Document:
    """Read a source's headers, and pick pages by a number, a slice or several numbers."""
    if not isinstance(source, Document):
        name, source = source_name(source), access.confine(source)
        with naming(name):
            if isinstance(source, (Image.Image, np.ndarray, torch.Tensor)):
                source = Document(name, InMemory(source, settings), range(1), None)
            else:
                file = find_file(source, access.allowed_hosts)
                decoder = _decoder(file, settings, password)
                source = Document(name, decoder, range(decoder.count), file)
    if pages is None or isinstance(pages, slice):
        return source[pages or slice(None)]
    numbers = []
    for page in pages if isinstance(pages, Iterable) else [pages]:
        if not -len(source) <= operator.index(page) < len(source):
            raise ValueError(f"{source.name} has {counted(len(source), 'page')}, so no page {page}; pages count from 0")
        numbers.append(source.numbers[page])
    return replace(source, numbers=numbers)


def _decoder(file: File, settings: Settings, password: str | None) -> Decoder:
    with file.open() as stream:
        head = stream.read(1024)
    if not head:
        raise BadValue("is empty (0 bytes); save or download it again")
    if head.startswith(TIFF_SIGNATURES):
        return Tiff(file, orient=settings.do_exif_transpose)
    if not head.startswith(b"%PDF-"):
        try:
            return Raster(file, head, orient=settings.do_exif_transpose)
        except BadValue:
            if b"%PDF-" not in head:  # PDF readers allow stray bytes before the header.
                raise
    return Pdf(file, settings.size, password)


def open_rows(rows: Sequence[Sequence[PageSource]], settings: Settings, access: Access) -> list[list[Page]]:
    """Each row's pages. A source that serves several rows is opened once, and they share its `Page` objects."""
    opened: dict[object, list[Page]] = {}
    result = []
    for index, sources in enumerate(rows):
        pages: list[Page] = []
        with naming(f"row {index}"):
            check_row_pages(len(sources), access.page_limit)
            for source in sources:
                key = source if isinstance(source, str) else id(source)
                if key not in opened:
                    document = open_document(source, settings, access)
                    opened[key] = document.pages(f"row {index}: ")
                pages += opened[key]
                check_row_pages(len(pages), access.page_limit)
        result.append(pages)
    return result


def as_list(images: Images) -> list[Any] | None:
    """The members of a list, a batched array or a `Document`, none of them decoded. None for a single source."""
    if isinstance(images, Document):
        return [images[index : index + 1] for index in range(len(images))]
    is_pixels = isinstance(images, torch.Tensor) or (isinstance(images, np.ndarray) and images.dtype.kind not in "OUT")
    return None if is_pixels and np.ndim(images) <= 3 else listed(images)  # type: ignore[arg-type]


def flatten(images: Images, depth: int = 0) -> list[Any]:
    """All the sources in nested lists. `None` gives an empty list."""
    members = None if isinstance(images, Document) else as_list(images)
    if members is None:
        return [] if images is None else [images]
    if depth > MAX_NESTING:
        raise ValueError(f"images has lists nested over {MAX_NESTING} deep; pass a list of pages for each row")
    return [source for member in members for source in ([None] if member is None else flatten(member, depth + 1))]
