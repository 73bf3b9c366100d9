"""From pages and ids to the decoder's hidden states. The generating head and the tagging head share this."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GemmaModel, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast

from .configuration_dive import DIVEdocConfig
from .modeling_dive_masks import attention_bias
from .modeling_dive_prefix import check_answers_end, check_labels, check_questions, check_shift, find_prefix

# Later versions of transformers 5 renamed this argument.
CACHE = (
    "cache" if "cache" in {field.name for field in dataclasses.fields(CausalLMOutputWithPast)} else "past_key_values"
)


class Backbone(nn.Module):
    """A view of a model's modules. It is not registered on the model, so it adds nothing to the weights' names."""

    def __init__(self, owner: PreTrainedModel) -> None:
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
        if slots.sum() != count * math.prod(self.config.vision_config.pam_config.teacher_fmap_dim):
            raise ValueError(
                f"got {int(slots.sum())} page tokens for {count} pages; see processor.check_model, "
                "and if a trainer cuts the rows, as TRL does by default, give it max_length=None"
            )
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
        labels: Tensor | None = None,
        scored: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`generate` gives the `prompt_` arguments in place of the pages and the types. They cover only the prompt.

        TRL 1 calls this directly and computes the loss itself, so rows count as scored unless the caller says no.
        """
        for name in ("inputs_embeds", "position_ids", "shift_labels"):
            if kwargs.get(name) is not None:
                raise ValueError(
                    f"DIVE-Doc does not take {name}; pass padded input_ids with their attention_mask, and turn "
                    "packing and padding-free batches off"
                )
        cache = kwargs.get(CACHE) if kwargs.get(CACHE) is not None else kwargs.get("past_key_values")
        if getattr(cache, "is_compileable", False):
            raise ValueError("DIVE-Doc does not take a static cache; leave cache_implementation out")
        seen, length = 0 if cache is None else cache.get_seq_length(), input_ids.shape[1]
        if attention_mask is None:
            attention_mask = input_ids.new_ones(len(input_ids), seen + length)
        check_context(self.config, attention_mask)
        if seen:
            if pixel_values is not None and (input_ids == self.config.image_token_index).any():
                raise ValueError("pages cannot follow a cache, as in prefix tuning; start with the pages, or use LoRA")
            prefix, embeddings = None, self.language_model.embed_tokens(input_ids)
        elif prompt_embeds is not None and prompt_types is not None:
            new = self.language_model.embed_tokens(input_ids[:, prompt_embeds.shape[1] :])
            prefix, embeddings = prompt_types == 0, torch.cat([prompt_embeds.to(new.device), new], 1)
        else:
            embeddings = self.embed(input_ids, pixel_values, page_mask)
            prefix = find_prefix(
                self.config, input_ids, attention_mask, token_type_ids, is_scored=is_scored, scored=scored
            )
            if labels is not None:
                check_labels(labels, prefix)
            if self.language_model.training:
                check_questions(self.config, input_ids, attention_mask, prefix)
                if is_scored and token_type_ids is not None:
                    check_answers_end(self.config, input_ids, token_type_ids)
        outputs = self.language_model(
            inputs_embeds=embeddings,
            attention_mask=attention_bias(attention_mask, prefix, length, embeddings.dtype),
            position_ids=attention_mask.long().cumsum(-1)[:, seen:],  # from 1, as in PaliGemma
            use_cache=bool(kwargs.get("use_cache")),
            **{CACHE: cache},
            **{name: True for name in ("output_attentions", "output_hidden_states") if kwargs.get(name)},
        )
        if labels is None and prefix is not None and outputs.last_hidden_state.requires_grad:
            check_shift(self.config, input_ids, prefix, outputs.last_hidden_state)
        return outputs


def check_context(config: DIVEdocConfig, attention_mask: Tensor) -> None:
    context = config.text_config.max_position_embeddings
    if attention_mask.shape[1] > context and (length := int(attention_mask.sum(1).max())) > context:
        raise ValueError(
            f"a row has {length:,} tokens, over the model's context of {context:,}; give it fewer pages or less text, "
            "or to fine-tune on longer rows, raise model.config.text_config.max_position_embeddings"
        )
