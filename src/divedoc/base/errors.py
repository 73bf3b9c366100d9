"""Faults in what was passed, and how each comes to name its row or file."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class InputError(Exception):
    """Its message begins with a verb, as in "is empty", until `naming` puts the row or the file in front."""

    has_subject = False


class BadValue(InputError, ValueError):
    pass


class BadType(InputError, TypeError):
    pass


class MissingFile(InputError, FileNotFoundError):
    pass


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put a subject in front of the input errors raised inside. Any other error passes as it is.

    Subjects nest: "row 2" around "scan.png" around "is empty" reads "row 2: scan.png is empty".
    """
    try:
        yield
    except InputError as error:
        joint = ": " if error.has_subject else " "
        error.args, error.has_subject = (f"{subject}{joint}{error}",), True
        raise


def each_row[Result](build: Callable[..., Result], *columns: Sequence[Any]) -> list[Result]:
    """`build` applied to each row's values. Its errors name the row."""
    results = []
    for index, values in enumerate(zip(*columns, strict=True)):
        with naming(f"row {index}"):
            results.append(build(*values))
    return results


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "page"), counted(2, "page")
    ('1 page', '2 pages')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def shown(value: object) -> str:
    """A repr that stays short, however long or deeply nested the value is."""
    short = reprlib.Repr()
    short.maxlevel, short.maxstring, short.maxother = 3, 80, 80
    return short.repr(value)
