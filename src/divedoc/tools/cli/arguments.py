"""Read and check what several commands are given."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from transformers import ProcessorMixin

from ...pages.documents import Document
from ...sources.source_file import is_url
from ..paths import write_file


@dataclass(frozen=True)
class PageFiles:
    files: Sequence[str]
    pages: str | None = None
    password: str | None = None
    allowed_hosts: Sequence[str] = ()

    def open(self, processor: ProcessorMixin) -> dict[str, Document]:
        if folder := next(filter(os.path.isdir, self.files), None):
            raise ValueError(f"{folder} is a folder; name its files, or pass it to `divedoc extract`")
        processor.allowed_hosts = self.allowed_hosts
        return {
            file: processor.load_pages(file, parse_pages(self.pages) if self.pages else None, self.password)
            for file in self.files
        }


def parse_columns(pairs: Sequence[str]) -> dict[str, str | None]:
    """
    >>> parse_columns(["image=Scan", "page_number="])
    {'image': 'Scan', 'page_number': None}
    """
    for pair in pairs:
        if "=" not in pair:
            raise ValueError(f"--column has {pair!r}; write the usual name and then the table's, as in image=scan")
    return {usual: own or None for usual, own in (pair.split("=", 1) for pair in pairs)}


def parse_pages(text: str) -> Iterator[int]:
    """
    >>> list(parse_pages("0, 2-4"))
    [0, 2, 3, 4]
    """
    spans = []  # The ranges stay lazy, so 0-999999999 fails at the file's last page and fills no memory.
    for part in text.split(","):
        match = re.fullmatch(r"\s*(?P<first>\d+)\s*(?:[-–]\s*(?P<last>\d+)\s*)?", part)
        span = range(int(match["first"]), int(match["last"] or match["first"]) + 1) if match else None
        if not span:
            raise ValueError(f"--pages has {part!r}; write numbers or rising ranges, counted from 0, such as 0,2-4")
        spans.append(span)
    return (number for span in spans for number in span)


def check_outputs(files: Sequence[str], output: Path | None, picture: Path | None) -> None:
    """Refuse, before any work, what would overwrite a page or another output."""
    taken = {Path(file).resolve(): "one of the pages" for file in files if not is_url(file)}
    for target in filter(None, (output, picture)):
        if target.resolve() in taken:
            raise ValueError(f"{target} is {taken[target.resolve()]}, and would be overwritten; choose another name")
        taken[target.resolve()] = "the other output"
    if picture and Image.registered_extensions().get(picture.suffix.lower()) not in Image.SAVE:
        raise ValueError(f"{picture} names no picture format; end it with .png or .jpg")


def write_picture(path: Path, picture: Image.Image) -> None:
    content = io.BytesIO()
    picture.save(content, Image.registered_extensions()[path.suffix.lower()])
    write_file(path, content.getvalue())
