"""The files of a release, a saved folder or the checkout, read without running any of them."""

from __future__ import annotations

import json

from ..files import sha256
from ..hub.flatten import PROCESSOR, flat_name, hub_modules, reachable
from ..hub.names import CONFIG, DATA_FILES, SHADOWING_FILES
from ..hub.repo import Repo
from ..hub.versions import library_versions
from .lock import LOCK, Lock, changed_behaviour

PACKAGE_FOLDER = "src/divedoc"


def loaded_files(repo: Repo) -> dict[str, bytes]:
    """Those that `AutoProcessor` reads or runs. The checkout runs its package, so that counts."""
    files = {name: path.read_bytes() for name in (*DATA_FILES, *SHADOWING_FILES) if (path := repo.find(name))}

    def read(name: str) -> str:
        if path := repo.find(name):
            files[name] = path.read_bytes()
        return files.get(name, b"").decode(errors="replace")

    if repo.folder and (repo.folder / PACKAGE_FOLDER).is_dir():
        return files | hub_modules(PROCESSOR, repo.folder / PACKAGE_FOLDER)
    reachable(flat_name(PROCESSOR), read)
    return files


def hashed_files(release: Repo, lock: Lock) -> dict[str, bytes]:
    if unlisted := [name for name in (*DATA_FILES, *SHADOWING_FILES) if name not in lock.files and release.find(name)]:
        raise ValueError(
            f"{release} holds {', '.join(unlisted)}, which would be loaded but is not in {LOCK}; remove it"
        )
    files: dict[str, bytes] = {}
    for name, digest in lock.files.items():
        files[name] = release.read(name)
        if sha256(files[name]) != digest:
            raise ValueError(
                f"{name} in {release} does not match its hash in {LOCK}; none of the repo's code was run "
                f"({library_versions()})"
            )
    recorded = json.loads(files.get(CONFIG, b"{}")).get("fingerprints", {})
    if differing := changed_behaviour(lock.fingerprints, recorded) or changed_behaviour(recorded, lock.fingerprints):
        raise ValueError(
            f"{LOCK} and {CONFIG} disagree on the fingerprints {', '.join(differing)}; fetch the release again"
        )
    return files
