"""Dataset rows as examples: questions with their answers, or words with their tags."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import BadValue
from ..pages.documents import flatten
from ..pages.sources import unwrap
from ..tokens.conversation import Conversation
from ..tokens.words import TaggedWords, Tagger, Words
from .call import Call
from .content import ContentKind, read_tags
from .example import Example
from .shapes import DatasetRow, column, read_questions


@dataclass(frozen=True)
class RowReader:
    training: bool
    tagger: Tagger
    kinds: Sequence[ContentKind]

    def example(self, row: DatasetRow, call: Call) -> Example:
        example = self._words(row, call) if self._has_words(row) else self._questions(row, call)
        if call.access.root is None:
            return example
        # Rows are data, so the root holds for their Path objects too.
        sources = map(unwrap, example.sources)
        return replace(example, sources=[os.fspath(x) if isinstance(x, os.PathLike) else x for x in sources])

    def _has_words(self, row: DatasetRow) -> bool:
        # Question datasets often carry OCR words too.
        asks = column(row, "messages") is not None or (
            column(row, "question") is not None and self.tagger.labels is None
        )
        return column(row, "words") is not None and (column(row, "tags") is not None or not asks)

    def _words(self, row: DatasetRow, call: Call) -> Example:
        tags = column(row, "tags") if self.training else None
        if self.training and tags is None:
            raise BadValue("has no tags to learn; add them, or make the collator with mode='predict'")
        words = Words.parse(column(row, "words"), column(row, "boxes"), self.tagger.separator)
        text = TaggedWords(words, tags, column(row, "question") or "", self.tagger, call.options.max_length)
        return Example(flatten(column(row, "pages")), text)

    def _questions(self, row: DatasetRow, call: Call) -> Example:
        turns, sources = read_questions(row, call.access)
        if not self.training:
            turns[-1] = replace(turns[-1], answer=None)
        elif turns[0].answer is None:
            raise BadValue("has no answer to learn; add one, or make the collator with mode='predict'")
        content = []
        if call.access.root is not None:
            turns, files = read_tags(turns, self.kinds)
            for file in files:
                path = call.access.path(file.path)
                if file.kind is None:
                    sources.append(path)
                else:
                    content.append((file.kind, path))
        return Example(sources, Conversation(turns), content)
