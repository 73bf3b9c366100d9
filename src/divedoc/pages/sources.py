"""Find the file behind a source: a path, bytes, an open file, a `datasets` dict or a URL."""

from __future__ import annotations

import io
import os
import string
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException, InvalidURL
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote
from urllib.request import Request, urlopen

from ..errors import BadType, BadValue, MissingFile
from ..limits import DOWNLOAD_SECONDS, MAX_DOWNLOAD_BYTES


@dataclass(frozen=True)
class File:
    """A file that can be opened again and again, so that no handle stays open or is shared across a fork."""

    content: Path | bytes

    def open(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return self.content.open("rb")
        except (FileNotFoundError, NotADirectoryError):
            raise MissingFile("does not exist; check the path and the folder that it is relative to") from None
        except OSError as error:
            raise BadValue(f"cannot be opened ({error.strerror}); pass a readable image or PDF file") from None


def is_url(source: object) -> bool:
    return isinstance(source, str) and source[:8].lower().startswith(("http://", "https://", "data:"))


def source_name(source: Any) -> str:
    """What an error calls a source. Of a URL it leaves out the parts that may hold a secret."""
    if isinstance(source, Mapping):
        return source_name(source.get("path") or b"")
    if is_url(source):
        scheme, _, rest = source[:2000].partition(":")
        host, slash, path = rest.lstrip("/").partition("?")[0].partition("#")[0].partition("/")
        return "the data URL" if scheme.lower() == "data" else f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    if isinstance(source, (str, os.PathLike)):
        return str(source)[:300] or "the empty path"
    for attribute in ("filename", "name"):
        if isinstance(name := getattr(source, attribute, None), str) and name:
            return name
    return "the file" if isinstance(source, (bytes, bytearray, memoryview, io.IOBase)) else "the page"


def unwrap(source: Any) -> Any:
    """What a `datasets` dict stands for: its bytes, or else its path. Any other source stands for itself."""
    while isinstance(source, Mapping) and (source.get("bytes") is not None or source.get("path")):
        source = source["path"] if source.get("bytes") is None else source["bytes"]
    return source


def find_file(source: object) -> File:
    source = unwrap(source)
    if is_url(source):
        return File(_download(source))
    if isinstance(source, (str, os.PathLike)):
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
    if not getattr(file, "seekable", bool)():
        return file.read()
    position = file.tell()
    file.seek(0)  # as Pillow does, so that a buffer that was just written to works
    content = file.read()
    file.seek(position)
    return content


def _download(url: str) -> bytes:
    deadline = time.monotonic() + DOWNLOAD_SECONDS
    too_large = f"it is over the limit of {MAX_DOWNLOAD_BYTES // 2**20} MiB"
    content = io.BytesIO()
    try:
        # Addresses are pasted as browsers show them, with spaces and accents. Data URLs hold neither.
        address = url if url[:5].lower() == "data:" else quote(url, safe=string.punctuation)
        with urlopen(Request(address, headers={"User-Agent": "divedoc"}), timeout=DOWNLOAD_SECONDS) as response:
            announced = int(response.headers.get("Content-Length", 0))
            if announced > MAX_DOWNLOAD_BYTES:
                raise ValueError(too_large)
            while chunk := response.read1(2**20):
                content.write(chunk)
                if content.tell() > MAX_DOWNLOAD_BYTES:
                    raise ValueError(too_large)
                if time.monotonic() > deadline:
                    raise TimeoutError(f"timed out after {DOWNLOAD_SECONDS:g} s")
            if content.tell() < announced:
                raise ValueError("the download was cut short")
    except (OSError, HTTPException, ValueError) as error:
        cause = "the address is malformed" if isinstance(error, InvalidURL) else error  # That one quotes it.
        raise BadValue(f"could not be fetched ({cause}); check the address, or download it and pass the file") from None
    return content.getvalue()
