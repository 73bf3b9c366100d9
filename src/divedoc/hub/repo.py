"""Read a processor's files from a folder or from the Hub, in our layout or the original processor's."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from .names import CONFIG, TEMPLATE, check_source

FORMAT_VERSION = 1
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


@dataclass
class Repo:
    """A folder or a Hub repo. All of a Hub repo's files are read at the commit that the first one came from."""

    source: str
    hub_kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_source(self.source)

    def path(self, name: str) -> Path:
        local = Path(self.source, self.hub_kwargs.get("subfolder", ""), name)
        if Path(self.source).is_dir():
            if not local.is_file():
                raise FileNotFoundError(f"{self.source} has no {name}; pass a folder that save_pretrained wrote")
            return local
        path = Path(cached_file(self.source, name, **self.hub_kwargs))
        # The cache's layout is snapshots/COMMIT/[SUBFOLDER/]NAME.
        self.hub_kwargs["revision"] = path.parts[-1 - len(local.relative_to(self.source).parts)]
        return path

    def has(self, name: str) -> bool:
        """False also where the Hub is out of reach, so files that we always write are asked for outright."""
        return bool(cached_file(self.source, name, _raise_exceptions_for_missing_entries=False, **self.hub_kwargs))

    def json(self, name: str) -> dict[str, Any]:
        return read_json(self.path(name))

    def config(self) -> dict[str, Any]:
        """The processor's config, with the image settings and the chat template in it, wherever they were stored."""
        config = self.json(CONFIG) if self.has(CONFIG) else {}
        if config.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise ValueError(f"{self.source} was saved by a newer divedoc; upgrade, or load it through AutoProcessor")
        if "image_processor" not in config:
            config["image_processor"] = self.json("preprocessor_config.json")
        if "format_version" in config or self.has(TEMPLATE):
            config["chat_template"] = self.path(TEMPLATE).read_text(encoding="utf-8-sig")
        return config


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error}); correct it, or fetch it again") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} does not hold a JSON object; correct it, or fetch it again")
    return content
