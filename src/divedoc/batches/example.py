"""The one form that every entry's input takes before it is batched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..datasets.content import ContentKind
from ..pages.documents import PageSource
from ..tagging.words import TaggedWords
from ..tokens.conversation import Conversation
from ..tokens.marks import MarkedText

Text = MarkedText | Conversation | TaggedWords  # Each has `rows(form, pages)`. Only words give more than one row.


@dataclass(frozen=True)
class Example:
    """Pages that are not opened yet, and text that is not tokenised yet."""

    sources: Sequence[PageSource]
    text: Text
    content: Sequence[tuple[ContentKind, Path]] = ()  # the files behind the text's placeholders
