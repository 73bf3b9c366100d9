"""The shapes that question datasets come in. Each is read as chat messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from ..base.errors import BadType, BadValue, shown
from ..base.tensors import listed
from ..batches.messages import as_messages, is_message, parse_content, role_of
from ..generation.structures import STRUCTURE_PROMPT, json2token
from .columns import Cells, is_empty, parse_exported, role_of_column, without_blanks

Messages = list[dict[str, Any]]
UNSUPPORTED = ("tools", "videos", "video", "audios", "audio")
SYSTEM_POLICIES = (None, "prefix", "drop")
# A dict with "text" and only these keys is a SQuAD-style span or a message part. Any other dict is a structure.
TEXT_KEYS = {"text", "type", "answer_start", "answer_end", "start", "end", "matched_text", "match_score"}


@dataclass(frozen=True)
class OneOf:
    """An answer with several right spellings."""

    spellings: Sequence[Any]


def _is_structure(answer: object) -> bool:
    dicts = [without_blanks(member) for member in listed(answer) or [answer] if isinstance(member, Mapping)]
    return any("text" not in each or each.keys() - TEXT_KEYS for each in dicts)


def _as_text(answer: Any) -> Any:
    if _is_structure(answer):
        return json2token(without_blanks(answer))
    # An exact number stands for its digits. A float is refused later, since 1.50 and 1.5 are different answers.
    return str(answer) if isinstance(answer, (int, np.integer, Decimal)) and not isinstance(answer, bool) else answer


def _turn(question: object, answers: Sequence[object]) -> Messages:
    spellings = [_as_text(answer) for answer in answers if answer is not None]
    asked = [{"role": "user", "content": question}]
    return [*asked, {"role": "assistant", "content": OneOf(spellings)}] if spellings else asked


def _history(cells: Cells) -> Messages:
    pairs = [listed(pair) for pair in _list(cells, "history")]
    if not all(pair and len(pair) == 2 for pair in pairs):
        raise BadValue("has a history that is not a list of [question, answer] pairs; write it so")
    return [message for pair in filter(None, pairs) for message in _turn(pair[0], pair[1:])]


def _list(cells: Cells, role: str) -> list[Any]:
    members = [] if is_empty(cells[role]) else listed(cells.structured(role))
    if members is None:
        raise BadType(f"has {shown(cells[role])} as its {role}; that column takes a list")
    return members


def _chat(cells: Cells) -> Messages:
    return _history(cells) + as_messages(cells.structured("messages"))


def _question(cells: Cells) -> Messages:
    """DocVQA and datasets like it, and ms-swift's query and response."""
    question = STRUCTURE_PROMPT if cells["question"] is None else cells["question"]
    if isinstance(by_language := parse_exported(question), Mapping) and "en" in by_language:
        question = by_language["en"]
    elif isinstance(question, Mapping) and "text" not in question:
        raise BadValue(
            f"has a question in {list(question)}, and none in 'en'; put the one to ask in a column of its own"
        )
    return _history(cells) + _turn(question, _answers(cells))


def _answers(cells: Cells) -> list[object]:
    answers, name = cells["answers"], cells.name("answers")
    if answers is None and isinstance(truth := cells.structured("ground_truth"), Mapping):
        return [truth.get("gt_parse")]
    if name in ("answers", "gt_parse") or cells["question"] is None:  # Elsewhere, text that spells a list is text.
        answers = parse_exported(answers)
    if isinstance(answers, Mapping) and not _is_structure(answers):
        answers = answers["text"]
    is_one_structure = name != "answers" and _is_structure(answers)  # such as a list of line items
    return [answers] if is_one_structure or listed(answers) is None else list(answers)


def _cauldron(cells: Cells) -> Messages:
    texts = _list(cells, "texts")
    if not all(isinstance(text, Mapping) and "user" in text for text in texts):
        raise BadValue("has texts that are not dicts of 'user' and 'assistant'; write them so, or use column_map")
    return [message for text in texts for message in _turn(text["user"], [text.get("assistant")])]


