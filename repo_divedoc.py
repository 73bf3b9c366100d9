"""Read a processor's files from a folder or from the Hub, in our layout or the original processor's."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from .names_divedoc import CONFIG, TEMPLATE, check_source

FORMAT_VERSION = 1
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


@dataclass
class Repo:
    """A folder or a Hub repo. All of a Hub repo's files are read at the commit that the first one came from."""

    source: str
    hub_kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_source(self.source)

    def find(self, name: str) -> Path | None:
        found = cached_file(self.source, name, _raise_exceptions_for_missing_entries=False, **self.hub_kwargs)
        if found is None:
            return None
        path = Path(found)
        if not Path(self.source).is_dir():
            # The cache's layout is snapshots/COMMIT/[SUBFOLDER/]NAME.
            self.hub_kwargs["revision"] = path.parts[-2 - len(Path(self.hub_kwargs.get("subfolder") or "").parts)]
        return path

    def json(self, name: str) -> dict[str, Any] | None:
        path = self.find(name)
        return None if path is None else read_json(path)

    def config(self) -> dict[str, Any]:
        """The processor's config, with the image settings nested in it wherever they were stored."""
        config = self.json(CONFIG) or {}
        if config.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise ValueError(f"{self.source} was saved by a newer divedoc; upgrade, or load it through AutoProcessor")
        image_settings = config.get("image_processor") or self.json("preprocessor_config.json")
        if image_settings is None:
            raise FileNotFoundError(f"{self.source} has no image settings in {CONFIG}; is it a saved processor?")
        return config | {"image_processor": image_settings}

    def template(self) -> str | None:
        path = self.find(TEMPLATE)
        return path.read_text(encoding="utf-8-sig") if path else None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error}); correct it, or fetch it again") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} does not hold a JSON object; correct it, or fetch it again")
    return content
