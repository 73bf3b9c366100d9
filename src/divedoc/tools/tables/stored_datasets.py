"""Parquet files and Hub datasets, through `datasets`. Their pages stay on disk until they are needed."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ...base.errors import BadValue, one_line
from ...base.files import json_bytes, sha256
from ...hub.repo import hub_step
from .grids import TableRow

type Dataset = Any  # of `datasets`, which is optional


class DatasetRows(Sequence[TableRow]):
    def __init__(self, dataset: Dataset) -> None:
        self.table = dataset.with_format("arrow")  # undecoded, since decoding keeps only a TIFF's first page

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]  # This raises the IndexError that ends an iteration.
        return TableRow(position + 1, self.table[position].to_pylist()[0])


def parquet_dataset(path: Path) -> Dataset:
    datasets = _import_datasets()
    try:
        return datasets.Dataset.from_parquet(str(path))
    except Exception as error:
        raise BadValue(f"is not readable as Parquet ({one_line(error.__cause__ or error)}); export it again") from None


def hub_dataset(source: str, split: str | None) -> Dataset:
    """`source` is OWNER/NAME or OWNER/NAME:CONFIG."""
    datasets = _import_datasets()
    repo, _, config = source.partition(":")
    with hub_step(f"read the dataset {source}", "check its name, or the path if it is a file", repo=f"datasets/{repo}"):
        if split:
            return _only_split(repo, config or None, split)
        splits = datasets.get_dataset_split_names(repo, config or None)
        if len(splits) == 1:
            return datasets.load_dataset(repo, config or None, split=splits[0])
    raise ValueError(f"{source} has the splits {', '.join(splits)}; pick one with --split")


def _only_split(repo: str, config: str | None, split: str) -> Dataset:
    """`load_dataset(split=...)` downloads every split first. `split` may be an expression such as a[:10]+b."""
    datasets = _import_datasets()
    names = {re.split(r"[\[(]", part)[0].strip() for part in split.split("+")}
    # In the usual cache, other programs would take these splits for the whole dataset.
    cache = Path(datasets.config.HF_DATASETS_CACHE, "divedoc", sha256(json_bytes([repo, config, sorted(names)]))[:16])
    if not any(cache.rglob("dataset_info.json")):
        whole = datasets.load_dataset_builder(repo, config)
        if Path(whole.cache_dir).exists() or "all" in names:
            whole.download_and_prepare()
            return whole.as_dataset(split)
    builder = datasets.load_dataset_builder(repo, config, cache_dir=str(cache))
    if not Path(builder.cache_dir).exists():
        files = builder.config.data_files
        if not names <= set(map(str, files)):
            raise ValueError(f"--split {split} is not among its splits: {', '.join(map(str, files))}")
        for name in [name for name in files if str(name) not in names]:
            del files[name]
        builder.info.splits = None  # Those that the dataset's card lists would be expected.
        builder.download_and_prepare()
    return builder.as_dataset(split)


def _import_datasets() -> ModuleType:
    try:
        import datasets
    except ImportError:
        raise ValueError("Parquet files and Hub datasets need the datasets library: pip install datasets") from None
    return datasets
