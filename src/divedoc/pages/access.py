"""What a call may read."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..errors import BadValue
from .sources import is_url, unwrap

Source = TypeVar("Source")


@dataclass(frozen=True)
class Access:
    root: Path | None = None

    @classmethod
    def parse(cls, image_root: str | os.PathLike[str] | None) -> Access:
        root = None if image_root is None else Path(image_root).expanduser().resolve()
        if root is not None and not root.is_dir():
            raise FileNotFoundError(f"image_root {image_root} is not a folder; pass the one that holds the pages")
        return cls(root)

    def path(self, path: str | os.PathLike[str]) -> Path:
        if self.root is None:
            return Path(path).absolute()
        resolved = (self.root / path).resolve()
        if not resolved.is_relative_to(self.root):
            raise BadValue(f"names {path}, which lies outside image_root; move the file under it, or widen the root")
        return resolved

    def confine(self, source: Source) -> Source | Path:
        """With a root, a path that is given as a string resolves under it."""
        inner = unwrap(source)
        return self.path(inner) if self.root and isinstance(inner, str) and not is_url(inner) else source
