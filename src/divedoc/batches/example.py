"""The one form that every entry point's input takes before it is batched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from ..pages.documents import PageSource
from ..tokens.segments import PromptFormat, Row


class Text(Protocol):
    """A question, a conversation or tagged words."""

    def rows(self, prompt_format: PromptFormat, pages: int) -> list[Row]:
        """Its tokens, after those of so many pages. Only words that are split into windows give more than one row."""


TextKind = TypeVar("TextKind", bound=Text, covariant=True)


@dataclass(frozen=True)
class Example(Generic[TextKind]):
    """Pages that are not opened yet, and text that is not tokenised yet."""

    sources: Sequence[PageSource]
    text: TextKind
