"""Outputs and repos as users name them on the command line."""

from pathlib import Path

from ..base.files import write_files
from ..hub.repo import Repo


def write_file(path: Path, content: bytes) -> None:
    """Write an output that the user has named, which may be a link, a pipe or a device."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
    else:
        path = path.resolve()
        write_files(path.parent, {path.name: content})


def named_repo(text: str, revision: str | None = None) -> Repo:
    """A folder, a repo or REPO@REVISION."""
    if Path(text).is_dir():
        if revision:
            raise ValueError(f"{text} is a folder, which has no revisions; leave the revision out")
    elif "@" in text and not revision:
        text, revision = text.split("@", 1)
    return Repo(text, revision=revision or None)
