"""The pinned Hub commits: the two that DIVE-Doc's processor is made from, the default model and the mask codec."""

from typing import NamedTuple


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
