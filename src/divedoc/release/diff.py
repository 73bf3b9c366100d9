"""What differs between two releases: files, settings and behaviour."""

import json
from collections.abc import Mapping
from typing import Any

from ..hub.names import CONFIG, TOKENIZER_CONFIG, is_processor_file
from .hub import Release
from .lock import changed_behaviour, sha256


def diff_releases(a: str, b: str) -> list[str]:
    (old_files, old_settings, old_prints), (new_files, new_settings, new_prints) = (
        _describe(Release.open(x)) for x in (a, b)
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


def _describe(release: Release) -> tuple[dict[str, str], dict[str, Any], Any]:
    """Hashes of the files as they are, rather than as the lock says; the settings; the fingerprints."""
    lock = release.lock()
    names = [name for name in release.names if is_processor_file(name) or (lock and name in lock.files)]
    config, tokenizer = (json.loads(release.path(name).read_bytes()) for name in (CONFIG, TOKENIZER_CONFIG))
    fingerprints = config.pop("fingerprints", None)
    return (
        {name: sha256(release.path(name).read_bytes()) for name in names},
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
