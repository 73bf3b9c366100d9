"""What a call may read: paths under a root, hosts beyond the public ones, and so many pages a row."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import BadValue, shown
from ..base.limits import MAX_ROW_PAGES, check_count
from .source_file import is_url, unwrap


@dataclass(frozen=True)
class Access:
    root: Path | None = None
    allowed_hosts: frozenset[str] = frozenset()
    page_limit: int = MAX_ROW_PAGES

    @classmethod
    def parse(
        cls,
        image_root: str | os.PathLike[str] | None,
        allowed_hosts: str | Iterable[str] | None,
        page_limit: int = MAX_ROW_PAGES,
    ) -> Access:
        check_count("page_limit", page_limit)
        if page_limit > MAX_ROW_PAGES:
            raise ValueError(f"page_limit can only be lowered; pass at most {MAX_ROW_PAGES}, not {page_limit}")
        root = None if image_root is None else Path(image_root).expanduser().resolve()
        if root is not None and not root.is_dir():
            raise FileNotFoundError(f"image_root {image_root} is not a folder; pass the one that holds the pages")
        hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else list(allowed_hosts or ())
        for host in hosts:
            if not isinstance(host, str) or not re.fullmatch(r"[][\w.:-]+", host):
                raise ValueError(f"allowed_hosts has {shown(host)}; give a name, such as 'localhost' or 'files:8080'")
        return cls(root, frozenset(host.lower().encode("idna").decode() for host in hosts), page_limit)

    def path(self, path: str | os.PathLike[str]) -> Path:
        if self.root is None:
            return Path(path).absolute()
        try:
            resolved = (self.root / path).resolve()
        except OSError, ValueError:  # A null character or an endless name.
            raise BadValue(f"names {shown(path)}, which is not a usable path; name a file under image_root") from None
        if not resolved.is_relative_to(self.root):
            raise BadValue(f"names {path}, which lies outside image_root; move the file under it, or widen the root")
        return resolved

    def confine[Source](self, source: Source) -> Source | Path:
        """With a root, a path that is given as a string resolves under it."""
        return self.path(unwrap(source)) if self.root and _is_path_string(source) else source

    def check_from_message(self, source: object) -> None:
        """Messages may come from a stranger as JSON, which can hold a string but no Path object."""
        if self.root is None and _is_path_string(source):
            raise BadValue(
                f"names the file {shown(unwrap(source))} in a message, and there is no image_root; pass the folder "
                "that messages may read as image_root, or give your own files as pathlib.Path objects"
            )


def _is_path_string(source: object) -> bool:
    inner = unwrap(source)
    return isinstance(inner, str) and not is_url(inner)
