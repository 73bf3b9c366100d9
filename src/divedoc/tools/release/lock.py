"""The lock file: what a release is made from, what its files hash to, and how it behaves."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...base.files import json_bytes
from ...hub.repo import Repo

LOCK = "divedoc.lock.json"
CARD = "README.md"  # Not hashed: the target repo may have its own, and cards are edited on the Hub.
ATTRIBUTES = ".gitattributes"  # Not hashed either: the Hub adds its own lines.
CUSTOM = "custom"
# A lock without a model stays in format 1. One with a model must not: divedoc 2.0 would push without knowing of it.
PROCESSOR_FORMAT, MODEL_FORMAT = 1, 2
FILE_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Lock:
    variant: str
    pins: dict[str, str]
    files: dict[str, str]
    fingerprints: dict[str, dict[str, str]]
    model: dict[str, str] = field(default_factory=dict)  # the hashes of its weights, configs and code

    @classmethod
    def of(cls, repo: Repo) -> Lock | None:
        path = repo.find(LOCK)
        return cls.read(path) if path else None

    @classmethod
    def read(cls, path: Path) -> Lock:
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) > MODEL_FORMAT:
                raise ValueError(f"its format {version} needs a newer divedoc")
            lock = cls(**content)
            if not all(map(FILE_NAME.fullmatch, lock.files.keys() | lock.model.keys())):
                raise ValueError("it names a file outside the release")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{LOCK} cannot be read ({error}); upgrade divedoc, or fetch the release again") from None
        return lock

    def git_attributes(self, existing: bytes = b"") -> bytes:
        """A repo's own lines, then those that keep git from changing the hashed files' line ends, as on Windows."""
        patterns = {_pattern(name) for name in (*self.files, *self.model, LOCK)}
        wanted = [f"/{pattern} -text".encode() for pattern in sorted(patterns)]
        lines = [line for line in wanted if line not in existing.splitlines()]
        gap = b"\n" if lines and existing and not existing.endswith(b"\n") else b""
        return existing + gap + b"".join(line + b"\n" for line in lines)

    def to_bytes(self) -> bytes:
        content = asdict(self) | {"format_version": MODEL_FORMAT if self.model else PROCESSOR_FORMAT}
        if not self.model:
            del content["model"]
        return json_bytes(content)


def _pattern(name: str) -> str:
    return next((f"*{ending}" for ending in ("_divedoc.py", ".safetensors") if name.endswith(ending)), name)


def changed_fingerprints(older: Mapping[str, Mapping[str, str]], newer: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The older fingerprints that are different or missing in the newer. Added ones do not count.

    >>> changed_fingerprints({"tokens": {"a": "1", "b": "2"}}, {"tokens": {"a": "1", "b": "3", "c": "4"}})
    ['tokens/b']
    """
    return [
        f"{stage}/{case}"
        for stage, digests in older.items()
        for case, digest in digests.items()
        if newer.get(stage, {}).get(case) != digest
    ]
