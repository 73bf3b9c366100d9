"""Ask each question about each page of a document, and keep the most confident answer."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from ..base.errors import InputError, counted, each_row, naming
from ..batches.call import Call
from ..pages.documents import Document, Images, PageSource, as_list, flatten, open_document
from ..tokens.marks import MarkedText
from .page_generator import PageGenerator, Reply

Asking = tuple[Iterable[Document], Sequence[str]]  # a document's single pages, and the questions about it


class Answer(NamedTuple):
    text: str
    confidence: float  # the geometric mean of its tokens' probabilities, EOS included
    page_index: int  # into the pages that were given
    candidates: tuple[Answer, ...] = ()  # the answer of each page, or of each part of a long one, best first
    is_complete: bool = True  # False where a length limit ended it


def best_answer(pages: Iterable[Sequence[Reply]]) -> Answer:
    """From one question's replies on each page. A tie goes to the earlier page."""
    answers = [
        Answer(reply.text, reply.confidence, index, (), reply.is_complete)
        for index, replies in enumerate(pages)
        for reply in replies
    ]
    if not answers:
        raise ValueError("there are no pages; pass an image, a file or a list of them")
    answers.sort(key=lambda answer: -answer.confidence)
    return answers[0]._replace(candidates=tuple(answers))


def pair_documents(images: Images, questions: Sequence[str], call: Call) -> list[Asking]:
    """The images are one document, unless they are a nested list with an entry for each question."""
    members = [] if isinstance(images, Document) else as_list(images) or []
    is_nested = any(as_list(member) is not None and not isinstance(member, Document) for member in members)
    if not is_nested or len(members) == 1:
        return [(single_pages(flatten(images), call), questions)]
    if len(members) != len(questions):
        raise ValueError(
            f"images has {len(members)} documents for {counted(len(questions), 'question')}; "
            "give each question one entry of the nested list, or pass one document as a flat list"
        )
    return [(single_pages(flatten(own), call), [question]) for own, question in zip(members, questions, strict=True)]


def single_pages(sources: Iterable[PageSource], call: Call) -> Iterator[Document]:
    """Each source is opened when its turn comes, so that none is held longer than it is needed."""
    for source in sources:
        with naming("the document"):
            source = call.access.confine(source)
        document = open_document(source, call.settings, call.access)
        yield from (document[index : index + 1] for index in range(len(document)))


def answer_documents(generator: PageGenerator, documents: Sequence[Asking]) -> list[Answer]:
    """An answer for each question, in order. A bad question fails before any page is read."""
    texts = [MarkedText(question) for _, questions in documents for question in questions]
    each_row(generator.tokens, texts)
    asked: list[int] = []  # the question that each reply will belong to

    def work() -> Iterator[tuple[Document, Sequence[MarkedText]]]:
        first = 0
        for pages, questions in documents:
            own = range(first, first + len(questions))
            for page in pages:
                asked.extend(own)
                yield page, texts[own.start : own.stop]
            first = own.stop

    found: list[list[list[Reply]]] = [[] for _ in texts]
    with closing(generator.replies(work())) as arriving:
        for index, replies in enumerate(arriving):
            if isinstance(replies, InputError):
                raise replies
            found[asked[index]].append(replies)
    return list(map(best_answer, found))
