"""The command line. Each command imports what it needs, so that `--help` answers without loading torch."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ...base.errors import counted, one_line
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
    ProcessorRepo,
    Revision,
    Rows,
    Saved,
    Split,
    System,
    TokenizerSource,
    Variant,
)

app = typer.Typer(
    help="Ask and score DIVE-Doc models, encode pages for them, and build, check and publish their processor.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Their display of local variables could show a token.
)


@app.callback()
def choose_progress_bars(context: typer.Context) -> None:
    if context.invoked_subcommand not in ("ask", "evaluate"):  # The others fetch only small files.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@app.command()
def ask(
    files: Files,
    questions: Annotated[list[str], Option("--question", "-q", help="Repeat it for several.")],
    model: Model = None,
    pages: Pages = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON array.")] = False,
    preview: Annotated[Path | None, Option(help="Draw the pages that answer, with the answers' regions.")] = None,
    codec: Codec = None,
    max_new_tokens: MaxNewTokens = 100,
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


@app.command()
def evaluate(
    rows: Rows,
    out: Annotated[Path, Option("--output", "-o", help="A folder. A run that was cut off goes on in it.")],
    model: Model = None,
    max_new_tokens: MaxNewTokens = 100,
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


@app.command()
def encode(
    files: Files,
    questions: Annotated[list[str] | None, Option("--question", "-q", help="Repeat it for several rows.")] = None,
    answers: Annotated[list[str] | None, Option("--answer", "-a", help="One for each question.")] = None,
    repo: ProcessorRepo = None,
    revision: Revision = None,
    pages: Pages = None,
    password: Password = None,
    allowed_hosts: AllowedHosts = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the tensors as safetensors.")] = None,
    preview: Annotated[Path | None, Option(help="Draw what the model will see, with the answers' regions.")] = None,
    codec: Codec = None,
) -> None:
    """Encode pages and questions. One question gets all the files; several get one file each, or share a single one."""
    from .arguments import PageFiles
    from .encode import encode_files

    page_files = PageFiles(files, pages, password, allowed_hosts or ())
    print(
        *encode_files(
            page_files, questions, answers, repo=repo, revision=revision, output=output, preview=preview, codec=codec
        ),
        sep="\n",
    )


@app.command()
def build(out: Path, variant: Variant = None, tokenizer: TokenizerSource = None, saved: Saved = None) -> None:
    """Write a self-contained Hub repo into the folder OUT."""
    from ..release.build import build_release

    lock = build_release(out, variant, tokenizer, saved)
    print(f"built {lock.variant} in {out}: {len(lock.files)} files, vocabulary {lock.pins['tokenizer']}")


@app.command()
def record(
    rows: Rows,
    out: Annotated[Path, Option("--output", "-o", metavar="CASES.json")],
    repo: ProcessorRepo = None,
    revision: Revision = None,
    columns: Columns = None,
    system: System = None,
    split: Split = None,
    image_root: ImageRoot = None,
    allowed_hosts: AllowedHosts = None,
) -> None:
    """Store digests of your own rows at each stage, for `verify --cases`."""
    from ..jobs.questions import RowReading
    from ..tables.readers import read_table
    from .arguments import parse_columns
    from .processors import package_processor, parse_repo, remote_processor
    from .record import record_cases

    column_map, source = parse_columns(columns or ()), parse_repo(repo, revision)
    table = read_table(rows, split, column_map)
    reading = RowReading(package_processor(source), image_root or table.folder, column_map, system, allowed_hosts or ())
    count = record_cases(table, reading, remote_processor(source) or reading.processor, source, out)
    print(f"recorded {counted(count, 'row')} in {out}")


@app.command()
def verify(
    source: Annotated[
        str | None, Argument(metavar="[REPO_OR_DIR]", help="Default: this folder, or what --cases was recorded with.")
    ] = None,
    revision: Revision = None,
    upstream: Annotated[bool, Option("--upstream", help="Also compare with the pinned commits.")] = False,
    cases: Annotated[Path | None, Option(help="Also check the rows that `record` stored.")] = None,
) -> None:
    """Check a release's hashes, then that this installation reproduces its fingerprints."""
    from ..release.verify import verify_cases, verify_release

    if source is None and cases:
        print(verify_cases(cases, revision, upstream=upstream))
    else:
        print(verify_release(source or ".", revision, upstream=upstream, cases=cases))


@app.command()
def diff(a: str, b: str) -> None:
    """Say what differs between two releases, each a folder or REPO@REVISION. Runs none of their code."""
    from ..release.diff import diff_releases

    print(*diff_releases(a, b), sep="\n")


@app.command()
def push(
    repo: str,
    version: Annotated[str, Option(metavar="X.Y.Z", help="Becomes the tag vX.Y.Z.")],
    variant: Variant = None,
    tokenizer: TokenizerSource = None,
    saved: Saved = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and change nothing.")] = False,
    public: Annotated[bool, Option("--public", help="Make a new repo public.")] = False,
    replace: Annotated[bool, Option("--replace", help="Replace another processor's files in the repo.")] = False,
) -> None:
    """Build, verify, commit and tag a release on the Hub, then verify it from there."""
    from ..release.push import push_release

    for line in push_release(
        repo, version, variant, tokenizer, dry_run=dry_run, public=public, replace=replace, saved=saved
    ):
        print(line, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is ours. Searching torch's objects for cycles, at import and exit, takes 2 s.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="divedoc")
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"divedoc: {one_line(error)}")
