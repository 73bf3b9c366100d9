"""The attention mask, and the prompts within rows that hold their answers."""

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


def question_places(labels: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Cut each row before its last answer, and pad on the left. Gives the positions to gather, and their mask."""
    learned = labels != IGNORED
    positions = torch.arange(labels.shape[1], device=labels.device)
    follows_learned = nn.functional.pad(learned, (1, -1))
    answer_starts = learned & ~follows_learned
    last_start = (answer_starts * positions).amax(1, keepdim=True)
    has_no_answer = ~learned.any(1, keepdim=True)
    kept = attention_mask.bool() & ((positions < last_start) | has_no_answer)
    width = int(kept.sum(1).max())
    places = kept.long().argsort(dim=1, stable=True)[:, -width:]  # The kept positions sort last, in their order.
    return places, kept.gather(1, places).long()
