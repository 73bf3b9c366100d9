"""The pages of a TIFF file. Each is opened by itself, so a late page costs no more, and a bad one spoils no other."""

import io
import math
import mmap
import os
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

from PIL import ExifTags, TiffImagePlugin

from ...base.errors import BadValue
from ...base.limits import check_file_pages
from ...base.settings import Size
from ...sources.source_file import File
from ..bitmap import Bitmap
from ..orientation import stored_size
from .image_file import open_image, read_image, readable
from .tiff_support import CONVERT, check_compression

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"II\0*", b"MM*\0")  # Some programs write the last two.
THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType
VALUE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8}  # by type


class Tiff:
    def __init__(self, file: File, *, orient: bool) -> None:
        self.file, self.orient = file, orient
        with file.open() as stream, readable():
            self.header = stream.read(16)
            order, is_big = "<" if self.header[:2] == b"II" else ">", b"+" in self.header[:4]
            self.header = self.header[: 16 if is_big else 8]
            self.link = struct.Struct(order + ("Q" if is_big else "I"))
            count = struct.Struct(order + ("Q" if is_big else "H"))
            entry = struct.Struct(order + ("HHQQ" if is_big else "HHII"))
            links = self._walk(stream, count, entry)
            sizes = {offset: self._page_size(stream, offset) for offset in links}
            first = next(iter(links))
        self.offsets = [offset for offset, size in sizes.items() if size] or [first]
        self.count = len(self.offsets)
        self.size = max(filter(None, sizes.values()), key=math.prod, default=(1, 1))
        self.first_link = links[first]
        if isinstance(file.content, bytes) and len(links) > 1:
            self.file = File(bytes(self._unchain(bytearray(file.content))))

    def read(self, number: int) -> Bitmap:
        offset = self.offsets[number]
        with self.file.open() as stream:
            content: bytes | mmap.mmap
            if isinstance(self.file.content, bytes):
                content = self.file.content
            else:
                content = self._unchain(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))
            page = PageStream(content, self.header[: -self.link.size] + self.link.pack(offset))
            with readable():
                try:
                    image = open_image(page)  # type: ignore[arg-type]
                except OSError, KeyError:  # Its tags are whole, so they ask for something that Pillow lacks.
                    raise _unreadable(self._tags(stream, offset)) from None
        return read_image(image, orient=self.orient)

    def _walk(self, stream: BinaryIO, count: struct.Struct, entry: struct.Struct) -> dict[int, int]:
        """Where each directory of tags begins, and where its link to the next one lies."""
        links: dict[int, int] = {}
        length = stream.seek(0, os.SEEK_END)
        (offset,) = self.link.unpack(self.header[-self.link.size :])
        while offset and offset not in links:
            check_file_pages(len(links) + 1)
            try:
                stream.seek(offset)
                (entries,) = count.unpack(stream.read(count.size))
                tags = entry.iter_unpack(stream.read(min(entries * entry.size, length)))
                links[offset] = stream.tell()
                (offset,) = self.link.unpack(stream.read(self.link.size))
            except struct.error:
                raise EOFError("it ends before or within the tags of a page") from None
            for _, kind, value_count, start in tags:
                # Pillow only warns of values that lie beyond the end, and goes on without them.
                if (size := value_count * VALUE_BYTES.get(kind, 0)) > self.link.size and start + size > length:
                    raise EOFError("it ends within the tags of a page")
        return links

    def _tags(self, stream: BinaryIO, offset: int) -> Mapping[int, Any]:
        tags = TiffImagePlugin.ImageFileDirectory_v2(self.header)
        stream.seek(offset)
        tags.load(stream)
        return tags

    def _page_size(self, stream: BinaryIO, offset: int) -> Size | None:
        tags = self._tags(stream, offset)
        return None if tags.get(ExifTags.Base.NewSubfileType, 0) & THUMBNAIL_OR_MASK else stored_size(tags)

    def _unchain[Buffer: (bytearray, mmap.mmap)](self, content: Buffer) -> Buffer:
        """End the chain at its first directory. Otherwise libtiff walks all of it for each page that it decodes."""
        self.link.pack_into(content, self.first_link, 0)
        return content


class PageStream(io.BufferedIOBase):
    """The file with another header, which makes one page its first."""

    def __init__(self, content: bytes | mmap.mmap, header: bytes) -> None:
        self.content, self.header, self.position = content, header, 0

    def read(self, size: int | None = -1) -> bytes:
        start = self.position
        stop = len(self.content) if size is None or size < 0 else start + size
        data = self.header[start:stop] + self.content[max(start, len(self.header)) : stop]
        self.position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, len(self.content))[whence]
        return self.position

    def tell(self) -> int:
        return self.position

    def getvalue(self) -> bytes | mmap.mmap:
        """What Pillow hands to libtiff, along with the page's offset."""
        return self.content


def _unreadable(tags: Mapping[int, Any]) -> BadValue:
    check_compression(tags)
    bits, model = tags.get(ExifTags.Base.BitsPerSample), tags.get(ExifTags.Base.PhotometricInterpretation)
    return BadValue(f"uses samples of {bits} bits in colour model {model}, which Pillow cannot decode; {CONVERT}")
