"""DIVE-Doc's architecture at toy size, for testing a pipeline end to end without the real weights.

Donut-Swin reads the page. Its feature map is interpolated to the token grid, aligned and projected, and takes the place
of the page tokens in a Gemma decoder, which attends to the prefix in both directions.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import (
    DonutSwinConfig,
    DonutSwinModel,
    GemmaConfig,
    GemmaModel,
    GenerationMixin,
    PretrainedConfig,
    PreTrainedModel,
)
from transformers.modeling_outputs import CausalLMOutputWithPast, TokenClassifierOutput

IGNORED = -100
MOST_LOGITS = 2**27  # half a gigabyte; one full-size row has eight times as many
# Later versions of transformers 5 renamed this argument.
CACHE = (
    "cache" if "cache" in {field.name for field in dataclasses.fields(CausalLMOutputWithPast)} else "past_key_values"
)

Stub = TypeVar("Stub", bound="StubPreTrainedModel")


class StubVisionConfig(PretrainedConfig):
    model_type = "divedoc_stub_vision"
    sub_configs = {"encoder_config": DonutSwinConfig}

    def __init__(self, encoder_config: dict[str, Any] | None = None, **kwargs: Any) -> None:
        self.encoder_config = DonutSwinConfig(**encoder_config or {})
        super().__init__(**kwargs)


class StubConfig(PretrainedConfig):
    """Laid out like the published checkpoints' config, as far as `processor.check_model` reads it."""

    model_type = "divedoc_stub"
    sub_configs = {"vision_config": StubVisionConfig, "text_config": GemmaConfig}
    keys_to_ignore_at_inference = [CACHE]
    _auto_class = "AutoConfig"

    def __init__(
        self,
        vision_config: dict[str, Any] | None = None,
        text_config: dict[str, Any] | None = None,
        image_token_index: int = 0,
        **kwargs: Any,
    ) -> None:
        self.vision_config = StubVisionConfig(**vision_config or {})
        self.text_config = GemmaConfig(**(text_config or {}) | {"tie_word_embeddings": False})
        self.image_token_index = image_token_index
        super().__init__(**kwargs | {"tie_word_embeddings": False})


