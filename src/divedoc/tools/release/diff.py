"""What differs between two releases: files, settings and behaviour."""

from __future__ import annotations

from ...hub.names import TEMPLATE
from ...hub.repo import Repo
from .contents import changed_behaviour, changed_settings, differing, loaded_files, stored_settings
from .lock import Lock

BEHAVIOUR_SETTINGS = ("image_processor.", "region_frame", "tokenizer.", "named_chat_templates.")


def diff_releases(a: str, b: str) -> list[str]:
    old, new = Repo.parse(a), Repo.parse(b)
    old_files, new_files = _files(old), _files(new)
    old_settings, new_settings = stored_settings(old), stored_settings(new)
    lines = [
        f"file {name}: {'added' if name not in old_files else 'removed' if name not in new_files else 'changed'}"
        for name in differing(old_files, new_files)
    ]
    lines += changed_settings(old_settings, new_settings)
    changed = changed_behaviour(old, new)
    if changed is None:
        return [*lines, "behaviour unknown: one side records no fingerprints"]
    if changed:
        return [*lines, f"behaviour differs: {', '.join(changed)}"]
    unexplained = [
        name
        for name in differing(old_settings, new_settings)
        if name.startswith(BEHAVIOUR_SETTINGS)
        and name in old_settings
        and not name.endswith(("vocabulary", "AutoImageProcessor"))
    ]
    if unexplained or old_files.get(TEMPLATE) != new_files.get(TEMPLATE):
        return [*lines, "behaviour may differ: the settings do, and the recorded fingerprints do not show it"]
    return [*lines, "behaviour is the same"] if lines else ["the releases are identical"]


def _files(release: Repo) -> dict[str, bytes]:
    """As they are, rather than as the lock says."""
    lock = Lock.of(release)
    locked = {name: path.read_bytes() for name in (lock.files if lock else ()) if (path := release.find(name))}
    return loaded_files(release) | locked
