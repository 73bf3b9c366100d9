"""DIVE-Doc: a page's features take the place of the image tokens in a Gemma decoder, whose prefix sees both ways.

The modules have the names of the published checkpoints' weights, so no version of transformers has to rename any.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GemmaModel, GenerationConfig, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast, TokenClassifierOutput

from .configuration_dive import DIVEdocConfig
from .modeling_dive_backbone import CACHE, Backbone, check_context
from .modeling_dive_logits import lazy_logits
from .modeling_dive_masks import IGNORED, question_places
from .modeling_dive_pixels import normalised_bytes  # noqa: F401 (transformers 4 copies only direct imports)
from .modeling_dive_prefix import find_prefix, remember_prompts
from .modeling_dive_vision import Projector, VisionTower

MOST_LOGITS = 2**27  # Given labels, more than these (half a gigabyte) are computed only when they are read.
ANSWER_TOKENS = 100
FROM_SEQ2SEQ_TRAINER = "is_from_seq2seq_trainer"  # an attribute that `generate` leaves on its labels, for `forward`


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

    @classmethod
    def _load_pretrained_model(cls, model: DIVEdocPreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        """Keep a stored output layer that differs from the embeddings, even if the config says that they are tied.

        Older PEFT leaves such a config after merging. transformers 4 would then overwrite the layer without a word.
        """
        loaded = super()._load_pretrained_model(model, *args, **kwargs)
        if (head := model.get_output_embeddings()) is not None:
            table = model.get_decoder().embed_tokens.weight
            are_stored = not (head.weight.is_meta or table.is_meta)
            if are_stored and not torch.equal(head.weight.to(table), table):
                model.config.tie_word_embeddings = False
        return loaded

    def get_decoder(self) -> GemmaModel:
        return self.language_model["model"]

    def get_input_embeddings(self) -> nn.Module:
        return self.language_model["model"].embed_tokens

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.language_model["model"].embed_tokens = value

    def get_image_features(self, pixel_values: Tensor) -> Tensor:
        """(pages, tokens, hidden size), which `generate` takes as `page_features`."""
        return self.multi_modal_projector(self.vision_tower(pixel_values))

    def gradient_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None:
        super().gradient_checkpointing_enable(*args, **kwargs)
        self.enable_input_require_grads()  # Otherwise, on transformers 4, adapters after frozen layers never learn.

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

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":  # PEFT sets this once its layers are in place.
            self._untie_under_adapters()

    def _untie_under_adapters(self) -> None:
        """Merging LoRA into the embeddings or the output layer would change both, while they share one weight."""
        layers = self.get_input_embeddings(), self.get_output_embeddings()
        table, head = (_without_lora(layer) for layer in layers)
        if (table, head) != layers and table.weight is head.weight:
            head.weight = nn.Parameter(table.weight.detach().clone(), table.weight.requires_grad)
            self.config.tie_word_embeddings = False

    def get_output_embeddings(self) -> nn.Module:
        return self.language_model["lm_head"]

    def set_output_embeddings(self, value: nn.Module) -> None:
        self.language_model["lm_head"] = value

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        page_mask: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int | Tensor = 0,
        prompt_embeds: Tensor | None = None,
        prompt_types: Tensor | None = None,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast | tuple[Any, ...]:
        """The loss needs only the labelled positions. So with `labels`, huge `logits` wait until they are read."""
        if input_ids is None:
            raise ValueError("DIVE-Doc does not take inputs_embeds, so no prompt tuning; pass input_ids, or use LoRA")
        scored = _scored_tokens(input_ids, labels, logits_to_keep)
        inputs = input_ids, attention_mask, token_type_ids, pixel_values, page_mask, prompt_embeds, prompt_types
        outputs = self.base_model(*inputs, is_scored=scored is not None, labels=labels, scored=scored, **kwargs)
        hidden, head = outputs.last_hidden_state, self.get_output_embeddings()
        kept = hidden[:, -logits_to_keep:] if isinstance(logits_to_keep, int) else hidden[:, logits_to_keep]
        if labels is None:
            loss, logits = None, head(kept)
        else:
            targets = labels[:, 1:].to(hidden.device)
            learned = targets != IGNORED
            loss = _loss(head(hidden[:, :-1][learned]), targets[learned], kwargs.get("num_items_in_batch"))
            logits = self._logits_beside_loss(kept, labels)
        result = CausalLMOutputWithPast(loss, logits, outputs.get(CACHE), outputs.hidden_states, outputs.attentions)
        return result.to_tuple() if kwargs.get("return_dict") is False else result

    @torch.compiler.disable
    def _logits_beside_loss(self, hidden: Tensor, labels: Tensor) -> Tensor | None:
        if vars(labels).pop(FROM_SEQ2SEQ_TRAINER, False):
            # After generating, that trainer smooths the labels without shifting them. It has no other use for logits.
            hidden = hidden.roll(1, 1)
        if hidden.shape[:2].numel() * self.config.text_config.vocab_size <= MOST_LOGITS:
            return self.get_output_embeddings()(hidden)
        if getattr(self, "_is_replica", False):  # nn.DataParallel would gather all of them on one GPU.
            return None
        return lazy_logits(self.get_output_embeddings(), hidden)

    def _get_name(self) -> str:
        """`Trainer` shifts the labels that it smooths only for models whose name is on its list of causal ones."""
        return "GemmaForCausalLM"

    def __repr__(self) -> str:
        return type(self).__name__ + super().__repr__().removeprefix(self._get_name())

    @torch.no_grad()
    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in transformers. Each page is encoded once, or comes encoded in `page_features`.

        Given `labels`, as `Seq2SeqTrainer` gives them, each row starts from its last question, and only the new tokens
        come back.
        """
        input_ids = kwargs.pop("input_ids", None) if inputs is None else inputs
        if input_ids is None:
            raise ValueError("generate needs input_ids; pass the processor's output as **inputs")
        self._check_decoding(args[0] if args else kwargs.get("generation_config"), kwargs)
        # A batch may carry a sentence as a key, to stop the models that would copy its answers. This one does not.
        kwargs = {name: value for name, value in kwargs.items() if name.isidentifier()}
        if (attention_mask := kwargs.get("attention_mask")) is None:
            attention_mask = torch.ones_like(input_ids)
        check_context(self.config, attention_mask)
        pages = [kwargs.pop(name, None) for name in ("pixel_values", "page_mask", "page_features")]
        embeddings = self.base_model.embed(input_ids, *pages)
        types, labels = kwargs.pop("token_type_ids", None), kwargs.pop("labels", None)
        scored = _scored_tokens(input_ids, labels)
        types = (~find_prefix(self.config, input_ids, attention_mask, types, scored=scored)).long()
        if scored is None or not scored.any():
            remember_prompts(input_ids, attention_mask)
            return super().generate(input_ids, *args, prompt_embeds=embeddings, prompt_types=types, **kwargs)

        if "synced_gpus" in kwargs:  # which that trainer always passes
            setattr(labels, FROM_SEQ2SEQ_TRAINER, True)
        places, kwargs["attention_mask"] = question_places(labels, attention_mask)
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

    def _check_decoding(self, given: GenerationConfig | None, options: dict[str, Any]) -> None:
        if options.get("assistant_model") is not None:
            raise ValueError("DIVE-Doc does not take an assistant_model, which could not see the page; leave it out")
        chunk_sizes = [getattr(config, "prefill_chunk_size", None) for config in (given, self.generation_config)]
        if options.get("prefill_chunk_size", any(chunk_sizes)):
            raise ValueError("the prompt sees both ways, so it is read in one piece; leave prefill_chunk_size out")