class StubPreTrainedModel(PreTrainedModel):
    config_class = StubConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def enable_input_require_grads(self) -> None:
        # For gradient checkpointing. The inherited hook also lands on Swin's patch embedding, which returns a tuple.
        embeddings = self.get_input_embeddings()
        self._require_grads_hook = embeddings.register_forward_hook(lambda _, __, output: output.requires_grad_())
        self._require_grads_hooks = [self._require_grads_hook]

    @classmethod
    def from_processor(cls: type[Stub], processor: Any, seed: int = 0, hidden_size: int = 64, **config: Any) -> Stub:
        """Random weights, sized for a processor. `config` takes further fields, such as `id2label`."""
        tokenizer, size = processor.tokenizer, processor.image_processor.to_dict()["size"]
        controls = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
        encoder = {
            "image_size": [size["height"], size["width"]],
            "embed_dim": 16,
            "depths": [1, 1],
            "num_heads": [1, 2],
        }
        text = {
            "vocab_size": len(tokenizer),
            "num_image_tokens": processor.image_seq_length,
            "hidden_size": hidden_size,
        }
        layers = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 1}
        if "id2label" in config:  # The head has an output for every id up to the highest, so gaps get names too.
            names = {int(id_): name for id_, name in config["id2label"].items()}
            config["id2label"] = {id_: names.get(id_, f"LABEL_{id_}") for id_ in range(max(names) + 1)}
            config["label2id"] = {name: id_ for id_, name in config["id2label"].items()}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(
                StubConfig(
                    {"encoder_config": encoder | {"window_size": 4, "drop_path_rate": 0.0}},
                    text | layers | controls | {"intermediate_size": 2 * hidden_size, "head_dim": hidden_size // 4},
                    processor.image_token_id,
                    **controls,
                    **config,
                )
            )


class StubModel(StubPreTrainedModel):
    """Pages and ids to hidden states."""

    def __init__(self, config: StubConfig) -> None:
        super().__init__(config)
        width = config.text_config.hidden_size
        config.vision_config.encoder_config._attn_implementation = "eager"  # the only one of Swin's in transformers 4
        self.vision_tower = DonutSwinModel(config.vision_config.encoder_config, add_pooling_layer=False)
        self.patch_alignment = nn.Sequential(nn.Linear(self.vision_tower.num_features, width), nn.LayerNorm(width))
        self.projector = nn.Linear(width, width)
        self.language_model = GemmaModel(config.text_config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.language_model.embed_tokens

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.language_model.embed_tokens = value

    def page_features(self, pixel_values: Tensor) -> Tensor:
        """(pages, 3, height, width) to (pages, tokens, hidden)."""
        if not pixel_values.is_floating_point():
            raise ValueError("pixel_values are still bytes; pass them through processor.image_processor.finish")
        encoder, tokens = self.vision_tower.config, self.config.text_config.num_image_tokens
        features = self.vision_tower(pixel_values.to(self.dtype)).last_hidden_state
        stride = encoder.patch_size * 2 ** (len(encoder.depths) - 1)
        feature_map = features.transpose(1, 2).unflatten(
            2, [math.ceil(edge / stride) for edge in pixel_values.shape[2:]]
        )
        rows = next(rows for rows in range(math.isqrt(tokens), 0, -1) if tokens % rows == 0)
        grid = nn.functional.interpolate(feature_map.float(), (rows, tokens // rows), mode="bilinear", antialias=True)
        return self.projector(self.patch_alignment(grid.to(self.dtype).flatten(2).transpose(1, 2)))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        page_mask: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        cache, embed = kwargs.get(CACHE), self.get_input_embeddings()
        seen, length = 0 if cache is None else cache.get_seq_length(), input_ids.shape[1]
        embeddings = embed(input_ids)
        if pixel_values is not None and not seen:
            pages = _real_pages(pixel_values, page_mask)
            slots, tokens = input_ids == self.config.image_token_index, self.config.text_config.num_image_tokens
            if slots.sum() != len(pages) * tokens:
                raise ValueError(
                    f"got {int(slots.sum())} page tokens for {len(pages)} pages; see processor.check_model"
                )
            if len(pages):
                # Gemma scales embeddings up, in its embedding layer or after it, by version. Undo that for pages.
                scale = getattr(embed, "embed_scale", 1) / math.sqrt(embeddings.shape[-1])
                features = self.page_features(pages) * scale
                embeddings = embeddings.masked_scatter(slots[..., None], features.to(embeddings.dtype))
        if attention_mask is None:
            attention_mask = input_ids.new_ones(len(input_ids), seen + length)
        keys = torch.arange(seen + length, device=input_ids.device)
        visible = keys <= keys[seen:, None]
        if token_type_ids is not None and not seen:
            visible = visible | (token_type_ids == 0)[:, None, :]
        visible = (visible & attention_mask.bool()[:, None, :]) | (keys == keys[seen:, None])  # Padding sees itself.
        return self.language_model(
            inputs_embeds=embeddings,
            attention_mask=torch.where(visible, 0, torch.finfo(embeddings.dtype).min).to(embeddings.dtype)[:, None],
            position_ids=attention_mask.long().cumsum(-1)[:, seen:],  # from 1, as in PaliGemma
            use_cache=bool(use_cache),
            **{CACHE: cache},
        )


class StubForConditionalGeneration(StubPreTrainedModel, GenerationMixin):
    """
    >>> model = StubForConditionalGeneration.from_processor(processor, seed=0)
    >>> processor.check_model(model)
    """

    _auto_class = "AutoModelForImageTextToText"

    def __init__(self, config: StubConfig) -> None:
        super().__init__(config)
        self.model = StubModel(config)
        self.lm_head = nn.Linear(config.text_config.hidden_size, config.text_config.vocab_size, bias=False)
        self.post_init()

    def get_output_embeddings(self) -> nn.Module:
        return self.lm_head

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        page_mask: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        """The loss needs only the labelled positions. So with `labels`, `logits` is None where it would be huge."""
        outputs = self.model(input_ids, attention_mask, token_type_ids, pixel_values, page_mask, **kwargs)
        hidden, loss = outputs.last_hidden_state, None
        if labels is not None:
            learned = labels[:, 1:] != IGNORED
            loss = _loss(
                self.lm_head(hidden[:, :-1][learned]), labels[:, 1:][learned], kwargs.get("num_items_in_batch")
            )
        kept = hidden[:, -logits_to_keep:]
        too_many = labels is not None and kept.shape[:2].numel() * self.lm_head.out_features > MOST_LOGITS
        return CausalLMOutputWithPast(loss, None if too_many else self.lm_head(kept), getattr(outputs, CACHE))

    def _update_model_kwargs_for_generation(
        self, outputs: Any, model_kwargs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        before = model_kwargs.get("token_type_ids")
        model_kwargs = super()._update_model_kwargs_for_generation(outputs, model_kwargs, *args, **kwargs)
        if before is not None:
            model_kwargs["token_type_ids"][:, before.shape[1] :] = 1  # `generate` would repeat the prompt's 0.
        return model_kwargs

    def _expand_inputs_for_generation(self, expand_size: int = 1, input_ids: Any = None, **kwargs: Any) -> Any:
        # `generate` would repeat each page in place, which shuffles the pages of a row that has several.
        pixel_values, page_mask = kwargs.pop("pixel_values", None), kwargs.pop("page_mask", None)
        expanded, kwargs = super()._expand_inputs_for_generation(expand_size=expand_size, input_ids=input_ids, **kwargs)
        if pixel_values is not None and expand_size > 1:
            pages = _real_pages(pixel_values, page_mask)
            counts = (input_ids == self.config.image_token_index).sum(1) // self.config.text_config.num_image_tokens
            pixel_values = torch.cat([row for row in pages.split(counts.tolist()) for _ in range(expand_size)])
            page_mask = None
        return expanded, kwargs | {"pixel_values": pixel_values, "page_mask": page_mask}


class StubForTokenClassification(StubPreTrainedModel):
    """Takes the output of `processor.encode_words`. Make it with `from_processor(processor, id2label=...)`."""

    _auto_class = "AutoModelForTokenClassification"

    def __init__(self, config: StubConfig) -> None:
        super().__init__(config)
        self.model = StubModel(config)
        self.classifier = nn.Linear(config.text_config.hidden_size, config.num_labels)
        self.post_init()

    def forward(self, input_ids: Tensor, labels: Tensor | None = None, **kwargs: Any) -> TokenClassifierOutput:
        logits = self.classifier(self.model(input_ids, **kwargs).last_hidden_state)
        if labels is None:
            return TokenClassifierOutput(logits=logits)
        learned = labels != IGNORED
        return TokenClassifierOutput(_loss(logits[learned], labels[learned], kwargs.get("num_items_in_batch")), logits)


def _real_pages(pixel_values: Tensor, page_mask: Tensor | None) -> Tensor:
    return pixel_values if page_mask is None else pixel_values[page_mask.flatten().bool()]


def _loss(logits: Tensor, labels: Tensor, count: Tensor | None) -> Tensor:
    """The mean cross-entropy. `Trainer` passes a count of its own where it accumulates gradients."""
    return nn.functional.cross_entropy(logits.float(), labels, reduction="sum") / (
        max(len(labels), 1) if count is None else count
    )
