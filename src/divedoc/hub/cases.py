"""Digests of a user's own rows at each stage, and the check that they still hold.

Only the processor's public methods are called, so that any release can be checked. Importing this loads no torch.
"""

import hashlib
import platform
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..base.errors import counted, one_line
from ..base.files import file_digest, json_bytes, sha256
from .repo import read_json

CASES_FORMAT = 1
STAGES = {"bytes": "the file's bytes", "decoded": "decoding", "pixels": "pixels", "tokens": "tokens"}
LIBRARIES = ("transformers", "tokenizers", "pillow", "numpy", "torch", "numba")
DECODERS = ("pypdfium2", "pillow-heif", "kornia-rs")

Case = dict[str, Any]  # "id", "files" as {"path", "pages"}, "messages" and "digests"


def library_versions(*more: str) -> str:
    """What a report of drift must name."""
    versions = [f"Python {platform.python_version()}"]
    for name in *LIBRARIES, *more:
        try:
            versions.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            versions.append(f"{name} absent")
    return ", ".join(versions)


class Digester:
    """Computes a case's digests. A file that several cases use is read once."""

    def __init__(self, processor: Any, folder: Path) -> None:
        self.processor, self.folder = processor, folder
        self._bytes, self._pages = cache(file_digest), cache(self._page_digests)

    def stages(self, case: Case) -> Iterator[tuple[str, Any]]:
        """In order, each computed only when it is asked for. The first three have a digest for each file."""
        files = [(file["path"], tuple(file["pages"])) for file in case["files"]]
        yield "bytes", [self._bytes(self.folder / path) for path, _ in files]
        yield "decoded", [self._pages(*file, "decoded") for file in files]
        yield "pixels", [self._pages(*file, "pixels") for file in files]
        yield "tokens", self._tokens(case["messages"], sum(len(pages) for _, pages in files))

    def _page_digests(self, path: str, numbers: tuple[int, ...], stage: str) -> str:
        digest, document = hashlib.sha256(), self.processor.load_pages(self.folder / path, numbers)
        for index in range(len(document)):
            if stage == "decoded":
                values = np.asarray(document[index])
            else:
                page = document[index : index + 1]
                values = self.processor.image_processor(page, random_padding=False)["pixel_values"][0]
            digest.update(repr(values.shape).encode())
            digest.update(values.data)
        return digest.hexdigest()

    def _tokens(self, messages: Sequence[Mapping[str, Any]], pages: int) -> str:
        has_answer = any(message["role"] == "assistant" and message.get("loss", True) for message in messages)
        mode = "train" if has_answer else "predict"
        collate = self.processor.collator(mode=mode, size=8, do_resize=True, do_thumbnail=True, random_padding=False)
        batch = collate([{"images": [Image.new("L", (8, 8))] * pages, "messages": messages}])
        tokens = {name: batch[name].tolist() for name in sorted(batch) if name != "pixel_values"}
        return sha256(json_bytes(tokens, one_line=True))


def read_cases(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; make it with `divedoc record`")
    recorded = read_json(path)
    if isinstance(version := recorded.get("format_version"), int) and version > CASES_FORMAT:
        raise ValueError(f"{path} was recorded by a newer divedoc; upgrade")
    cases = recorded.get("cases")
    is_whole = isinstance(cases, list) and all(
        isinstance(case, dict) and {"id", "files", "messages", "digests"} <= case.keys() for case in cases
    )
    if version != CASES_FORMAT or not cases or not is_whole:
        raise ValueError(f"{path} holds no cases, or damaged ones; make it with `divedoc record`")
    return recorded


def check_cases(processor: Any, path: Path) -> None:
    recorded, digester = read_cases(path), Digester(processor, path.absolute().parent)
    if moved := [change for case in recorded["cases"] if (change := _first_change(case, digester))]:
        raise ValueError(
            f"{len(moved)} of {counted(len(recorded['cases']), 'row')} in {path.name} moved: {'; '.join(moved)}. "
            f"Recorded on {recorded.get('libraries')}; now on {library_versions(*DECODERS)}. "
            "If the change is meant, run `divedoc record` again"
        )


def _first_change(case: Case, digester: Digester) -> str | None:
    paths, stages = [file["path"] for file in case["files"]], digester.stages(case)
    for stage, description in STAGES.items():
        expected, failure = case["digests"].get(stage), ""
        try:
            actual = next(stages)[1]
        except (OSError, TypeError, ValueError) as error:
            actual, failure = None, f", which failed ({one_line(error)})"
        if actual != expected:
            if isinstance(actual, list) and isinstance(expected, list):
                paths = [path for path, now, then in zip(paths, actual, expected, strict=False) if now != then]
            return f"row {case['id']} ({', '.join(paths)}), first in {description}{failure}"
    return None
