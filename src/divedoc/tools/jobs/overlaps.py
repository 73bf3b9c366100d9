"""The parts of a long page overlap, so a part may begin with the items that the part before it ended with."""

from collections.abc import Iterator, Mapping
from typing import Any

Record = Mapping[str, Any]


def as_list(value: Any) -> list[Any]:
    """Donut's format writes a list of one as its member."""
    return value if isinstance(value, list) else [value]


def new_items(earlier: list[Any], later: list[Any]) -> tuple[list[Any], bool]:
    """The later part's items without those that it repeats, and whether it is sure that none is left twice.

    >>> new_items(["Tea", "Bun"], ["Bun", "Pie"])
    (['Pie'], True)
    """
    lengths = [length for length in range(1, len(later) + 1) if earlier[-length:] == later[:length]]
    if lengths:  # Where equal items follow each other, several lengths fit. The shortest loses no item.
        return later[lengths[0] :], len(lengths) == 1
    seen = list(_nested_items(earlier))
    return later, not any(item in seen for item in _nested_items(later))


def new_fields(earlier: list[Record], later: list[Record]) -> tuple[list[Record], bool]:
    """The same for parts of at most one record, key by key. Equal texts are left, since merging picks the surest."""
    if not earlier or not later:
        return later, True
    (before,), record, is_sure = earlier, dict(later[0]), True
    for key, value in record.items():
        if key in before and not (isinstance(value, str) and isinstance(before[key], str)):
            items, is_key_sure = new_items(as_list(before[key]), as_list(value))
            record[key] = value if items == as_list(value) else items
            is_sure &= is_key_sure
    return [record], is_sure


def _nested_items(value: Any) -> Iterator[Any]:
    """The members of every list in the value, at any depth."""
    if isinstance(value, list):
        yield from value
    if isinstance(value, (list, dict)):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _nested_items(child)
