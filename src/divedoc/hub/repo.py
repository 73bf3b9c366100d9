"""Read files from a folder or from one commit of a Hub repo, and explain the Hub's failures."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_token, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import RepositoryNotFoundError

from ..base.errors import one_line

HUB_OPTIONS = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token", "user_agent",
)  # fmt: skip


class Repo:
    """All of a Hub repo's files are read at the commit that the first one came from."""

    def __init__(self, source: str | os.PathLike[str], **hub_options: Any) -> None:
        self.source = os.fspath(source)
        self.options = {name: value for name, value in hub_options.items() if value is not None}
        revision = self.options.get("revision", "")
        self.commit: str | None = revision if re.fullmatch("[0-9a-f]{40}", revision) else None
        self._has_downloaded = False
        path = Path(self.source)
        self.folder = path / self.options.get("subfolder", "") if path.is_dir() else None
        if not self.folder and (self.source.startswith((".", "~")) or path.is_absolute() or path.exists()):
            raise FileNotFoundError(f"{source} is not a folder; pass a saved folder, or a Hub repo as OWNER/NAME")

    def __str__(self) -> str:
        return f"{self.source}@{self.commit}" if self.commit else self.source

    def path(self, name: str) -> Path:
        if path := self.find(name):
            return path
        if not self.folder and self._is_offline() and not self._is_known_absent(name):
            raise OSError(f"{name} of {self} is not in the cache, and the Hub is switched off; run this once online")
        raise FileNotFoundError(f"{self} has no {name}; pass a folder or a repo that holds all that was saved")

    def find(self, name: str) -> Path | None:
        """None if the file is absent or, offline, not cached. A lost connection is an error, never an absence."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        with hub_step(f"read {name} from {self}", repo=self.source):
            try:
                path = Path(hf_hub_download(self.source, name, **self.options))
            except Exception as error:
                # A mirror's 404 does not say what is missing. If the commit is known to exist, it is the file.
                absent_on_mirror = self._has_downloaded and _status(error.__cause__) == 404
                absent_on_hub = _status(error) == 404 and "EntryNotFound" in type(error).__name__
                if self._is_offline() or absent_on_hub or absent_on_mirror or self._is_known_absent(name):
                    return None
                raise
        # The cache's layout is snapshots/COMMIT/[SUBFOLDER/]NAME.
        self.commit = self.options["revision"] = path.parents[len(self._path_in_repo(name).parts) - 1].name
        self._has_downloaded = True
        return path

    def read(self, name: str) -> bytes:
        return self.path(name).read_bytes()

    def json(self, name: str) -> dict[str, Any]:
        return read_json(self.path(name))

    def _path_in_repo(self, name: str) -> Path:
        return Path(self.options.get("subfolder", ""), name)

    def _is_offline(self) -> bool:
        return bool(constants.HF_HUB_OFFLINE or self.options.get("local_files_only"))

    def _is_known_absent(self, name: str) -> bool:
        where = {key: self.options.get(key) for key in ("cache_dir", "revision", "repo_type")}
        cached = try_to_load_from_cache(self.source, self._path_in_repo(name).as_posix(), **where)
        return cached is not None and not isinstance(cached, str)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}); correct it, or fetch it again") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} does not hold a JSON object; correct it, or fetch it again")
    return content


@contextmanager
def hub_step(doing: str, way_out: str = "check the name and the connection", *, repo: str = "") -> Iterator[None]:
    """One OSError for whatever the client raises: its connection errors differ by version, and share no base.

    With `repo`, a refusal says how to get access to it.
    """
    try:
        yield
    except Exception as error:
        cause = re.sub(r"\?\S+", "", one_line(error))  # An upload's URL has a secret signature in its query.
        if token := get_token():
            cause = cause.replace(token, "***")
        # The client reports a 403 as a lost connection, with the refusal as its cause.
        status = _status(error) or _status(error.__cause__)
        if repo and (status in (401, 403) or isinstance(error, RepositoryNotFoundError)):
            cause = f"{status}: it is gated, private or misspelled, or this token may not read it"
            way_out = (
                f"for a gated repo, accept its terms at https://huggingface.co/{repo}, then run `hf auth login` or set "
                "HF_TOKEN; a fine-grained token also needs its permission to read public gated repos, at "
                "https://huggingface.co/settings/tokens"
            )
        raise OSError(f"could not {doing} ({cause}); {way_out}") from None


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
