"""The `record` command: a table's rows as cases, which `verify --cases` checks."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from ...base.files import json_bytes, make_folder, sha256
from ...hub.cases import CASES_FORMAT, DECODERS, Digester, library_versions
from ...hub.repo import Repo, read_json
from ...pages.documents import Document, open_document
from ...sources.source_file import File
from ...tokens.conversation import Message
from ..jobs.rows import RowReading
from ..jobs.worker import ROW_FAULTS
from ..paths import write_file
from ..tables.readers import Table


def record_cases(table: Table, reading: RowReading, source: Repo | None, out: Path) -> int:
    """Returns the number of cases."""
    if out.exists() and "cases" not in _json_or_empty(out):
        raise ValueError(f"{out} exists and holds no cases, so it would be lost; choose another name")
    folder = out.resolve().parent
    make_folder(folder)
    call = reading.call()
    digester = Digester(reading.processor, folder)
    cases = []
    for id_, row in zip(reading.ids(table.rows), tqdm(table.rows, "recording", unit=" rows"), strict=True):
        try:
            example = reading.read(row, call).example
            documents = [open_document(page, call.settings, call.access) for page in example.sources]
            case = {
                "id": id_,
                "files": [_file_entry(document, out.resolve()) for document in documents],
                "messages": list(map(_message_entry, example.text.messages)),
            }
            cases.append(case | {"digests": dict(digester.stages(case))})
        except ROW_FAULTS as error:
            raise ValueError(f"line {row.line}: {error}") from None
    recorded = {
        "format_version": CASES_FORMAT,
        "libraries": library_versions(*DECODERS),
        "processor": _processor_entry(source, folder),
        "cases": cases,
    }
    write_file(out, json_bytes(recorded))
    return len(cases)


def _processor_entry(source: Repo | None, folder: Path) -> dict[str, str] | None:
    """Where `verify` finds the processor again. None stands for the embedded one."""
    if source is None:
        return None
    return {"folder": _relative(source.folder, folder)} if source.folder else {"repo": str(source)}


def _json_or_empty(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return read_json(path)
    return {}


def _file_entry(document: Document, out: Path) -> dict[str, object]:
    """A page that is no file of its own, as in Parquet or behind a URL, is stored as one beside the cases."""
    file = cast(File, document.file).content
    if isinstance(file, bytes):
        copy = out.with_suffix(".pages") / sha256(file)[:16]
        write_file(copy, file)
        file = copy
    return {"path": _relative(file, out.parent), "pages": list(document.numbers)}


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()


def _message_entry(message: Message) -> dict[str, object]:
    return {"role": message.role, "content": message.text, **({} if message.is_learned else {"loss": False})}
