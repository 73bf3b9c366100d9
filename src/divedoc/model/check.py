"""Check that a model was made for the tensors that a processor gives."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, PretrainedConfig

from ..base.settings import Settings
from ..tokens.segments import PromptFormat
from ..tokens.vocabulary import Vocabulary

type ModelOrConfig = torch.nn.Module | PretrainedConfig | Mapping[str, Any]
OTHER_VOCABULARY = "use the tokenizer that the model was trained with, such as get_processor's"


class ModelNeeds(NamedTuple):
    """What a model's config says of its input. None where it does not say."""

    image_id: int | None
    vocabulary_size: int | None
    page_length: int | None
    canvas: list[int] | None  # height and width
    layout: str

    @classmethod
    def read(cls, model: ModelOrConfig) -> ModelNeeds:
        config = getattr(model, "config", model)
        is_paligemma = _find(config, "model_type") == "paligemma"
        if is_paligemma and isinstance(config, Mapping):  # Its file leaves out the defaults.
            config = AutoConfig.for_model(**copy.deepcopy(config))
        size = _find(config, "vision_config.encoder_config.image_size", "vision_config.image_size")
        if isinstance(size, int):
            size = size, size
        grid = _find(config, "vision_config.pam_config.teacher_fmap_dim")
        return cls(
            _find(config, "image_token_index", "image_token_id"),
            _find(config, "text_config.vocab_size", "vocab_size"),
            math.prod(grid) if grid else _find(config, "text_config.num_image_tokens"),
            size and list(size),
            _find(config, "page_layout") or ("stretch" if is_paligemma else "letterbox"),
        )


def check_model(model: ModelOrConfig, prompt_format: PromptFormat, settings: Settings, vocabulary_name: str) -> None:
    needs = ModelNeeds.read(model)
    if needs.image_id is needs.vocabulary_size is needs.page_length is needs.canvas is None:
        raise TypeError(
            f"check_model takes a DIVE-Doc or PaliGemma model, or its config; this {type(model).__name__} is neither"
        )
    if misfits := [
        *_vocabulary_misfits(needs, prompt_format.vocabulary, vocabulary_name),
        *_page_misfits(needs, prompt_format, settings),
        *_feature_map_misfits(needs, _find(getattr(model, "config", model), "vision_config")),
    ]:
        raise ValueError("the model does not fit this processor: " + "; ".join(misfits))


def _vocabulary_misfits(needs: ModelNeeds, vocabulary: Vocabulary, name: str) -> Iterator[str]:
    if needs.image_id != vocabulary.image_id:
        yield (
            f"its image token (image_token_index) is {needs.image_id}, but the {name} vocabulary's is "
            f"{vocabulary.image_id}: {OTHER_VOCABULARY}"
        )
    if needs.vocabulary_size is None or needs.vocabulary_size < vocabulary.size:
        yield (
            f"its vocabulary (text_config.vocab_size) is {needs.vocabulary_size}, but the processor's has "
            f"{vocabulary.size} tokens: resize its embeddings, or {OTHER_VOCABULARY}"
        )


def _page_misfits(needs: ModelNeeds, prompt_format: PromptFormat, settings: Settings) -> Iterator[str]:
    width, height = settings.size
    if needs.canvas != [height, width]:
        yield (
            f"its page size (image_size in vision_config) is {needs.canvas}, but the processor's height and width "
            f"are {[height, width]}: load the matching variant"
        )
    if needs.layout != settings.layout:
        yield (
            f"it takes pages in the layout {needs.layout!r}, but the processor's is {settings.layout!r}: change that, "
            "or if the model was trained so, set its config.page_layout"
        )
    if needs.page_length != prompt_format.page_length:
        yield (
            f"its tokens per page (text_config.num_image_tokens) are {needs.page_length}, but the processor's "
            f"image_seq_length is {prompt_format.page_length}: set that to match"
        )


def _feature_map_misfits(needs: ModelNeeds, vision: object) -> Iterator[str]:
    stored, depths = _find(vision, "pam_config.student_fmap_dim"), _find(vision, "encoder_config.depths")
    if not (stored and depths and needs.canvas):
        return
    # Each of Swin's stages after the first halves the map.
    stride = (_find(vision, "encoder_config.patch_size") or 4) * 2 ** (len(depths) - 1)
    actual = [math.ceil(edge / stride) for edge in needs.canvas]
    mapping = _find(vision, "pam_config.sequence_mapping_layer_type")
    if math.prod(actual) != needs.page_length and (actual != list(stored) or mapping is None):
        yield (
            f"its image_size gives a feature map of {actual}, but its pam_config has student_fmap_dim={stored} and "
            f"sequence_mapping_layer_type={mapping!r}: set those to {actual} and a mode such as 'bilinear'"
        )


def _find(config: object, *paths: str) -> Any:
    for path in paths:
        value = config
        for name in path.split("."):
            value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if value is not None:
            return value
    return None
