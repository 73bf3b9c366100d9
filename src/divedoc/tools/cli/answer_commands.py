"""The commands that put questions to a model."""

import json
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ...base.limits import MAX_FILE_PAGES
from .parameters import (
    AllowedHosts,
    BatchSize,
    Codec,
    Columns,
    DeviceName,
    DTypeName,
    Files,
    ImageRoot,
    MaxNewTokens,
    MinConfidence,
    Model,
    Pages,
    Password,
    Rows,
    Split,
    System,
)

commands = typer.Typer()


@commands.command()
def ask(
    files: Files,
    questions: Annotated[list[str], Option("--question", "-q", help="Repeat it for several.")],
    model: Model = None,
    pages: Pages = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON array.")] = False,
    min_confidence: MinConfidence = 0.0,
    top: Annotated[int, Option(min=1, metavar="N", help="Show the N best answers, each from a page of its own.")] = 1,
    preview: Annotated[Path | None, Option(help="Draw the pages that answer, with the answers' regions.")] = None,
    codec: Codec = None,
    max_new_tokens: MaxNewTokens = None,
    batch_size: BatchSize = 4,
    password: Password = None,
    allowed_hosts: AllowedHosts = None,
    device: DeviceName = None,
    dtype: DTypeName = None,
) -> None:
    """Answer questions about a document. The files are its pages, and the most confident page answers."""
    from ..jobs.checkpoints import Checkpoint
    from .arguments import PageFiles, check_outputs, write_picture
    from .ask import ask_files, draw_answers

    check_outputs(files, None, preview)
    checkpoint = Checkpoint(model)
    page_files = PageFiles(files, pages, password, allowed_hosts or ())
    found = ask_files(
        page_files,
        questions,
        checkpoint,
        max_new_tokens=max_new_tokens,
        batch_size=batch_size,
        device=device,
        dtype=dtype,
    )
    found = [replace(each, top=top, min_confidence=min_confidence) for each in found]
    # JSON's escapes keep the output ASCII, which every shell and pipe passes on unharmed.
    print(json.dumps([each.to_dict() for each in found], indent=2) if as_json else "\n".join(map(str, found)))
    if preview:
        write_picture(preview, draw_answers(checkpoint.processor, found, codec))


@commands.command()
def evaluate(
    rows: Rows,
    out: Annotated[Path, Option("--output", "-o", help="A folder. A run that was cut off goes on in it.")],
    model: Model = None,
    max_new_tokens: MaxNewTokens = None,
    batch_size: BatchSize = 4,
    group_by: Annotated[str | None, Option(metavar="COLUMN", help="Also score each value of this column.")] = None,
    score_blanks: Annotated[
        bool, Option("--score-blanks", help="A blank answer cell means that the right answer is to say nothing.")
    ] = False,
    columns: Columns = None,
    system: System = None,
    split: Split = None,
    image_root: ImageRoot = None,
    password: Password = None,
    allowed_hosts: AllowedHosts = None,
    device: DeviceName = None,
    dtype: DTypeName = None,
    reuse_old_answers: Annotated[
        bool,
        Option("--reuse-old-answers", help="Count the answers of version 2.0.0, though their pages cannot be checked."),
    ] = False,
) -> None:
    """Answer a table of questions, score the answers, and write a submission for the DocVQA challenge."""
    from ..jobs.checkpoints import Checkpoint
    from ..jobs.evaluation import Evaluation
    from ..jobs.rows import RowReading
    from ..jobs.worker import Worker
    from ..tables.readers import read_table
    from .arguments import parse_columns

    column_map = parse_columns(columns or ())
    table = read_table(rows, split, column_map)
    checkpoint = Checkpoint(model)
    folder = image_root or table.folder
    reading = RowReading(checkpoint.processor, folder, column_map, system, allowed_hosts or (), password)
    worker = Worker(checkpoint, *checkpoint.placement(device, dtype), max_new_tokens, batch_size, password)
    evaluation = Evaluation(table, reading, worker, out, group_by, score_blanks, reuse_old_answers)
    print(*evaluation.run(), sep="\n")


@commands.command()
def extract(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images and PDFs, as files, folders or patterns.")],
    out: Annotated[Path, Option("--output", "-o", help="A .csv, .xlsx or .jsonl file.")],
    fields: Annotated[
        list[str] | None,
        Option("--field", metavar="NAME=QUESTION", help="Repeat it for several. Default: the model's own structure."),
    ] = None,
    min_confidence: MinConfidence = 0.0,
    model: Model = None,
    pages: Pages = None,
    max_new_tokens: MaxNewTokens = None,
    batch_size: BatchSize = 4,
    password: Password = None,
    device: DeviceName = None,
    dtype: DTypeName = None,
) -> None:
    """Write a table with a row for each document and a column for each field. A rerun asks only about what is new."""
    from ..jobs.checkpoints import Checkpoint
    from ..jobs.extraction import Extraction, parse_fields
    from ..jobs.worker import Worker
    from .arguments import parse_pages

    questions = parse_fields(fields or ())
    numbers = list(islice(parse_pages(pages), MAX_FILE_PAGES + 1)) if pages else None
    checkpoint = Checkpoint(model)
    worker = Worker(checkpoint, *checkpoint.placement(device, dtype), max_new_tokens, batch_size, password)
    print(*Extraction(paths, questions, worker, out, min_confidence, numbers).run(), sep="\n")
