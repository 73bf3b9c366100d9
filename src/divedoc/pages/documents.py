"""The one way in for pages: any source becomes a document, whose pages are decoded when they are needed."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, overload

import numpy as np
import torch
from PIL import Image

from .arrays import array_image, channels_last
from ..limits import check_row_pages, counted, naming
from .bitmap import Page, PendingPage, normalise, square_size
from .pdf import Pdf
from .raster import Raster, read_image
from ..settings import Settings, Size
from .sources import find_file, source_name


class Document(Protocol):
    count: int
    size: Size  # of its largest page

    def read(self, numbers: Iterable[int]) -> Iterator[Page]: ...


class InMemory:
    """A PIL image or an array."""

    count = 1

    def __init__(self, source: Image.Image | np.ndarray | torch.Tensor, settings: Settings) -> None:
        self.orient = settings.do_exif_transpose
        if isinstance(source, Image.Image):
            self.source: Any = source
            width, height = square_size(source)
        else:
            self.source = channels_last(source, settings.input_data_format)
            height, width, _ = self.source.shape
        self.size = width, height

    def read(self, numbers: Iterable[int]) -> Iterator[Page]:
        for _ in numbers:
            if isinstance(self.source, Image.Image):
                yield read_image(self.source, orient=self.orient)
            else:
                image, was_unit = array_image(self.source)
                yield replace(normalise(image, None), was_unit=was_unit)


@dataclass(frozen=True, eq=False)
class Pages(Sequence[Image.Image]):
    """Pages of a document as upright PIL images. Each is decoded when it is asked for, and none is kept."""

    name: str
    document: Document
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Image.Image: ...
    @overload
    def __getitem__(self, index: slice) -> Pages: ...
    def __getitem__(self, index: int | slice) -> Image.Image | Pages:
        if isinstance(index, slice):
            return replace(self, numbers=self.numbers[index])
        return next(iter(replace(self, numbers=[self.numbers[index]])))

    def __iter__(self) -> Iterator[Image.Image]:
        pages = self.document.read(self.numbers)
        for number in self.numbers:
            with naming(self._page_name(number)):
                image = next(pages).to_image()
            yield image

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'page')} of {self.name}>"

    def pending(self, prefix: str) -> list[PendingPage]:
        return [
            PendingPage(prefix + self._page_name(number), self.document.size, partial(self._load, number))
            for number in self.numbers
        ]

    def _load(self, number: int) -> Page:
        (page,) = self.document.read([number])
        return page

    def _page_name(self, number: int) -> str:
        return self.name if self.document.count == 1 else f"page {number} of {self.name}"


def open_pages(source: Any, settings: Settings, pages: Any = None, password: str | None = None) -> Pages:
    """Read a source's headers, and pick pages by a number, a slice or several numbers."""
    if not isinstance(source, Pages):
        name = source_name(source)
        with naming(name):
            document = _open_document(source, settings, password)
        source = Pages(name, document, range(document.count))
    if pages is None or isinstance(pages, slice):
        return source[pages or slice(None)]
    numbers = []
    for page in pages if isinstance(pages, Iterable) else [pages]:
        if not -len(source) <= operator.index(page) < len(source):
            raise ValueError(f"{source.name} has {counted(len(source), 'page')}, so no page {page}; pages count from 0")
        numbers.append(source.numbers[page])
    return replace(source, numbers=numbers)


def _open_document(source: Any, settings: Settings, password: str | None) -> Document:
    if isinstance(source, (Image.Image, np.ndarray, torch.Tensor)):
        return InMemory(source, settings)
    file = find_file(source)
    with file.open() as stream:
        head = stream.read(1024)
    if not head:
        raise ValueError("is empty (0 bytes); save or download it again")
    if not head.startswith(b"%PDF-"):
        try:
            return Raster(file, orient=settings.do_exif_transpose)
        except ValueError:
            if b"%PDF-" not in head:  # PDF readers allow stray bytes before the header.
                raise
    return Pdf(file, settings.size, password)


def open_rows(rows: Sequence[Sequence[Any]], settings: Settings) -> list[list[PendingPage]]:
    """Each row's pages. A source that serves several rows is opened once, and they get the very same pages."""
    opened: dict[object, list[PendingPage]] = {}
    result = []
    for index, sources in enumerate(rows):
        pages: list[PendingPage] = []
        with naming(f"row {index}"):
            check_row_pages(len(sources))
            for source in sources:
                key = source if isinstance(source, str) else id(source)
                if key not in opened:
                    opened[key] = open_pages(source, settings).pending(f"row {index}: ")
                pages += opened[key]
                check_row_pages(len(pages))
        result.append(pages)
    return result


def as_list(images: Any) -> list[Any] | None:
    """The members of a list, a batched array or a `Pages`, none of them decoded. None for a single source."""
    if isinstance(images, Pages):
        return [images[index : index + 1] for index in range(len(images))]
    if isinstance(images, (list, tuple)):
        return list(images)
    if isinstance(images, (np.ndarray, torch.Tensor)) and (images.ndim > 3 or images.dtype == object):
        return list(images)
    return None


def flatten(images: Any) -> list[Any]:
    """The sources in any nesting of lists. None has none."""
    members = None if isinstance(images, Pages) else as_list(images)
    if members is None:
        return [] if images is None else [images]
    return [source for member in members for source in ([None] if member is None else flatten(member))]
