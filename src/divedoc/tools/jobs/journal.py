"""Saved replies, each under a key that stands for all that decides it. A run that is killed loses one batch at most."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from ...base.files import json_bytes, make_folder
from ..paths import write_file

HEADER = json_bytes({"divedoc_journal": 1}, one_line=True)


class Journal:
    """A JSON Lines file that only grows. Memory holds where each key's line begins, and none of the replies."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._offsets: dict[str, int] = {}
        end = stream.tell()
        for line in stream:
            if not line.endswith(b"\n"):  # The last run was killed while it wrote this line.
                break
            with suppress(ValueError, TypeError, KeyError):  # A damaged line is asked again.
                self._offsets[json.loads(line)["key"]] = end
            end += len(line)
        stream.truncate(end)

    def __contains__(self, key: str) -> bool:
        return key in self._offsets

    def __getitem__(self, key: str) -> Any:
        self._stream.seek(self._offsets[key])
        return json.loads(self._stream.readline())["replies"]

    def add(self, replies: Mapping[str, object]) -> None:
        """One write for a whole batch, so that a resumed run forms the same batches as one that was not stopped."""
        offset = self._stream.seek(0, 2)
        lines = {key: json_bytes({"key": key, "replies": value}, one_line=True) for key, value in replies.items()}
        self._stream.write(b"".join(lines.values()))
        self._stream.flush()
        for key, line in lines.items():
            self._offsets[key] = offset
            offset += len(line)


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Only one process can have it open. The system releases the lock when that process ends, however it ends."""
    make_folder(path.parent)
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise ValueError(f"another run is using {path}; wait for it to end, or choose another output") from None
    with lock:
        if not path.exists():
            write_file(path, HEADER)
        with path.open("r+b") as stream:
            if stream.readline() != HEADER:
                raise ValueError(f"{path} is no journal that this version can read; move it, or choose another output")
            yield Journal(stream)


def json_lines(values: Iterable[object]) -> bytes:
    return b"".join(json_bytes(value, one_line=True) for value in values)
