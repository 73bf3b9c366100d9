"""The pages that a row picks from its files."""

import re
from pathlib import Path
from typing import Any

from ..base.errors import BadValue, counted, shown
from ..base.tensors import listed
from ..batches.batch import is_first_of_several
from ..batches.call import Call
from ..pages.documents import PageSource, open_document
from .columns import Cells, is_empty

FIRST_PAGE = {"page_index": 0, "page_number": 1}


def chosen_pages(cells: Cells, sources: list[PageSource], call: Call) -> list[PageSource]:
    sources = [_whole_file(source) if is_first_of_several(source) else source for source in sources]
    picks = [_indices(cells, role) for role in FIRST_PAGE if not is_empty(cells[role])]
    if not sources or (not picks and cells["page"] is None):
        return sources
    documents = [open_document(source, call.settings, call.access) for source in sources]
    pages = [(document, number) for document in documents for number in range(len(document))]
    if not picks:
        if any(document.decoder.count > 1 for document in documents) and len(pages) > 1:
            raise BadValue(
                f"has page={shown(cells['page'])} beside a file of several, and it could count from 0 or from 1; "
                "call the column page_index (from 0) or page_number (from 1), as in column_map={'page_index': 'page'}"
            )
        return list(documents)
    if picks[0] != picks[-1]:
        raise BadValue("has a page_index and a page_number that name different pages; remove one")
    if not all(0 <= index < len(pages) for index in picks[0]):
        role, count = next(role for role in FIRST_PAGE if not is_empty(cells[role])), counted(len(pages), "page")
        raise BadValue(
            f"has {role}={shown(cells[role])}, which counts from {FIRST_PAGE[role]}, but {count}; "
            f"correct it, pass the file undecoded, or if it is only a note, pass column_map={{{role!r}: None}}"
        )
    chosen = [pages[index] for index in picks[0]]
    return [document[number : number + 1] for document, number in chosen]


def _whole_file(image: Any) -> PageSource:
    """Pillow keeps a stream of several pages open, but has no public name for it once a page is loaded."""
    return Path(image.filename) if image.filename else image._fp


def _indices(cells: Cells, role: str) -> list[int]:
    value = cells.structured(role)
    # A column with gaps holds floats, and one from a CSV file holds text.
    numbers = [re.fullmatch(r"\s*(-?\d+)(?:\.0*)?\s*", str(number)[:30]) for number in listed(value) or [value]]
    if not all(numbers):
        raise BadValue(f"has {role}={shown(value)}; that takes a whole number, or a list of them")
    return [int(number[1]) - FIRST_PAGE[role] for number in filter(None, numbers)]
