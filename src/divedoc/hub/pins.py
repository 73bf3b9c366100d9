"""The two pinned Hub commits that DIVE-Doc's processor is made from."""

from __future__ import annotations

from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerFast

from .load import read_tokenizer
from .names import IMAGE_CONFIG
from .repo import Repo


class Pin(NamedTuple):
    repo: str
    commit: str

    def __str__(self) -> str:
        return f"{self.repo}@{self.commit}"


TOKENIZER = Pin("google/paligemma-3b-ft-docvqa-896", "acbe61b1b8507f7c7af03a0d42e9908e7b6d4d5d")
IMAGE_SETTINGS = Pin("naver-clova-ix/donut-base-finetuned-docvqa", "b19d2e332684b0e2d35d9144ce34047767335cf8")
PINS = {"tokenizer": TOKENIZER._asdict(), "image_settings": IMAGE_SETTINGS._asdict()}

PALIGEMMA_IDS = {
    "<pad>": 0, "<eos>": 1, "<bos>": 2, "\n": 108,
    "<loc0000>": 256000, "<loc1023>": 257023, "<seg000>": 257024, "<seg127>": 257151, "<image>": 257152,
}  # fmt: skip


def pinned_tokenizer(pin: Pin = TOKENIZER, token: str | None = None) -> PreTrainedTokenizerFast:
    tokenizer = read_tokenizer(Repo(pin.repo, revision=pin.commit, token=token), vocabulary=str(pin))
    if pin == TOKENIZER:
        for name, expected in PALIGEMMA_IDS.items():
            if (found := tokenizer.backend_tokenizer.token_to_id(name)) != expected:
                raise ValueError(
                    f"{pin} gives {name!r} the id {found}, not PaliGemma's {expected}; clear it from the cache"
                )
    return tokenizer


def pinned_image_settings(token: str | None = None) -> dict[str, Any]:
    return Repo(IMAGE_SETTINGS.repo, revision=IMAGE_SETTINGS.commit, token=token).json(IMAGE_CONFIG)
