"""What differs between two releases: files, settings and behaviour."""

import json
from collections.abc import Mapping
from typing import Any

from ..files import sha256
from ..hub.names import CONFIG, TOKENIZER_CONFIG
from ..hub.repo import Repo
from .contents import loaded_files
from .lock import Lock, changed_behaviour


def diff_releases(a: str, b: str) -> list[str]:
    (old_files, old_settings, old_prints), (new_files, new_settings, new_prints) = (
        _describe(Repo.parse(x)) for x in (a, b)
    )
    lines = [
        f"file {name}: {'added' if name not in old_files else 'removed' if name not in new_files else 'changed'}"
        for name in _differing(old_files, new_files)
    ]
    lines += [
        f"setting {name}: {json.dumps(old_settings.get(name))} -> {json.dumps(new_settings.get(name))}"
        for name in _differing(old_settings, new_settings)
    ]
    if not (old_prints and new_prints):
        return [*lines, "behaviour unknown: one side records no fingerprints"]
    if changed := changed_behaviour(old_prints, new_prints):
        return [*lines, f"behaviour differs: {', '.join(changed)}"]
    return [*lines, "behaviour is the same"] if lines else ["the releases are identical"]


def _describe(release: Repo) -> tuple[dict[str, str], dict[str, Any], dict[str, dict[str, str]] | None]:
    """Hashes of the files as they are, rather than as the lock says; the settings; the fingerprints."""
    config, tokenizer, lock = release.json(CONFIG), release.json(TOKENIZER_CONFIG), Lock.of(release)
    locked = {name: path.read_bytes() for name in (lock.files if lock else ()) if (path := release.find(name))}
    fingerprints = config.pop("fingerprints", None)
    return (
        {name: sha256(content) for name, content in (loaded_files(release) | locked).items()},
        _flat(config | {"tokenizer": tokenizer}),
        fingerprints,
    )


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
