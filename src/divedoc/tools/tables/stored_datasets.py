"""Parquet files and Hub datasets, through `datasets`. Their pages stay on disk until they are needed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ...base.errors import BadValue, one_line
from ...hub.repo import hub_step
from .grids import TableRow

Dataset: TypeAlias = Any  # of `datasets`, which is optional


class DatasetRows(Sequence[TableRow]):
    def __init__(self, dataset: Dataset) -> None:
        self.table = dataset.with_format("arrow")  # undecoded, since decoding keeps only a TIFF's first page

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        return TableRow(index + 1, self.table[range(len(self))[index]].to_pylist()[0])


def parquet_dataset(path: Path) -> Dataset:
    datasets = _library()
    try:
        return datasets.Dataset.from_parquet(str(path))
    except Exception as error:
        raise BadValue(f"is not readable as Parquet ({one_line(error.__cause__ or error)}); export it again") from None


def hub_dataset(source: str, split: str | None) -> Dataset:
    """`source` is OWNER/NAME or OWNER/NAME:CONFIG."""
    datasets, (repo, _, config) = _library(), source.partition(":")
    with hub_step(f"read the dataset {source}", "check its name, or the path if it is a file", repo=f"datasets/{repo}"):
        splits = [split] if split else datasets.get_dataset_split_names(repo, config or None)
        if len(splits) == 1:
            return datasets.load_dataset(repo, config or None, split=splits[0])
    raise ValueError(f"{source} has the splits {', '.join(splits)}; pick one with --split")


def _library() -> ModuleType:
    try:
        import datasets
    except ImportError:
        raise ValueError("Parquet files and Hub datasets need the datasets library: pip install datasets") from None
    return datasets
