"""The commands that inspect, build, check and publish a processor."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ...base.errors import counted
from .parameters import (
    AllowedHosts,
    Codec,
    Columns,
    Files,
    ImageRoot,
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

WithModel = Annotated[bool, Option("--with-model", help="Also release the weights, configs and code in --from.")]

commands = typer.Typer()


@commands.command()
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


@commands.command()
def build(
    out: Path,
    variant: Variant = None,
    tokenizer: TokenizerSource = None,
    saved: Saved = None,
    with_model: WithModel = False,
) -> None:
    """Write a self-contained Hub repo into the folder OUT."""
    from ..release.build import write_release
    from ..release.source import Source

    source = Source.choose(variant, tokenizer, saved, with_model=with_model)
    lock = write_release(out, source)
    model = f" and a model in {len(lock.model)} more" if lock.model else ""
    summary = f"built {lock.variant} in {out}: {len(lock.files)} files{model}, vocabulary {lock.pins['tokenizer']}"
    print(summary, *source.left_out(lock), sep="\n")


@commands.command()
def record(
    rows: Rows,
    out: Annotated[Path, Option("--output", "-o", metavar="CASES.json")],
    repo: Annotated[str | None, Option(help="A release or saved folder. Default: embedded.")] = None,
    revision: Revision = None,
    columns: Columns = None,
    system: System = None,
    split: Split = None,
    image_root: ImageRoot = None,
    allowed_hosts: AllowedHosts = None,
) -> None:
    """Store digests of your own rows at each stage, for `verify --cases`."""
    from ..jobs.rows import RowReading
    from ..tables.readers import read_table
    from .arguments import parse_columns
    from .processors import package_processor, parse_repo
    from .record import record_cases

    column_map, source = parse_columns(columns or ()), parse_repo(repo, revision)
    table = read_table(rows, split, column_map)
    reading = RowReading(package_processor(source), image_root or table.folder, column_map, system, allowed_hosts or ())
    count = record_cases(table, reading, source, out)
    print(f"recorded {counted(count, 'row')} in {out}")


@commands.command()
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


@commands.command()
def diff(a: str, b: str) -> None:
    """Say what differs between two releases, each a folder or REPO@REVISION. Runs none of their code."""
    from ..release.diff import diff_releases

    print(*diff_releases(a, b), sep="\n")


@commands.command()
def push(
    repo: str,
    version: Annotated[str, Option(metavar="X.Y.Z", help="Becomes the tag vX.Y.Z.")],
    variant: Variant = None,
    tokenizer: TokenizerSource = None,
    saved: Saved = None,
    with_model: WithModel = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and change nothing.")] = False,
    public: Annotated[bool, Option("--public", help="Make a new repo public.")] = False,
    replace: Annotated[bool, Option("--replace", help="Replace files that no release put there.")] = False,
) -> None:
    """Build, verify, commit and tag a release on the Hub, then verify it from there."""
    from ..release.push import push_release

    for line in push_release(
        repo,
        version,
        variant,
        tokenizer,
        dry_run=dry_run,
        public=public,
        replace=replace,
        saved=saved,
        with_model=with_model,
    ):
        print(line, flush=True)
