"""Put groups of questions to a model. A fault in one row or page costs only the questions that it touches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...base.errors import InputError
from ...batches.example import Text
from ...datasets.question_rows import ParsedRow
from ...generation.answering import best_answer, single_pages
from ...generation.page_generator import PageGenerator, Reply
from ...pages.documents import Document
from .questions import ROW_FAULTS, Question, Result, RowReading
from .scoring import similarity


@dataclass
class OpenQuestion:
    """It waits for a reply from each of its pages."""

    question: Question
    asked: ParsedRow
    pages: Sequence[Document]
    replies: list[list[Reply] | InputError] = field(default_factory=list)

    def result(self) -> Result:
        for reply in self.replies:
            if isinstance(reply, InputError):
                return self.question.refused(reply)
        answer = best_answer(reply for reply in self.replies if isinstance(reply, list))
        in_one_file = len({page.decoder for page in self.pages}) == 1
        result = {
            "question_id": self.question.id,
            "question": self.asked.example.text.without_last_answer().messages[-1].text,
            "prediction": answer.text,
            "confidence": answer.confidence,
            "page_index": self.pages[answer.page_index].numbers[0] if in_one_file else answer.page_index,
        }
        if self.asked.right_answers:
            result["anls"] = similarity(answer.text, self.asked.right_answers)
        return result


def answer_groups(
    groups: Iterable[Sequence[Question]], reading: RowReading, generator: PageGenerator
) -> Iterator[Result]:
    """A result for each question. Those of a group share their pages, each of which is encoded once."""
    call = reading.call()
    waiting: deque[OpenQuestion] = deque()  # an entry for each reply that has been asked for
    refused: list[Result] = []

    def work() -> Iterator[tuple[Document, list[Text]]]:
        for group in groups:
            try:
                asked = [reading.read(question.row, call) for question in group]
                pages = list(single_pages(asked[0].example.sources, call))
            except ROW_FAULTS as error:
                refused.extend(question.refused(error) for question in group)
                continue
            entries = [OpenQuestion(*pair, pages) for pair in zip(group, asked, strict=True)]
            for page in pages:
                waiting.extend(entries)
                yield page, [entry.asked.example.text.without_last_answer() for entry in entries]

    for reply in generator.replies(work()):
        entry = waiting.popleft()
        entry.replies.append(reply)
        if len(entry.replies) == len(entry.pages):
            yield entry.result()
    yield from refused
