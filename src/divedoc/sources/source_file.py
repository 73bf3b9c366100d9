"""Find the file behind a source: a path, bytes, an open file, a `datasets` dict or a URL."""

import io
import os
import re
import stat
import time
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ..base.errors import BadType, BadValue, MissingFile
from ..base.limits import MAX_NESTING
from .download import download

SETTLING_SECONDS = 0.05  # Two writes this close may get one timestamp, so a newer file is known by its checksum.


class File:
    """A file that can be opened again and again, so that no handle stays open or is shared across a fork."""

    def __init__(self, content: Path | bytes) -> None:
        self.content = content
        self._stamp: tuple[int, ...] | None = None
        self._checksum: int | None = None

    def open(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            self._check_unchanged(self.content)
            return self.content.open("rb")
        except FileNotFoundError, NotADirectoryError:
            raise MissingFile("does not exist; check the path and the folder that it is relative to") from None
        except OSError as error:
            raise BadValue(f"cannot be opened ({error.strerror}); pass a readable image or PDF file") from None

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def _check_unchanged(self, path: Path) -> None:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # A pipe or a device could block, or never end.
            raise BadValue("cannot be opened, since it is not a regular file; pass an image or a PDF file")
        stamp, is_first = (status.st_ino, status.st_size, status.st_mtime_ns), self._stamp is None
        is_fresh = abs(time.time() - status.st_mtime) < SETTLING_SECONDS
        checksum = zlib.crc32(path.read_bytes()) if self._checksum is not None or (is_first and is_fresh) else None
        if not is_first and (stamp != self._stamp or self._checksum not in (None, checksum)):
            raise BadValue("has changed since it was opened; call load_pages again, or pass its bytes to keep them")
        self._stamp, self._checksum = stamp, checksum if is_fresh else None


def is_url(source: object) -> bool:
    return isinstance(source, str) and source[:8].lower().startswith(("http://", "https://", "data:"))


def source_name(source: Any) -> str:
    """What an error calls a source. Of a URL it leaves out the parts that may hold a secret."""
    if isinstance(source, Mapping):
        path = source.get("path")
        return source_name(path) if isinstance(path, (str, os.PathLike)) and path else "the file"
    if is_url(source):
        scheme, _, rest = source[:2000].partition(":")
        place = re.split("[?#]", re.sub("^[^/]*@", "", rest.lstrip("/")))[0]
        return "the data URL" if scheme.lower() == "data" else f"{scheme}://{place}"
    if isinstance(source, (str, os.PathLike)):
        return str(source)[:300] or "the empty path"
    for attribute in ("filename", "name"):
        if isinstance(name := getattr(source, attribute, None), str) and name:
            return name
    return "the file" if isinstance(source, (bytes, bytearray, memoryview, io.IOBase)) else "the page"


def unwrap(source: Any) -> Any:
    """What a `datasets` dict stands for: its bytes, or else its path. Any other source stands for itself."""
    for _ in range(MAX_NESTING):
        if not isinstance(source, Mapping) or (source.get("bytes") is None and not source.get("path")):
            return source
        source = source["path"] if source.get("bytes") is None else source["bytes"]
    raise BadValue(f"has dicts nested over {MAX_NESTING} deep; a page's dict holds its 'bytes' or its 'path'")


def find_file(source: object, allowed_hosts: Collection[str]) -> File:
    source = unwrap(source)
    if is_url(source):
        return File(download(source, allowed_hosts))
    if isinstance(source, (str, os.PathLike)):
        if "\0" in os.fsdecode(source):
            raise BadValue("has a null character, so it is no path; pass a file's content as bytes")
        return File(Path(source).absolute())
    if isinstance(source, (bytes, bytearray, memoryview)):
        return File(bytes(source))
    if isinstance(source, io.TextIOBase):
        raise BadType("is open in text mode; open it with 'rb'")
    if hasattr(source, "read"):
        return File(_read_whole(source))
    raise BadType(
        f"is of type {type(source).__name__}; a page is a PIL image, an array, a path, a URL, bytes, an open file, "
        "or a dict with 'bytes' or 'path'"
    )


def _read_whole(file: Any) -> bytes:
    if getattr(file, "closed", False):
        raise BadValue("is closed; pass it while it is open, or pass its path")
    if not hasattr(file, "seekable") or not file.seekable():
        return file.read()
    position = file.tell()
    file.seek(0)  # as Pillow does, so that a buffer that was just written to works
    content = file.read()
    file.seek(position)
    return content
