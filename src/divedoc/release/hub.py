"""Read a release from a folder or from one commit of a Hub repo, and word the Hub's failures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, constants, get_token, hf_hub_download, snapshot_download

from ..hub.names import check_source
from .lock import LOCK, Lock


@contextmanager
def hub_step(doing: str, way_out: str = "check the name, your access and the connection") -> Iterator[None]:
    """One OSError for whatever the client raises: its connection errors differ by version, and share no base."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        cause = re.sub(r"\?\S+", "", cause)  # Upload addresses are signed.
        if token := get_token():
            cause = cause.replace(token, "***")
        raise OSError(f"could not {doing} ({cause}); {way_out}") from None


def resolve(repo: str, revision: str | None) -> str:
    return HfApi().model_info(repo, revision=revision or "main").sha


def list_blobs(repo: str, commit: str) -> dict[str, str]:
    """The files at the top of a repo, each with its SHA-256 if it is in LFS, and otherwise git's SHA-1."""
    files = [entry for entry in HfApi().list_repo_tree(repo, revision=commit) if hasattr(entry, "blob_id")]
    return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}


@dataclass(frozen=True)
class Release:
    """A folder, or a Hub repo at a commit, with the names of the files in it."""

    source: str
    commit: str | None
    names: frozenset[str]

    @classmethod
    def open(cls, source: str, revision: str | None = None) -> Release:
        if Path(source).is_dir():
            if revision:
                raise ValueError(f"{source} is a folder, which has no revisions; leave the revision out")
            return cls(source, None, frozenset(path.name for path in Path(source).iterdir()))
        check_source(source)
        if "@" in source and not revision:
            source, revision = source.split("@", 1)
        with hub_step(f"read {source} at {revision or 'main'}"):
            if constants.HF_HUB_OFFLINE:
                cached = Path(snapshot_download(source, revision=revision, local_files_only=True, allow_patterns=LOCK))
                return cls(source, cached.name, frozenset(path.name for path in cached.iterdir()))
            commit = resolve(source, revision)
            return cls(source, commit, frozenset(list_blobs(source, commit)))

    def __str__(self) -> str:
        return f"{self.source}@{self.commit}" if self.commit else self.source

    def path(self, name: str) -> Path:
        if name not in self.names:
            raise FileNotFoundError(f"{self} has no {name}")
        if self.commit is None:
            return Path(self.source, name)
        with hub_step(f"download {name} from {self}"):
            return Path(hf_hub_download(self.source, name, revision=self.commit))

    def lock(self) -> Lock | None:
        return Lock.read(self.path(LOCK)) if LOCK in self.names else None
