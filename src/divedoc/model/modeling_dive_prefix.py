"""Where each row's prefix ends, and whether the row is one that the model can be trained on.

The processor marks the prefix with token type 0. But callers may leave the types out, and TRL's GRPO gives type 0 to
its completions too. An answer inside the prefix would see itself, so the prefix of such rows is found from their ids.
"""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from .configuration_dive import DIVEdocConfig
from .modeling_dive_masks import IGNORED

# Hashes of the latest prompts of `generate`. TRL 1 scores completions without telling the model where they start, and
# a line break in a prompt is the same token as the separator. A reference model scores too, so all models share this.
_generated_from: deque[int] = deque(maxlen=2**14)


def remember_prompts(input_ids: Tensor, attention_mask: Tensor) -> None:
    for ids, is_real in zip(input_ids, attention_mask.bool(), strict=True):
        _generated_from.append(hash(tuple(ids[is_real].tolist())))


@torch.compiler.disable
def find_prefix(
    config: DIVEdocConfig,
    input_ids: Tensor,
    attention_mask: Tensor,
    token_type_ids: Tensor | None,
    *,
    is_scored: bool = False,
    scored: Tensor | None = None,
) -> Tensor:
    """True on the tokens that are attended in both directions. `scored` marks the answers' tokens, if that is known."""
    has_types = token_type_ids is not None
    is_real = attention_mask.bool()
    is_causal = torch.zeros_like(is_real) if token_type_ids is None else (token_type_ids != 0) & is_real
    prefix = is_causal.cumsum(1) == 0  # Type 0 after type 1 is a completion of GRPO's, and never part of the prefix.
    for row in prefix.all(1).nonzero().flatten().tolist():
        ids = input_ids[row, is_real[row]].tolist()
        marks = [] if scored is None else scored[row, is_real[row]].tolist()
        answer_start = marks.index(True) if True in marks else None
        length = _prefix_length(config, ids, answer_start, is_scored=is_scored, has_types=has_types)
        prefix[row] = is_real[row].cumsum(0) <= length
    return prefix


def _prefix_length(
    config: DIVEdocConfig, ids: Sequence[int], answer_start: int | None, *, is_scored: bool, has_types: bool
) -> int:
    ends, has_answer = _possible_ends(config, ids)
    if answer_start in ends:
        return answer_start
    is_prompt = not has_answer and len(ids) in ends
    if not (is_scored or has_answer) and (has_types or is_prompt or not ends):
        return len(ids)
    if known := [end for end in ends if hash(tuple(ids[:end])) in _generated_from]:
        return known[-1]
    if is_prompt:
        return len(ids)
    # TRL 1 keeps the labels from the model. Where it has dropped the types too, it has labelled the prefix.
    hides_labels = is_scored and answer_start is None and not has_types
    if len(ends) == 1 and not hides_labels:
        return ends[0]
    raise ValueError(
        "cannot tell where a row's question ends, so its answer would see itself; pass token_type_ids as the processor "
        "makes them, with 0 on the prompt and 1 on the answers, or use processor.collator() "
        "(config.separator_token_id must be the newline's id)"
    )


def _possible_ends(config: DIVEdocConfig, ids: Sequence[int]) -> tuple[list[int], bool]:
    """The position after each separator between the last page and the first EOS, and whether there is such an EOS."""
    image_id, separator_id = config.image_token_index, config.separator_token_id
    eos_ids = _token_ids(config, "eos_token_id")
    ends: list[int] = []
    for position, id_ in enumerate(ids):
        if id_ == image_id:
            ends.clear()
        elif id_ == separator_id:
            ends.append(position + 1)
        elif ends and id_ in eos_ids:
            return ends, True
    return ends, False


@torch.compiler.disable
def check_labels(labels: Tensor, prefix: Tensor) -> None:
    is_learned = (labels != IGNORED).to(prefix.device)
    if (is_learned & prefix)[:, 1:].any():
        raise ValueError(
            "there are labels on the prefix, which the model can see; set them to -100 where token_type_ids is 0, "
            "or let processor.collator() make the batch"
        )


@torch.compiler.disable
def check_questions(config: DIVEdocConfig, input_ids: Tensor, attention_mask: Tensor, prefix: Tensor) -> None:
    """On rows of another format the loss would fall, but the model would not answer the processor's prompts."""
    question, answer = prefix & attention_mask.bool(), ~prefix & attention_mask.bool()
    is_start = _is_token(config, input_ids, "bos_token_id")
    is_well_formed = (question & is_start).any(1)
    if config.separator_token_id is not None:
        answer_start = answer.long().argmax(1, keepdim=True)
        is_well_formed &= input_ids.roll(1, 1).gather(1, answer_start)[:, 0] == config.separator_token_id
    if rows := (question.any(1) & answer.any(1) & ~is_well_formed).nonzero().flatten().tolist():
        raise ValueError(
            f"row {rows[0]} lacks the BOS before its question or the newline after it, as plain-string prompts do "
            "under TRL; write the prompt and the completion as messages, or pass data_collator=processor.collator()"
        )


@torch.compiler.disable
def check_answers_end(config: DIVEdocConfig, input_ids: Tensor, token_type_ids: Tensor) -> None:
    answer = token_type_ids != 0
    is_end = _is_token(config, input_ids, "eos_token_id")
    if rows := (answer.any(1) & ~(answer & is_end).any(1)).nonzero().flatten().tolist():
        raise ValueError(
            f"row {rows[0]} has an answer without an EOS, so the model would not learn to stop; under TRL, write the "
            "completion as a message and set max_length=None, or pass data_collator=processor.collator()"
        )


@torch.compiler.disable
def check_shift(config: DIVEdocConfig, input_ids: Tensor, prefix: Tensor, hidden: Tensor) -> None:
    """A caller's own loss shows in the gradient. Unshifted, it reads an answer's EOS and never the prefix's end."""
    is_end = _is_token(config, input_ids, "eos_token_id") & ~prefix

    def check(gradient: Tensor) -> None:
        is_read = gradient.any(-1).to(prefix.device)
        if is_read[is_end].any() and not is_read[prefix].any():
            raise ValueError(
                "the loss does not shift the labels, so the model would learn to copy its input; Trainer has this "
                "fault where label_smoothing_factor meets torch_compile, so leave one of them out"
            )

    hidden.register_hook(check)


def _is_token(config: DIVEdocConfig, input_ids: Tensor, name: str) -> Tensor:
    return torch.isin(input_ids, input_ids.new_tensor(_token_ids(config, name)))


def _token_ids(config: DIVEdocConfig, name: str) -> list[int]:
    """`Trainer` copies the tokenizer's BOS and EOS to the top of the config, and TRL to its text part."""
    ids: list[int] = []
    for part in config, config.text_config:
        if (value := getattr(part, name, None)) is not None:
            ids += value if isinstance(value, list) else [value]
    return ids
