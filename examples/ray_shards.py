"""Encode a JSON Lines manifest into compact Parquet shards with Ray Data, on this machine or on a cluster.

A line is a row as the collator takes it, such as {"image": "scans/1.png", "question": "Who signed?"}.
OUT/shards holds the encoded rows, and OUT/bad_rows.jsonl lists every other line with its cause.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import ray
import typer
from transformers import AutoProcessor

SCHEMA = pa.schema(
    {
        "line": pa.int64(),
        "row": pa.string(),  # the manifest's own text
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
            try:
                result = self.encode(json.loads(line["row"]))
            except json.JSONDecodeError as error:
                result = {"error": f"is not valid JSON ({error.msg} at column {error.colno}); write one object a line"}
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


def read_manifest(manifest: Path) -> list[dict[str, Any]]:
    try:
        texts = manifest.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise typer.BadParameter(f"{manifest} cannot be read ({error}); save it as UTF-8") from None
    lines = [{"line": number, "row": text} for number, text in enumerate(texts, 1) if text.strip()]
    if not lines:
        raise typer.BadParameter(f"{manifest} has no rows")
    return lines


def main(
    manifest: Path,
    out: Annotated[Path, typer.Argument(help="A new folder; on a cluster, one that all nodes share.")],
    repo: Annotated[str, typer.Option(help="The processor's release or folder.")] = str(Path(__file__).parents[1]),
    image_root: Annotated[Path | None, typer.Option(help="Where the pages are. Default: beside the manifest.")] = None,
    train: Annotated[bool, typer.Option(help="Encode the answers too, as labels.")] = False,
    workers: int = 2,
) -> None:
    out = out.resolve()
    if out.exists() and any(out.iterdir()):
        raise typer.BadParameter(f"{out} is not empty, and new shards would mix with what is there")
    lines = read_manifest(manifest)
    processor = AutoProcessor.from_pretrained(repo, trust_remote_code=True)
    collate = processor.collator(image_root or manifest.parent, mode="train" if train else "predict", dtype="uint8")

    # Ray joins the cluster in RAY_ADDRESS, or starts one here, and shows the progress. Workers need no divedoc.
    encoded = ray.data.from_items(lines).map_batches(
        Encode,
        fn_constructor_args=[collate],
        batch_format="pyarrow",
        batch_size=8,
        compute=ray.data.ActorPoolStrategy(size=workers),
    )
    encoded = encoded.materialize()
    bad = encoded.filter(lambda row: row["error"] is not None).select_columns(["line", "row", "error"]).take_all()
    encoded.filter(lambda row: row["error"] is None).drop_columns(["error"]).write_parquet(
        str(out / "shards"), compression="zstd"
    )
    report = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in sorted(bad, key=lambda row: row["line"]))
    (out / "bad_rows.jsonl").write_text(report, encoding="utf-8")
    print(f"{len(lines) - len(bad)} rows encoded into {out / 'shards'}; {len(bad)} listed in {out / 'bad_rows.jsonl'}")


if __name__ == "__main__":
    typer.run(main)
