"""The command line. Each command imports what it needs, so that `--help` answers without loading torch."""

import gc
import io
import os
import sys
from collections.abc import Sequence

import typer

from ...base.errors import one_line
from ..jobs.wording import in_command_words
from .answer_commands import commands as answer_commands
from .release_commands import commands as release_commands
from .serve_command import commands as serve_command

app = typer.Typer(
    help="Ask DIVE-Doc models, extract tables with them, score and serve them, and check and publish their processor.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Their display of local variables could show a token.
)
app.add_typer(answer_commands)
app.add_typer(serve_command)
app.add_typer(release_commands)


@app.callback()
def choose_progress_bars(context: typer.Context) -> None:
    if context.invoked_subcommand not in ("ask", "evaluate", "extract", "serve"):
        # The other commands fetch only small files, whose download bars would be noise.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # This runs as its own process. Collecting garbage less often speeds up the import of torch.
        gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it has a code page that lacks most letters.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name="divedoc")
    except (MemoryError, OSError, TypeError, ValueError) as error:
        sys.exit(f"divedoc: {in_command_words(one_line(error))}")
