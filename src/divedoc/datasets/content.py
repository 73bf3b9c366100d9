"""Files that a question names in tags: pages in <img> tags, and the kinds of content that users add."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..base.errors import BadValue
from ..base.limits import check_count
from ..base.tensors import as_array
from ..batches.messages import late_page
from ..pixels.values import stack
from ..sources.source_file import is_url, source_name
from ..tokens.conversation import ASSISTANT, Message, Placeholder

IMAGE_TAGS = ("<img>", "</img>")


@dataclass(frozen=True)
class ContentKind:
    """Each path between `tags` becomes `length` placeholder tokens, and `load(path)` joins the batch as `name`."""

    name: str
    tags: tuple[str, str]
    token: str
    length: int
    load: Callable[[Path], Any]

    def __post_init__(self) -> None:
        check_count("length", self.length)
        if len({*self.tags} - {"", *IMAGE_TAGS}) != 2:
            raise ValueError(f"tags must be an opening and a closing tag of their own, not {self.tags!r}")

    @property
    def mask_name(self) -> str:
        return f"{self.name}_mask"


@dataclass(frozen=True)
class TaggedFile:
    kind: ContentKind | None  # None for a page
    path: str
    text_after: str


def read_tags(messages: Sequence[Message], kinds: Sequence[ContentKind]) -> tuple[list[Message], list[TaggedFile]]:
    """The messages without their tags, and the files that those named. Further content leaves a placeholder."""
    result, files = [], []
    for index, message in enumerate(messages):
        lead: list[str | Placeholder] = []
        text, tagged = _split_at_tags(message.text, kinds)
        if tagged and message.role == ASSISTANT:
            raise BadValue(f"has a tagged file in an answer (message {index}); move it to a question")
        for file in tagged:
            if file.kind is not None:
                lead += [text, Placeholder(file.kind.token, file.kind.length, file.kind.mask_name)]
                text = file.text_after
            elif index:
                raise late_page(index)
            elif not text or text.endswith("\n"):  # A page on a line of its own takes that line with it.
                text += re.sub(r"\A\r?\n", "", file.text_after)
            else:
                text += file.text_after
        result.append(replace(message, text=text, lead=lead))
        files += tagged
    return result, files


def _split_at_tags(text: str, kinds: Sequence[ContentKind]) -> tuple[str, list[TaggedFile]]:
    """The text before the first tag, and the files."""
    kind_of: dict[tuple[str, ...], ContentKind | None] = {IMAGE_TAGS: None}
    kind_of |= {tuple(kind.tags): kind for kind in kinds}
    longest_first = sorted(chain(*kind_of), key=len, reverse=True)
    before, *parts = re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
    files = []
    remaining = iter(parts)
    for opening, path, closing, after in zip_longest(*[remaining] * 4, fillvalue=""):
        path = path.strip()
        if (opening, closing) not in kind_of:
            raise BadValue(f"has an unclosed, unopened or nested {opening} tag; write each as <img>path</img> is")
        if is_url(path):
            raise BadValue(f"has {source_name(path)} in a tag, which never fetches; save it under image_root")
        files.append(TaggedFile(kind_of[opening, closing], path, after))
    return before, files


def load_content(kind: ContentKind, files: Sequence[tuple[ContentKind, Path]], return_tensors: str | None) -> object:
    """The values of a batch's files of one kind, stacked if they are arrays of one shape."""
    values = [kind.load(path) for owner, path in files if owner is kind]
    arrays = all(isinstance(value, (np.ndarray, torch.Tensor)) for value in values)
    if arrays and len({tuple(value.shape) for value in values}) == 1:
        stacked = stack([torch.as_tensor(value) for value in values])
        return stacked if return_tensors == "pt" else as_array(stacked)
    return values
