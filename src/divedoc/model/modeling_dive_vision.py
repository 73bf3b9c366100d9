"""DIVE-Doc's page encoder: Donut-Swin, patch alignment and the projector. Its modules have the published names."""

import math

import torch
from torch import Tensor, nn
from transformers import DonutSwinModel

from .configuration_dive import MAPPINGS, AlignmentConfig, DIVEdocConfig
from .modeling_dive_pixels import normalised_bytes


class PatchAlignment(nn.Module):
    def __init__(self, config: AlignmentConfig) -> None:
        super().__init__()
        self.config = config
        if config.sequence_mapping_layer_type == "linear_projection":
            lengths = math.prod(config.student_fmap_dim), math.prod(config.teacher_fmap_dim)
            self.sequence_mapping_layer = nn.Linear(*lengths)
        self.embedding_projection_layer = nn.Sequential(
            nn.Linear(config.student_embedding_dim, config.teacher_embedding_dim),
            nn.LayerNorm(config.teacher_embedding_dim, eps=1e-6),
        )

    def forward(self, features: Tensor) -> Tensor:
        student, teacher = self.config.student_fmap_dim, self.config.teacher_fmap_dim
        mapping = self.config.sequence_mapping_layer_type
        if features.shape[1] != math.prod(teacher):
            if features.shape[1] != math.prod(student) or mapping not in MAPPINGS:
                raise ValueError(
                    f"the encoder gave {features.shape[1]} features, so student_fmap_dim ({student}) must hold as many "
                    f"and sequence_mapping_layer_type ({mapping!r}) be one of {MAPPINGS}; see processor.check_model"
                )
            channels = features.transpose(1, 2)
            if mapping == "linear_projection":
                channels = self.sequence_mapping_layer(channels)
            else:
                channels = nn.functional.interpolate(channels.unflatten(2, student), teacher, mode=mapping).flatten(2)
            features = channels.transpose(1, 2)
        return self.embedding_projection_layer(features)


class VisionTower(nn.Module):
    """(pages, 3, height, width) to (pages, tokens, the teacher's width)."""

    def __init__(self, config: DIVEdocConfig) -> None:
        super().__init__()
        encoder = config.vision_config.encoder_config
        encoder._attn_implementation = "eager"  # the only one that Donut-Swin has
        self.config = config
        self.model = nn.ModuleDict(
            {
                "encoder_model": DonutSwinModel(encoder, add_pooling_layer=False),
                "pam": PatchAlignment(config.vision_config.pam_config),
            }
        )

    def forward(self, pixel_values: Tensor) -> Tensor:
        encoder: DonutSwinModel = self.model["encoder_model"]
        size = encoder.config.image_size
        shape = (3, size, size) if isinstance(size, int) else (3, *size)
        if pixel_values.shape[1:] != shape:
            raise ValueError(
                f"got pages of shape {tuple(pixel_values.shape[1:])}, but the model takes {shape}; "
                "see processor.check_model"
            )
        if pixel_values.dtype == torch.uint8:
            pixel_values = self._normalised(pixel_values)
        return self.model["pam"](encoder(pixel_values.to(encoder.dtype)).last_hidden_state)

    def _normalised(self, pages: Tensor) -> Tensor:
        """By a table, with the processor's roundings, so that bytes and floats give the same logits on any device."""
        table = torch.from_numpy(normalised_bytes(**self.config.pixel_scale)).to(pages.device)
        return torch.stack([table[channel][pages[:, channel].int()] for channel in range(3)], 1)


class Projector(nn.Module):
    def __init__(self, config: DIVEdocConfig) -> None:
        super().__init__()
        self.linear = nn.Linear(config.vision_config.pam_config.teacher_embedding_dim, config.projection_dim)
        self.divisor = math.sqrt(config.text_config.hidden_size)  # Gemma scales its embeddings up by as much.

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features) / self.divisor
