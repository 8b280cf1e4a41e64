"""How one text differs from another, word by word, in time linear in their lengths.

difflib finds shorter lists of changes, but takes cubic time on text that an attacker has chosen.
"""

import re
from collections.abc import Iterator
from itertools import count

from guardrail.review.views.markup import Segment, segments

_UNIT = re.compile(r"\w+|\s+|.")
_ANCHOR_UNITS = 4  # two words and their spaces: one common word is often a coincidence
_KEPT_CHARACTERS = 48
_SKIPPED = Segment(" [...] ", change="skipped")


def differences(old: str, new: str) -> list[Segment]:
    """Return the word diff of two texts. Added text is shown in full, and other long stretches are shortened."""
    found: list[Segment] = []
    for same, removed, added in changes(old, new):
        found += [*_abridged(same), *_abridged(removed, change="removed"), *segments(added, change="added")]
    return found


def changes(old: str, new: str) -> Iterator[tuple[str, str, str]]:
    """Yield both texts from start to end, as triples: shared text, text only in `old`, and text only in `new`."""
    before, after = tuple(_UNIT.findall(old)), tuple(_UNIT.findall(new))
    i = j = 0
    while i < len(before) or j < len(after):
        start = i
        while i < len(before) and j < len(after) and before[i] == after[j]:
            i, j = i + 1, j + 1
        next_i, next_j = _next_agreement(before, i, after, j)
        yield "".join(before[start:i]), "".join(before[i:next_i]), "".join(after[j:next_j])
        i, j = next_i, next_j


def _next_agreement(before: tuple[str, ...], i: int, after: tuple[str, ...], j: int) -> tuple[int, int]:
    """Return where the texts next agree, at the latest at their ends. The cost is linear in what is skipped."""
    places_before: dict[tuple[str, ...], int] = {}
    places_after: dict[tuple[str, ...], int] = {}
    for ahead in count():
        one, other = before[i + ahead : i + ahead + _ANCHOR_UNITS], after[j + ahead : j + ahead + _ANCHOR_UNITS]
        places_before.setdefault(one, i + ahead)
        places_after.setdefault(other, j + ahead)
        if one in places_after or other in places_before:
            break
    anchor = one if one in places_after else other
    return places_before[anchor], places_after[anchor]


def _abridged(text: str, **fields: str) -> list[Segment]:
    if len(text) <= 3 * _KEPT_CHARACTERS:
        return list(segments(text, **fields))
    opening, ending = text[:_KEPT_CHARACTERS].rsplit(" ", 1)[0], text[-_KEPT_CHARACTERS:].split(" ", 1)[-1]
    return [*segments(opening, **fields), _SKIPPED, *segments(ending, **fields)]
