"""Questions and answers in turn, as a row or as rendered text."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..base.errors import BadValue
from .marks import MarkedText
from .segments import CAUSAL, PREFIX, PromptFormat, Row, Segment, without_last_newline
from .vocabulary import IMAGE_TOKEN, Vocabulary

# For servers and trainers that render the template themselves. The processor builds the same text in `render`.
CHAT_TEMPLATE = """\
{%- for message in messages -%}
    {%- set content = message['content'] -%}
    {%- set parts = [{'type': 'text', 'text': content}] if content is string else content -%}
    {%- set text = parts | selectattr('type', 'equalto', 'text') | map(attribute='text') | join -%}
    {%- set pages = parts | rejectattr('type', 'equalto', 'text') | list | length -%}
    {%- if message['role'] not in (['user', 'human'] if loop.index is odd else ['assistant', 'gpt']) -%}
        {{- raise_exception('The user speaks first and the assistant in turn, with no system message.') -}}
    {%- elif pages and not loop.first -%}
        {{- raise_exception('All pages must be in the first message.') -}}
    {%- endif -%}
    {%- if loop.first -%}
        {{- '<image>' * pages + bos_token -}}
    {%- endif -%}
    {%- if loop.index is odd -%}
        {{- (text.rstrip('\\r\\n') if text.endswith('\\n') else text) + '\\n' -}}
    {%- else -%}
        {%- generation -%}{{- text + eos_token -}}{%- endgeneration -%}
    {%- endif -%}
{%- endfor -%}
"""

USER, ASSISTANT = "user", "assistant"

Templates = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Placeholder:
    """Repeats of one token, which hold the place of a ContentKind's value. `column` marks them in the batch."""

    token: str
    length: int
    column: str

    def row(self, prompt_format: PromptFormat, type_id: int) -> Row:
        ids = [prompt_format.vocabulary.token_id(self.token)] * self.length
        return [Segment(ids, type_id, columns={self.column: np.ones(self.length, bool)})]


@dataclass(frozen=True)
class Message:
    role: str  # USER or ASSISTANT
    text: str
    lead: Sequence[str | Placeholder] = ()  # the texts and placeholders that come before `text`
    is_learned: bool = True  # False for an answer that gets no labels


@dataclass(frozen=True)
class Conversation:
    """The user speaks first, and the assistant in turn."""

    messages: Sequence[Message]
    unfinished: bool = False  # The last answer has no EOS, for the model to continue.

    def without_last_answer(self) -> Conversation:
        return Conversation(self.messages[:-1]) if self.messages[-1].role == ASSISTANT else self

    def rows(self, prompt_format: PromptFormat, pages: int) -> list[Row]:
        if self.unfinished and self.messages[-1].role == USER:
            raise BadValue("ends with a question, so there is no answer to continue; leave continue_final_message out")
        row = prompt_format.pages(pages) + prompt_format.bos()
        for index, message in enumerate(self.messages):
            if message.role == ASSISTANT:
                finished = not self.unfinished or index < len(self.messages) - 1
                row += prompt_format.answer(message.text, finished=finished, learned=message.is_learned)
                continue
            # A later question is causal: attended in both directions, it would show earlier answers to the prefix.
            type_id = CAUSAL if index else PREFIX
            for part in message.lead:
                row += prompt_format.text(part, type_id) if isinstance(part, str) else part.row(prompt_format, type_id)
            row += prompt_format.question(message.text, type_id)
        return [row]

    def render(self, vocabulary: Vocabulary, pages: int) -> str:
        """The text that a call reads back as this conversation. Refuses one for which there is no such text."""
        text = IMAGE_TOKEN * pages + vocabulary.bos
        for message in self.messages:
            text += without_last_newline(message.text) + "\n" if message.role == USER else message.text + vocabulary.eos
        if self.unfinished:
            text = text.removesuffix(vocabulary.eos)
        prompt_format = PromptFormat(vocabulary, page_length=1)
        expected = _tokens(self.rows(prompt_format, pages))
        with suppress(BadValue):
            if _tokens(MarkedText(text, add_special_tokens=False).rows(prompt_format, pages)) == expected:
                return text
        raise BadValue(
            "would not be read back the same from text: it has a control token spelled in a message, a line break in "
            "an answered question, or an answer that is unfinished or not learned; "
            "pass tokenize=True, which takes any text, or under TRL, data_collator=processor.collator()"
        )


def split_templates(templates: Templates) -> tuple[str, dict[str, str]]:
    """The default template, which is the built-in one unless another is given, and the others by name."""
    named = dict(templates) if isinstance(templates, Mapping) else {"default": templates or CHAT_TEMPLATE}
    return named.pop("default", CHAT_TEMPLATE), named


def is_builtin_template(template: str) -> bool:
    return template.strip() == CHAT_TEMPLATE.strip()


def _tokens(rows: Sequence[Row]) -> list[tuple[int, int, bool]]:
    return [
        (id_, segment.type_id, segment.is_answer and segment.is_learned)
        for row in rows
        for segment in row
        for id_ in segment.ids
    ]
