"""The command that serves a model over HTTP."""

import typer

commands = typer.Typer()
