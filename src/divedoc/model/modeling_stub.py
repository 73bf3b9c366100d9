"""DIVE-Doc at toy size, with random weights, for testing a pipeline end to end without the real ones."""

import math
from typing import Any, Self

import torch
from transformers import ProcessorMixin

from .configuration_dive import DIVEdocConfig
from .modeling_dive import DIVEdocForConditionalGeneration, DIVEdocForTokenClassification
from .modeling_dive_backbone import Backbone  # noqa: F401
from .modeling_dive_logits import lazy_logits  # noqa: F401
from .modeling_dive_masks import IGNORED  # noqa: F401
from .modeling_dive_pixels import normalised_bytes  # noqa: F401
from .modeling_dive_prefix import find_prefix  # noqa: F401
from .modeling_dive_vision import VisionTower  # noqa: F401

# The unused imports are for transformers up to 5.0, which copies from a folder only what this file names.

ENCODER = {"embed_dim": 16, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4, "drop_path_rate": 0.0}
ENCODER_STRIDE, ENCODER_WIDTH = 8, 32
DECODER = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 1}
LEAST_CONTEXT, CONTEXT_PAGES = 8192, 16  # Random weights suit any length, so rows of several pages can be tried.


def toy_config(processor: ProcessorMixin, hidden_size: int, **fields: Any) -> DIVEdocConfig:
    tokenizer, image, tokens = processor.tokenizer, processor.image_processor.to_dict(), processor.image_seq_length
    size = [image["size"]["height"], image["size"]["width"]]
    rows = next(rows for rows in range(math.isqrt(tokens), 0, -1) if tokens % rows == 0)
    alignment = {
        "sequence_mapping_layer_type": "bilinear",
        "student_fmap_dim": [math.ceil(edge / ENCODER_STRIDE) for edge in size],
        "student_embedding_dim": ENCODER_WIDTH,
        "teacher_fmap_dim": [rows, tokens // rows],
        "teacher_embedding_dim": hidden_size,
    }
    controls = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    widths = {"hidden_size": hidden_size, "intermediate_size": 2 * hidden_size, "head_dim": hidden_size // 4}
    context = fields.pop("max_position_embeddings", max(LEAST_CONTEXT, CONTEXT_PAGES * tokens))
    if "id2label" in fields:  # The head has an output for every id up to the highest, so gaps get names too.
        names = {int(id_): name for id_, name in fields["id2label"].items()}
        fields["id2label"] = {id_: names.get(id_, f"LABEL_{id_}") for id_ in range(max(names) + 1)}
        fields["label2id"] = {name: id_ for id_, name in fields["id2label"].items()}
    return DIVEdocConfig(
        {"encoder_config": ENCODER | {"image_size": size}, "pam_config": alignment},
        DECODER | widths | controls | {"vocab_size": len(tokenizer), "max_position_embeddings": context},
        processor.image_token_id,
        separator_token_id=tokenizer("\n", add_special_tokens=False).input_ids[-1],
        pixel_scale={
            "factor": image["rescale_factor"] if image["do_rescale"] else 1,
            "mean": image["image_mean"] if image["do_normalize"] else [0] * 3,
            "std": image["image_std"] if image["do_normalize"] else [1] * 3,
        },
        page_layout=image.get("layout", "letterbox"),
        hidden_size=hidden_size,
        **controls | fields,
    )


class Toy:
    @classmethod
    def from_processor(cls, processor: ProcessorMixin, seed: int = 0, hidden_size: int = 64, **config: Any) -> Self:
        """Random weights, sized for a processor. `config` takes further fields, such as `id2label`."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(toy_config(processor, hidden_size, **config))  # type: ignore[call-arg]


class StubForConditionalGeneration(Toy, DIVEdocForConditionalGeneration):
    """
    >>> model = StubForConditionalGeneration.from_processor(processor, seed=0)
    >>> processor.check_model(model)
    """


class StubForTokenClassification(Toy, DIVEdocForTokenClassification):
    """Make it with `from_processor(processor, id2label=...)`."""
