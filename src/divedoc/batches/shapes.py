"""Read a dataset's rows, in the shapes that they come in, with the files that their text names in tags."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..tokens.messages import Conversation, Turn, is_message, late_page, parse_messages, question_type
from ..pages.documents import flatten
from ..limits import check_count, counted
from ..tokens.segments import Builder, Row, Segment
from ..pages.sources import is_url, source_name, unwrap
from ..tokens.vocabulary import IMAGE_TOKEN

IMAGE_TAGS = ("<img>", "</img>")
COLUMNS = {
    "pages": ("images", "image"),
    "messages": ("messages", "conversations"),
    "question": ("question", "query"),
    "answer": ("answers", "answer"),
    "words": ("words", "tokens"),
    "tags": ("tags", "ner_tags", "labels"),
    "boxes": ("boxes", "bboxes"),
}


@dataclass(frozen=True)
class ContentKind:
    """Each path between `tags` becomes `length` placeholder tokens, and `load(path)` joins the batch as `name`."""

    name: str
    tags: tuple[str, str]
    token: str
    length: int
    load: Callable[[Path], Any]

    def __post_init__(self) -> None:
        check_count("length", self.length)
        if len({*self.tags} - {"", *IMAGE_TAGS}) != 2:
            raise ValueError(f"tags must be an opening and a closing tag of their own, not {self.tags!r}")

    @property
    def mask_name(self) -> str:
        return f"{self.name}_mask"

    def placeholder(self, builder: Builder, type_id: int) -> Segment:
        ids = [builder.vocabulary.token_id(self.token)] * self.length
        return Segment(ids, type_id, columns={self.mask_name: np.ones(self.length, bool)})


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
        raise ValueError(
            f"has {has}, but needs messages, conversations, question, query or words; "
            "with Trainer, set remove_unused_columns=False"
        )
    if isinstance(answer, (list, tuple, np.ndarray)):
        answer = next(iter(answer), None)  # DocVQA lists the spellings that count as right.
    if type(answer) is int:  # JSON written by hand; a float is refused, since 1.50 and 1.5 are different answers.
        answer = str(answer)
    return [("user", question), *([] if answer is None else [("assistant", answer)])]


@dataclass(frozen=True)
class Reader:
    root: Path | None
    kinds: Sequence[ContentKind]

    def conversation(self, builder: Builder, row: Any) -> tuple[Conversation, list[tuple[ContentKind, Path]]]:
        """The row's conversation, and the files of its further content."""
        conversation, beside = parse_messages(row_messages(row)), flatten(column(row, "pages"))
        if beside and not conversation.sources:
            conversation = _without_marks(conversation, len(beside))
        conversation = conversation.with_pages(beside)
        sources, turns = [self.confine(source) for source in conversation.sources], []
        content: list[tuple[ContentKind, Path]] = []
        for index, turn in enumerate(conversation.turns):
            lead: Row = []
            text, tagged = self._split_tags(turn.question)
            for kind, path, after in tagged:
                if kind is None and index:
                    raise late_page(2 * index)
                if kind is None:
                    sources.append(path)
                    text += _without_first_newline(after) if not text or text.endswith("\n") else after
                else:
                    lead += [*builder.text(text, question_type(index)), kind.placeholder(builder, question_type(index))]
                    content.append((kind, path))
                    text = after
            if self._split_tags(turn.answer or "")[1]:
                raise ValueError(f"has a tagged file in an answer (message {2 * index + 1}); move it to a question")
            turns.append(Turn(text, turn.answer, lead))
        return Conversation(sources, turns), content

    def confine(self, source: Any) -> Any:
        """A source whose path, if it has one, is resolved under the root."""
        inner = unwrap(source)
        if self.root is not None and isinstance(inner, (str, os.PathLike)) and not is_url(inner):
            return _resolve(self.root, inner)
        return source

    def _split_tags(self, text: str) -> tuple[str, list[tuple[ContentKind | None, Path, str]]]:
        """The text before the first tag; then each tag's kind (None for a page), its file and the text after it."""
        if self.root is None:
            return text, []
        kinds: dict[tuple[str, ...], ContentKind | None] = {IMAGE_TAGS: None} | {
            tuple(kind.tags): kind for kind in self.kinds
        }
        tags = sorted((tag for pair in kinds for tag in pair), key=len, reverse=True)
        before, *parts = re.split(f"({'|'.join(map(re.escape, tags))})", text)
        tagged = []
        for start in range(0, len(parts), 4):
            opening, path, closing, after = [*parts[start : start + 4], "", ""][:4]
            if (opening, closing) not in kinds:
                raise ValueError(f"has an unclosed, unopened or nested {opening} tag; write each as <img>path</img> is")
            if is_url(path.strip()):
                raise ValueError(
                    f"has {source_name(path.strip())} in a tag, which never fetches; save it under image_root"
                )
            tagged.append((kinds[opening, closing], _resolve(self.root, path.strip()), after))
        return before, tagged


def _resolve(root: Path, path: str | os.PathLike[str]) -> Path:
    resolved = (root / path).resolve()
    if not resolved.is_relative_to(root):
        raise ValueError(f"names {path}, which lies outside image_root; move the file under it, or widen the root")
    return resolved


def _without_marks(conversation: Conversation, pages: int) -> Conversation:
    """Drop the <image> marks by which LLaVA-style datasets point at their image column."""
    first, *later = conversation.turns
    marks = first.question.count(IMAGE_TOKEN)
    if marks and marks < pages:
        raise ValueError(f"has {counted(marks, '<image> mark')} but {counted(pages, 'page')}; mark each page, or none")
    question = re.sub(rf"{IMAGE_TOKEN}(?:\r?\n)?", "", first.question, count=pages)
    return replace(conversation, turns=[replace(first, question=question), *later])


def _without_first_newline(text: str) -> str:
    return re.sub(r"\A\r?\n", "", text)