def _trl(cells: Cells) -> Messages:
    """Only the completion is learned, whatever answers the prompt holds."""

    def messages(role: str, speaker: str) -> Messages:
        members = listed(cells.structured(role))
        if members and is_message(members[0]):
            return as_messages(members)
        return [] if cells[role] is None else [{"role": speaker, "content": cells[role]}]

    return [message | {"loss": False} for message in messages("prompt", "user")] + messages("completion", "assistant")


def _donut(cells: Cells) -> Messages:
    """`gt_parses` lists a question once for each of its right answers. A parse without a question is a structure."""
    truth = cells.structured("ground_truth")
    parses = (listed(truth.get("gt_parses")) or [truth.get("gt_parse")]) if isinstance(truth, Mapping) else [None]
    answers: dict[str, list[object]] = {}
    for parse in parses:
        if not _is_structure(parse):
            raise BadValue("has a ground_truth without a gt_parse; add one, or a question column and an answer")
        if isinstance(parse, Mapping) and isinstance(parse.get("question"), str):
            answers.setdefault(parse["question"], []).append(parse.get("answer"))
        else:
            answers.setdefault(STRUCTURE_PROMPT, []).append(parse)
    return [message for question, spellings in answers.items() for message in _turn(question, spellings)]


def _alpaca(cells: Cells) -> Messages:
    """As LLaMA-Factory reads it: the input follows the instruction on a line of its own."""
    instruction, given = cells["instruction"], cells["input"]
    question = [instruction, "\n" if instruction else "", given] if given else instruction
    return _history(cells) + _turn(question, [cells["output"]])


def _prefix_suffix(cells: Cells) -> Messages:
    return _turn(cells["prefix"], [cells["suffix"]])


# The column that marks each shape. The first that a row has decides.
SHAPES: dict[str, Callable[[Cells], Messages]] = {
    "messages": _chat,
    "question": _question,
    "texts": _cauldron,
    "prompt": _trl,
    "instruction": _alpaca,
    "prefix": _prefix_suffix,
    "ground_truth": _donut,
}


def row_messages(cells: Cells, system: str | None) -> Messages:
    """An answer's content may be a `OneOf`."""
    # ms-swift fills its messages in from `objects`, so that is refused beside messages. Elsewhere it is just a note.
    for role in UNSUPPORTED + ("objects",) * (cells["messages"] is not None):
        if not is_empty(cells.structured(role)):
            raise BadValue(
                f"has {role}, which DIVE-Doc cannot take; to train without, pass column_map={{{role!r}: None}}"
            )
    read = next((read for role, read in SHAPES.items() if cells[role] is not None), None)
    if read is None and not any(map(_is_structure, _answers(cells))):
        if empty := [own for usual, own in cells.own_names.items() if role_of_column(usual) in SHAPES]:
            raise BadValue(f"has nothing in its column {empty[0]!r}; fill it in, or remove the row")
        raise BadValue(
            f"has the columns {cells.columns}, but needs {', '.join(SHAPES)} or words, or a column_map that names "
            "one; with Trainer, set remove_unused_columns=False"
        )
    messages = (read or _question)(cells)
    for message in messages:
        if role_of(message) == "assistant" and isinstance(message.get("content"), Mapping):
            message["content"] = _as_text(message["content"])
    return _without_system(messages, cells["system"], system)


def _without_system(messages: Messages, column: object, policy: str | None) -> Messages:
    prompts = [] if column is None else [column]
    if messages and role_of(messages[0]) == "system":
        prompts, messages = [*prompts, messages[0].get("content")], messages[1:]
    texts = [text for prompt in prompts if (text := parse_content(prompt, 0)[0])]
    if not texts or not messages or policy == "drop":
        return messages
    if policy is None:
        raise BadValue(
            "has a system prompt, which DIVE-Doc has no place for; "
            "pass system='prefix' to put it before the first question, or system='drop'"
        )
    first = messages[0].get("content")
    content = ["\n".join([*dict.fromkeys(texts), ""]), *(listed(first) or [first])]
    return [messages[0] | {"content": content}, *messages[1:]]
