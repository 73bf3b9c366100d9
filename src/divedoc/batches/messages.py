"""Read chat messages: their turns, and the sources of their pages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from ..errors import BadType, BadValue, counted, shown
from ..limits import check_row_characters
from ..pages.access import Access
from ..pages.documents import PageSource
from ..tokens.conversation import Turn

ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
SOURCE_KEYS = ("image", "url", "path", "image_url", "base64")

Message = Mapping[str, Any] | Sequence[Any]
MessagePages = list[PageSource | None]  # None where a message holds only a placeholder


def is_message(value: object) -> bool:
    if isinstance(value, Mapping):
        return "role" in value or "from" in value
    return isinstance(value, (list, tuple)) and len(value) == 2 and isinstance(value[0], str)


def parse_messages(messages: object) -> tuple[list[Turn], MessagePages]:
    """Read `{"role", "content"}` dicts, `{"from", "value"}` dicts or `[role, text]` pairs."""
    if not isinstance(messages, (list, tuple)) or not all(map(is_message, messages)):
        raise BadType("is not a list of messages; each is a dict with 'role' and 'content', or a [role, text] pair")
    if not messages:
        raise BadValue("has no messages; start it with the user's question")
    sources: MessagePages = []
    texts = []
    for index, message in enumerate(messages):
        if isinstance(message, Mapping):
            if message.get("tool_calls"):
                raise BadValue(f"has tool calls in message {index}, which DIVE-Doc cannot make; remove them")
            keys = ("role", "content") if message.get("role") else ("from", "value")
            message = [message.get(key) for key in keys]
        role, expected = message[0].lower() if isinstance(message[0], str) else None, ("user", "assistant")[index % 2]
        if role == "system":
            raise BadValue("has a system message, which DIVE-Doc has no place for; drop it, or put it in the question")
        if ROLES.get(role or "") != expected:
            raise BadValue(
                f"has {shown(message[0])} in message {index}, where {expected!r} should speak; the two alternate"
            )
        text, pages = parse_content(message[1], index)
        if pages and index:
            raise late_page(index)
        sources += pages
        texts.append(text)
    check_row_characters(sum(map(len, texts)))
    return [Turn(question, answer) for question, answer in zip_longest(texts[::2], texts[1::2])], sources


def late_page(message: int) -> BadValue:
    return BadValue(
        f"has a page in message {message}; pages are attended in both directions, so one that follows an answer "
        "would reveal it: move the page to the first message"
    )


def parse_content(content: object, index: int) -> tuple[str, MessagePages]:
    """A message's text, and the sources of its pages."""
    texts, sources = [], []
    for part in content if isinstance(content, (list, tuple)) else [content]:
        part = {"text": part} if isinstance(part, str) else part
        if not isinstance(part, Mapping):
            raise BadType(f"has content of type {type(part).__name__} in message {index}; pass text or a list of parts")
        # `datasets` fills absent keys with None.
        part = {key: value for key, value in part.items() if value is not None}
        key = next((key for key in SOURCE_KEYS if key in part), None)
        kind = part.get("type") or (len(part) == 1 and ("image" if key else "text"))
        if kind == "text" and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif kind in ("image", "image_url"):
            sources.append(None if key is None else _source(key, part[key]))
        else:
            raise BadValue(
                f"has a part with {', '.join(map(repr, part)) or 'nothing'} in message {index}; "
                "a part is either {'type': 'text', 'text': ...} or {'type': 'image', 'image': ...}"
            )
    return "".join(texts), sources


def _source(key: str, value: Any) -> PageSource | None:
    if key == "image_url" and isinstance(value, Mapping):
        return value.get("url")
    if key == "base64" and isinstance(value, str) and not value.startswith("data:"):
        return f"data:;base64,{value}"
    return value


def page_sources(in_messages: MessagePages, beside: Sequence[PageSource], access: Access) -> list[PageSource]:
    """The messages' pages, with those that were passed beside them in place of the placeholders."""
    for source in in_messages:
        access.check_from_message(source)
    if not in_messages:
        return list(beside)
    wanted = sum(source is None for source in in_messages)
    if wanted != len(beside):
        raise BadValue(
            f"has {counted(wanted, 'image placeholder')} but {counted(len(beside), 'page')} beside its messages; "
            "give each page once: inside its part, as {'type': 'image', 'image': page}, or in `images`"
        )
    remaining = iter(beside)
    return [next(remaining) if source is None else source for source in in_messages]
