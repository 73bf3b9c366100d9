"""Work through a table of questions with Ray Data, on this machine or on a cluster.

By default OUT/shards gets the encoded rows as compact Parquet files, and OUT/bad_rows.jsonl every other row with its
cause. With --model, the rows are answered instead, and OUT is as `divedoc evaluate` writes it. With --extract too,
ROWS is a folder or a pattern of documents, and OUT is the table that `divedoc extract` writes.
"""

import json
import pickle
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import ray
import typer
from transformers import AutoProcessor

from divedoc.tools.jobs.checkpoints import Checkpoint
from divedoc.tools.jobs.evaluation import Evaluation
from divedoc.tools.jobs.extraction import Extraction, parse_fields
from divedoc.tools.jobs.journal import json_lines
from divedoc.tools.jobs.rows import RowReading
from divedoc.tools.jobs.worker import Outcomes, PageTask, Worker
from divedoc.tools.tables.readers import Table, read_table

SCHEMA = pa.schema(
    {
        "line": pa.int64(),
        "row": pa.string(),  # its own text, or else its cells as JSON
        "error": pa.string(),
        "input_ids": pa.list_(pa.int32()),
        "token_type_ids": pa.list_(pa.int8()),
        "labels": pa.list_(pa.int32()),
        "pixel_shape": pa.list_(pa.int32()),
        "pixel_values": pa.large_binary(),  # uint8: processor.image_processor.finish makes the model's floats of it
    }
)


class Encode:
    def __init__(self, collate: Any) -> None:
        self.collate = collate

    def __call__(self, lines: pa.Table) -> Iterator[pa.Table]:
        for line in lines.to_pylist():
            cells = pickle.loads(line.pop("cells"))
            try:
                result = {} if line["error"] else self.encode(cells)
            except (FileNotFoundError, TypeError, ValueError) as error:
                result = {"error": str(error).removeprefix("row 0").lstrip(": ")}
            yield pa.Table.from_pylist([line | result], SCHEMA)

    def encode(self, row: Any) -> dict[str, Any]:
        batch = self.collate([row])
        if "pixel_values" not in batch:
            raise ValueError("has no page; name one in an image column")
        pixels = batch["pixel_values"].numpy()
        tokens = {name: batch[name][0].numpy() for name in ("input_ids", "token_type_ids", "labels") if name in batch}
        return tokens | {"pixel_shape": pixels.shape, "pixel_values": pixels.tobytes()}


class Answer:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def __call__(self, tasks: pa.Table) -> Iterator[pa.Table]:
        for outcomes in self.worker(map(pickle.loads, tasks["task"].to_pylist())):
            yield pa.table({"outcomes": [json.dumps(outcomes)]})


def on_workers(items: list[dict[str, Any]], job: type, argument: object, workers: int, gpus: float = 0) -> Any:
    """Ray joins the cluster in RAY_ADDRESS, or starts one here, and shows the progress."""
    return ray.data.from_items(items).map_batches(
        job,
        fn_constructor_args=[argument],
        batch_format="pyarrow",
        batch_size=8,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_gpus=gpus,
    )


def spread(worker: Worker, tasks: Sequence[PageTask], *, workers: int, gpus: float) -> Iterator[Outcomes]:
    items = [{"task": pickle.dumps(task)} for task in tasks]
    return (json.loads(row["outcomes"]) for row in on_workers(items, Answer, worker, workers, gpus).iter_rows())


def make_worker(model: str, max_new_tokens: int | None, gpus: float) -> Worker:
    checkpoint = Checkpoint(str(Path(model).resolve()) if Path(model).is_dir() else model)
    if not gpus:
        return Worker(checkpoint, *checkpoint.placement("cpu"), max_new_tokens)
    # This machine may have no GPU, so one that has chooses the number type.
    device, dtype = ray.get(ray.remote(num_gpus=gpus)(lambda: checkpoint.placement("cuda")).remote())
    return Worker(checkpoint, device, dtype, max_new_tokens)


def write_shards(table: Table, collate: Any, out: Path, workers: int) -> list[str]:
    def spelled(value: object) -> str | None:
        return None if isinstance(value, bytes) else str(value)

    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty, and new shards would mix with what is there")
    lines = [
        {
            "line": row.line,
            "row": row.text or json.dumps(row.cells, ensure_ascii=False, default=spelled),
            "error": row.error or "",
            "cells": pickle.dumps(row.cells),
        }
        for row in table.rows
    ]
    encoded = on_workers(lines, Encode, collate, workers).materialize()
    bad = encoded.filter(lambda row: bool(row["error"])).select_columns(["line", "row", "error"]).take_all()
    good = encoded.filter(lambda row: not row["error"]).drop_columns(["error"])
    good.write_parquet(str(out / "shards"), compression="zstd")
    (out / "bad_rows.jsonl").write_bytes(json_lines(sorted(bad, key=lambda row: row["line"])))
    return [
        f"{len(lines) - len(bad)} rows encoded into {out / 'shards'}; {len(bad)} listed in {out / 'bad_rows.jsonl'}"
    ]


def main(
    rows: Annotated[str, typer.Argument(help="Any table that `divedoc evaluate` reads, or documents to --extract.")],
    out: Annotated[Path, typer.Argument(help="A folder or a table, where all of a cluster's nodes find it.")],
    repo: Annotated[str | None, typer.Option(help="The processor's release or folder. Default: the checkout.")] = None,
    model: Annotated[str | None, typer.Option(help="Answer the rows with this model and its processor.")] = None,
    image_root: Annotated[Path | None, typer.Option(help="Where the pages are. Default: beside the table.")] = None,
    train: Annotated[bool, typer.Option(help="Encode the answers too, as labels.")] = False,
    extract: Annotated[bool, typer.Option(help="Extract fields from documents, with --model.")] = False,
    field: Annotated[list[str] | None, typer.Option(metavar="NAME=QUESTION", help="With --extract.")] = None,
    max_new_tokens: int | None = None,
    workers: int = 2,
    gpus: Annotated[float, typer.Option(help="For each worker, with --model.")] = 0,
) -> None:
    if model and (repo or train):
        raise typer.BadParameter("--repo and --train are for shards, and --model is for answers; pick one")
    if (extract and (image_root or not model)) or (field and not extract):
        raise typer.BadParameter("--field needs --extract, which needs --model and takes no --image-root")
    on_ray = partial(spread, workers=workers, gpus=gpus)
    try:
        if model and extract:
            worker = make_worker(model, max_new_tokens, gpus)
            report = Extraction([rows], parse_fields(field or ()), worker, out).run(on_ray)
        else:
            table, out = read_table(rows), out.resolve()
            root = (image_root or table.folder).resolve()
            if model:
                worker = make_worker(model, max_new_tokens, gpus)
                report = Evaluation(table, RowReading(worker.checkpoint.processor, root), worker, out).run(on_ray)
            else:  # These workers need no divedoc: remote code travels in its pickle.
                processor = AutoProcessor.from_pretrained(repo or Path(__file__).parents[1], trust_remote_code=True)
                collate = processor.collator(root, mode="train" if train else "predict", dtype="uint8")
                report = write_shards(table, collate, out, workers)
    except (OSError, ValueError) as error:
        raise typer.BadParameter(str(error)) from None
    print(*report, sep="\n")


if __name__ == "__main__":
    typer.run(main)
