"""A collator for each task: one for rows that ask questions, and one for rows of tagged words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from transformers import BatchFeature

from ..base.errors import BadValue
from ..base.tensors import as_array
from ..batches.batch import LABELS, Example, batch_rows, make_batch
from ..batches.call import Call
from ..pages.documents import PageSource, open_document
from ..tagging.word_batches import WordBatch, make_word_batch
from ..tagging.words import TaggedWords, Tagger, Words
from ..tokens.conversation import ASSISTANT
from ..tokens.segments import IGNORED, as_kind
from .columns import Cells
from .content import load_content
from .page_choice import chosen_pages
from .page_options import PageOptions, token_positions
from .question_rows import ParsedRow, QuestionReader, confined
from .shapes import SHAPES


@dataclass(frozen=True)
class QuestionCollator:
    training: bool
    pages: PageOptions
    reader: QuestionReader

    def read(self, cells: Cells, call: Call) -> ParsedRow:
        if self.pages.transform and self.training and cells["regions"] is not None:
            raise BadValue("has regions, which a transform could move away from; encode them after your own transform")
        row = self.reader.read(cells, call)
        conversation = row.example.text
        if not self.training:
            return row._replace(example=replace(row.example, text=conversation.without_last_answer()))
        if not any(message.role == ASSISTANT and message.is_learned for message in conversation.messages):
            raise BadValue(
                f"has no answer to learn in its columns {cells.columns}; add one, name its column in column_map, "
                "or make the collator with mode='predict'"
            )
        return row

    def batch(self, parsed: Sequence[ParsedRow], call: Call) -> BatchFeature:
        rows = self.pages.apply(batch_rows([row.example for row in parsed], call), call)
        content_masks = {kind.mask_name: False for kind in self.reader.content}
        batch = make_batch(rows, call, {**(LABELS if self.training else {}), **content_masks})
        self.pages.add_tensors(batch, rows, call)
        files = [file for row in parsed for file in row.content]
        for kind in self.reader.content:
            if kind.name in batch:
                raise ValueError(f"a kind of content is named {kind.name!r}, like a tensor of the batch; rename it")
            batch[kind.name] = load_content(kind, files, call.options.return_tensors)
            mask = as_array(batch.pop(kind.mask_name))
            if self.pages.return_positions:
                batch[f"{kind.name}_positions"] = as_kind(token_positions(mask, kind.length), call.options)
        return batch


@dataclass(frozen=True)
class TaggingCollator:
    training: bool
    pages: PageOptions
    tagger: Tagger

    def takes(self, cells: Cells) -> bool:
        """Question datasets often carry OCR words and labels too. Only `label2id` makes those a tagging task."""
        if cells["words"] is None:
            return False
        if self.tagger.labels is not None:
            return cells["tags"] is not None or cells["messages"] is None
        roles = {role for role in (*SHAPES, "answers", "regions") if cells[role] is not None}
        return not roles or (roles == {"question"} and cells["tags"] is not None)  # That question is the prompt.

    def read(self, cells: Cells, call: Call) -> Example[TaggedWords]:
        if self.training and cells["tags"] is None:
            raise BadValue("has no tags to learn; add them, or make the collator with mode='predict'")
        return Example(self._sources(cells, call), self._text(cells, call))

    def batch(self, examples: Sequence[Example[TaggedWords]], call: Call) -> WordBatch:
        rows = self.pages.apply(batch_rows(examples, call), call)
        batch = make_word_batch([example.text for example in examples], rows, call)
        self.pages.add_tensors(batch, rows, call)
        return batch

    def windows(self, cells: Cells, call: Call, stride: int) -> Iterator[dict[str, object]]:
        """For each window, the columns that differ from the row's. An overlap is scored half in each of its windows."""
        if not self.takes(cells) or cells["window"] is not None:
            raise BadValue("has no words to split, or is a window already; pass the rows of whole documents")
        text = self._text(cells, call)
        pages = sum(len(open_document(source, call.settings, call.access)) for source in self._sources(cells, call))
        spans = [span for span, _ in replace(text, tags=None).windows(call.prompt_format, pages, stride)]
        borders = [0, *((start + stop) // 2 for (_, stop), (start, _) in pairwise(spans)), len(text.words)]
        per_word = {"words": [text.words[index] for index in range(len(text.words))]}
        for role, noun in (("tags", "tag"), ("boxes", "box")):
            if cells[role] is not None:
                text.words.check_one_each(cells[role], noun)
                per_word[role] = list(cells[role])
        for (start, stop), (first, last) in zip(spans, pairwise(borders), strict=True):
            columns: dict[str, object] = {"window": {"start": start, "scored_from": first, "scored_to": last}}
            yield columns | {
                cells.own_names[str(cells.name(role))]: values[start:stop] for role, values in per_word.items()
            }

    def _sources(self, cells: Cells, call: Call) -> list[PageSource]:
        return chosen_pages(cells, [confined(source, call.access) for source in cells.pages()], call)

    def _text(self, cells: Cells, call: Call) -> TaggedWords:
        window, tags = cells["window"], cells["tags"] if self.training else None
        is_window = isinstance(window, Mapping) and "scored_from" in window
        words = Words.parse(
            cells["words"], cells["boxes"], self.tagger.separator, continued=is_window and window["start"] > 0
        )
        if is_window and tags is not None:
            scored = range(window["scored_from"], window["scored_to"])
            tags = [tag if index in scored else IGNORED for index, tag in enumerate(tags, window["start"])]
        return TaggedWords(words, tags, cells["question"] or "", self.tagger, call.options.max_length)
