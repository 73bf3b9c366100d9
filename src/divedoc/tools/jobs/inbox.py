"""Find the documents that files, folders and patterns name."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from PIL import Image

from ...base.errors import counted
from ...pages.raster.image_file import FORMATS

# HEIC and AVIF count even where no plug-in reads them, so that their error says what to install.
SUFFIXES = {".pdf", ".mpo", ".heic", ".heif", ".avif"} | {
    suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS
}
ANY_FOLDERS = "**"

Pattern = tuple[str, ...]  # the parts of a path that are still to be matched


@dataclass(frozen=True)
class Inbox:
    files: list[Path]  # Broken links and unreadable subfolders are among them, so that each gets its error.
    skipped: int  # files that are neither hidden nor documents


def find_documents(paths: Sequence[str], ignored: Iterable[Path] = ()) -> Inbox:
    """Each file once, in the order of `paths`, and within a folder by name.

    A file that is named outright is taken whatever its suffix. `ignored` files, such as a command's own outputs, are
    neither taken nor counted.
    """
    documents: dict[str, Path] = {}  # by real path
    others = set()
    for given in paths:
        start, pattern = _split_pattern(given)
        for path in _found(given, start, pattern):
            is_named = path == start
            is_special = path.exists() and not path.is_file() and not path.is_dir()
            if is_special and is_named:
                raise ValueError(f"{given} is a pipe or a device; save the document as a file")
            if not is_special and (is_named or path.suffix.lower() in SUFFIXES or path.is_dir()):
                documents.setdefault(os.path.realpath(path), path)
            else:
                others.add(os.path.realpath(path))
    for real_path in map(os.path.realpath, ignored):
        documents.pop(real_path, None)
        others.discard(real_path)
    skipped = len(others - documents.keys())
    if not documents:
        raise ValueError(
            f"found no PDF or image in {', '.join(paths)}, and skipped {counted(skipped, 'other file')}; "
            "name a file itself if its suffix is unusual"
        )
    return Inbox(list(documents.values()), skipped)


def _split_pattern(given: str) -> tuple[Path, Pattern]:
    """The longest start of a path that exists, and the rest. So `[` and `*` in real names mean themselves."""
    path = Path(given if os.path.lexists(given) else os.path.expanduser(given))  # noqa: PTH111  (pathlib raises)
    start = next((start for start in (path, *path.parents) if os.path.lexists(start)), path)
    return start, path.parts[len(start.parts) :]


def _found(given: str, start: Path, pattern: Pattern) -> list[Path]:
    found = list(_matches(start, pattern, set())) if given else []
    is_folder = bool(given) and start.is_dir()
    if is_folder and found == [start]:
        raise PermissionError(f"the folder {start} cannot be read; check its permissions")
    if not found and (pattern or not is_folder):
        raise FileNotFoundError(f"{given!r} matches no file; pass files, folders or patterns such as 'inbox/*.pdf'")
    return found


def _matches(path: Path, pattern: Pattern, visited: set[tuple[str, Pattern]]) -> Iterator[Path]:
    """The files that match below `path`, all files of the folders that match, and folders that cannot be listed.

    `glob` would pass over unreadable folders in silence, and follow a loop of links round and round.
    """
    if not path.is_dir():
        if pattern in ((), (ANY_FOLDERS,)):
            yield path
        return
    pattern = pattern or (ANY_FOLDERS,)
    visit = (os.path.realpath(path), pattern)
    if visit in visited:
        return
    visited.add(visit)
    try:
        children = sorted(path.iterdir(), key=lambda child: child.name)
    except OSError:
        yield path
        return
    for child in children:
        yield from _child_matches(child, pattern, visited)


def _child_matches(child: Path, pattern: Pattern, visited: set[tuple[str, Pattern]]) -> Iterator[Path]:
    first, rest = pattern[0], pattern[1:]
    if first == ANY_FOLDERS:
        if rest:
            yield from _child_matches(child, rest, visited)
        if not child.name.startswith("."):
            yield from _matches(child, pattern, visited)
    elif _name_matches(child.name, first):
        yield from _matches(child, rest, visited)


def _name_matches(name: str, pattern: str) -> bool:
    """As a shell matches it, but in any letter case of the suffix.

    >>> [_name_matches(name, "*.pdf") for name in ("a.PDF", ".a.pdf", "a.png")]
    [True, False, False]
    """
    if name.startswith(".") and not pattern.startswith("."):
        return False
    stem, suffix = Path(name).stem, Path(name).suffix
    return name == pattern or any(fnmatch(stem + case, pattern) for case in (suffix, suffix.lower(), suffix.upper()))
