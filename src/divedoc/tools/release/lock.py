"""The lock file: what a release is made from, what its files hash to, and how it behaves."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from ...base.files import json_bytes
from ...hub.repo import Repo

LOCK = "divedoc.lock.json"
CARD = "README.md"  # Not hashed: the target repo may have its own, and cards are edited on the Hub.
ATTRIBUTES = ".gitattributes"  # Not hashed either: the Hub adds its own lines.
CUSTOM = "custom"
LOCK_FORMAT = 1


@dataclass(frozen=True)
class Lock:
    variant: str
    pins: dict[str, str]
    files: dict[str, str]
    fingerprints: dict[str, dict[str, str]]
    format_version: int = LOCK_FORMAT

    @classmethod
    def of(cls, repo: Repo) -> Lock | None:
        path = repo.find(LOCK)
        return cls.read(path) if path else None

    @classmethod
    def read(cls, path: Path) -> Lock:
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > LOCK_FORMAT:
                raise ValueError(f"its format {content['format_version']} needs a newer divedoc")
            lock = cls(**content)
            if not all(re.fullmatch(r"\w[\w.-]*", name) for name in lock.files.keys()):  # noqa: SIM118
                raise ValueError("it names a file outside the release")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{LOCK} cannot be read ({error}); upgrade divedoc, or fetch the release again") from None
        return lock

    def git_attributes(self, existing: bytes = b"") -> bytes:
        """A repo's own lines, then those that keep git from changing the hashed files' line ends, as on Windows."""
        patterns = {"*_divedoc.py" if name.endswith("_divedoc.py") else name for name in (*self.files, LOCK)}
        lines = [
            line for pattern in sorted(patterns) if (line := f"/{pattern} -text".encode()) not in existing.splitlines()
        ]
        gap = b"\n" if lines and existing and not existing.endswith(b"\n") else b""
        return existing + gap + b"".join(line + b"\n" for line in lines)

    def to_bytes(self) -> bytes:
        return json_bytes(asdict(self))


def changed_fingerprints(older: Mapping[str, Mapping[str, str]], newer: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The older release's fingerprints that the newer does not have alike. Those that it adds are no change.

    >>> changed_fingerprints({"tokens": {"a": "1", "b": "2"}}, {"tokens": {"a": "1", "b": "3", "c": "4"}})
    ['tokens/b']
    """
    return [
        f"{stage}/{case}"
        for stage, digests in older.items()
        for case, digest in digests.items()
        if newer.get(stage, {}).get(case) != digest
    ]
