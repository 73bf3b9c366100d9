"""What an earlier save has left in a folder or a repo."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from .flatten import PROCESSOR, flat_name, reachable
from .names import CONFIG, UNFINISHED
from .repo import Repo


def own_config(repo: Repo) -> dict[str, Any]:
    """Empty where the processor there is another's, or there is none."""
    with suppress(FileNotFoundError, ValueError):
        config = repo.json(CONFIG)
        if "format_version" in config or UNFINISHED in config:
            return config
    return {}


def own_modules(repo: Repo) -> dict[str, bytes]:
    """Our entry module there, and what it imports. A name alone proves nothing: DIVE-Doc's model files end alike."""
    modules = {}

    def read(name: str) -> str:
        with suppress(FileNotFoundError):
            modules[name] = repo.read(name)
        return modules.get(name, b"").decode(errors="replace")

    if own_config(repo):
        reachable(flat_name(PROCESSOR), read)
    return modules
