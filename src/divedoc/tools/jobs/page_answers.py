"""What a model said about a page."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class PageAnswer(NamedTuple):
    """A reply from a page, or from a part of a long one."""

    file: str
    page_index: int  # its number in the file, or where there are several files, its place among their pages
    text: str
    confidence: float
    is_complete: bool | None  # None where it is not known
    key_confidences: Mapping[str, float] = {}  # of a structure's top-level keys


def most_confident(answers: Sequence[PageAnswer]) -> PageAnswer:
    """A tie goes to the earlier page, as in `processor.answer`."""
    return max(answers, key=lambda answer: answer.confidence)
