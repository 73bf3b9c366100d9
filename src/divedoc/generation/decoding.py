"""What `generate` returned, as the text of each answer."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from transformers.utils import ModelOutput

from ..base.errors import counted
from ..base.tensors import Numbers, as_array, id_rows, is_batch
from ..tokens.segments import IGNORED
from .stopping import Stops

Inputs = Mapping[str, Numbers] | Numbers  # the batch that `generate` was given, or its ids


def prompt_ids(inputs: Inputs) -> np.ndarray:
    """The (rows, length) ids that `generate` was given."""
    ids = inputs["input_ids"] if isinstance(inputs, Mapping) else inputs
    try:
        return np.atleast_2d(as_array(ids, np.int64))
    except TypeError, ValueError:
        raise ValueError("inputs must be the padded batch that was passed to generate") from None


def new_ids(sequences: Numbers | ModelOutput, prompts: np.ndarray) -> list[list[int]]:
    """What follows the prompt in each sequence. A prompt may have several."""
    rows, length = id_rows(getattr(sequences, "sequences", sequences)), prompts.shape[1]
    if len(rows) % len(prompts):
        raise ValueError(
            f"got {counted(len(rows), 'sequence')} for {counted(len(prompts), 'prompt')}; pass generate's inputs"
        )
    for index, row in enumerate(rows):
        if not np.array_equal(row[:length], prompts[index * len(prompts) // len(rows)]):
            raise ValueError(
                f"row {index} does not begin with its prompt; pass all that generate returned, and its inputs"
            )
    return [row[length:].tolist() for row in rows]


def answer_text(ids: list[int], stops: Stops, *, skip_special_tokens: bool) -> str:
    """The text up to the first stop or EOS. The format's own tokens are always left out."""
    vocabulary = stops.vocabulary
    if vocabulary.eos_id in ids:
        ids = ids[: ids.index(vocabulary.eos_id) + 1]
    hidden = {
        *vocabulary.controls.values(),
        vocabulary.unknown_id,
        *(vocabulary.special_ids if skip_special_tokens else ()),
    }
    stop = stops.find(ids)
    text, position = b"", 0
    for id_ in ids:
        piece = vocabulary.token_bytes(id_)
        if id_ not in hidden:
            text += piece if stop is None else piece[: max(stop - position, 0)]
        position += len(piece)
    return text.decode(errors="replace")


def without_ignored(ids: Numbers | int) -> Any:
    """Ids without the -100 of labels, which `Trainer` also pads its predictions with."""
    if not isinstance(ids, Iterable) or not getattr(ids, "ndim", 1):
        return [] if ids == IGNORED else ids
    rows = [row[row != IGNORED].tolist() for row in id_rows(ids)]
    return rows if is_batch(ids) else rows[0]
