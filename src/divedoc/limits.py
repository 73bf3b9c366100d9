"""The stated limits on input, and how an error comes to name its row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

MAX_PAGE_PIXELS = 175_000_000
MAX_ASPECT_RATIO = 100
MAX_ROW_PAGES = 32
MAX_ROW_CHARACTERS = 1_000_000
MAX_DOWNLOAD_BYTES = 256 * 2**20
DOWNLOAD_SECONDS = 30.0


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "page"), counted(2, "page")
    ('1 page', '2 pages')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put a subject in front of the input errors raised inside, whose messages begin with a verb.

    Subjects nest: "row 2" around "scan.png" around "is empty" reads "row 2: scan.png is empty".
    """
    try:
        yield
    except (FileNotFoundError, TypeError, ValueError) as error:
        kind = next(kind for kind in (FileNotFoundError, TypeError, ValueError) if isinstance(error, kind))
        joint = ": " if hasattr(error, "has_subject") else " "
        named = kind(f"{subject}{joint}{error}")
        vars(named)["has_subject"] = True
        raise named.with_traceback(error.__traceback__) from error.__cause__


def each_row(build: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """`build` applied to each row's values. Its errors name the row."""
    results = []
    for index, values in enumerate(zip(*columns, strict=True)):
        with naming(f"row {index}"):
            results.append(build(*values))
    return results


def check_page_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise ValueError(f"is {width}x{height} pixels, so it shows nothing; check the crop or the file it came from")
    if width * height > MAX_PAGE_PIXELS:
        raise ValueError(
            f"is {width}x{height} pixels, over the limit of {MAX_PAGE_PIXELS // 10**6} megapixels a page; scale it down"
        )
    check_aspect_ratio(width, height)


def check_aspect_ratio(width: float, height: float) -> None:
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(
            f"is {width:g}x{height:g}, over the aspect ratio limit of {MAX_ASPECT_RATIO}:1; cut it into shorter pages"
        )


def check_row_pages(count: int) -> None:
    if count > MAX_ROW_PAGES:
        raise ValueError(
            f"has {count:,} pages, over the limit of {MAX_ROW_PAGES} a row; "
            "pick some with load_pages(source, pages=...), or spread them over several rows"
        )


def check_row_characters(count: int) -> None:
    if count > MAX_ROW_CHARACTERS:
        raise ValueError(f"has {count:,} characters, over the limit of {MAX_ROW_CHARACTERS:,} a row; split its text")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value.__index__() < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
