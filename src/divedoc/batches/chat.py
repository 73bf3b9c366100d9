"""`apply_chat_template`: conversations as text or as examples, by the built-in template or by the user's own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerFast

from ..base.errors import BadType, BadValue, each_row
from ..base.options import ACCESS_NAMES, Options
from ..base.settings import SETTING_NAMES
from ..pages.documents import Images, PageSource
from ..sources.access import Access
from ..tokens.conversation import Conversation, Templates, is_builtin_template, split_templates
from ..tokens.marks import MarkedText
from ..tokens.vocabulary import Vocabulary
from .batch import Example
from .messages import ChatMessage, MessagePages, page_sources, parse_content, parse_messages
from .pairing import pair


def choose_template(templates: Templates, asked: str | None) -> str:
    """`asked` is a template, or the name of one."""
    default, named = split_templates(templates)
    if asked in (None, "", "default"):
        return default
    if asked not in named and "{" not in str(asked):
        raise ValueError(f"there is no chat template named {asked!r}; the names are {['default', *named]}")
    return named.get(str(asked), str(asked))


def take_variables(template: str, options: dict[str, Any]) -> dict[str, object]:
    """Take the options that a custom template uses as variables. Other unknown options are still refused."""
    if is_builtin_template(template):
        return {}
    jinja_tags = re.findall(r"\{[{%].*?[%}]\}", template, re.DOTALL)
    names = set(re.findall(r"\w+", " ".join(jinja_tags)))
    ours = {*Options.__annotations__, *ACCESS_NAMES, *SETTING_NAMES}
    return {name: options.pop(name) for name in names & options.keys() - ours}


@dataclass(frozen=True)
class Chat:
    tokenizer: PreTrainedTokenizerFast
    template: str
    add_generation_prompt: bool
    continue_final_message: bool
    variables: Mapping[str, object]

    def __post_init__(self) -> None:
        if self.add_generation_prompt and self.continue_final_message:
            raise ValueError(
                "add_generation_prompt starts an answer and continue_final_message goes on with one; pick one"
            )

    def texts(self, chats: Sequence[object], images: Images) -> list[str]:
        if images is not None:
            raise ValueError(
                "rendered text holds no images; pass them to the call that encodes it, or use tokenize=True"
            )

        def render(messages: Sequence[ChatMessage]) -> str:
            text, pages = self._read(messages)
            return text.text if isinstance(text, MarkedText) else text.render(Vocabulary(self.tokenizer), len(pages))

        return each_row(render, chats)

    def examples(self, chats: Sequence[object], images: Images, access: Access) -> list[Example]:
        def example(messages: Sequence[ChatMessage], beside: Sequence[PageSource]) -> Example:
            text, pages = self._read(messages)
            return Example(page_sources(pages, beside, access), text)

        return each_row(example, chats, pair([images] if len(chats) == 1 else images, [""] * len(chats)))

    def _read(self, messages: Sequence[ChatMessage]) -> tuple[Conversation | MarkedText, MessagePages]:
        if not is_builtin_template(self.template):
            return self._read_custom(messages)
        parsed, pages = parse_messages(messages)
        return Conversation(parsed, self.continue_final_message), pages

    def _read_custom(self, messages: Sequence[ChatMessage]) -> tuple[MarkedText, MessagePages]:
        """A custom template decides for itself which roles it takes."""
        pages: MessagePages = []
        for index, message in enumerate(messages):
            if not isinstance(message, Mapping):
                raise BadType(f"has a {type(message).__name__} as message {index}; a custom template takes dicts")
            text, sources = parse_content(message.get("content"), index)
            pages += sources
            for token in Vocabulary(self.tokenizer).controls:
                if token in text:
                    raise BadValue(
                        f"spells {token}, which a custom template would turn into a token; use the built-in one"
                    )
        rendered = self.tokenizer.apply_chat_template(
            messages,
            chat_template=self.template,
            tokenize=False,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
            **self.variables,
        )
        return MarkedText(rendered, add_special_tokens=False), pages
