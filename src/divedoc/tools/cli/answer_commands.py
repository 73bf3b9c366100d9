"""The commands that put questions to a model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ...base.files import json_bytes
from .parameters import (
    AllowedHosts,
    Codec,
    Columns,
    DeviceName,
    DTypeName,
    Files,
    ImageRoot,
    MaxNewTokens,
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
    preview: Annotated[Path | None, Option(help="Draw the pages that answer, with the answers' regions.")] = None,
    codec: Codec = None,
    max_new_tokens: MaxNewTokens = None,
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
    found = ask_files(page_files, questions, checkpoint, max_new_tokens=max_new_tokens, device=device, dtype=dtype)
    print(json_bytes([each.to_dict() for each in found]).decode().strip() if as_json else "\n".join(map(str, found)))
    if preview:
        write_picture(preview, draw_answers(checkpoint.processor, found, codec))


@commands.command()
def evaluate(
    rows: Rows,
    out: Annotated[Path, Option("--output", "-o", help="A folder. A run that was cut off goes on in it.")],
    model: Model = None,
    max_new_tokens: MaxNewTokens = None,
    batch_size: Annotated[int, Option(min=1, help="How many answers are generated at once.")] = 4,
    columns: Columns = None,
    system: System = None,
    split: Split = None,
    image_root: ImageRoot = None,
    allowed_hosts: AllowedHosts = None,
    device: DeviceName = None,
    dtype: DTypeName = None,
) -> None:
    """Answer a table of questions, print the ANLS, and write a submission for the DocVQA challenge."""
    from ..jobs.checkpoints import Checkpoint
    from ..jobs.questions import RowReading
    from ..jobs.run import EvaluationWorker, evaluate_table
    from ..tables.readers import read_table
    from .arguments import parse_columns

    column_map = parse_columns(columns or ())
    table, checkpoint = read_table(rows, split, column_map), Checkpoint(model)
    reading = RowReading(checkpoint.processor, image_root or table.folder, column_map, system, allowed_hosts or ())
    print(
        *evaluate_table(table, EvaluationWorker(checkpoint, reading, max_new_tokens, batch_size, device, dtype), out),
        sep="\n",
    )
