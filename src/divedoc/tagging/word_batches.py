"""The arguments of `encode_words` as examples, and the batch that remembers their words."""

from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from transformers import BatchFeature

from ..base.errors import BadValue, counted, each_row
from ..base.tensors import as_array, listed
from ..batches.batch import LABELS, BatchRow, Example, make_batch
from ..batches.call import Call
from ..batches.pairing import pair
from ..pages.documents import Images, PageSource
from ..tokens.marks import Texts, as_texts
from ..tokens.segments import as_kind
from .words import WORD_COLUMNS, Boxes, TaggedWords, Tagger, Tags, Words

WordLists = str | Collection[str] | Collection[Collection[str]]  # a text, a document's words, or several documents


class WordBatch(BatchFeature):
    """What `encode_words` returns. The words and boxes are attributes, so `model(**batch)` leaves them out."""

    documents: Sequence[Words] = ()
    row_documents: Sequence[int] = ()
    row_words: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # a row's labelled positions, and the word at each

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.__dict__.update(state)


def make_word_batch(texts: Sequence[TaggedWords], rows: Sequence[BatchRow], call: Call) -> WordBatch:
    labels = LABELS if any(text.tags is not None for text in texts) else {}
    batch = WordBatch(make_batch(rows, call, {**labels, **WORD_COLUMNS}).data)
    batch.documents = [text.words for text in texts]
    batch.row_documents = [row.example_index for row in rows]
    positions = [np.flatnonzero(as_array(mask)) for mask in batch["label_mask"]]
    batch.row_words = [(at, as_array(words)[at]) for at, words in zip(positions, batch["word_ids"], strict=True)]
    if texts[0].tagger.stride is not None:
        batch["overflow_to_sample_mapping"] = as_kind(np.array(batch.row_documents), call.options)
    return batch


def word_examples(
    words: Any, tags: Any, boxes: Any, prompts: Texts | None, images: Images, tagger: Tagger, max_length: int | None
) -> list[Example]:
    """`words`, `tags` and `boxes` either describe one document, or are lists with an entry for each document."""
    if not isinstance(words, str):
        if listed(words) is None:
            raise TypeError(
                f"words must be a list of words, a list of such lists or a text, not {type(words).__name__}"
            )
        words = list(words)
    if isinstance(words, str) or not words or listed(words[0]) is None:
        words, tags, boxes = [words], [tags], [boxes]
    tags, boxes = ([None] * len(words) if values is None else values for values in (tags, boxes))
    prompts = [prompts or ""] * len(words) if prompts is None or isinstance(prompts, str) else as_texts(prompts, "text")
    for name, values in (("tags", tags), ("boxes", boxes), ("text", prompts)):
        count = len(values) if isinstance(values, Sized) else "none"
        if count != len(words):
            raise ValueError(f"got {counted(len(words), 'document')} but {name} for {count}; pass an entry for each")
    labelled = any(row is not None for row in tags)

    def example(
        words: Collection[str], tags: Tags | None, boxes: Boxes | None, prompt: str, sources: list[PageSource]
    ) -> Example:
        if labelled and tags is None:
            raise BadValue("has no tags, while other rows do; tag every row, or none")
        document = Words.parse(words, boxes, tagger.separator)
        return Example(sources, TaggedWords(document, tags, prompt, tagger, max_length))

    return each_row(example, words, tags, boxes, prompts, pair(images, [""] * len(words)))
