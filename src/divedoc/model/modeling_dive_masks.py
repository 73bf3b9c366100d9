"""Which token sees which, and where a row's question ends."""

from __future__ import annotations

import torch
from torch import Tensor, nn

IGNORED = -100


def attention_bias(attention_mask: Tensor, prefix: Tensor | None, length: int, dtype: torch.dtype) -> Tensor:
    """(rows, 1, length, keys) for the last `length` tokens. Each sees those before it, and all of the prefix."""
    keys = torch.arange(attention_mask.shape[1], device=attention_mask.device)
    queries = keys[-length:, None]
    visible = keys <= queries
    if prefix is not None:
        visible = visible | nn.functional.pad(prefix, (0, len(keys) - prefix.shape[1]))[:, None, :]
    visible = (visible & attention_mask.bool()[:, None, :]) | (keys == queries)  # Padding sees itself.
    bias = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return bias.masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


def causal_answers(input_ids: Tensor, prefix: Tensor, separator_id: int | None) -> Tensor:
    """The prefix of rows that are being scored. Where one is all prefix, its answer would see its own future.

    TRL's GRPO makes such rows. Their prefix ends with the first separator.
    """
    all_prefix = prefix.all(1, keepdim=True)
    if not all_prefix.any():
        return prefix
    if separator_id is None:
        raise ValueError(
            "a row to be scored has token type 0 throughout, so its answer would see itself; "
            "give answers type 1, or set config.separator_token_id to the newline's id"
        )
    separators = (input_ids == separator_id).long()
    return torch.where(all_prefix, separators.cumsum(1) == separators, prefix)


def question_places(labels: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    """What makes left-padded prompts of rows that hold answers: the positions to gather, and the new attention mask."""
    learned = labels != IGNORED
    positions = torch.arange(labels.shape[1], device=labels.device)
    starts = learned & ~nn.functional.pad(learned, (1, -1))
    last_start = (starts * positions).amax(1, keepdim=True)
    kept = attention_mask.bool() & ((positions < last_start) | ~learned.any(1, keepdim=True))
    places = kept.long().argsort(dim=1, stable=True)[:, -int(kept.sum(1).max()) :]
    return places, kept.gather(1, places).long()
