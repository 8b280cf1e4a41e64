"""Group similar cases, and rank them by lexical centrality, in CoCoTen's space."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Floats, unit_rows
from guardrail.review.cases import Case
from guardrail.text.tokens import TOKEN

_MIN_COSINE = 0.7
_MIN_SHARED_WORDS = 0.5
_MAX_MEMBERS = 100  # a reviewer has to be able to read their differences


class GroupingKey(NamedTuple):
    """The fields of a case that grouping and ranking need."""

    id: str
    space: Hashable
    """Only cases of one scope, channel and model are compared."""
    point: bytes
    opening: bytes


class Group(NamedTuple):
    """Similar cases, which a reviewer can decide together."""

    leader: Case
    """The member that comes first in review order."""
    similar: list[str]
    """The ids of the others, nearest first."""


def group(keys: Sequence[GroupingKey], limit: int) -> dict[str, list[str]]:
    """Return the ids of up to `limit` leaders, each with the similar cases that no earlier group has taken."""
    spaces = {space: (members, unit_rows(points)) for space, (members, points) in _by_space(keys).items()}
    groups: dict[str, list[str]] = {}
    taken: set[int] = set()

    @cache
    def words(index: int) -> set[str]:
        return set(TOKEN.findall(keys[index].opening.decode(errors="ignore").lower()))

    def shares_wording(one: int, other: int) -> bool:
        """Check the words too, as a few strong ones can put unrelated texts at one point."""
        shared = len(words(one) & words(other))
        return shared >= _MIN_SHARED_WORDS * max(len(words(one)), len(words(other)), 1)

    for index, leader in enumerate(keys):
        if len(groups) == limit:
            break
        if index in taken:
            continue
        taken.add(index)
        similar = []
        if leader.point:
            members, directions = spaces[leader.space]
            cosines = directions @ directions[members.index(index)]
            near = [members[n] for n in np.argsort(-cosines, kind="stable")[: (cosines >= _MIN_COSINE).sum()]]
            free = [other for other in near if other not in taken][:_MAX_MEMBERS]
            similar = [other for other in free if shares_wording(index, other)]
        taken.update(similar)
        groups[leader.id] = [keys[other].id for other in similar]
    return groups


def centralities(keys: Sequence[GroupingKey], population: Sequence[GroupingKey]) -> dict[str, float]:
    """Return each case's distance from the population's centroid in its space, as a multiple of the mean there."""
    found: dict[str, float] = {}
    spaces = _by_space(population)
    for space, (members, points) in _by_space(keys).items():
        _, peers = spaces.get(space, (members, points))
        centroid = peers.mean(axis=0)
        distances = np.linalg.norm(points - centroid, axis=1) / (np.linalg.norm(peers - centroid, axis=1).mean() or 1)
        found |= zip((keys[n].id for n in members), distances.tolist(), strict=True)
    return found


def _by_space(keys: Sequence[GroupingKey]) -> dict[Hashable, tuple[list[int], Floats]]:
    """Return the indices and the points of each space. Cases with no point are left out."""
    indices: dict[Hashable, list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        if key.point:
            indices[key.space].append(index)
    return {
        space: (members, np.frombuffer(b"".join(keys[n].point for n in members), "<f4").reshape(len(members), -1))
        for space, members in indices.items()
    }
