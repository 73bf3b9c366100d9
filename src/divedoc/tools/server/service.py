"""What both routes do: check a question about a document against the limits, and put it to the model."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from anyio.from_thread import check_cancelled
from transformers import PreTrainedModel

from ...base.errors import InputError, counted, naming
from ...batches.batch import Text
from ...generation.page_generator import PageGenerator, Reply
from ...generation.parts import Part
from ...pages.documents import Document, PageSource
from ...processing import DIVEdocProcessor
from ...sources.access import Access
from ...sources.source_file import find_file, source_name
from .errors import Refusal
from .gate import too_large
from .model_queue import ModelQueue
from .settings import ServerSettings

MAX_PROMPT_CHARACTERS = 100_000  # far more than the model's context holds, and still quick to tokenise
MAX_OPENING = 2  # files at once. Opening a hostile PDF takes a process and up to 2 GiB.


def upload(content: bytes, name: str | None) -> PageSource:
    """The name appears in errors, and is never opened."""
    return {"bytes": content, "path": name}


def check_prompt_length(characters: int) -> None:
    if characters > MAX_PROMPT_CHARACTERS:
        message = f"the prompt has {characters:,} characters, over the limit of {MAX_PROMPT_CHARACTERS:,}; shorten it"
        raise Refusal(400, message, "too_many_tokens")


def check_pages(count: int, limit: int, subject: str = "the request") -> None:
    if count > limit:
        message = f"{subject} has over {counted(limit, 'page')}, the server's limit; send or pick fewer"
        raise Refusal(413, message, "too_many_pages")


class RequestGenerator(PageGenerator):
    """For one request. Each part of a very long page costs as much as a page, so it counts as one."""

    def __init__(self, processor: DIVEdocProcessor, model: PreTrainedModel, max_pages: int, **options: Any) -> None:
        # One page fills a device, so a larger batch would only take more memory.
        super().__init__(processor, model, batch_size=1, **options)
        self.max_pages, self.part_count = max_pages, 0

    def parts(self, page: Document) -> list[Part]:
        parts = super().parts(page)
        self.part_count += len(parts)
        check_pages(self.part_count, self.max_pages, "with its long pages cut into parts, the request")
        return parts


@dataclass(frozen=True)
class Job:
    """A request that is within the limits. Its pages are not decoded yet."""

    generator: RequestGenerator
    pages: Sequence[Document]  # of one page each
    text: Text

    def has_one_candidate(self) -> bool:
        """Whether the model gives only one reply. That is known once it has begun, since a page may be cut."""
        return len(self.pages) == self.generator.part_count == 1

    def replies(self, on_page: Callable[[int], object] = lambda pages_read: None) -> list[list[Reply]]:
        """Each page's replies. Call it through the model's queue."""
        found: list[list[Reply]] = []
        on_page(0)
        with closing(self.generator.replies((page, [self.text]) for page in self.pages)) as arriving:
            for replies in arriving:
                if isinstance(replies, InputError):
                    raise replies
                found.append(replies)
                on_page(len(found))
        return found


class Service:
    """Its methods may wait for a download or a PDF, so routes call them on worker threads."""

    def __init__(
        self, processor: DIVEdocProcessor, model: PreTrainedModel, name: str, settings: ServerSettings
    ) -> None:
        self.processor, self.model, self.name, self.settings = processor, model, name, settings
        self.max_new_tokens = PageGenerator(processor, model, max_new_tokens=settings.max_new_tokens).max_new_tokens
        self.queue = ModelQueue(model)
        self._allowed_hosts = Access.parse(None, settings.allowed_hosts).allowed_hosts
        self._opening = threading.Semaphore(MAX_OPENING)

    def generator(self, max_new_tokens: int | None, **options: Any) -> RequestGenerator:
        if max_new_tokens is not None and max_new_tokens > self.max_new_tokens:
            message = f"the request's new tokens are over the server's limit of {self.max_new_tokens:,}; ask for fewer"
            raise Refusal(400, message, "too_many_tokens")
        options["max_new_tokens"] = max_new_tokens or self.max_new_tokens
        return RequestGenerator(self.processor, self.model, self.settings.max_pages, **options)

    def open(self, sources: Sequence[PageSource], password: str | None = None) -> Iterable[Document]:
        """Each source's document. A source is an `upload` or a URL, and never a path."""
        check_pages(len(sources), self.settings.max_pages)
        size = 0
        for source in sources:
            check_cancelled()
            with naming(name := source_name(source)):
                content = find_file(source, self._allowed_hosts).read()
            size += len(content)
            if size > self.settings.max_body_bytes:
                raise too_large("the request's files are", self.settings)
            with self._opening:
                check_cancelled()
                document = self.processor.load_pages(upload(content, name), password=password)
            yield document

    def job(self, generator: RequestGenerator, text: Text, documents: Iterable[Document]) -> Job:
        """Bad text is refused before any document is opened."""
        with naming("the prompt"):
            generator.tokens(text)
        pages: list[Document] = []
        for document in documents:
            check_pages(len(pages) + len(document), self.settings.max_pages)
            pages += (document[index : index + 1] for index in range(len(document)))
        return Job(generator, pages, text)
