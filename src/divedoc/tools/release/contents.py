"""The files of a release, a saved folder or the checkout, read without running any of them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download

from ...base.errors import counted
from ...base.files import sha256
from ...hub.cases import library_versions
from ...hub.flatten import PROCESSOR, hub_modules
from ...hub.names import CONFIG, DATA_FILES, IMAGE_CONFIG, SHADOWING_FILES, TOKENIZER_CONFIG, VOCABULARY
from ...hub.repo import Repo, hub_step
from ...hub.save import own_modules
from .listing import Listing
from .lock import LOCK, Lock, changed_fingerprints

PACKAGE_FOLDER = "src/divedoc"


def loaded_files(repo: Repo) -> dict[str, bytes]:
    """Those that `AutoProcessor` reads or runs. The checkout runs its package, so that counts."""
    files = {name: path.read_bytes() for name in (*DATA_FILES, *SHADOWING_FILES) if (path := repo.find(name))}
    if repo.find(f"{PACKAGE_FOLDER}/processing.py"):
        return files | hub_modules(PROCESSOR, _package_folder(repo))
    return files | own_modules(repo)


def _package_folder(checkout: Repo) -> Path:
    if checkout.folder:
        return checkout.folder / PACKAGE_FOLDER
    with hub_step(f"read {PACKAGE_FOLDER} from {checkout}", repo=checkout.source):
        root = snapshot_download(checkout.source, allow_patterns=f"{PACKAGE_FOLDER}/*", **checkout.options)
    return Path(root, PACKAGE_FOLDER)


def changed_behaviour(old: Repo, new: Repo) -> list[str] | None:
    """The old release's fingerprints that the new one does not match. None where either records none."""
    old_digests, new_digests = (release.json(CONFIG).get("fingerprints") for release in (old, new))
    if not (old_digests and new_digests):
        return None
    # The vocabularies are compared by their files, which may have been edited, and which release 1 did not digest.
    old_digests.get("tokens", {}).pop("vocabulary", None)
    changed = changed_fingerprints(old_digests, new_digests)
    if old.read(VOCABULARY) != new.read(VOCABULARY) and _vocabulary_digest(old) != _vocabulary_digest(new):
        changed.append("tokens/vocabulary")
    return changed


def _vocabulary_digest(release: Repo) -> str:
    from ...hub.fingerprints import vocabulary_digest  # Imported here, because it loads torch.

    try:
        return vocabulary_digest(release.read(VOCABULARY))
    except KeyError, TypeError, ValueError:
        raise ValueError(f"{VOCABULARY} in {release} is not a tokenizer; fetch it again") from None


def stored_settings(repo: Repo) -> dict[str, object]:
    """By dotted name, from our layout or a stock one. A file that is no JSON has none."""

    def content(name: str) -> dict[str, Any]:
        with suppress(ValueError):
            return repo.json(name) if repo.find(name) else {}
        return {}

    settings = {"image_processor": content(IMAGE_CONFIG)} | content(CONFIG) | {"tokenizer": content(TOKENIZER_CONFIG)}
    return _flat({name: value for name, value in settings.items() if name not in ("fingerprints", "lock")})


def changed_settings(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [
        f"setting {name}: {json.dumps(old.get(name))} -> {json.dumps(new.get(name))}" for name in differing(old, new)
    ]


def differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in settings.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def hashed_files(release: Repo, lock: Lock) -> dict[str, bytes]:
    """The contents of the processor's files, each checked against its hash in the lock."""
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
    cases = changed_fingerprints(lock.fingerprints, recorded) or changed_fingerprints(recorded, lock.fingerprints)
    if cases:
        raise ValueError(
            f"{LOCK} and {CONFIG} disagree on the fingerprints {', '.join(cases)}; fetch the release again"
        )
    return files


def check_model_files(release: Repo, lock: Lock) -> str:
    """Hash the model's files that are on this machine, and take the others' hashes from the Hub. Says which it did."""
    local = Listing(Repo(release.path(LOCK).parent)).model_digests(also=lock.model)
    is_all_here = local.keys() >= lock.model.keys()
    needs_hub = not release.folder and not (constants.HF_HUB_OFFLINE and is_all_here)
    listing = Listing(release) if needs_hub else None
    found = (listing.model_digests(also=lock.model) if listing else {}) | local
    if unlisted := sorted(found.keys() - lock.model.keys()):
        raise ValueError(f"{release} holds {', '.join(unlisted)}, which may be loaded but is not in {LOCK}; remove it")
    if missing := sorted(lock.model.keys() - found.keys()):
        raise FileNotFoundError(f"{release} has no {', '.join(missing)}; fetch the release again")
    if changed := differing(lock.model, found):
        raise ValueError(f"{', '.join(changed)} in {release} does not match its hash in {LOCK}; fetch it again")
    remote = (listing.lfs_digests.keys() & lock.model.keys()) - local.keys() if listing else ()
    return counted(len(found), "model file") + (f", {len(remote)} by the Hub's own hashes" if remote else "")
