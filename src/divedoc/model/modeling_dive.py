"""DIVE-Doc: a page's features take the place of the image tokens in a Gemma decoder, whose prefix sees both ways.

The modules have the names of the published checkpoints' weights, so no version of transformers has to rename any.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GemmaModel, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast, TokenClassifierOutput

from .configuration_dive import DIVEdocConfig
from .modeling_dive_masks import IGNORED, attention_bias, causal_answers, question_places
from .modeling_dive_vision import Projector, VisionTower

MOST_LOGITS = 2**27  # half a gigabyte; one full-size row has eight times as many
ANSWER_TOKENS = 100
# Later versions of transformers 5 renamed this argument.
CACHE = (
    "cache" if "cache" in {field.name for field in dataclasses.fields(CausalLMOutputWithPast)} else "past_key_values"
)


class Backbone(nn.Module):
    """Pages and ids to hidden states. It is a view of a model's modules, and no part of its weights' names."""

    def __init__(self, owner: DIVEdocPreTrainedModel) -> None:
        super().__init__()
        self.config = owner.config
        self.vision_tower, self.multi_modal_projector = owner.vision_tower, owner.multi_modal_projector
        self.language_model: GemmaModel = owner.language_model["model"]

    def embed(
        self,
        input_ids: Tensor,
        pixel_values: Tensor | None = None,
        page_mask: Tensor | None = None,
        page_features: Tensor | None = None,
    ) -> Tensor:
        table = self.language_model.embed_tokens
        embeddings = table(input_ids)
        if pixel_values is not None:
            pages = pixel_values if page_mask is None else pixel_values[page_mask.flatten().bool()]
            page_features = self.multi_modal_projector(self.vision_tower(pages)) if len(pages) else None
        slots = (input_ids == self.config.image_token_index).to(embeddings.device)
        count = 0 if page_features is None else len(page_features)
        if slots.sum() != count * self.config.text_config.num_image_tokens:
            raise ValueError(f"got {int(slots.sum())} page tokens for {count} pages; see processor.check_model")
        if page_features is None:
            return embeddings
        if any(hasattr(module, "embed_scale") for module in table.modules()):
            # transformers 4 scales all embeddings in the decoder, and later versions only those from the table.
            page_features = page_features * torch.tensor(math.sqrt(embeddings.shape[-1]), dtype=embeddings.dtype)
        return embeddings.masked_scatter(slots[..., None], page_features.to(embeddings.device, embeddings.dtype))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        page_mask: Tensor | None = None,
        prompt_embeds: Tensor | None = None,
        prompt_types: Tensor | None = None,
        is_scored: bool = True,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`generate` gives the `prompt_` arguments in place of the pages and the types. They cover only the prompt."""
        for name in ("inputs_embeds", "position_ids"):
            if kwargs.get(name) is not None:
                raise ValueError(f"DIVE-Doc does not take {name}; pass padded input_ids with their attention_mask")
        cache = kwargs.get(CACHE) if kwargs.get(CACHE) is not None else kwargs.get("past_key_values")
        if getattr(cache, "is_compileable", False):
            raise ValueError("DIVE-Doc does not take a static cache; leave cache_implementation out")
        seen, length = 0 if cache is None else cache.get_seq_length(), input_ids.shape[1]
        types = prompt_types if token_type_ids is None else token_type_ids
        prefix = None if types is None or seen else types == 0
        if prefix is not None and token_type_ids is not None and is_scored:
            prefix = causal_answers(input_ids, prefix, self.config.separator_token_id)
        if seen:
            embeddings = self.language_model.embed_tokens(input_ids)
        elif prompt_embeds is None:
            embeddings = self.embed(input_ids, pixel_values, page_mask)
        else:
            new = self.language_model.embed_tokens(input_ids[:, prompt_embeds.shape[1] :])
            embeddings = torch.cat([prompt_embeds.to(new.device), new], 1)
        if attention_mask is None:
            attention_mask = input_ids.new_ones(len(input_ids), seen + length)
        return self.language_model(
            inputs_embeds=embeddings,
            attention_mask=attention_bias(attention_mask, prefix, length, embeddings.dtype),
            position_ids=attention_mask.long().cumsum(-1)[:, seen:],  # from 1, as in PaliGemma
            use_cache=bool(kwargs.get("use_cache")),
            **{CACHE: cache},
            **{name: True for name in ("output_attentions", "output_hidden_states") if kwargs.get(name)},
        )


