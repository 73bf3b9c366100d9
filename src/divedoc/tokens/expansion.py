"""Widen ids that were tokenised with one mark a page."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ..base.errors import naming
from ..base.limits import check_row_pages
from ..base.tensors import Numbers, id_rows, is_batch
from .segments import IGNORED


def expand_image_tokens(
    input_ids: Numbers, labels: Numbers | None, image_id: int, page_length: int
) -> tuple[Numbers, Numbers | None]:
    """
    >>> expand_image_tokens([9, 2, 5], [9, 2, 5], image_id=9, page_length=3)
    ([9, 9, 9, 2, 5], [-100, -100, -100, 2, 5])
    """
    rows = id_rows(input_ids)
    targets = rows if labels is None else id_rows(labels)
    if list(map(len, rows)) != list(map(len, targets)):
        raise ValueError("input_ids and labels differ in shape; pass a label for each id")
    repeats = [np.where(row == image_id, page_length, 1) for row in rows]
    for index, row in enumerate(rows):
        with naming(f"row {index}, which should hold one mark a page,"):
            check_row_pages(int((row == image_id).sum()))

    def expand(values: Sequence[np.ndarray], like: Numbers) -> Numbers:
        expanded = [np.repeat(row, counts) for row, counts in zip(values, repeats, strict=True)]
        if isinstance(like, (list, tuple)):
            return [row.tolist() for row in expanded] if is_batch(like) else expanded[0].tolist()
        if len(set(map(len, expanded))) > 1:
            raise ValueError("the rows have different numbers of pages, so no tensor holds them; pass them as lists")
        stacked = np.stack(expanded) if is_batch(like) else expanded[0]
        return torch.from_numpy(stacked).to(like.device) if isinstance(like, torch.Tensor) else stacked

    if labels is not None:
        labels = expand(
            [np.where(row == image_id, IGNORED, own) for row, own in zip(rows, targets, strict=True)], labels
        )
    return expand(rows, input_ids), labels
