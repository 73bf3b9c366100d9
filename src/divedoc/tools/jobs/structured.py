"""A model's structured replies as fields, each with its confidence and its page."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

from ...generation.page_generator import Reply
from ...generation.structures import read_structure
from ...tokens.vocabulary import Vocabulary
from .overlaps import Record, as_list, new_fields, new_items
from .page_answers import PageAnswer
from .scoring import fields_of

CUT = "was cut at the limit; raise --max-new-tokens"
MAY_REPEAT = "come from overlapping parts, and may list an item twice; check its lists against the page"


class Field(NamedTuple):
    value: Any
    confidence: float
    page_index: int | list[int]  # a list where the value joins those of several pages


def parse_structure(text: str) -> tuple[list[Record], str | None]:
    """The dicts that text in Donut's format or a JSON object holds, and the first thing that is wrong with it."""
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)  # 1.50 keeps its digits.
            fields_of(value)  # It refuses what is nested too deep to score.
            return [value], None
    value, fault, _ = read_structure(text)
    members = as_list(value)
    if any(member and isinstance(member, str) for member in members):
        fault = fault or "has text outside its fields"
    return [member for member in members if isinstance(member, dict)], fault


def key_confidences(reply: Reply, vocabulary: Vocabulary) -> dict[str, float]:
    """For each top-level key, the geometric mean of the probabilities of the tokens that spell its values.

    Tags are left out: a model is sure of them, so they would hide its doubt of a short value.
    """
    if "<s_" not in reply.text:
        return {}
    controls = set(vocabulary.controls.values())
    pieces = [b"" if id_ in controls else vocabulary.token_bytes(id_) for id_ in reply.ids]
    text = b"".join(pieces).decode(errors="surrogateescape")  # A token may spell part of a character.
    token_ends = list(accumulate(map(len, pieces)))
    byte_offsets = list(accumulate((len(each.encode(errors="surrogateescape")) for each in text), initial=0))
    confidences = {}
    for key, spans in read_structure(text).spans.items():
        tokens = set()
        for start, stop in spans:
            first = bisect_right(token_ends, byte_offsets[start])
            last = bisect_left(token_ends, byte_offsets[stop])
            tokens |= {first, *range(first, last + 1)}  # An empty value has the token that begins its closing tag.
        confidences[key] = math.exp(fmean(reply.log_probabilities[index] for index in tokens))
    return confidences


def merge_fields(answers: Sequence[PageAnswer]) -> tuple[dict[str, Field], list[str]]:
    """The fields of all a document's pages by their top-level keys, and what was wrong with each reply."""
    found: list[tuple[PageAnswer, Record]] = []
    faults = []
    parsed = [parse_structure(answer.text) for answer in answers]
    is_list = any(len(records) > 1 for records, _ in parsed)
    earlier: dict[tuple[str, int], list[Record]] = {}  # for each page, the records of its latest part
    for answer, (records, fault) in zip(answers, parsed, strict=True):
        if answer.is_complete is False:
            faults.append(f"the reply for page {answer.page_index} {CUT}")
        elif fault:
            faults.append(f"the reply for page {answer.page_index} {fault}")
        page = answer.file, answer.page_index
        unseen, is_sure = (new_items if is_list else new_fields)(earlier.get(page, []), records)
        if not is_sure:
            faults.append(f"the replies for page {answer.page_index} {MAY_REPEAT}")
        found += [(answer, record) for record in unseen if record]
        earlier[page] = records
    merged = {}
    for key in dict.fromkeys(key for _, record in found for key in record):
        fields = [
            Field(record[key], answer.key_confidences.get(key, answer.confidence), answer.page_index)
            for answer, record in found
            if key in record
        ]
        if is_list:  # A record that lacks the key keeps its place, or the columns' members would not line up.
            values, pages = [record.get(key, "") for _, record in found], [answer.page_index for answer, _ in found]
            merged[key] = Field(values, min(field.confidence for field in fields), pages)
        else:
            merged[key] = _merged(fields)
    return merged, list(dict.fromkeys(faults))


def _merged(fields: Sequence[Field]) -> Field:
    """Pages that say the same text, or nothing, give one value. Otherwise all are listed, and the least sure counts."""
    distinct: dict[object, Field] = {}
    for place, field in enumerate([field for field in fields if field.value] or fields):
        identity = field.value if isinstance(field.value, str) else place  # Equal line items are still two items.
        if identity not in distinct or field.confidence > distinct[identity].confidence:
            distinct[identity] = field
    kept = list(distinct.values())
    if len(kept) == 1:
        return kept[0]
    pages = _chained([field.page_index] * len(as_list(field.value)) for field in kept)
    return Field(_chained(field.value for field in kept), min(field.confidence for field in kept), pages)


def _chained(values: Iterable[Any]) -> list[Any]:
    return [member for value in values for member in as_list(value)]