class DIVEdocPreTrainedModel(PreTrainedModel):
    config_class = DIVEdocConfig
    base_model_prefix = ""
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["DonutSwinStage", "PatchAlignment", "GemmaDecoderLayer"]
    _skip_keys_device_placement = [CACHE]
    new_head: Collection[str] = ()  # weights that may start at random

    def __init__(self, config: DIVEdocConfig) -> None:
        super().__init__(config)
        self.vision_tower = VisionTower(config)
        self.multi_modal_projector = Projector(config)
        self.language_model: Any = nn.ModuleDict({"model": GemmaModel(config.text_config)})

    @property
    def base_model(self) -> Backbone:
        return Backbone(self)

    model = base_model  # TRL's name for it on transformers 4

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a checkpoint in the published layout, running none of its code. Each weight must be there, and fit."""
        wants_report = kwargs.get("output_loading_info")
        kwargs |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
        model, report = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        faults = {
            "lacks": [name for name in report["missing_keys"] if name not in cls.new_head],
            "has the wrong shape in": [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]],
            "has no place in its config for": list(report["unexpected_keys"]),
        }
        for fault, names in faults.items():
            if names:
                more = f" and {len(names) - 3} more" if len(names) > 3 else ""
                raise ValueError(
                    f"the checkpoint {pretrained_model_name_or_path} {fault} {', '.join(sorted(names)[:3])}{more}; "
                    "fetch it again, or use the config.json that it was saved with"
                )
        return (model, report) if wants_report else model

    def get_input_embeddings(self) -> nn.Module:
        return self.language_model["model"].embed_tokens

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.language_model["model"].embed_tokens = value

    def get_image_features(self, pixel_values: Tensor) -> Tensor:
        """(pages, tokens, hidden size), which `generate` takes as `page_features`."""
        return self.multi_modal_projector(self.vision_tower(pixel_values))

    def gradient_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None:
        super().gradient_checkpointing_enable(*args, **kwargs)
        self.enable_input_require_grads()  # or on transformers 4, adapters behind frozen inputs would never learn

    def enable_input_require_grads(self) -> None:
        """For checkpointing with frozen weights. The inherited hook lands on a layer of Swin that returns a tuple."""
        self.disable_input_require_grads()
        patches = self.vision_tower.get_submodule("model.encoder_model.embeddings.patch_embeddings.projection")
        self._require_grads_hooks = [
            layer.register_forward_hook(_require_grad) for layer in (self.get_input_embeddings(), patches)
        ]

    def disable_input_require_grads(self) -> None:
        for hook in getattr(self, "_require_grads_hooks", ()):
            hook.remove()


class DIVEdocForConditionalGeneration(DIVEdocPreTrainedModel, GenerationMixin):
    _auto_class = "AutoModelForImageTextToText"
    _tied_weights_keys = {"language_model.lm_head.weight": "language_model.model.embed_tokens.weight"}
    takes_page_features = True

    def __init__(self, config: DIVEdocConfig) -> None:
        super().__init__(config)
        self.set_output_embeddings(nn.Linear(config.text_config.hidden_size, config.text_config.vocab_size, bias=False))
        self.post_init()

    def get_output_embeddings(self) -> nn.Module:
        return self.language_model["lm_head"]

    def set_output_embeddings(self, value: nn.Module) -> None:
        self.language_model["lm_head"] = value

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        page_mask: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int = 0,
        prompt_embeds: Tensor | None = None,
        prompt_types: Tensor | None = None,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast | tuple[Any, ...]:
        """The loss needs only the labelled positions. So with `labels`, `logits` is None where it would be huge."""
        is_scored = labels is not None or logits_to_keep > 1
        inputs = input_ids, attention_mask, token_type_ids, pixel_values, page_mask, prompt_embeds, prompt_types
        outputs = self.base_model(*inputs, is_scored, **kwargs)
        hidden, head, loss = outputs.last_hidden_state, self.get_output_embeddings(), None
        if labels is not None:
            targets = labels[:, 1:].to(hidden.device)
            learned = targets != IGNORED
            loss = _loss(head(hidden[:, :-1][learned]), targets[learned], kwargs.get("num_items_in_batch"))
        kept = hidden[:, -logits_to_keep:]
        too_many = labels is not None and kept.shape[:2].numel() * self.config.text_config.vocab_size > MOST_LOGITS
        result = CausalLMOutputWithPast(
            loss, None if too_many else head(kept), outputs.get(CACHE), outputs.hidden_states, outputs.attentions
        )
        return result.to_tuple() if kwargs.get("return_dict") is False else result

    @torch.no_grad()
    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in transformers. Each page is encoded once, or comes encoded in `page_features`.

        Given `labels`, as `Seq2SeqTrainer` gives them, each row starts from its last question, and only the new tokens
        come back.
        """
        input_ids = kwargs.pop("input_ids", None) if inputs is None else inputs
        if input_ids is None:
            raise ValueError("generate needs input_ids; pass the processor's output as **inputs")
        pages = [kwargs.pop(name, None) for name in ("pixel_values", "page_mask", "page_features")]
        embeddings = self.base_model.embed(input_ids, *pages)
        types, labels = kwargs.pop("token_type_ids", None), kwargs.pop("labels", None)
        if types is None:  # As in DIVE-Doc's own class, the prompt is the prefix.
            types = torch.zeros_like(input_ids)
        if labels is None or (labels == IGNORED).all():
            return super().generate(input_ids, *args, prompt_embeds=embeddings, prompt_types=types, **kwargs)

        places, kwargs["attention_mask"] = question_places(
            labels, kwargs.get("attention_mask", torch.ones_like(labels))
        )
        rows = torch.arange(len(places), device=places.device)[:, None]
        prompt = {"prompt_embeds": embeddings[rows, places], "prompt_types": types[rows, places]}
        # As for any model under that trainer, a length counts the answer alone.
        limits = kwargs.get("max_new_tokens"), kwargs.pop("max_length", None), self.generation_config.max_new_tokens
        kwargs["max_new_tokens"] = next(filter(None, limits), ANSWER_TOKENS)
        output = super().generate(input_ids[rows, places], *args, **prompt, **kwargs)
        if isinstance(output, Tensor):
            return output[:, places.shape[1] :]
        output.sequences = output.sequences[:, places.shape[1] :]
        return output


