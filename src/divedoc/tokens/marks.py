"""The text of a call as a row: where its <image> marks put the pages, and whether it is rendered already."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ..limits import check_row_characters, counted
from .segments import CAUSAL, PREFIX, Builder, Row, Segment
from .vocabulary import IMAGE_TOKEN


def as_texts(value: Any, name: str) -> list[str]:
    """One string or a list of them, as a list."""
    if not isinstance(value, (str, bytes, dict, set)) and hasattr(value, "__len__"):
        texts = list(value)
    elif isinstance(value, str):
        texts = [value]
    else:
        raise TypeError(f"{name} must be a string or a list of strings, not {type(value).__name__}")
    if not texts:
        raise ValueError(f"{name} is an empty list; pass a string for each row")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"row {index} has {name} of type {type(text).__name__}; pass a string for each row")
    return texts


def leading_marks(text: str) -> int:
    """
    >>> leading_marks("<image><image>Is <image> a tag?")
    2
    """
    count = 0
    while text.startswith(IMAGE_TOKEN, count * len(IMAGE_TOKEN)):
        count += 1
    return count


def deal(sources: Sequence[Any], texts: Sequence[str]) -> list[list[Any]]:
    """Pair a flat list of pages with rows: one for all, one each, or as many as each row has marks."""
    if len(sources) == 1:
        return [list(sources) for _ in texts]
    marks = [text.count(IMAGE_TOKEN) or 1 for text in texts]
    leading = [leading_marks(text) or count for text, count in zip(texts, marks, strict=True)]
    for counts in ([1] * len(texts), marks, leading):
        if sum(counts) == len(sources):
            remaining = iter(sources)
            return [[next(remaining) for _ in range(count)] for count in counts]
    short = next((row for row, total in enumerate(accumulate(marks)) if total > len(sources)), None)
    cause = f"row {len(texts) - 1} is followed by spare pages" if short is None else f"row {short} is short of pages"
    raise ValueError(
        f"{cause}: got {counted(len(sources), 'page')} for {counted(len(texts), 'row')}, whose text calls for "
        f"{sum(marks)}; pass each row's pages as a nested list, or give each page one <image> mark"
    )


def prompt_row(builder: Builder, text: str, suffix: str | None, pages: int, *, add_special_tokens: bool = True) -> Row:
    check_row_characters(len(text) + len(suffix or ""))
    marks = leading_marks(text)
    rendered = not add_special_tokens or text.startswith(builder.vocabulary.bos, marks * len(IMAGE_TOKEN))
    if not pages and not rendered:
        raise ValueError("has no page; pass one, or use add_special_tokens=False for text alone")
    between = _split_at_pages(text, marks, pages)
    row: Row = []
    for before in between[:-1]:
        row += (_rendered(builder, before, PREFIX) if rendered else builder.text(before)) + builder.pages(1)
    if rendered:
        row += _rendered_body(builder, between[-1], pages, complete=add_special_tokens)
    else:
        row += builder.bos() + builder.question(between[-1])
    if suffix is None:
        return row
    return row + (builder.answer(suffix) if add_special_tokens else _rendered(builder, suffix, CAUSAL, is_answer=True))


def _split_at_pages(text: str, leading: int, pages: int) -> list[str]:
    """The text before each page, and after the last."""
    marks = text.count(IMAGE_TOKEN)
    if not marks:
        return [""] * pages + [text]
    if pages in (leading, marks):
        return text.split(IMAGE_TOKEN, pages)
    way_out = "remove a mark" if marks > pages else "give each page a mark, or none"
    raise ValueError(
        f"has {counted(marks, '<image> mark')} but {counted(pages, 'page')}; "
        f"pass its pages as a nested list, or {way_out}"
    )


def _rendered_body(builder: Builder, text: str, pages: int, *, complete: bool) -> Row:
    """Read back what follows the pages: turns of question, newline, answer and EOS."""
    vocabulary = builder.vocabulary
    # Where one token is both BOS and EOS, it opens only a row that has pages or a separator.
    has_bos = text.startswith(vocabulary.bos) and (
        vocabulary.bos != vocabulary.eos or pages or "\n" in text or complete
    )
    if not pages and not has_bos:
        return _rendered(builder, text, CAUSAL, is_answer=True)
    row = builder.bos() if has_bos else []
    *turns, prompt = text[len(vocabulary.bos) if has_bos else 0 :].split(vocabulary.eos)
    type_id = PREFIX
    for turn in turns:
        question, newline, answer = turn.partition("\n")
        if not newline:
            raise ValueError(
                f"has no newline between a question and the {vocabulary.eos} that ends its answer; add one"
            )
        row += _rendered(builder, question, type_id) + builder.separator(type_id)
        row += _rendered(builder, answer + vocabulary.eos, CAUSAL, is_answer=True)
        type_id = CAUSAL
    if prompt or not turns:
        row += _rendered(builder, prompt.removesuffix("\n"), type_id)
        row += builder.separator(type_id) if complete or prompt.endswith("\n") else []
    return row


def _rendered(builder: Builder, text: str, type_id: int, *, is_answer: bool = False) -> Row:
    """Text whose BOS, EOS and padding tokens are tokens. A mark that no page claimed stays text."""
    controls = {token: id_ for token, id_ in builder.vocabulary.controls.items() if token != IMAGE_TOKEN}
    row: Row = []
    for part in filter(None, re.split(f"({'|'.join(map(re.escape, controls))})", text)):
        if part in controls:
            row.append(Segment([controls[part]], type_id, is_answer))
        else:
            row += builder.text(part, type_id, is_answer=is_answer)
    return row
