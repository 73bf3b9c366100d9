"""`apply_chat_template`: conversations as text or as a batch, by the built-in template or by the user's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from transformers import BatchFeature

from .batch import Batcher, pair
from ..tokens.messages import Conversation, is_builtin_template, parse_content, parse_messages, render
from ..pages.documents import flatten, open_rows
from ..limits import each_row
from ..tokens.marks import prompt_row
from ..tokens.segments import Row, ends_with_answer


@dataclass(frozen=True)
class Chat:
    batcher: Batcher
    template: str
    add_generation_prompt: bool
    continue_final_message: bool

    def __post_init__(self) -> None:
        if self.add_generation_prompt and self.continue_final_message:
            raise ValueError(
                "add_generation_prompt starts an answer and continue_final_message goes on with one; pick one"
            )

    def texts(self, chats: Sequence[Any], images: Any = None) -> list[str]:
        if images is not None:
            raise ValueError(
                "rendered text holds no images; pass them to the call that encodes it, or use tokenize=True"
            )
        if self.is_builtin:
            rendered = partial(render, self.batcher.builder, unfinished=self.continue_final_message)
            return each_row(rendered, each_row(parse_messages, chats))
        return each_row(self._render_custom, chats)

    def batch(self, chats: Sequence[Any], images: Any, *, assistant_masks: bool, pixels: bool) -> BatchFeature:
        batcher = self.batcher
        conversations = each_row(parse_messages if self.is_builtin else _parse_pages, chats)
        given = [flatten(images)] if len(chats) == 1 else pair(images, [""] * len(chats))
        conversations = each_row(Conversation.with_pages, conversations, given)
        pages = open_rows([conversation.sources for conversation in conversations], batcher.settings)
        if self.is_builtin:
            rows = batcher.conversation_rows(conversations, pages, unfinished=self.continue_final_message)
        else:
            rows = each_row(self._custom_row, self.texts(chats), pages)
        labels = not self.add_generation_prompt and any(map(ends_with_answer, rows))  # `generate` takes no labels.
        extras = {"assistant_masks": 0} if assistant_masks else {}
        return BatchFeature(batcher.tensors(rows, pages if pixels else [], labels=labels, extras=extras))

    @property
    def is_builtin(self) -> bool:
        return is_builtin_template(self.template)

    def _render_custom(self, messages: Sequence[Mapping[str, Any]]) -> str:
        vocabulary = self.batcher.builder.vocabulary
        texts = [text for text, _ in _contents(messages)]
        for token in vocabulary.controls:
            if any(token in text for text in texts):
                raise ValueError(
                    f"spells {token}, which a custom template would turn into a token; use the built-in one"
                )
        return vocabulary.tokenizer.apply_chat_template(
            messages,
            chat_template=self.template,
            tokenize=False,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
        )

    def _custom_row(self, text: str, pages: Sequence[Any]) -> Row:
        return prompt_row(self.batcher.builder, text, None, len(pages), add_special_tokens=False)


def _parse_pages(messages: Sequence[Mapping[str, Any]]) -> Conversation:
    """Only the pages: a custom template decides for itself which roles it takes."""
    return Conversation([source for _, sources in _contents(messages) for source in sources], [])


def _contents(messages: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[Any]]]:
    return [parse_content(message.get("content"), index) for index, message in enumerate(messages)]
