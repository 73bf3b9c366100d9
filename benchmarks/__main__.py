"""Run the benchmarks and print their tables as Markdown."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from divedoc.hub.cases import library_versions

from .calls import has_avx2, headline, headline_with_avx2
from .features import features
from .gpu import gpu
from .harness import Bench
from .model import model
from .own_time import own_time
from .processes import has_proc, memory, start_up
from .release import release
from .server import server
from .sources import sources
from .tasks import tasks

PARTS = "calls, avx2, sources, start-up, features, tasks, server, own-time, memory, release, model, gpu"


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {PARTS}. Default: all.")] = None,
    data: Annotated[
        Path | None, typer.Option(envvar="DIVEDOC_TEST_DATA", help="Real pages. Default: drawn ones.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw the time of each page into this file.")] = None,
    threads: int = 2,
) -> None:
    runners: dict[str, Callable[[Bench], str]] = {"calls": partial(headline, chart=chart)}
    runners |= {"avx2": headline_with_avx2} if has_avx2() else {}
    runners |= {
        "sources": sources,
        "start-up": start_up,
        "features": features,
        "tasks": tasks,
        "server": server,
        "own-time": own_time,
    }
    runners |= {"memory": memory, "release": release, "model": model} if has_proc() else {}
    runners |= {"gpu": gpu} if torch.cuda.is_available() else {}
    if unknown := set(parts or ()) - runners.keys():
        raise typer.BadParameter(f"{', '.join(unknown)} cannot run here; choose from {', '.join(runners)}")
    torch.set_num_threads(threads)
    print(f"{library_versions()}; {threads} threads")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench.prepare(data, Path(scratch))
        for part in parts or runners:
            print(f"\n## {part}\n\n{runners[part](bench)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
