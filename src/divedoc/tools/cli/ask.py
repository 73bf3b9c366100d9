"""The `ask` command: questions about files, answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ...base.errors import InputError, naming
from ...generation.answering import Answer, best_answer
from ...generation.page_generator import PageGenerator, Reply
from ...pages.documents import Document
from ...processing import DIVEdocProcessor
from ...sources.source_file import source_name
from ...tokens.marks import MarkedText
from ..jobs.checkpoints import Checkpoint
from ..jobs.progress import progress_bar, show_placement
from .arguments import PageFiles
from .preview import contact_sheet, with_regions


class NamedPage(NamedTuple):
    file: str
    page: Document


@dataclass(frozen=True)
class Found:
    """A question's answers, and how much of them is shown."""

    question: str
    answer: Answer
    pages: Sequence[NamedPage]  # what the answers' page indices point at
    top: int = 1
    min_confidence: float = 0.0

    def to_dict(self) -> dict[str, object]:
        shown = list(map(self._shown, self.answer.candidates[: self.top]))
        return {"question": self.question, **shown[0]} | ({"candidates": shown} if self.top > 1 else {})

    def _shown(self, answer: Answer) -> dict[str, object]:
        file, page = self.pages[answer.page_index]
        return {
            "answer": None if answer.confidence < self.min_confidence else answer.text,
            "confidence": answer.confidence,
            "file": file,
            "page_index": page.numbers[0],
            "is_complete": answer.is_complete,
        }

    def __str__(self) -> str:
        lines = [self.question]
        for shown in map(self._shown, self.answer.candidates[: self.top]):
            place = f"{shown['file']}, page {shown['page_index']} (counted from 0)"
            lines += [f"  {shown['answer'] or ''}", f"  confidence {shown['confidence']:.2f}, in {place}"]
            if shown["answer"] is None:
                lines.append("  left empty, under --min-confidence")
            if not shown["is_complete"]:
                lines.append("  cut at the limit; raise --max-new-tokens")
        return "\n".join(lines)


def ask_files(
    files: PageFiles,
    questions: Sequence[str],
    checkpoint: Checkpoint,
    *,
    max_new_tokens: int | None,
    batch_size: int,
    device: str | None,
    dtype: str | None,
) -> list[Found]:
    """The files are one document. They are opened before the model is, so that a wrong name costs no download."""
    documents = files.open(checkpoint.processor)
    pages = [
        NamedPage(source_name(file), document[n : n + 1])
        for file, document in documents.items()
        for n in range(len(document))
    ]
    show_placement(*checkpoint.placement(device, dtype))
    model = checkpoint.load(device, dtype)
    generator = PageGenerator(checkpoint.processor, model, max_new_tokens=max_new_tokens, batch_size=batch_size)
    replies = _replies(generator, [page for _, page in pages], questions)
    return [
        Found(question, best_answer(replies[index :: len(questions)]), pages)
        for index, question in enumerate(questions)
    ]


def _replies(generator: PageGenerator, pages: Sequence[Document], questions: Sequence[str]) -> list[list[Reply]]:
    """Page by page, and on each page question by question."""
    texts = [MarkedText(question) for question in questions]
    for number, text in enumerate(texts, 1):
        with naming(f"question {number}"):
            generator.tokens(text)  # A bad question fails before any page is read.
    found: list[list[Reply]] = []
    with progress_bar(len(pages) * len(texts)) as bar:
        for stretch in pages[:1], pages[1:]:  # The first page shares no batch, so the time left is known after it.
            arriving = generator.replies((page, texts) for page in stretch)
            for batch in batched(arriving, generator.batch_size, strict=False):
                for replies in batch:
                    if isinstance(replies, InputError):
                        raise replies
                    found.append(replies)
                bar.update(len(batch))
    return found


def draw_answers(processor: DIVEdocProcessor, found: Sequence[Found], codec: Path | None) -> Image.Image:
    """The pages that answered, each with its answers' regions."""
    answers: dict[Document, list[str]] = {}
    for each in found:
        texts = answers.setdefault(each.pages[each.answer.page_index].page, [])
        if each.answer.confidence >= each.min_confidence:
            texts.append(each.answer.text)
    return contact_sheet((with_regions(processor, page, texts, codec) for page, texts in answers.items()), len(answers))
