"""Split an answer into keyed fields."""

import re
from collections.abc import Iterable, Iterator, Sequence

Key = str | re.Pattern[str]


def split_fields(text: str, keys: Key | Iterable[Key], regex: bool = False) -> list[tuple[str, str]]:
    """
    >>> split_fields("Receipt. Total: 9 Total due: 4", ["Total", "Total due"])
    [('', 'Receipt. '), ('Total', ': 9 '), ('Total due', ': 4')]
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, not {type(text).__name__}")
    keys = [keys] if isinstance(keys, (str, re.Pattern)) else list(keys)
    if not regex and not all(isinstance(key, str) for key in keys):
        raise TypeError("keys must be strings; pass regex=True with compiled patterns")
    if "" in keys:
        raise ValueError("a key is empty, which would match everywhere; remove it")
    if regex or not keys:
        matches = _leftmost_longest(text, [_compile(key) for key in keys])
    else:
        longest_first = sorted(map(str, keys), key=len, reverse=True)
        matches = re.finditer("|".join(map(re.escape, longest_first)), text)
    fields, key, start = [], "", 0
    for match in matches:
        fields.append((key, text[start : match.start()]))
        key, start = match[0], match.end()
    return [field for field in (*fields, (key, text[start:])) if any(field)]


def _compile(key: Key) -> re.Pattern[str]:
    try:
        return key if isinstance(key, re.Pattern) else re.compile(key, re.DOTALL)
    except re.error as error:
        raise ValueError(f"the key {key!r} is not a regular expression ({error}); fix it, or drop regex=True") from None


def _leftmost_longest(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[re.Match[str]]:
    # Patterns are searched apart: joined into one, their groups and flags would clash.
    def search(pattern: re.Pattern[str], position: int) -> re.Match[str] | None:
        return next((match for match in pattern.finditer(text, position) if match[0]), None)

    upcoming = [search(pattern, 0) for pattern in patterns]
    while matches := [match for match in upcoming if match]:
        first = min(matches, key=lambda match: (match.start(), -match.end()))
        yield first
        upcoming = [search(match.re, first.end()) if match.start() < first.end() else match for match in matches]
