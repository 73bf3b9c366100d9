"""Put prompts to a model, page by page. A fault in one page or prompt costs only the replies that it touches."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import batched, groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...base.errors import BadValue, InputError
from ...generation.page_generator import BATCH_SIZE, PageGenerator, Reply
from ...pages.documents import Document, open_document
from ...tokens.conversation import Conversation
from .checkpoints import Checkpoint
from .progress import dtype_name
from .structured import key_confidences

ROW_FAULTS = (ValueError, TypeError, FileNotFoundError)  # These spoil one row or file. Any other error ends the run.

Stamp = tuple[int, int]  # a file's size, and the time of its last change
Outcomes = dict[str, list[dict[str, Any]] | str]  # by key: a reply from each part of the page, or an error


class PageFile(NamedTuple):
    name: str
    path: Path
    digest: str  # of its content
    stamp: Stamp | None  # from when it was hashed; None for the run's own copy


class PageRef(NamedTuple):
    file: PageFile
    number: int


class PageTask(NamedTuple):
    page: PageRef
    prompts: dict[str, Conversation]  # by their keys in the journal
    is_first: bool = False  # The first page shares no batch, so that the time left is known after one page.


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Worker:
    """It pickles, and loads the model at first use, so it can be sent to another machine."""

    checkpoint: Checkpoint
    device: torch.device
    dtype: torch.dtype
    max_new_tokens: int | None = None
    batch_size: int = BATCH_SIZE
    password: str | None = None

    @cached_property
    def settings(self) -> dict[str, object]:
        """All that decides a reply, besides the prompt and the page."""
        return {
            "model": self.checkpoint.digest(),
            "device": self.device.type,
            "dtype": dtype_name(self.dtype),
            "max_new_tokens": self.max_new_tokens,
        }

    @cached_property
    def generator(self) -> PageGenerator:
        model = self.checkpoint.load(str(self.device), dtype_name(self.dtype))
        return PageGenerator(
            self.checkpoint.processor, model, max_new_tokens=self.max_new_tokens, batch_size=self.batch_size
        )

    def __call__(self, tasks: Iterable[PageTask]) -> Iterator[Outcomes]:
        """The outcomes of each batch, as it is done. The model is loaded before this returns."""
        generator = self.generator
        stretches = groupby(tasks, key=lambda task: task.is_first)
        return (outcomes for _, stretch in stretches for outcomes in self._outcomes(generator, stretch))

    def _outcomes(self, generator: PageGenerator, tasks: Iterable[PageTask]) -> Iterator[Outcomes]:
        open_file = lru_cache(maxsize=1)(self._open)  # A file's pages come one after another.
        keys: deque[str] = deque()  # of the replies that are still to come
        unopened: deque[Outcomes] = deque()

        def work() -> Iterator[tuple[Document, list[Conversation]]]:
            for (file, number), prompts, _ in tasks:
                try:
                    page = open_file(file)[number : number + 1]
                except ROW_FAULTS as error:
                    unopened.append(dict.fromkeys(prompts, str(error)))
                else:
                    keys.extend(prompts)
                    yield page, list(prompts.values())

        replies = generator.replies(work())
        for batch in batched(replies, self.batch_size, strict=False):
            yield {keys.popleft(): self._outcome(parts) for parts in batch}
            while unopened:
                yield unopened.popleft()
        yield from unopened

    def _open(self, file: PageFile) -> Document:
        call = self.generator.call
        document = open_document(file.path, call.settings, call.access, password=self.password)
        if file.stamp not in (None, stamp_of(file.path)):  # Its replies would be saved under the old content's key.
            raise BadValue(f"{file.name} has changed since the run began; repeat the command")
        return replace(document, name=file.name)

    def _outcome(self, parts: list[Reply] | InputError) -> list[dict[str, Any]] | str:
        if isinstance(parts, InputError):
            return str(parts) if parts.has_subject else f"the question {parts}"  # A page's error names its file.
        vocabulary = self.generator.call.prompt_format.vocabulary
        return [
            {
                "text": reply.text,
                "confidence": reply.confidence,
                "is_complete": reply.is_complete,
                "key_confidences": key_confidences(reply, vocabulary),
            }
            for reply in parts
        ]
