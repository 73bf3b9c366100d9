"""Check that a model was made for the tensors that a processor gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..tokens.segments import Builder
from ..settings import Size


def check_model(model: Any, builder: Builder, canvas: Size, vocabulary_name: str) -> None:
    config, vocabulary = getattr(model, "config", model), builder.vocabulary
    image_id = _find(config, "image_token_index", "image_token_id")
    rows = _find(config, "text_config.vocab_size", "vocab_size")
    tokens = _find(config, "text_config.num_image_tokens")
    size = _find(config, "vision_config.encoder_config.image_size", "vision_config.image_size")
    if image_id is rows is tokens is size is None:
        raise TypeError(f"check_model takes a DIVE-Doc model or its config; this {type(model).__name__} is neither")
    size = list(size) if isinstance(size, (list, tuple)) else size and [size, size]
    other_vocabulary = "use the tokenizer that the model was trained with, such as get_processor's"
    problems = []
    if image_id != vocabulary.image_id:
        problems.append(
            f"its image token (image_token_index) is {image_id}, but the {vocabulary_name} vocabulary's is "
            f"{vocabulary.image_id}: {other_vocabulary}"
        )
    if rows is None or rows < vocabulary.size:
        problems.append(
            f"its vocabulary (text_config.vocab_size) is {rows}, but the processor's has {vocabulary.size} tokens: "
            f"resize its embeddings, or {other_vocabulary}"
        )
    if size != [canvas[1], canvas[0]]:
        problems.append(
            f"its page size (vision_config.encoder_config.image_size) is {size}, but the processor's height and width "
            f"are {[canvas[1], canvas[0]]}: load the matching variant"
        )
    if tokens != builder.page_length:
        problems.append(
            f"its tokens a page (text_config.num_image_tokens) are {tokens}, but the processor's image_seq_length is "
            f"{builder.page_length}: set that to match"
        )
    if problems:
        raise ValueError("the model does not fit this processor: " + "; ".join(problems))


def _find(config: Any, *paths: str) -> Any:
    for path in paths:
        value = config
        for name in path.split("."):
            value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if value is not None:
            return value
    return None
