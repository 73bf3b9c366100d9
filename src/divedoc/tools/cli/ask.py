"""The `ask` command: questions about files, answered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class Found:
    question: str
    answer: Answer
    file: str
    page: Document

    def to_dict(self) -> dict[str, object]:
        return {
            "question": self.question,
            "answer": self.answer.text,
            "confidence": self.answer.confidence,
            "file": self.file,
            "page_index": self.page.numbers[0],
            "is_complete": self.answer.is_complete,
        }

    def __str__(self) -> str:
        place = f"{self.file}, page {self.page.numbers[0]} (counted from 0)"
        cut = "" if self.answer.is_complete else "\n  cut at the limit; raise --max-new-tokens"
        return f"{self.question}\n  {self.answer.text}\n  confidence {self.answer.confidence:.2f}, in {place}{cut}"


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
        (source_name(file), document[n : n + 1]) for file, document in documents.items() for n in range(len(document))
    ]
    generator = PageGenerator(checkpoint.processor, checkpoint.load(device, dtype), max_new_tokens=max_new_tokens)
    answers = answer_documents(generator, [(tqdm([page for _, page in pages], "reading", unit=" pages"), questions)])
    return [
        Found(question, answer, *pages[answer.page_index]) for question, answer in zip(questions, answers, strict=True)
    ]


def draw_answers(processor: DIVEdocProcessor, found: Sequence[Found], codec: Path | None) -> Image.Image:
    """The pages that answered, each with its answers' regions."""
    answers: dict[Document, list[str]] = {}
    for each in found:
        answers.setdefault(each.page, []).append(each.answer.text)
    return contact_sheet((with_regions(processor, page, texts, codec) for page, texts in answers.items()), len(answers))
