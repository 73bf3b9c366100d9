"""Chat messages as turns of question and answer, and those as a row or as rendered text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from ..limits import check_row_characters, counted
from .marks import prompt_row
from .segments import CAUSAL, PREFIX, Builder, Row, without_last_newline
from .vocabulary import IMAGE_TOKEN

ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
SOURCE_KEYS = ("image", "url", "path", "image_url", "base64")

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


@dataclass(frozen=True)
class Turn:
    question: str
    answer: str | None = None
    lead: Row = field(default_factory=list)  # segments that stand before the question


@dataclass(frozen=True)
class Conversation:
    sources: list[Any]  # of the pages; None where a message holds only a placeholder
    turns: list[Turn]

    def with_pages(self, given: Sequence[Any]) -> Conversation:
        """Put pages that were passed beside the messages in place of the placeholders."""
        wanted = sum(source is None for source in self.sources)
        if not self.sources:
            return replace(self, sources=list(given))
        if wanted != len(given):
            raise ValueError(
                f"has {counted(wanted, 'image placeholder')} but {counted(len(given), 'page')} beside its messages; "
                "give each page once: inside its part, as {'type': 'image', 'image': page}, or in `images`"
            )
        remaining = iter(given)
        return replace(self, sources=[next(remaining) if source is None else source for source in self.sources])


def is_builtin_template(template: str) -> bool:
    return template.strip() == CHAT_TEMPLATE.strip()


def is_message(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "role" in value or "from" in value
    return isinstance(value, (list, tuple)) and len(value) == 2 and isinstance(value[0], str)


def parse_messages(messages: Any) -> Conversation:
    """Read `{"role", "content"}` dicts, `{"from", "value"}` dicts or `[role, text]` pairs."""
    if not isinstance(messages, (list, tuple)) or not all(map(is_message, messages)):
        raise TypeError("is not a list of messages; each is a dict with 'role' and 'content', or a [role, text] pair")
    if not messages:
        raise ValueError("has no messages; start it with the user's question")
    sources: list[Any] = []
    texts = []
    for index, message in enumerate(messages):
        if isinstance(message, Mapping):
            if message.get("tool_calls"):
                raise ValueError(f"has tool calls in message {index}, which DIVE-Doc cannot make; remove them")
            keys = ("role", "content") if message.get("role") else ("from", "value")
            message = [message.get(key) for key in keys]
        role, expected = str(message[0]).lower(), ("user", "assistant")[index % 2]
        if role == "system":
            raise ValueError(
                "has a system message, which DIVE-Doc has no place for; drop it, or put it in the question"
            )
        if ROLES.get(role) != expected:
            raise ValueError(
                f"has {message[0]!r} in message {index}, where {expected!r} should speak; the two alternate"
            )
        text, pages = parse_content(message[1], index)
        if pages and index:
            raise late_page(index)
        sources += pages
        texts.append(text)
    check_row_characters(sum(map(len, texts)))
    return Conversation(sources, [Turn(question, answer) for question, answer in zip_longest(texts[::2], texts[1::2])])


def late_page(message: int) -> ValueError:
    return ValueError(
        f"has a page in message {message}; pages are attended in both directions, so one that follows an answer "
        "would reveal it: move the page to the first message"
    )


def parse_content(content: Any, index: int) -> tuple[str, list[Any]]:
    """A message's text, and the sources of its pages."""
    texts, sources = [], []
    for part in content if isinstance(content, (list, tuple)) else [content]:
        part = {"text": part} if isinstance(part, str) else part
        if not isinstance(part, Mapping):
            raise TypeError(
                f"has content of type {type(part).__name__} in message {index}; pass text or a list of parts"
            )
        # `datasets` fills absent keys with None.
        part = {key: value for key, value in part.items() if value is not None}
        key = next((key for key in SOURCE_KEYS if key in part), None)
        kind = part.get("type") or (len(part) == 1 and ("image" if key else "text"))
        if kind == "text" and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif kind in ("image", "image_url"):
            sources.append(None if key is None else _source(key, part[key]))
        else:
            raise ValueError(
                f"has a part with {', '.join(map(repr, part)) or 'nothing'} in message {index}; "
                "a part is either {'type': 'text', 'text': ...} or {'type': 'image', 'image': ...}"
            )
    return "".join(texts), sources


def _source(key: str, value: Any) -> Any:
    if key == "image_url" and isinstance(value, Mapping):
        return value.get("url")
    return f"data:;base64,{value}" if key == "base64" and not value.startswith("data:") else value


def conversation_row(builder: Builder, turns: Sequence[Turn], pages: int, *, unfinished: bool = False) -> Row:
    """`unfinished` leaves the last answer without its EOS, for the model to continue."""
    if unfinished and turns[-1].answer is None:
        raise ValueError("ends with a question, so there is no answer to continue; leave continue_final_message out")
    row = builder.pages(pages) + builder.bos()
    for index, turn in enumerate(turns):
        row += turn.lead + builder.question(turn.question, question_type(index))
        if turn.answer is not None:
            row += builder.answer(turn.answer, finished=not (unfinished and index == len(turns) - 1))
    return row


def question_type(turn: int) -> int:
    """A later question is causal: attended in both directions, it would show the answers before it to the prefix."""
    return CAUSAL if turn else PREFIX


def render(builder: Builder, conversation: Conversation, *, unfinished: bool = False) -> str:
    """The text that a call reads back as this conversation. Refuses one for which there is no such text."""
    vocabulary, pages = builder.vocabulary, len(conversation.sources)
    text = IMAGE_TOKEN * pages + vocabulary.bos
    for turn in conversation.turns:
        text += (
            without_last_newline(turn.question) + "\n" + ("" if turn.answer is None else turn.answer + vocabulary.eos)
        )
    text = text.removesuffix(vocabulary.eos) if unfinished else text
    small = replace(builder, page_length=1)
    meant = conversation_row(small, conversation.turns, pages, unfinished=unfinished)
    try:
        same = _tokens(prompt_row(small, text, None, pages, add_special_tokens=False)) == _tokens(meant)
    except ValueError:
        same = False
    if not same:
        raise ValueError(
            "would not be read back the same from text: it has a control token spelled in a message, a line break in "
            "an answered question, or an unfinished answer; pass tokenize=True, which takes any text"
        )
    return text


def _tokens(row: Row) -> list[tuple[int, int, bool]]:
    return [(id_, segment.type_id, segment.is_answer) for segment in row for id_ in segment.ids]
