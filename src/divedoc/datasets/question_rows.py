"""Dataset rows that ask questions, as examples."""

import os
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import BadValue, counted
from ..batches.batch import Example
from ..batches.call import Call
from ..batches.messages import page_sources, parse_content, parse_messages
from ..pages.documents import PageSource, open_document
from ..regions.loc_tokens import region_plan
from ..regions.parsing import encode_regions
from ..sources.access import Access
from ..sources.source_file import unwrap
from ..tokens.conversation import ASSISTANT, Conversation, Message
from ..tokens.vocabulary import IMAGE_TOKEN
from .columns import Cells
from .content import ContentKind, read_tags
from .page_choice import chosen_pages
from .shapes import SYSTEM_POLICIES, OneOf, row_messages

ANSWER_CHOICES = ("first", "random")


class ParsedRow(NamedTuple):
    example: Example[Conversation]  # with one right answer to each question that has any
    right_answers: list[str]  # to its last question
    content: Sequence[tuple[ContentKind, Path]]  # the files behind its placeholders


@dataclass(frozen=True)
class QuestionReader:
    content: Sequence[ContentKind] = ()
    answer_choice: str = "first"
    system: str | None = None
    text_only: bool = False
    codec: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.answer_choice not in ANSWER_CHOICES:
            raise ValueError(f"answer_choice must be 'first' or 'random', not {self.answer_choice!r}")
        if self.system not in SYSTEM_POLICIES:
            raise ValueError(f"system must be None, 'prefix' or 'drop', not {self.system!r}")

    def read(self, cells: Cells, call: Call) -> ParsedRow:
        stored = row_messages(cells, self.system)
        messages, in_messages = parse_messages([self._with_one_answer(message) for message in stored])
        in_messages = [confined(source, call.access) for source in in_messages]
        in_columns = self.column_pages(cells, call)
        if in_columns and not in_messages:
            messages[0] = replace(messages[0], text=_without_marks(messages[0].text, len(in_columns)))
        sources = page_sources(in_messages, in_columns, call.access)
        content = []
        if call.access.root is not None:  # Without an image_root, <img> tags are plain text.
            messages, files = read_tags(messages, self.content)
            sources += [call.access.path(file.path) for file in files if file.kind is None]
            content = [(file.kind, call.access.path(file.path)) for file in files if file.kind is not None]
        if not (sources or content or self.text_only):
            raise BadValue(
                f"has no page in its columns {cells.columns}; fill in its image, name the column as in "
                "column_map={'image': 'scan'}, or pass text_only=True"
            )
        sources = chosen_pages(cells, sources, call)

        right_answers = _spellings(stored[-1]["content"], len(stored) - 1) if messages[-1].role == ASSISTANT else []
        if cells["regions"] is not None:
            if right_answers:
                raise BadValue("has both an answer and regions; keep one, as with column_map={'regions': None}")
            right_answers = [self._regions_text(cells, sources, call)]
            messages.append(Message(ASSISTANT, right_answers[0]))
        return ParsedRow(Example(sources, Conversation(messages)), right_answers, content)

    def _with_one_answer(self, message: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(answer := message.get("content"), OneOf):
            return message
        # Python's own generator, as in DIVE-Doc's training. `set_seed` seeds it, and so does each DataLoader worker.
        is_random = self.answer_choice == "random"
        return message | {"content": random.choice(answer.spellings) if is_random else answer.spellings[0]}

    def column_pages(self, cells: Cells, call: Call) -> list[Any]:
        return [confined(source, call.access) for source in cells.pages()]

    def _regions_text(self, cells: Cells, sources: Sequence[PageSource], call: Call) -> str:
        documents = [open_document(source, call.settings, call.access) for source in sources]
        if (count := sum(map(len, documents))) != 1:
            raise BadValue(f"has regions and {counted(count, 'page')}; pick the one that they are on with page_index")
        regions = cells.structured("regions")
        if isinstance(regions, Mapping):  # `datasets` stores a sequence of dicts as a dict of lists.
            regions = [dict(zip(regions, values, strict=True)) for values in zip(*regions.values(), strict=True)]
        plan = region_plan(documents[0].page_size(0), call.region_frame, call.settings)
        return encode_regions(regions, plan, self.codec)


def confined(source: Any, access: Access) -> Any:
    """A row may come from anyone, so its Path objects become strings, which must stay under `image_root`."""
    inner = unwrap(source)
    return os.fspath(inner) if access.root and isinstance(inner, os.PathLike) else source


def _spellings(content: object, index: int) -> list[str]:
    return [
        parse_content(answer, index)[0] for answer in (content.spellings if isinstance(content, OneOf) else [content])
    ]


def _without_marks(question: str, pages: int) -> str:
    """Drop the <image> marks by which LLaVA-style datasets point at their image column."""
    marks = question.count(IMAGE_TOKEN)
    if marks and marks < pages:
        raise BadValue(f"has {counted(marks, '<image> mark')} but {counted(pages, 'page')}; mark each page, or none")
    return re.sub(rf"{IMAGE_TOKEN}(?:\r?\n)?", "", question, count=pages)
