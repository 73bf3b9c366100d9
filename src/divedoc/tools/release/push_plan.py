"""Decide what a push may change, from what the Hub repo holds. Nothing on the Hub is changed here."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.utils import GatedRepoError, RepositoryNotFoundError

from ...base.files import sha256, write_file
from ...hub.flatten import is_model_code
from ...hub.names import MODEL_CONFIG, SHADOWING_FILES
from ...hub.repo import Repo, hub_step
from ...hub.save import own_modules
from ...processing import DIVEdocProcessor
from .card import is_untouched
from .contents import changed_behaviour, changed_settings, stored_settings
from .lock import ATTRIBUTES, CARD, LOCK, Lock

Version = tuple[int, ...]


def parse_version(text: str) -> Version | None:
    """
    >>> parse_version("v1.20.3"), parse_version("1.2")
    ((1, 20, 3), None)
    """
    match = re.fullmatch(r"v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)", text)
    return tuple(map(int, match.groups())) if match else None


@dataclass(frozen=True)
class Remote:
    """A Hub repo as it was read. `head` is None where it does not exist."""

    repo: str
    head: Repo | None = None
    tags: Collection[str] = ()
    blobs: Mapping[str, str] = field(default_factory=dict)  # each file's SHA-256 if it is in LFS, or else git's SHA-1

    @classmethod
    def read(cls, repo: str) -> Remote:
        with hub_step(f"read {repo}", repo=repo):
            try:
                commit = HfApi().model_info(repo, revision="main").sha
            except GatedRepoError:  # a kind of the next, but the repo exists
                raise
            except RepositoryNotFoundError:
                return cls(repo)
            tags = {tag.name for tag in HfApi().list_repo_refs(repo).tags}
            files = [entry for entry in HfApi().list_repo_tree(repo, revision=commit) if hasattr(entry, "blob_id")]
        blobs = {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}
        return cls(repo, Repo(repo, revision=commit), tags, blobs)

    @property
    def has_model(self) -> bool:
        return MODEL_CONFIG in self.blobs

    def read_file(self, name: str) -> bytes:
        return self.head.read(name) if self.head and name in self.blobs else b""

    def holds(self, name: str, content: bytes) -> bool:
        git_id = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
        return self.blobs.get(name) in (git_id, sha256(content))


@dataclass(frozen=True)
class Plan:
    uploads: list[str] = field(default_factory=list)
    deletions: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)  # a line for each that changes
    keeps_readme: bool = False
    already_tagged: bool = False


def plan_push(remote: Remote, processor: DIVEdocProcessor, folder: Path, tag: str, *, replace: bool) -> Plan:
    """`folder` holds the built release. Its .gitattributes becomes the repo's own, with our lines added."""
    lock = Lock.read(folder / LOCK)
    _check_fits(remote, processor)
    if tag in remote.tags:
        if Lock.of(Repo(remote.repo, revision=tag)) != lock:
            raise ValueError(
                f"{tag} of {remote.repo} already holds another release, and a tag never moves; raise the version"
            )
        return Plan(already_tagged=True)
    _check_version(remote, folder, tag)
    earlier = Lock.of(remote.head) if remote.head else None
    owned = {LOCK, *earlier.files} if earlier else set()
    changed = [name for name in (*lock.files, LOCK) if not remote.holds(name, (folder / name).read_bytes())]
    shadows = [name for name in SHADOWING_FILES if name in remote.blobs]
    if not replace and (
        in_the_way := [name for name in changed if name in remote.blobs and name not in owned] + shadows
    ):
        raise ValueError(
            f"{remote.repo} holds {', '.join(in_the_way)}, which no release put there and which would clash with or "
            "shadow this one; pass --replace to overwrite or delete just those, first with --dry-run"
        )
    if remote.head:  # No lock lists the modules of a plain save, but they are retired all the same.
        owned |= set(own_modules(remote.head))
    retired = [
        name
        for name in sorted(owned - {*lock.files, LOCK})
        if name in remote.blobs and not (remote.has_model and is_model_code(name))
    ]
    keeps_readme = CARD in remote.blobs and not is_untouched(remote.read_file(CARD))
    if not keeps_readme and not remote.holds(CARD, (folder / CARD).read_bytes()):
        changed.append(CARD)
    write_file(folder / ATTRIBUTES, attributes := lock.git_attributes(remote.read_file(ATTRIBUTES)))
    if not remote.holds(ATTRIBUTES, attributes):
        changed.append(ATTRIBUTES)
    before = stored_settings(remote.head) if remote.head else {}
    settings = changed_settings(before, stored_settings(Repo(folder))) if before else []
    return Plan(changed, retired + shadows, settings, keeps_readme)


def _check_fits(remote: Remote, processor: DIVEdocProcessor) -> None:
    if remote.head and remote.has_model and (config := remote.head.json(MODEL_CONFIG)):
        try:
            processor.check_model(config)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{remote.repo} holds a model, and {error}; release the processor that it was trained with, by --from"
            ) from None


def _check_version(remote: Remote, folder: Path, tag: str) -> None:
    """Hold a release to the newest one before it."""
    version = parse_version(tag) or ()
    for newest, name in sorted(((other, name) for name in remote.tags if (other := parse_version(name))), reverse=True):
        release = Repo(remote.repo, revision=name)
        previous = Lock.of(release)
        if previous is None:  # A model's repo may have version tags of its own.
            continue
        if version[0] <= newest[0] and (changed := changed_behaviour(release, Repo(folder))):
            raise ValueError(
                f"{tag} behaves differently from {name} ({', '.join(changed)}), so the major version must rise; "
                f"push it as {newest[0] + 1}.0.0"
            )
        if version < newest:
            raise ValueError(f"{tag} is older than {name}, yet would replace it on main; raise the version")
        return
