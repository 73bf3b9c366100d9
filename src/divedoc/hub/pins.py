"""The pinned Hub commits: the two that DIVE-Doc's processor is made from, the default model and the mask codec."""

from __future__ import annotations

from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerFast

from .names import IMAGE_CONFIG
from .parts import read_tokenizer
from .repo import Repo


class Pin(NamedTuple):
    repo: str
    commit: str

    def __str__(self) -> str:
        return f"{self.repo}@{self.commit}"


TOKENIZER = Pin("google/paligemma-3b-ft-docvqa-896", "acbe61b1b8507f7c7af03a0d42e9908e7b6d4d5d")
IMAGE_SETTINGS = Pin("naver-clova-ix/donut-base-finetuned-docvqa", "b19d2e332684b0e2d35d9144ce34047767335cf8")
MODEL = Pin("JayRay5/DIVE-Doc-FRD", "37d4cc1859b1cb6691930fe573e33b0a88928c59")
MASK_CODEC = Pin("big-vision/paligemma", "dea47446bc9867f14bb17027c2d3861fb384decc")  # a Space
MASK_CODEC_FILE, MASK_CODEC_SHA256 = "vae-oid.npz", "5586010257b8536dddefab65e7755077f21d5672d5674dacf911f73ae95a4447"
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
