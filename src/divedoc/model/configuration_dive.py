"""DIVE-Doc's config, in the layout of the published checkpoints."""

from typing import Any

from transformers import DonutSwinConfig, GemmaConfig, PretrainedConfig

MAPPINGS = ("linear_projection", "bilinear", "bicubic", "nearest-exact")
OWN_MODULES = ("configuration_dive", "modeling_dive", "modeling_stub")
PALIGEMMA_IMAGE_ID, PALIGEMMA_NEWLINE_ID = 257152, 108

type Nested = PretrainedConfig | dict[str, Any] | None


def _nested(kind: type[PretrainedConfig], given: Any) -> PretrainedConfig:
    if isinstance(given, PretrainedConfig):
        return given
    if (found := (given or {}).get("model_type", kind.model_type)) != kind.model_type:
        raise ValueError(
            f"the config has a {found!r} part where DIVE-Doc has {kind.model_type!r}, so it is another model"
        )
    return kind(**given or {})


class AlignmentConfig(PretrainedConfig):
    """The patch alignment module. It brings the student encoder's feature map to the shape of its teacher's."""

    model_type = "pam"

    def __init__(
        self,
        sequence_mapping_layer_type: str | None = None,
        student_fmap_dim: tuple[int, int] = (64, 64),
        student_embedding_dim: int = 1024,
        teacher_fmap_dim: tuple[int, int] = (64, 64),
        teacher_embedding_dim: int = 1152,
        **kwargs: Any,
    ) -> None:
        self.sequence_mapping_layer_type = sequence_mapping_layer_type
        self.student_fmap_dim, self.student_embedding_dim = list(student_fmap_dim), student_embedding_dim
        self.teacher_fmap_dim, self.teacher_embedding_dim = list(teacher_fmap_dim), teacher_embedding_dim
        super().__init__(**kwargs)


class VisionConfig(PretrainedConfig):
    model_type = "swinpam"
    sub_configs = {"encoder_config": DonutSwinConfig, "pam_config": AlignmentConfig}

    def __init__(self, encoder_config: Nested = None, pam_config: Nested = None, **kwargs: Any) -> None:
        self.encoder_config = _nested(DonutSwinConfig, encoder_config)
        self.pam_config = _nested(AlignmentConfig, pam_config)
        super().__init__(**kwargs)


class DIVEdocConfig(PretrainedConfig):
    """Two things are added to the published layout, each with the published checkpoints' value as its default.

    `separator_token_id` is the newline that ends a question. `pixel_scale` says how uint8 pages become numbers.
    """

    model_type = "DIVEdoc"
    sub_configs = {"vision_config": VisionConfig, "text_config": GemmaConfig}
    attribute_map = {"image_token_id": "image_token_index"}
    keys_to_ignore_at_inference = ["past_key_values", "cache"]
    _auto_class = "AutoConfig"

    def __init__(
        self,
        vision_config: Nested = None,
        text_config: Nested = None,
        image_token_index: int = PALIGEMMA_IMAGE_ID,
        projection_dim: int | None = None,
        separator_token_id: int | None = None,
        pixel_scale: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("model_type") == "divedoc_stub":
            raise ValueError(
                "this stub was saved by divedoc 1, and carries its own architecture; "
                "load it with AutoModelForImageTextToText.from_pretrained(folder, trust_remote_code=True)"
            )
        self.vision_config = _nested(VisionConfig, vision_config)
        self.text_config = _nested(GemmaConfig, text_config)
        rows, columns = self.vision_config.pam_config.teacher_fmap_dim
        self.text_config.num_image_tokens = rows * columns
        self.image_token_index = image_token_index
        self.projection_dim = projection_dim or self.text_config.hidden_size
        if separator_token_id is None and image_token_index == PALIGEMMA_IMAGE_ID:
            separator_token_id = PALIGEMMA_NEWLINE_ID
        self.separator_token_id = separator_token_id
        self.pixel_scale = pixel_scale or {"factor": 1 / 255, "mean": [0.5] * 3, "std": [0.5] * 3}
        if auto_map := kwargs.pop("auto_map", None):  # A save copies only our own modules.
            kwargs["auto_map"] = {auto: name for auto, name in auto_map.items() if name.split(".")[0] in OWN_MODULES}
        is_tied = kwargs.pop("tie_word_embeddings", True) and self.text_config.tie_word_embeddings
        super().__init__(tie_word_embeddings=is_tied, **kwargs)
        self.tie_word_embeddings = is_tied
        # transformers 5 saves this only in rope_parameters, and 4 would then silently use its default.
        if rope := getattr(self.text_config, "rope_parameters", None):
            self.text_config.rope_theta = rope["rope_theta"]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "tie_word_embeddings":  # PEFT sets it here, and transformers 4 reads it from the text config.
            self.text_config.tie_word_embeddings = value
