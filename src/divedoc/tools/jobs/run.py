"""The engine of `evaluate` and `extract`: ask each prompt of each page, unless the journal has the reply already."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, cast

from ...base.errors import BadValue
from ...base.files import file_digest, json_bytes, sha256
from ...batches.call import Call
from ...pages.documents import Document, PageSource, open_document
from ...sources.source_file import File
from ...tokens.conversation import Conversation
from ..paths import write_file
from .journal import Journal, open_journal
from .page_answers import PageAnswer
from .progress import progress_bar, show_placement
from .wording import in_command_words
from .worker import Outcomes, PageFile, PageRef, PageTask, Worker, stamp_of

# How tasks reach workers. The default answers them in this process; examples/ray_shards.py has another.
Spread = Callable[[Worker, Sequence[PageTask]], Iterable[Outcomes]]
IN_THIS_PROCESS: Spread = Worker.__call__
SHOWN_ERRORS = 3  # in a report; the output has them all


class Prompt(NamedTuple):
    conversation: Conversation
    digest: str

    @classmethod
    def of(cls, conversation: Conversation) -> Prompt:
        texts = [message.text for message in conversation.messages]
        return cls(conversation, sha256(json_bytes(texts, one_line=True)))


def page_indices(pages: Sequence[PageRef]) -> Sequence[int]:
    is_one_file = len({page.file for page in pages}) == 1
    return [page.number for page in pages] if is_one_file else range(len(pages))


class Run:
    """First `add` every document, then `start`, and then read `answers`, which waits for the model where it must."""

    def __init__(self, worker: Worker, call: Call, journal: Journal, copies: Path, cleanup: ExitStack) -> None:
        self._worker, self._call, self._journal, self._copies, self._cleanup = worker, call, journal, copies, cleanup
        self._settings = sha256(json_bytes(worker.settings))
        self._files: dict[Path, PageFile] = {}
        # A page is encoded once, whichever rows ask about it. Pages with nothing left to ask keep their place, so that
        # a resumed run goes on in the same order.
        self._tasks: dict[tuple[str, int], PageTask | None] = {}
        self._errors: dict[str, str] = {}  # They are not saved, so the next run tries again.
        self._outcomes: Iterator[Outcomes] = iter(())

    def add(
        self, sources: Sequence[PageSource], prompts: Sequence[Prompt], numbers: Sequence[int] | None = None
    ) -> tuple[list[PageRef], bool]:
        """The sources' pages, or those with these numbers, and whether the journal has all their replies."""
        call, password = self._call, self._worker.password
        documents = [open_document(source, call.settings, call.access, numbers, password) for source in sources]
        files = list(map(self._identify, documents))
        pages, is_saved = [], True
        for document, file in zip(documents, files, strict=True):
            own = [PageRef(file, number) for number in document.numbers]
            if sum(self._queue(page, prompts) for page in own):
                self._keep_content(document, file)
                is_saved = False
            pages += own
        if not pages:
            raise BadValue("has no page; name one")
        return pages, is_saved

    def start(self, spread: Spread) -> None:
        tasks = list(filter(None, self._tasks.values()))
        if tasks:  # With nothing left to ask, the model is not even loaded.
            self._outcomes = iter(spread(self._worker, tasks))
            total = sum(len(task.prompts) for task in tasks)
            self._progress = self._cleanup.enter_context(progress_bar(total))

    def answers(self, pages: Sequence[PageRef], prompt: Prompt) -> list[PageAnswer] | str:
        """Those of all the pages in order, or else the first error."""
        answers = []
        for page, index in zip(pages, page_indices(pages), strict=True):
            key = self._key(page, prompt)
            while key not in self._journal and key not in self._errors:
                self._save(next(self._outcomes))
            if key in self._errors:
                return self._errors[key]
            answers += [PageAnswer(page.file.name, index, **reply) for reply in self._journal[key]]
        return answers

    def _queue(self, page: PageRef, prompts: Sequence[Prompt]) -> int:
        """Gives the number of prompts that the journal has no reply to."""
        keyed = {self._key(page, prompt): prompt.conversation for prompt in prompts}
        missing = {key: conversation for key, conversation in keyed.items() if key not in self._journal}
        identity = page.file.digest, page.number
        if task := self._tasks.get(identity):
            task.prompts.update(missing)
        else:
            is_first = identity == next(iter(self._tasks), identity)
            self._tasks[identity] = PageTask(page, missing, is_first) if missing else None
        return len(missing)

    def _save(self, outcomes: Outcomes) -> None:
        self._journal.add({key: replies for key, replies in outcomes.items() if not isinstance(replies, str)})
        self._errors |= {key: in_command_words(error) for key, error in outcomes.items() if isinstance(error, str)}
        self._progress.update(len(outcomes))

    def _key(self, page: PageRef, prompt: Prompt) -> str:
        return sha256(f"{self._settings} {page.file.digest} {page.number} {prompt.digest}".encode())[:32]

    def _identify(self, document: Document) -> PageFile:
        content = cast(File, document.file).content
        if isinstance(content, bytes):
            digest = sha256(content)
            return PageFile(document.name, self._copies / digest, digest, None)
        if content not in self._files:
            stamp = stamp_of(content)
            self._files[content] = PageFile(document.name, content, file_digest(content), stamp)
        return self._files[content]

    def _keep_content(self, document: Document, file: PageFile) -> None:
        """Pages from a table's cells or from URLs wait on disk, since they may not all fit in memory."""
        content = cast(File, document.file).content
        if isinstance(content, bytes) and not file.path.exists():
            write_file(file.path, content)


@contextmanager
def open_run(worker: Worker, call: Call, journal_path: Path) -> Iterator[Run]:
    """`call` says what the documents may name. No other run can use the journal until this one is closed."""
    copies = journal_path.absolute().with_name(f".{journal_path.name}.pages")
    with open_journal(journal_path) as journal, ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, copies, ignore_errors=True)
        show_placement(worker.device, worker.dtype)
        yield Run(worker, call, journal, copies, cleanup)
