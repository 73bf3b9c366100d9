"""The text of a call as a row: where its <image> marks put the pages, and whether it is rendered already."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..base.errors import BadValue, counted, naming
from ..base.limits import check_row_characters, check_row_pages
from ..base.tensors import Numbers, id_rows, is_batch, listed
from .segments import CAUSAL, IGNORED, PREFIX, PromptFormat, Row, Segment
from .vocabulary import IMAGE_TOKEN

Texts = str | Collection[str]


def as_texts(value: Texts, name: str) -> list[str]:
    """One string or a list of them, as a list."""
    texts = [value] if isinstance(value, str) else listed(value)
    if texts is None:
        raise TypeError(f"{name} must be a string or a list of strings, not {type(value).__name__}")
    if not texts:
        raise ValueError(f"{name} is an empty list; pass a string for each row")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"row {index} has {name} of type {type(text).__name__}; pass a string for each row")
    return texts


def leading_marks(text: str) -> int:
    """
    >>> leading_marks("<image><image>Is <image> a tag?")
    2
    """
    count = 0
    while text.startswith(IMAGE_TOKEN, count * len(IMAGE_TOKEN)):
        count += 1
    return count


@dataclass(frozen=True)
class MarkedText:
    """The text of a plain call, or what a chat template rendered."""

    text: str
    suffix: str | None = None
    add_special_tokens: bool = True

    def rows(self, prompt_format: PromptFormat, pages: int) -> list[Row]:
        check_row_characters(len(self.text) + len(self.suffix or ""))
        return [self._prompt(prompt_format, pages) + self._answer(prompt_format)]

    def _prompt(self, prompt_format: PromptFormat, pages: int) -> Row:
        marks = leading_marks(self.text)
        rendered = not self.add_special_tokens or self.text.startswith(
            prompt_format.vocabulary.bos, marks * len(IMAGE_TOKEN)
        )
        if not pages and not rendered:
            raise BadValue("has no page; pass one, or use add_special_tokens=False for text alone")
        *before_pages, body = _split_at_pages(self.text, marks, pages)
        row: Row = []
        for text in before_pages:
            row += _rendered(prompt_format, text, PREFIX) if rendered else prompt_format.text(text)
            row += prompt_format.pages(1)
        if rendered:
            return row + _rendered_body(prompt_format, body, pages, complete=self.add_special_tokens)
        return row + prompt_format.bos() + prompt_format.question(body)

    def _answer(self, prompt_format: PromptFormat) -> Row:
        if self.suffix is None:
            return []
        if self.add_special_tokens:
            return prompt_format.answer(self.suffix)
        return _rendered(prompt_format, self.suffix, CAUSAL, is_answer=True)


def _split_at_pages(text: str, leading: int, pages: int) -> list[str]:
    """The text before each page, and after the last."""
    marks = text.count(IMAGE_TOKEN)
    if not marks:
        return [""] * pages + [text]
    if pages in (leading, marks):
        return text.split(IMAGE_TOKEN, pages)
    way_out = "remove a mark" if marks > pages else "give each page a mark, or none"
    raise BadValue(
        f"has {counted(marks, '<image> mark')} but {counted(pages, 'page')}; "
        f"pass its pages as a nested list, or {way_out}"
    )


def _rendered_body(prompt_format: PromptFormat, text: str, pages: int, *, complete: bool) -> Row:
    """Read the text after the pages: turns of question, newline, answer and EOS. `complete` adds a last newline."""
    vocabulary = prompt_format.vocabulary
    # Where BOS and EOS are one token, as in GPT-2, a completion that starts with it is only an EOS.
    has_bos = text.startswith(vocabulary.bos) and (
        vocabulary.bos != vocabulary.eos or pages or "\n" in text or complete
    )
    if not pages and not has_bos:
        return _rendered(prompt_format, text, CAUSAL, is_answer=True)
    row = prompt_format.bos() if has_bos else []
    *turns, prompt = text[len(vocabulary.bos) if has_bos else 0 :].split(vocabulary.eos)
    type_id = PREFIX
    for turn in turns:
        question, newline, answer = turn.partition("\n")
        if not newline:
            raise BadValue(f"has no newline between a question and the {vocabulary.eos} that ends its answer; add one")
        row += _rendered(prompt_format, question, type_id) + prompt_format.separator(type_id)
        row += _rendered(prompt_format, answer + vocabulary.eos, CAUSAL, is_answer=True)
        type_id = CAUSAL
    if prompt or not turns:
        row += _rendered(prompt_format, prompt.removesuffix("\n"), type_id)
        row += prompt_format.separator(type_id) if complete or prompt.endswith("\n") else []
    return row


def _rendered(prompt_format: PromptFormat, text: str, type_id: int, *, is_answer: bool = False) -> Row:
    """Text whose BOS, EOS and padding tokens are tokens. An <image> that is left over stays text."""
    controls = {token: id_ for token, id_ in prompt_format.vocabulary.controls.items() if token != IMAGE_TOKEN}
    row: Row = []
    for part in filter(None, re.split(f"({'|'.join(map(re.escape, controls))})", text)):
        if part in controls:
            row.append(Segment([controls[part]], type_id, is_answer))
        else:
            row += prompt_format.text(part, type_id, is_answer=is_answer)
    return row


def expand_image_tokens(
    input_ids: Numbers, labels: Numbers | None, image_id: int, page_length: int
) -> tuple[Numbers, Numbers | None]:
    """Widen ids that were tokenised with one mark a page.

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