class DIVEdocForTokenClassification(DIVEdocPreTrainedModel):
    """Takes the output of `processor.encode_words`."""

    _auto_class = "AutoModelForTokenClassification"
    new_head = ("classifier.weight", "classifier.bias")

    def __init__(self, config: DIVEdocConfig) -> None:
        super().__init__(config)
        self.classifier = nn.Linear(config.text_config.hidden_size, config.num_labels)
        self.post_init()

    def forward(self, input_ids: Tensor, labels: Tensor | None = None, **kwargs: Any) -> TokenClassifierOutput:
        logits = self.classifier(self.base_model(input_ids, is_scored=False, **kwargs).last_hidden_state)
        if labels is None:
            return TokenClassifierOutput(logits=logits)
        learned = (labels != IGNORED).to(logits.device)
        loss = _loss(logits[learned], labels.to(logits.device)[learned], kwargs.get("num_items_in_batch"))
        return TokenClassifierOutput(loss, logits)


def _require_grad(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
    output.requires_grad_()


def _loss(logits: Tensor, labels: Tensor, count: Tensor | None) -> Tensor:
    """The mean cross-entropy. `Trainer` passes a count of its own where it accumulates gradients."""
    total = nn.functional.cross_entropy(logits.float(), labels.to(logits.device), reduction="sum")
    return total / (max(len(labels), 1) if count is None else torch.as_tensor(count, device=total.device))
