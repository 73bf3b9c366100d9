"""The `extract` command: a row for each document, and a column for each field."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...base.errors import counted, naming, shown
from ...batches.call import Call
from ...generation.structures import STRUCTURE_PROMPT
from ...tokens.conversation import USER, Conversation, Message
from ..tables.writers import check_table_path, write_table
from .inbox import find_documents
from .page_answers import most_confident
from .run import IN_THIS_PROCESS, SHOWN_ERRORS, Prompt, Run, Spread, open_run
from .structured import CUT, Field, merge_fields
from .wording import in_command_words
from .worker import ROW_FAULTS, PageRef, Worker

FILE, ERROR = "file", "error"


class Planned(NamedTuple):
    path: Path
    pages: Sequence[PageRef] = ()
    is_reused: bool = False
    error: str | None = None


class Extracted(NamedTuple):
    fields: Mapping[str, Field]
    errors: Sequence[str]
    is_read: bool = True  # False for a bad file


def field_columns(name: str) -> tuple[str, str, str]:
    return name, f"{name}_confidence", f"{name}_page_index"


def parse_fields(pairs: Iterable[str]) -> dict[str, str]:
    """
    >>> parse_fields(["total=What is the total?", "sum = Is 1+1=2?"])
    {'total': 'What is the total?', 'sum': 'Is 1+1=2?'}
    """
    questions, taken = {}, {FILE, ERROR}
    for pair in pairs:
        name, _, question = map(str.strip, pair.partition("="))
        if not name or not question:
            raise ValueError(f"--field has {shown(pair)}; write a name and a question, as in 'total=What is due?'")
        if twice := taken.intersection(field_columns(name)):
            raise ValueError(f"--field {name} would make a second column named {min(twice)}; choose another name")
        taken.update(field_columns(name))
        questions[name] = question
    return questions


@dataclass
class Extraction:
    paths: Sequence[str]  # files, folders and patterns
    questions: Mapping[str, str]  # by the field's name; without any, the model is asked for its structure
    worker: Worker
    out: Path
    min_confidence: float = 0.0
    pages: Sequence[int] | None = None  # of each file

    def __post_init__(self) -> None:
        self._journal = self.out.with_suffix(".journal.jsonl")  # Outputs that differ only in their format share it.
        self._inbox = find_documents(self.paths, ignored=[self.out, self._journal])
        self._call = Call.of(self.worker.checkpoint.processor, {})
        self._prompts = {name: _prompt(name, question, self._call) for name, question in self.questions.items()}
        self._structure_prompt = _prompt("the structure", STRUCTURE_PROMPT, self._call)

    def run(self, spread: Spread = IN_THIS_PROCESS) -> list[str]:
        """Ask what the journal does not hold yet, write the table, and return the report."""
        check_table_path(self.out)
        with open_run(self.worker, self._call, self._journal) as run:
            documents = [self._plan(path, run) for path in self._inbox.files]
            run.start(spread)
            # The header needs every key of every structure. So the replies are read twice, and none is held in memory.
            tally = Tally(self.min_confidence, self.questions)
            for document in documents:
                tally.add(document, self._extract(document, run))
            failure = tally.failure()
            if not (failure and self.out.exists()):  # A command that fails leaves an earlier table as it was.
                names = _column_names(tally.keys)
                columns = [FILE, *(column for name in names.values() for column in field_columns(name)), ERROR]
                write_table(self.out, columns, (self._row(each, self._extract(each, run), names) for each in documents))
        if failure:
            raise ValueError(failure)
        return self._report(documents, tally)

    def _plan(self, path: Path, run: Run) -> Planned:
        if path.is_dir():
            return Planned(path, error=f"{path} is a folder that cannot be read; check its permissions")
        try:
            return Planned(path, *run.add([path], list(self._prompts.values()) or [self._structure_prompt], self.pages))
        except ROW_FAULTS as error:
            return Planned(path, error=in_command_words(error))

    def _extract(self, document: Planned, run: Run) -> Extracted:
        if document.error:
            return Extracted({}, [document.error], is_read=False)
        if not self.questions:
            answers = run.answers(document.pages, self._structure_prompt)
            if isinstance(answers, str):
                return Extracted({}, [answers], is_read=False)
            return Extracted(*merge_fields(answers))
        fields, errors = {}, []
        for name, prompt in self._prompts.items():
            answers = run.answers(document.pages, prompt)
            if isinstance(answers, str):
                errors.append(answers)
                continue
            best = most_confident(answers)
            fields[name] = Field(best.text, best.confidence, best.page_index)
            if not best.is_complete:
                errors.append(f"{name} {CUT}")
        return Extracted(fields, list(dict.fromkeys(errors)), is_read=bool(fields))

    def _row(self, document: Planned, extracted: Extracted, names: Mapping[str, str]) -> dict[str, object]:
        row: dict[str, object] = {FILE: str(document.path), ERROR: ". ".join(extracted.errors) or None}
        for key, field in extracted.fields.items():
            value = None if field.confidence < self.min_confidence else field.value
            row.update(zip(field_columns(names[key]), (value, field.confidence, field.page_index), strict=True))
        return row

    def _report(self, documents: Sequence[Planned], tally: Tally) -> list[str]:
        reused = sum(document.is_reused for document in documents)
        report = [
            f"wrote {counted(len(documents), 'row')}: {self.out}",
            f"reused the saved answers of {counted(reused, 'document')}: {self._journal}",
        ]
        if self._inbox.skipped:
            report.append(f"skipped {counted(self._inbox.skipped, 'file')} of other kinds")
        if tally.unsure:
            report.append(f"left {counted(tally.unsure, 'value')} empty, under --min-confidence")
        if tally.cut:
            report.append(f"{counted(tally.cut, 'answer')} cut at the limit; raise --max-new-tokens")
        if tally.with_errors:
            report.append(f"{counted(tally.with_errors, 'row')} with an error")
            report += [f"  {error}" for error in tally.first_errors]
        return report


class Tally:
    """What the header and the report need to know of all the documents."""

    def __init__(self, min_confidence: float, keys: Iterable[str]) -> None:
        self.min_confidence = min_confidence
        self.keys = dict.fromkeys(keys)  # in the order in which they first appear
        self.read = self.unsure = self.cut = self.with_errors = 0
        self.first_errors: list[str] = []

    def add(self, document: Planned, extracted: Extracted) -> None:
        self.keys |= dict.fromkeys(extracted.fields)
        self.read += extracted.is_read
        self.unsure += sum(field.confidence < self.min_confidence for field in extracted.fields.values())
        self.cut += sum(error.endswith(CUT) for error in extracted.errors)
        self.with_errors += bool(extracted.errors)
        if extracted.errors and len(self.first_errors) < SHOWN_ERRORS:
            error = extracted.errors[0]
            self.first_errors.append(error if str(document.path) in error else f"{document.path}: {error}")

    def failure(self) -> str | None:
        if not self.read:
            return f"no document could be read; {self.first_errors[0]}"
        if not self.keys:
            return (
                "the model gave no fields; pass a model that was trained on structures, "
                "or ask for each field, as in --field 'total=What is the total?'"
            )
        return None


def _prompt(name: str, question: str, call: Call) -> Prompt:
    conversation = Conversation([Message(USER, question)])
    with naming(f"the question for {name}"):
        conversation.rows(replace(call.prompt_format, page_length=1), 1)  # Bad text fails before any work.
    return Prompt.of(conversation)


def _column_names(keys: Collection[str]) -> dict[str, str]:
    """A model chooses its own keys. One whose columns are taken, such as `file`, gets an underscore."""
    names, taken = {}, {"", FILE, ERROR}
    for key in keys:
        name = key
        while not taken.isdisjoint(field_columns(name)):
            name += "_"
        names[key] = name
        taken.update(field_columns(name))
    return names
