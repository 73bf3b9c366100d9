"""The command line. Each command imports what it needs, so that `--help` answers without loading torch."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import one_line

app = typer.Typer(
    help="Encode pages for DIVE-Doc, and build, check and publish releases of its processor.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Their display of local variables could show a token.
)

Variant = Annotated[str, Option(help="frd (2048x2048), ard-hres (2560x1920) or ard-lres (1536x1536).")]
AllowedHosts = Annotated[
    list[str] | None, Option("--allow-host", metavar="HOST", help="Fetch from this host though it is not public.")
]
Tokenizer = Annotated[
    str | None,
    Option(
        metavar="REPO@COMMIT|DIR|embedded", help="Where the vocabulary comes from. Default: PaliGemma's pinned commit."
    ),
]


@app.command()
def encode(
    files: Annotated[list[str], Argument(metavar="PAGE...", help="Images, PDFs or URLs.")],
    questions: Annotated[list[str] | None, Option("--question", "-q", help="Repeat it for several rows.")] = None,
    answers: Annotated[list[str] | None, Option("--answer", "-a", help="One for each question.")] = None,
    repo: Annotated[str | None, Option(help="A release or saved folder, whose code is run. Default: embedded.")] = None,
    revision: Annotated[str | None, Option(help="A tag or commit of --repo.")] = None,
    pages: Annotated[str | None, Option(help="Pages of each file, counted from 0, such as 0,2-4.")] = None,
    password: Annotated[str | None, Option(envvar="DIVEDOC_PDF_PASSWORD", help="Of a protected PDF.")] = None,
    allowed_hosts: AllowedHosts = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the tensors as safetensors.")] = None,
    preview: Annotated[Path | None, Option(help="Draw what the model will see, with the answers' regions.")] = None,
) -> None:
    """Encode pages and questions. One question gets all the files; several get one file each, or share a single one."""
    from .encode import encode_files

    report = encode_files(
        files,
        questions,
        answers,
        repo=repo,
        revision=revision,
        pages=pages,
        password=password,
        allowed_hosts=allowed_hosts or (),
        output=output,
        preview=preview,
    )
    print(*report, sep="\n")


@app.command()
def build(out: Path, variant: Variant = "frd", tokenizer: Tokenizer = None) -> None:
    """Write a self-contained Hub repo into the folder OUT."""
    from ..release.build import build_release

    lock = build_release(out, variant, tokenizer)
    print(f"built {variant} in {out}: {len(lock.files)} files, vocabulary {lock.pins['tokenizer']}")


@app.command()
def verify(
    source: Annotated[str, Argument(metavar="[REPO_OR_DIR]")] = ".",
    revision: Annotated[str | None, Option(help="A tag or commit.")] = None,
    upstream: Annotated[bool, Option("--upstream", help="Also compare with the pinned commits.")] = False,
) -> None:
    """Check a release's hashes, then that this installation reproduces its fingerprints."""
    from ..release.verify import verify_release

    print(verify_release(source, revision, upstream=upstream))


@app.command()
def diff(a: str, b: str) -> None:
    """Say what differs between two releases, each a folder or REPO@REVISION. Runs none of their code."""
    from ..release.diff import diff_releases

    print(*diff_releases(a, b), sep="\n")


@app.command()
def push(
    repo: str,
    version: Annotated[str, Option(metavar="X.Y.Z", help="Becomes the tag vX.Y.Z.")],
    variant: Variant = "frd",
    tokenizer: Tokenizer = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and change nothing.")] = False,
    public: Annotated[bool, Option("--public", help="Make a new repo public.")] = False,
    replace: Annotated[bool, Option("--replace", help="Replace another processor's files in the repo.")] = False,
) -> None:
    """Build, verify, commit and tag a release on the Hub, then verify it from there."""
    from ..release.push import push_release

    for line in push_release(repo, version, variant, tokenizer, dry_run=dry_run, public=public, replace=replace):
        print(line, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(arguments, prog_name="divedoc")
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"divedoc: {one_line(error)}")
