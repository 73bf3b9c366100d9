"""An evaluation from end to end. How its groups of questions are spread over workers is left to the caller."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from tqdm import tqdm

from ...generation.page_generator import BATCH_SIZE, PageGenerator
from ..tables.readers import Table
from .answers import answer_groups
from .checkpoints import Checkpoint
from .journal import Journal
from .questions import Question, Questions, Result, RowReading


@dataclass(frozen=True)
class EvaluationWorker:
    """All that a worker needs. It pickles, and loads the model at first use."""

    checkpoint: Checkpoint
    reading: RowReading
    max_new_tokens: int | None = None
    batch_size: int = BATCH_SIZE
    device: str | None = None
    dtype: str | None = None

    @cached_property
    def generator(self) -> PageGenerator:
        model = self.checkpoint.load(self.device, self.dtype)
        return PageGenerator(
            self.checkpoint.processor, model, max_new_tokens=self.max_new_tokens, batch_size=self.batch_size
        )

    def __call__(self, groups: Iterable[Sequence[Question]]) -> Iterator[Result]:
        return answer_groups(groups, self.reading, self.generator)


Spread = Callable[[EvaluationWorker, Iterator[list[Question]]], Iterable[Result]]


def evaluate_table(
    table: Table, worker: EvaluationWorker, out: Path, spread: Spread = EvaluationWorker.__call__
) -> list[str]:
    """Answer what `out` does not hold yet, and return the report."""
    reading = worker.reading
    run = {
        "model": worker.checkpoint.digest(),
        "table": table.digest,
        "max_new_tokens": worker.max_new_tokens,
        "reading of the table": [reading.column_map, reading.rows.system],
    }
    journal, questions = Journal(out, run), Questions.read(table.rows, reading)
    total, done = sum(map(len, questions.groups)), set(journal.answers)
    groups = questions.open_groups(done)
    first = list(islice(groups, 1))  # With nothing left to do, the model is not even loaded.
    results = spread(worker, chain(first, groups)) if first else ()
    journal.record(tqdm(results, "answering", total, unit=" questions", initial=len(done)))
    return journal.finish(questions)
