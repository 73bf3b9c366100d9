"""The processor of the published checkpoints, from its pinned Hub commits. A saved processor needs none of this."""

from typing import Any

from transformers import PreTrainedTokenizerFast

from .base.settings import IMAGE_SEQ_LENGTH
from .hub.names import IMAGE_CONFIG
from .hub.parts import read_tokenizer
from .hub.pins import IMAGE_SETTINGS, TOKENIZER, Pin
from .hub.repo import Repo
from .image_processing import DIVEdocImageProcessor
from .processing import DIVEdocProcessor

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


def get_processor(
    hf_token: str | None = None,
    img_height: int = 2048,
    img_width: int = 2048,
    img_lm_input_seq_length: int = IMAGE_SEQ_LENGTH,
) -> DIVEdocProcessor:
    """The processor of the published checkpoints, from the pinned Hub commits. PaliGemma's repo is gated."""
    tokenizer = pinned_tokenizer(token=hf_token)
    image_processor = DIVEdocImageProcessor.from_dict(
        pinned_image_settings(hf_token),
        size={"height": img_height, "width": img_width},
        image_seq_length=img_lm_input_seq_length,
    )
    return DIVEdocProcessor(image_processor, tokenizer)
