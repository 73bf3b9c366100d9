"""The collator of rows that ask questions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from transformers import BatchFeature

from ..base.errors import BadValue
from ..base.tensors import as_array
from ..batches.batch import LABELS, batch_rows, make_batch
from ..batches.call import Call
from ..tokens.conversation import ASSISTANT
from ..tokens.segments import as_kind
from .columns import Cells
from .content import load_content
from .page_options import PageOptions, token_positions
from .question_rows import ParsedRow, QuestionReader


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
