"""The `ask` command: questions about files, answered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from ...generation.answering import Answer, answer_documents
from ...generation.page_generator import PageGenerator
from ...pages.documents import Document
from ...processing import DIVEdocProcessor
from ...sources.source_file import source_name
from ..jobs.checkpoints import Checkpoint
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
    generator = PageGenerator(checkpoint.processor, checkpoint.load(device, dtype), max_new_tokens=max_new_tokens)
    answers = answer_documents(generator, [(tqdm([page for _, page in pages], "reading", unit=" pages"), questions)])
    return [Found(question, answer, pages) for question, answer in zip(questions, answers, strict=True)]


def draw_answers(processor: DIVEdocProcessor, found: Sequence[Found], codec: Path | None) -> Image.Image:
    """The pages that answered, each with its answers' regions."""
    answers: dict[Document, list[str]] = {}
    for each in found:
        texts = answers.setdefault(each.pages[each.answer.page_index].page, [])
        if each.answer.confidence >= each.min_confidence:
            texts.append(each.answer.text)
    return contact_sheet((with_regions(processor, page, texts, codec) for page, texts in answers.items()), len(answers))
