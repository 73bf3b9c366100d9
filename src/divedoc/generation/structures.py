"""JSON values as text, in Donut's format: `<s_KEY>value</s_KEY>` for each key, and `<sep/>` between list members."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..base.errors import BadValue, naming, shown
from ..base.limits import MAX_NESTING
from ..base.tensors import listed

STRUCTURE_PROMPT = "extract"  # what is asked where a structure is wanted, and there is no question
SEPARATOR = "<sep/>"
TAG = re.compile(rf"<s_(?P<opens>[^<>]*)>|</s_(?P<closes>[^<>]*)>|{SEPARATOR}")


class Structure(NamedTuple):
    value: dict[str, Any] | list[Any]  # the fields that are whole
    fault: str | None  # the first thing that is wrong with the text
    spans: Mapping[str, list[tuple[int, int]]]  # for each top-level key, where its values stand in the text


def json2token(value: object) -> str:
    """Write a JSON value as the text that a model learns. A value that could be read as a tag is refused.

    >>> json2token({"total": 9.5, "items": ["tea", "cake"]})
    '<s_total>9.5</s_total><s_items>tea<sep/>cake</s_items>'
    """
    with naming("the structure"):
        return _write(value, depth=0)


def token2json(text: str, *, strict: bool = False) -> dict[str, Any] | list[Any]:
    """Read the fields that are whole. With `strict`, text that is malformed or cut raises ValueError instead.

    >>> token2json("<s_total>9.5</s_total><s_items>tea<sep/>cake</s_items><s_date>3 Ma")
    {'total': '9.5', 'items': ['tea', 'cake']}
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be one decoded answer, not {type(text).__name__}")
    value, fault, _ = read_structure(text)
    if strict and fault:
        raise ValueError(f"the text {fault}; without strict=True, you get the fields that are whole")
    return value


def _write(value: object, depth: int) -> str:
    if isinstance(value, Mapping):
        if value and depth == MAX_NESTING:
            raise BadValue(f"is nested over the limit of {MAX_NESTING} deep; flatten it")
        for key in value:
            if re.search("[<>]", str(key)):
                raise BadValue(f"has the key {shown(key)}, whose < or > would break its tag; rename it")
        return "".join(f"<s_{key}>{_write(inner, depth + 1)}</s_{key}>" for key, inner in value.items())
    if (members := listed(value)) is not None:
        if any(listed(member) is not None for member in members):
            raise BadValue("has a list directly inside a list, which would be read as one; put the inner one in a dict")
        return SEPARATOR.join(_write(member, depth) for member in members)
    if tag := TAG.search(str(value)):
        raise BadValue(f"has the value {shown(value)}, in which {shown(tag[0])} would be read as a tag; remove that")
    return str(value)


@dataclass
class OpenField:
    """A field whose closing tag is yet to come."""

    key: str | None  # None for the text as a whole
    members: list[Any] = field(default_factory=list)
    inner: dict[str, list[Any]] = field(default_factory=dict)  # the fields of the member that is being read

    def end_member(self) -> None:
        if self.inner:
            self.members.append({key: _unwrapped(members) for key, members in self.inner.items()})
            self.inner = {}


def read_structure(text: str) -> Structure:
    """One pass over the tags. Text is a value only where it is all that a field or a list member holds."""
    stack, faults, spans = [OpenField(None)], [], defaultdict(list)

    def close_field() -> None:
        closed = stack.pop()
        closed.end_member()
        if closed.key in stack[-1].inner:
            faults.append(f"has the key {shown(closed.key)} twice")
        if closed.members:
            stack[-1].inner.setdefault(str(closed.key), []).extend(closed.members)

    position, at_member_start = 0, True
    for tag in [*TAG.finditer(text), None]:  # None stands for the end, which closes the text as a whole.
        opens, closes, stop = (tag["opens"], tag["closes"], tag.start()) if tag else (None, None, len(text))
        is_separator = tag is not None and tag[0] == SEPARATOR
        ends_member = is_separator or (opens is None and closes == stack[-1].key)
        between = text[position:stop].strip()
        if at_member_start and ends_member:
            stack[-1].members.append(between)
            if len(stack) > 1:
                spans[str(stack[1].key)].append((position, stop))
        elif opens is None and not ends_member:
            faults.append(f"has an unexpected {shown(tag[0])}" if tag else f"ends inside {shown(stack[-1].key)}")
        elif between:
            faults.append(f"has {shown(between)} beside fields")
        if tag is None:
            break
        if is_separator:
            stack[-1].end_member()
        elif opens is None:
            while any(opened.key == closes for opened in stack) and stack[-1].key != closes:
                close_field()
            if stack[-1].key == closes:
                close_field()
        elif len(stack) > MAX_NESTING:
            faults.append(f"is nested over the limit of {MAX_NESTING} deep")
            break
        else:
            stack.append(OpenField(opens))
        position, at_member_start = tag.end(), closes is None
    while len(stack) > 1:
        close_field()
    stack[0].end_member()
    value = _unwrapped(stack[0].members)
    if value and isinstance(value, str):
        faults.append("has no fields")
    return Structure({} if not value or isinstance(value, str) else value, faults[0] if faults else None, dict(spans))


def _unwrapped(members: list[Any]) -> Any:
    return members[0] if len(members) == 1 else members
