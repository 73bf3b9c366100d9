"""Write files so that no failure leaves half of one, and format JSON so that equal content gives equal bytes.

It imports nothing of the package, since unpickling runs it before the package is there.
"""

import hashlib
import json
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

DRAFT_SUFFIX = ".divedoc-draft"


def json_bytes(content: object, *, one_line: bool = False) -> bytes:
    """Indented with sorted keys, for diffs; or on one line, in the order given."""
    if one_line:
        return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace") + b"\n"
    return json.dumps(content, ensure_ascii=False, indent=2, sort_keys=True).encode() + b"\n"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def make_folder(folder: Path) -> None:
    if folder.is_file():
        raise ValueError(f"{folder} is a file; pass a folder to save into")
    folder.mkdir(parents=True, exist_ok=True)


def write_files(
    folder: Path, files: Mapping[str, bytes], *, remove: Iterable[str] = (), in_progress_marker: bytes | None = None
) -> list[str]:
    """Write every file as a draft, and only then rename them into place, in order. Other files stay.

    So a full disk changes nothing, writers of the same files do not collide, and a link into the Hub's cache is not
    written through. During the renames the last file holds `in_progress_marker`, so that an interrupted write shows.
    """
    make_folder(folder)
    drafts = []

    def draft(name: str, content: bytes) -> tuple[Path, Path]:
        drafts.append(folder / f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
        try:
            drafts[-1].write_bytes(content)
        except OSError as error:
            message = f"cannot write {folder / name} ({error.strerror}); nothing was changed"
            raise OSError(error.errno, message) from None
        return drafts[-1], folder / name

    try:
        renames = [draft(name, content) for name, content in files.items()]
        if in_progress_marker is not None and not _holds(folder, files):
            marker, last_file = draft(list(files)[-1], in_progress_marker)
            marker.replace(last_file)
        for name in remove:
            (folder / name).unlink(missing_ok=True)
        for source, target in renames:
            source.replace(target)
    finally:
        for path in drafts:
            path.unlink(missing_ok=True)
    return [str(folder / name) for name in files]


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == content for name, content in files.items())
