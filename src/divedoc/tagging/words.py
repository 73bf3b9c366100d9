"""Words as rows for token classification: their pieces, offsets and labels, in windows where they are many."""

import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from transformers import PretrainedConfig

from ..base.boxes import Box, parse_box
from ..base.errors import BadType, BadValue, counted, shown
from ..base.limits import check_count, check_row_characters
from ..base.tensors import listed
from ..tokens.segments import IGNORED, FillValues, PromptFormat, Row, Segment, row_length

# The columns of a batch of words, each with its value on the tokens that belong to no word.
WORD_COLUMNS: FillValues = {"label_mask": False, "word_ids": -1, "offset_mapping": (0, 0)}
TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.DOTALL)

Span = tuple[int, int]
Tags = Collection[str | int]
Boxes = Collection[Sequence[float] | None]
type LabelNames = Mapping[str, int] | Mapping[int, str] | Sequence[str] | PretrainedConfig


@dataclass(frozen=True)
class Words:
    """A document: its running text, and where in it each word starts and ends."""

    text: str
    starts: list[int]
    ends: list[int]
    boxes: list[Box | None] | None = None

    @classmethod
    def parse(
        cls, words: str | Collection[str], boxes: Boxes | None, separator: str, *, continued: bool = False
    ) -> Words:
        """`continued` words are a later window of a document, so a separator stands before the first too."""
        if isinstance(words, str):
            check_row_characters(len(words))
            found = list(re.finditer(r"\S+" if separator else r"\S", words))
            text, starts, ends = words, [word.start() for word in found], [word.end() for word in found]
        elif not isinstance(words, Collection):
            raise BadType(f"has words of type {type(words).__name__}; pass a list of words, or a text")
        else:
            for index, word in enumerate(words):
                if not isinstance(word, str):
                    raise BadType(f"has {shown(word)} as word {index}; every word must be a string")
            lead = separator if continued else ""
            text = lead + separator.join(words)
            check_row_characters(max(len(text), len(words)))
            starts = list(accumulate((len(word) + len(separator) for word in words), initial=len(lead)))[:-1]
            ends = [start + len(word) for start, word in zip(starts, words, strict=True)]
        document = cls(text, starts, ends)
        if boxes is None:
            return document
        document.check_one_each(boxes, "box")
        parsed = [None if box is None else parse_box(box, f"word {index}") for index, box in enumerate(boxes)]
        return cls(text, starts, ends, parsed)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        return self.text[self.starts[index] : self.ends[index]]

    def describe(self, index: int) -> str:
        return f"word {index} ({self[index][:40]!r})"

    def check_one_each(self, values: object, noun: str) -> None:
        if isinstance(values, str) or not isinstance(values, Sized):
            raise BadType(f"has {shown(values)} where a list with a {noun} for each word should be")
        if len(values) != len(self):
            cause = (
                f"{self.describe(len(values))} has none"
                if len(values) < len(self)
                else f"{noun} {len(self)} has no word"
            )
            raise BadValue(
                f"has {counted(len(self), 'word')} but a {noun} count of {len(values)}: {cause}; give each word one"
            )


def name_ids(labels: LabelNames, attribute: str) -> list[tuple[str, int]]:
    """(name, id) pairs from `label2id` or `id2label`, given as a mapping, a list of names, or a model or its config."""
    labels = getattr(getattr(labels, "config", labels), attribute, labels)
    if (names := listed(labels)) is not None:
        return [(str(name), id_) for id_, name in enumerate(names)]
    if not isinstance(labels, Mapping):
        raise TypeError(f"{attribute} must be a dict, a list of names or a model's config, not {type(labels).__name__}")
    pairs = labels.items() if attribute == "label2id" else [(name, id_) for id_, name in labels.items()]
    if not all(isinstance(name, str) and str(id_).lstrip("-").isdigit() for name, id_ in pairs):
        raise ValueError(f"{attribute} must pair tag names with integer ids; is it the wrong way round?")
    return [(str(name), int(id_)) for name, id_ in pairs]  # JSON turns id2label's keys into strings.


@dataclass(frozen=True)
class Tagger:
    separator: str
    stride: int | None
    labels: Mapping[str | int, tuple[int, int]] | None  # by tag or id: the labels of a word's first and later pieces

    @classmethod
    def parse(
        cls,
        label2id: LabelNames | None = None,
        label_all_tokens: bool = False,
        separator: str = " ",
        stride: int | None = None,
    ) -> Tagger:
        if stride is not None:
            check_count("stride", stride, least=0)
        if label2id is None:
            if label_all_tokens:
                raise ValueError("label_all_tokens needs label2id, to find the inside form of each tag; pass it")
            return cls(separator, stride, None)
        ids = dict(name_ids(label2id, "label2id"))
        labels: dict[str | int, tuple[int, int]] = {}
        for name, id_ in ids.items():
            forms = [prefix + name[1:] for prefix in "IM"] if TAG.fullmatch(name) else []
            inside = next((ids[form] for form in forms if form in ids), id_)
            labels[name] = labels[id_] = (id_, inside if label_all_tokens else IGNORED)
        return cls(separator, stride, labels)


