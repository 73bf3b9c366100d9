"""The arguments of the plain call, as examples."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import counted
from ..pages.documents import Images, as_list, flatten
from ..tokens.marks import MarkedText, Texts, as_texts
from .example import Example
from .pairing import pair


def question_examples(
    images: Images, text: Texts | None, suffix: Texts | None, add_special_tokens: bool
) -> list[Example]:
    if not flatten(images) and (add_special_tokens or text is None):
        raise ValueError("there are no images; pass a page, or text alone with add_special_tokens=False")
    suffixes: Sequence[str | None] | None = None if suffix is None else as_texts(suffix, "suffix")
    texts = [""] * len(suffixes or as_list(images) or [images]) if text is None else as_texts(text, "text")
    if suffixes is None:
        suffixes = [None] * len(texts)
    elif len(suffixes) != len(texts):
        raise ValueError(
            f"text has {counted(len(texts), 'row')} but suffix has {len(suffixes)}; give each row its answer"
        )
    return [
        Example(sources, MarkedText(text, suffix, add_special_tokens))
        for sources, text, suffix in zip(pair(images, texts), texts, suffixes, strict=True)
    ]
