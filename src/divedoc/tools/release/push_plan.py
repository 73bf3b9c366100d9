"""Decide what a push may change, from what the Hub repo holds. Nothing on the Hub is changed here."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi
from huggingface_hub.utils import GatedRepoError, RepositoryNotFoundError

from ...hub.flatten import is_model_code
from ...hub.names import MODEL_CONFIG, SHADOWING_FILES
from ...hub.repo import Repo, hub_step
from ...hub.save import own_modules
from ...processing import DIVEdocProcessor
from ..paths import write_file
from .card import is_untouched
from .contents import changed_behaviour, changed_settings, differing, stored_settings
from .listing import Listing
from .lock import ATTRIBUTES, CARD, LOCK, Lock
from .source import Source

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
    """A Hub repo as it was read. `listing` is that of its main branch, and None where the repo does not exist."""

    repo: str
    listing: Listing | None = None
    tags: Collection[str] = ()

    @classmethod
    def read(cls, repo: str, revision: str = "main") -> Remote:
        with hub_step(f"read {repo}", repo=repo):
            try:
                commit = HfApi().model_info(repo, revision=revision).sha
            except GatedRepoError:  # It is a subclass of the next error, but the repo exists.
                raise
            except RepositoryNotFoundError:
                return cls(repo)
            tags = {tag.name for tag in HfApi().list_repo_refs(repo).tags}
        return cls(repo, Listing(Repo(repo, revision=commit)), tags)

    @property
    def head(self) -> Repo | None:
        return self.listing.repo if self.listing else None

    @property
    def names(self) -> list[str]:
        return self.listing.names if self.listing else []

    @property
    def has_model(self) -> bool:
        return MODEL_CONFIG in self.names

    @property
    def lock(self) -> Lock | None:
        return Lock.of(self.head) if self.head else None

    def read_file(self, name: str) -> bytes:
        return self.head.read(name) if self.head and name in self.names else b""

    def holds(self, name: str, content: bytes) -> bool:
        return self.listing is not None and self.listing.holds(name, content)

    def model_digests(self, also: Collection[str]) -> dict[str, str]:
        return self.listing.model_digests(also) if self.listing else {}


@dataclass(frozen=True)
class Plan:
    uploads: list[str] = field(default_factory=list)
    deletions: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)  # a line for each that changes
    keeps_readme: bool = False
    already_tagged: bool = False


class Changes(NamedTuple):
    """`foreign` are the files that these would overwrite or delete, and that no release put there."""

    uploads: list[str]
    deletions: list[str]
    foreign: list[str]


def plan_push(remote: Remote, source: Source, folder: Path, tag: str, *, replace: bool) -> Plan:
    """`folder` holds the release but for its model. Its .gitattributes becomes the repo's own, with our lines added."""
    lock = Lock.read(folder / LOCK)
    if source.model is None:
        _check_fits(remote, source.processor)
    if tag in remote.tags:
        if Lock.of(Repo(remote.repo, revision=tag)) != lock:
            raise ValueError(
                f"{tag} of {remote.repo} already holds another release, and a tag never moves; raise the version"
            )
        return Plan(already_tagged=True)
    _check_version(remote, lock, folder, tag)
    processor = _processor_changes(remote, lock, folder, keeps_model=remote.has_model and source.model is None)
    model = _model_changes(remote, lock) if source.model else Changes([], [], [])
    if not replace and (foreign := processor.foreign + model.foreign):
        raise ValueError(
            f"{remote.repo} holds {', '.join(foreign)}, which no release put there and which would clash with or "
            "shadow this one; pass --replace to overwrite or delete just those, first with --dry-run"
        )
    uploads = processor.uploads + model.uploads
    keeps_readme = CARD in remote.names and not is_untouched(remote.read_file(CARD))
    if not keeps_readme and not remote.holds(CARD, (folder / CARD).read_bytes()):
        uploads.append(CARD)
    attributes = lock.git_attributes(remote.read_file(ATTRIBUTES))
    write_file(folder / ATTRIBUTES, attributes)
    if not remote.holds(ATTRIBUTES, attributes):
        uploads.append(ATTRIBUTES)
    before = stored_settings(remote.head) if remote.head else {}
    settings = changed_settings(before, stored_settings(Repo(folder))) if before else []
    return Plan(uploads, processor.deletions + model.deletions, settings, keeps_readme)


def _processor_changes(remote: Remote, lock: Lock, folder: Path, *, keeps_model: bool) -> Changes:
    earlier = remote.lock
    released = {LOCK, *earlier.files} if earlier else set()
    uploads = [name for name in (*lock.files, LOCK) if not remote.holds(name, (folder / name).read_bytes())]
    overwritten = [name for name in uploads if name in remote.names and name not in released]
    shadows = [name for name in SHADOWING_FILES if name in remote.names]
    # No lock lists the modules of a plain save, but they are retired all the same.
    ours = released | set(own_modules(remote.head) if remote.head else ())
    retired = sorted(ours.intersection(remote.names) - {*lock.files, *lock.model, LOCK})
    if keeps_model:  # It may import the files that an earlier release brought for the stub.
        retired = [name for name in retired if not is_model_code(name)]
    return Changes(uploads, retired + shadows, overwritten + shadows)


def _model_changes(remote: Remote, lock: Lock) -> Changes:
    """A model's file counts as a release's only while it has the hash that the release gave it."""
    earlier = remote.lock
    released = earlier.files | earlier.model if earlier else {}
    present = remote.model_digests(also={*lock.model, *(earlier.model if earlier else ())})
    uploads = [name for name, digest in sorted(lock.model.items()) if present.get(name) != digest]
    stale = [name for name in present if name not in lock.model]
    foreign = [name for name in uploads + stale if name in present and present[name] != released.get(name)]
    return Changes(uploads, stale, foreign)


def _check_fits(remote: Remote, processor: DIVEdocProcessor) -> None:
    if remote.head and remote.has_model and (config := remote.head.json(MODEL_CONFIG)):
        try:
            processor.check_model(config)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{remote.repo} holds a model, and {error}; release the processor that it was trained with, by --from"
            ) from None


def _check_version(remote: Remote, lock: Lock, folder: Path, tag: str) -> None:
    """Check the version number against what has changed since the newest release."""
    version = parse_version(tag) or ()
    tagged = [(other, name) for name in remote.tags if (other := parse_version(name))]
    for newest, name in sorted(tagged, reverse=True):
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
        if version[:2] == newest[:2] and previous.model and (changed := differing(previous.model, lock.model)):
            raise ValueError(
                f"{tag} has another model than {name} ({', '.join(changed)}), so its answers may differ and the minor "
                f"version must rise; push it as {newest[0]}.{newest[1] + 1}.0"
            )
        return
