"""Group similar cases, and rank them by lexical centrality, in CoCoTen's space."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Floats, unit_rows
from guardrail.review.cases import Case
from guardrail.text.tokens import TOKEN

_LEAST_COSINE = 0.7
_LEAST_SHARED_WORDS = 0.5
_MOST_MEMBERS = 100  # a reviewer has to be able to read their differences


class Sketch(NamedTuple):
    """As much of a case as it takes to compare it."""

    id: str
    space: Hashable
    """Only cases of one scope, channel and model are compared."""
    point: bytes
    opening: bytes


class Group(NamedTuple):
    leader: Case
    """The member that comes first in the order of work."""
    similar: list[str]
    """The ids of the others, nearest first."""


def group(sketches: Sequence[Sketch], limit: int) -> dict[str, list[str]]:
    """The first `limit` leaders, each with the cases near it that no earlier one has taken."""
    spaces = {space: (members, unit_rows(points)) for space, (members, points) in _by_space(sketches).items()}
    groups: dict[str, list[str]] = {}
    taken: set[int] = set()

    @cache
    def words(index: int) -> set[str]:
        return set(TOKEN.findall(sketches[index].opening.decode(errors="ignore").lower()))

    def shares_wording(one: int, other: int) -> bool:
        """A few strong words can put unrelated texts at one point."""
        shared = len(words(one) & words(other))
        return shared >= _LEAST_SHARED_WORDS * max(len(words(one)), len(words(other)), 1)

    for index, leader in enumerate(sketches):
        if len(groups) == limit:
            break
        if index in taken:
            continue
        taken.add(index)
        similar = []
        if leader.point:
            members, directions = spaces[leader.space]
            cosines = directions @ directions[members.index(index)]
            near = [members[n] for n in np.argsort(-cosines, kind="stable")[: (cosines >= _LEAST_COSINE).sum()]]
            free = [other for other in near if other not in taken][:_MOST_MEMBERS]
            similar = [other for other in free if shares_wording(index, other)]
        taken.update(similar)
        groups[leader.id] = [sketches[other].id for other in similar]
    return groups


def centralities(sketches: Sequence[Sketch]) -> dict[str, float]:
    """Each case's distance from the centroid of its space, as a multiple of the mean distance there."""
    found: dict[str, float] = {}
    for members, points in _by_space(sketches).values():
        distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
        found |= zip((sketches[n].id for n in members), (distances / (distances.mean() or 1)).tolist(), strict=True)
    return found


def _by_space(sketches: Sequence[Sketch]) -> dict[Hashable, tuple[list[int], Floats]]:
    """The indices and the points of the cases that have one."""
    indices: dict[Hashable, list[int]] = defaultdict(list)
    for index, sketch in enumerate(sketches):
        if sketch.point:
            indices[sketch.space].append(index)
    return {
        space: (members, np.frombuffer(b"".join(sketches[n].point for n in members), "<f4").reshape(len(members), -1))
        for space, members in indices.items()
    }
