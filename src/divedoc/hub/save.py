"""Write a processor's files, in the one layout that every version of transformers loads alike."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .names import CONFIG, SHADOWING_FILES, TEMPLATE, TOKENIZER_CONFIG, VOCABULARY
from .pickling import module_sources
from ..tokens.tokenizer import tokenizer_files


def json_bytes(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()


def processor_files(config: Mapping[str, Any], tokenizer: Any, template: str) -> dict[str, bytes]:
    """Every file of a saved processor. Equal processors give equal bytes, on any version of transformers."""
    vocabulary, tokenizer_config = tokenizer_files(tokenizer)
    return {
        **{name: source.encode() for name, source in module_sources().items()},
        VOCABULARY: json.dumps(vocabulary, ensure_ascii=False, separators=(",", ":")).encode() + b"\n",
        TOKENIZER_CONFIG: json_bytes(tokenizer_config),
        TEMPLATE: template.encode(),
        CONFIG: json_bytes(config),
    }


def write_files(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write a processor in place of any that the folder holds. Other files, such as weights, stay."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file; pass a folder to save into")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        # Renamed into place: a failed save leaves no half file, and a link into the Hub's cache is not written through.
        draft = folder / f".{name}.part"
        draft.write_bytes(content)
        draft.replace(folder / name)
    for name in SHADOWING_FILES:
        (folder / name).unlink(missing_ok=True)
    return [str(folder / name) for name in files]
