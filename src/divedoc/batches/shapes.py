"""Read a dataset's rows, in the shapes that they come in."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import BadValue, counted
from ..pages.access import Access
from ..pages.documents import PageSource, flatten
from ..tokens.conversation import Turn
from ..tokens.vocabulary import IMAGE_TOKEN
from .messages import is_message, page_sources, parse_messages

DatasetRow = Mapping[str, Any] | Sequence[Any]

COLUMNS = {
    "pages": ("images", "image"),
    "messages": ("messages", "conversations"),
    "question": ("question", "query"),
    "answer": ("answers", "answer"),
    "words": ("words", "tokens"),
    "tags": ("tags", "ner_tags", "labels"),
    "boxes": ("boxes", "bboxes"),
}


def column(row: Any, role: str) -> Any:
    """The value of the first column that goes by one of the role's usual names."""
    values = (row.get(name) for name in COLUMNS[role]) if isinstance(row, Mapping) else ()
    return next((value for value in values if value is not None), None)


def row_messages(row: Any) -> Any:
    if isinstance(row, (list, tuple)):
        return row if row and is_message(row[0]) else [("user", row)]
    if column(row, "messages") is not None:
        return column(row, "messages")
    question, answer = column(row, "question"), column(row, "answer")
    if question is None:
        has = f"the columns {list(row)}" if isinstance(row, Mapping) else f"type {type(row).__name__}"
        raise BadValue(
            f"has {has}, but needs messages, conversations, question, query or words; "
            "with Trainer, set remove_unused_columns=False"
        )
    if isinstance(answer, (list, tuple, np.ndarray)):
        answer = next(iter(answer), None)  # DocVQA lists the spellings that count as right.
    if type(answer) is int:  # JSON written by hand; a float is refused, since 1.50 and 1.5 are different answers.
        answer = str(answer)
    return [("user", question), *([] if answer is None else [("assistant", answer)])]


def read_questions(row: DatasetRow, access: Access) -> tuple[list[Turn], list[PageSource]]:
    turns, in_messages = parse_messages(row_messages(row))
    beside = flatten(column(row, "pages"))
    if beside and not in_messages:
        turns[0] = replace(turns[0], question=_without_marks(turns[0].question, len(beside)))
    return turns, page_sources(in_messages, beside, access)


def _without_marks(question: str, pages: int) -> str:
    """Drop the <image> marks by which LLaVA-style datasets point at their image column."""
    marks = question.count(IMAGE_TOKEN)
    if marks and marks < pages:
        raise BadValue(f"has {counted(marks, '<image> mark')} but {counted(pages, 'page')}; mark each page, or none")
    return re.sub(rf"{IMAGE_TOKEN}(?:\r?\n)?", "", question, count=pages)