class DIVEdocForTokenClassification(DIVEdocPreTrainedModel):
    """A tagging head on DIVE-Doc, for the output of `processor.encode_words`. It sees no word boxes."""

    _auto_class = "AutoModelForTokenClassification"
    _keys_to_ignore_on_load_unexpected = ["language_model.lm_head.weight"]
    new_head = ("classifier.weight", "classifier.bias")

    def __init__(self, config: DIVEdocConfig) -> None:
        super().__init__(config)
        self.classifier = nn.Linear(config.text_config.hidden_size, config.num_labels)
        self.post_init()

    def forward(self, input_ids: Tensor, labels: Tensor | None = None, **kwargs: Any) -> TokenClassifierOutput:
        if kwargs.get("token_type_ids") is None:
            kwargs["token_type_ids"] = torch.zeros_like(input_ids)
        logits = self.classifier(self.base_model(input_ids, is_scored=False, **kwargs).last_hidden_state)
        if labels is None:
            return TokenClassifierOutput(logits=logits)
        learned = (labels != IGNORED).to(logits.device)
        loss = _loss(logits[learned], labels.to(logits.device)[learned], kwargs.get("num_items_in_batch"))
        return TokenClassifierOutput(loss, logits)


def _without_lora(layer: nn.Module) -> Any:
    """By its children, since PEFT's other wrappers pass any attribute on to the layer inside them."""
    return dict(layer.named_children()).get("base_layer", layer)


def _scored_tokens(input_ids: Tensor, labels: Tensor | None, logits_to_keep: int | Tensor = 0) -> Tensor | None:
    """True on the tokens whose probabilities the caller wants. TRL 0 asks for one logit more than it has tokens."""
    if labels is not None:
        return (labels != IGNORED).to(input_ids.device)
    if isinstance(logits_to_keep, Tensor) or logits_to_keep <= 1:
        return None
    scored = torch.zeros_like(input_ids, dtype=torch.bool)
    scored[:, 1 - logits_to_keep :] = True
    return scored


def _require_grad(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
    output.requires_grad_()


def _loss(logits: Tensor, labels: Tensor, count: Tensor | None) -> Tensor:
    """The mean cross-entropy. `Trainer` passes a count of its own where it accumulates gradients."""
    total = nn.functional.cross_entropy(logits.float(), labels.to(logits.device), reduction="sum")
    return total / (max(len(labels), 1) if count is None else torch.as_tensor(count, device=total.device))
