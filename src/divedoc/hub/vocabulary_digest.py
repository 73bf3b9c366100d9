"""A digest of a whole vocabulary, from its tokenizer.json. It needs no library, so `diff` can take it from a file."""

from __future__ import annotations

import gc
import json
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from ..base.files import json_bytes, sha256

FLAGS = ("special", "single_word", "lstrip", "rstrip", "normalized")


def vocabulary_digest(text: str | bytes) -> str:
    """It covers what decides the ids, and none of the spelling in which versions of the tokenizers library differ."""
    collecting = gc.isenabled()
    gc.disable()  # It would search half a million new lists for cycles, again and again, and double the time.
    try:
        return _digest(json.loads(text))
    finally:
        if collecting:
            gc.enable()


def _digest(content: Mapping[str, Any]) -> str:
    model = content["model"]
    pieces = sorted(model["vocab"].items(), key=itemgetter(1)) if isinstance(model["vocab"], dict) else model["vocab"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model.get("merges", ())]
    added = [[token["id"], token["content"], *(token[flag] for flag in FLAGS)] for token in content["added_tokens"]]
    return sha256(json_bytes([pieces, merges, sorted(added)], one_line=True))
