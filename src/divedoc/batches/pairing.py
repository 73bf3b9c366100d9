"""Pair the pages of a call with its texts, row by row."""

from collections.abc import Sequence
from itertools import accumulate

from ..base.errors import counted
from ..pages.documents import Document, Images, PageSource, as_list, flatten
from ..tokens.marks import MarkedText, Texts, as_texts, leading_marks
from ..tokens.vocabulary import IMAGE_TOKEN
from .batch import Example


def question_examples(
    images: Images, text: Texts | None, suffix: Texts | None, add_special_tokens: bool
) -> list[Example]:
    if not flatten(images) and (add_special_tokens or text is None):
        raise ValueError("there are no images; pass a page, or text alone with add_special_tokens=False")
    suffixes: Sequence[str | None] | None = None if suffix is None else as_texts(suffix, "suffix")
    texts = [""] * len(suffixes or as_list(images) or [images]) if text is None else as_texts(text, "text")
    if suffixes is None:
        suffixes = [None] * len(texts)
    elif len(suffixes) != len(texts):
        raise ValueError(
            f"text has {counted(len(texts), 'row')} but suffix has {len(suffixes)}; give each row its answer"
        )
    return [
        Example(sources, MarkedText(text, suffix, add_special_tokens))
        for sources, text, suffix in zip(pair(images, texts), texts, suffixes, strict=True)
    ]


def pair(images: Images, texts: Sequence[str]) -> list[list[PageSource]]:
    """Each row's sources."""
    members = as_list(images)
    if not members or (isinstance(images, Document) and len(texts) == 1):
        return [flatten(images) for _ in texts]
    if all(member is not None and as_list(member) is None for member in members) or isinstance(images, Document):
        return _pair_flat(members, texts)
    if len(members) != len(texts):
        raise ValueError(
            f"images has pages for {counted(len(members), 'row')}, but there is text for {len(texts)}; "
            "a nested list needs one entry for each row"
        )
    return [flatten(member) for member in members]


def _pair_flat(sources: Sequence[PageSource], texts: Sequence[str]) -> list[list[PageSource]]:
    """Pair a flat list of pages with rows: one for all, one each, or as many as each row has marks."""
    if len(sources) == 1:
        return [list(sources) for _ in texts]
    marks = [text.count(IMAGE_TOKEN) or 1 for text in texts]
    leading = [leading_marks(text) or count for text, count in zip(texts, marks, strict=True)]
    for counts in ([1] * len(texts), marks, leading):
        if sum(counts) == len(sources):
            remaining = iter(sources)
            return [[next(remaining) for _ in range(count)] for count in counts]
    short = next((row for row, total in enumerate(accumulate(marks)) if total > len(sources)), None)
    cause = f"row {len(texts) - 1} is followed by spare pages" if short is None else f"row {short} is short of pages"
    raise ValueError(
        f"{cause}: got {counted(len(sources), 'page')} for {counted(len(texts), 'row')}, whose text calls for "
        f"{sum(marks)}; pass each row's pages as a nested list, or give each page one <image> mark"
    )
