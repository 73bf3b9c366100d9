"""Read chat messages: their texts, and the sources of their pages."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..base.errors import BadType, BadValue, counted, shown
from ..base.limits import check_row_characters
from ..base.tensors import listed
from ..pages.documents import PageSource
from ..sources.access import Access
from ..tokens.conversation import ASSISTANT, USER, Message

ROLES = {"user": USER, "human": USER, "assistant": ASSISTANT, "gpt": ASSISTANT, "system": "system"}
LOSS_KEYS = ("loss", "loss_scale", "weight", "train")  # of ms-swift, OpenAI and Axolotl
SOURCE_KEYS = ("image", "url", "path", "image_url", "base64")

ChatMessage = Mapping[str, Any] | Sequence[Any]  # as callers write one
MessagePages = list[PageSource | None]  # None where a message holds only a placeholder


def is_message(value: object) -> bool:
    if isinstance(value, Mapping):
        return "role" in value or "from" in value
    pair = listed(value)
    return pair is not None and len(pair) == 2 and isinstance(pair[0], str)


def as_messages(messages: object) -> list[dict[str, Any]]:
    """Each as `{"role", "content"}`, from that, from `{"from", "value"}` or from `[role, text]`."""
    members = listed(messages)
    if members is None or not all(map(is_message, members)):
        raise BadType("is not a list of messages; each is a dict with 'role' and 'content', or a [role, text] pair")
    return list(map(_as_message, members))


def _as_message(message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        return dict(zip(("role", "content"), message, strict=True))
    if message.get("role"):
        return dict(message)
    return {**message, "role": message.get("from"), "content": message.get("value")}


def role_of(message: Mapping[str, Any]) -> str | None:
    return ROLES.get(message["role"].lower()) if isinstance(message["role"], str) else None


def parse_messages(given: object) -> tuple[list[Message], MessagePages]:
    messages: list[Message] = []
    sources: MessagePages = []
    for index, message in enumerate(as_messages(given)):
        role = ASSISTANT if index % 2 else USER
        _check_speaker(message, role, index)
        text, pages = parse_content(message.get("content"), index)
        if pages and index:
            raise late_page(index)
        sources += pages
        messages.append(Message(role, text, is_learned=role == USER or _is_learned(message, index)))
    if not messages:
        raise BadValue("has no messages; start it with the user's question")
    check_row_characters(sum(len(message.text) for message in messages))
    return messages, sources


def _check_speaker(message: Mapping[str, Any], expected: str, index: int) -> None:
    if listed(message.get("tool_calls")):
        raise BadValue(f"has tool calls in message {index}, which DIVE-Doc cannot make; remove them")
    if role_of(message) == "system":
        raise BadValue("has a system message, which DIVE-Doc has no place for; drop it, or put it in the question")
    if role_of(message) != expected:
        raise BadValue(
            f"has {shown(message['role'])} in message {index}, where {expected!r} should speak; the two alternate"
        )


def _is_learned(message: Mapping[str, Any], index: int) -> bool:
    switches = {key: message[key] for key in LOSS_KEYS if message.get(key) is not None}
    for key, value in switches.items():
        if value not in (0, 1):
            raise BadValue(
                f"has {key}={shown(value)} in message {index}; an answer is learned or not, so use true or false"
            )
    return all(switches.values())


def late_page(message: int) -> BadValue:
    return BadValue(
        f"has a page in message {message}; pages are attended in both directions, so one that follows an answer "
        "would reveal it: move the page to the first message"
    )


def parse_content(content: object, index: int) -> tuple[str, MessagePages]:
    """A message's text, and the sources of its pages."""
    texts, sources = [], []
    parts = listed(content)
    for part in [content] if parts is None else parts:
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