@dataclass(frozen=True)
class TaggedWords:
    words: Words
    tags: Tags | None
    prompt: str
    tagger: Tagger
    max_length: int | None

    def rows(self, prompt_format: PromptFormat, pages: int) -> list[Row]:
        return [row for _, row in self.windows(prompt_format, pages, self.tagger.stride)]

    def windows(self, prompt_format: PromptFormat, pages: int, stride: int | None) -> Iterator[tuple[Span, Row]]:
        """Each window's span of words, and its row: the pages and the prompt, then as many whole words as fit."""
        check_row_characters(len(self.words.text) + len(self.prompt))
        head = prompt_format.pages(pages) + prompt_format.bos() + prompt_format.question(self.prompt)
        ids, owners, columns = _pieces(prompt_format, self.words)
        if self.tags is not None:
            first, later = self._word_labels(self.tags)[owners].T
            later = np.where(columns["word_ids"] < 0, IGNORED, later)  # A piece that is only the gap has no label.
            columns["labels"] = np.where(columns["label_mask"], first, later)
        edges = np.searchsorted(owners, np.arange(len(self.words) + 1))
        for start, stop in self._spans(edges, row_length(head), stride):
            pieces = slice(edges[start], edges[stop])
            segment = Segment(ids[pieces], columns={name: values[pieces] for name, values in columns.items()})
            yield (start, stop), [*head, segment]

    def _word_labels(self, tags: Tags) -> np.ndarray:
        words, known, labels = self.words, self.tagger.labels, []
        words.check_one_each(tags, "tag")
        for index, tag in enumerate(tags):
            tag = operator.index(tag) if hasattr(tag, "__index__") else tag
            if known is None and isinstance(tag, int):
                labels.append((tag, IGNORED))
            elif known is None:
                raise BadValue(
                    f"has the tag {shown(tag)} on {words.describe(index)}, but there is no label2id; pass it"
                )
            elif isinstance(tag, (str, int)) and (tag in known or tag == IGNORED):
                labels.append(known.get(tag, (IGNORED, IGNORED)))
            else:
                raise BadValue(
                    f"has the unknown tag {shown(tag)} on {words.describe(index)}; correct it, or add it to label2id"
                )
        return np.array(labels, np.int64).reshape(-1, 2)

    def _spans(self, edges: np.ndarray, head: int, stride: int | None) -> list[Span]:
        """Spans of words, overlapping by at most `stride` pieces. `edges` has the first piece of each word."""
        words, max_length = self.words, self.max_length
        if stride is not None and max_length is None:
            raise BadValue("has a stride but no max_length; windows need both")
        if max_length is None or head + edges[-1] <= max_length:
            return [(0, len(words))]
        if stride is None:
            raise BadValue(
                f"needs {head + edges[-1]} tokens, over max_length={max_length}, and words are never dropped; "
                "raise it, or split the document into windows: by stride in encode_words, or by collator.windows"
            )
        room, lengths = max_length - head, np.diff(edges)
        least = max(stride + 1, lengths.max(initial=0))
        if room < least:
            longest = f"{words.describe(int(lengths.argmax()))} and " if len(words) else ""
            raise BadValue(
                f"needs max_length of at least {head + least}, not {max_length}: after {head} tokens of pages and "
                f"prompt, a window must hold {longest}more than the stride"
            )
        windows, start = [], 0
        while True:
            stop = np.searchsorted(edges, edges[start] + room, side="right") - 1
            windows.append((start, int(stop)))
            if stop == len(words):
                return windows
            earliest = edges[stop + 1] - room  # or the next window could not hold one more word
            start = int(np.searchsorted(edges, max(edges[stop] - stride, earliest)))


def _pieces(prompt_format: PromptFormat, words: Words) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Tokenise each word with the gap before it. Gives the ids, each one's word, and the WORD_COLUMNS."""
    gaps = [0, *words.ends][:-1]
    # An empty word still needs a piece to carry its label: the gap before it, or else a space.
    texts = [words.text[gap:end] or " " for gap, end in zip(gaps, words.ends, strict=True)]
    ids, owners, offsets = prompt_format.vocabulary.encode_words(texts)
    starts, ends = np.array(words.starts, np.int64)[owners], np.array(words.ends, np.int64)[owners]
    offsets += np.array(gaps, np.int64)[owners, None]
    inside = (offsets[:, 1] > starts) | (starts == ends)  # False for a piece that is only the gap
    word_ids = np.where(inside, owners, -1)
    label_mask = inside & (np.diff(word_ids, prepend=-1) != 0)
    if label_mask.sum() != len(words):
        lost = np.setdiff1d(np.arange(len(words)), word_ids)[0]
        raise BadValue(f"has {words.describe(lost)}, of which this tokenizer keeps nothing; make it an empty word")
    offsets = np.clip(offsets, starts[:, None], ends[:, None]) * inside[:, None]
    return ids, owners, {"label_mask": label_mask, "word_ids": word_ids, "offset_mapping": offsets}
