"""Add cases within the limits. An escalation takes the place of other cases, and never of another escalation."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from guardrail.review.cases import Case
from guardrail.review.limits import Limits
from guardrail.review.store import plain
from guardrail.review.store.decisions import standing
from guardrail.review.store.ledger import CHARGED, Ledger, keys_of, owners_of, shares_of
from guardrail.review.store.removal import remove
from guardrail.review.store.rows import Row, expiry_of, in_chunks, key_of, place_of, row_of
from guardrail.review.store.schema import ORDER_OF_WORK, Stage, cases, decisions, senders
from guardrail.verdict import Action, Label

_MOST_SENDERS = 100  # a text that more people have sent is nobody's own
_SPARE_SHARE = 0.001  # of a cap, freed beyond the need, so that not every escalation has to search for room

_PLACED = cases.c["action", "distance", "cocoten_score", "count", "first_seen", "label", "decided_at"]
_KNOWN = select(*CHARGED, *_PLACED).where(cases.c.id.in_(bindparam("ids", expanding=True)))
_add = plain.Insert(cases)
_COUNT_AGAIN = update(cases).where(cases.c.id == bindparam("case"))


class Admission(NamedTuple):
    is_stored: bool
    label: Label | None = None
    """The standing decision on the text."""


def admit(connection: Connection, seen: Sequence[Case], limits: Limits, dropped: int = 0) -> dict[str, Admission]:
    """Store each sighting, or count it on its case. `dropped` were lost before they got here."""
    sightings: dict[str, list[Case]] = defaultdict(list)
    for case in seen:
        sightings[case.id].append(case)
    ledger = Ledger(connection)
    ledger.lost["dropped"] = dropped
    outcomes: dict[str, Admission] = {}
    for ids in in_chunks(list(sightings)):
        outcomes |= _Intake(connection, ledger, limits).take({id_: sightings[id_] for id_ in ids})
    ledger.save()
    return outcomes


class _Intake(NamedTuple):
    connection: Connection
    ledger: Ledger
    limits: Limits

    def take(self, sightings: dict[str, list[Case]]) -> dict[str, Admission]:
        known, decided = self._look_up(tuple(sightings))
        candidates = [
            row_of(_as_one(seen, known.get(id_), decided.get(id_)), self.limits.lifetime)
            for id_, seen in sightings.items()
            if id_ not in known or (known[id_]["stage"] == Stage.NOTED and any(map(_is_escalated, seen)))
        ]
        self.ledger.read(key for row in candidates for key in keys_of(row))
        candidates.sort(key=lambda row: row["stage"])
        added = {row["id"]: row for row in candidates if self._makes_room(row, spare=sightings)}

        # A case that is now escalated replaces its old row, which has too little of the text to approve it by.
        if replaced := [known[id_] for id_ in added if id_ in known]:
            self.connection.execute(delete(cases).where(cases.c.id.in_([row["id"] for row in replaced])))
            self.ledger.refund(replaced)
        if added:
            _add(self.connection, list(added.values()))
        if repeats := [self._repeat(row, sightings[id_]) for id_, row in known.items() if id_ not in added]:
            self.connection.execute(_COUNT_AGAIN, repeats)

        stored: dict[str, Row] = {**known, **added}
        self._note_senders(sightings, stored, known)
        outcomes = {id_: Admission(True, row["label"] and Label(row["label"])) for id_, row in stored.items()}
        return outcomes | {row["id"]: Admission(False, row["label"]) for row in candidates if row["id"] not in added}

    def _look_up(self, ids: tuple[str, ...]) -> tuple[dict[str, Row], dict[str, dict[str, Any]]]:
        """The stored cases, and the standing decisions on the other texts. Most texts have neither."""
        among = f"IN ({plain.marks(ids)})"
        sql = f"SELECT id FROM {cases.name} WHERE id {among}"
        sql += f" UNION ALL SELECT case_id FROM {decisions.name} WHERE case_id {among}"
        if not (met := list({id_ for (id_,) in plain.run(self.connection, sql, ids + ids)})):
            return {}, {}
        known: dict[str, Row] = {row["id"]: row for row in self.connection.execute(_KNOWN, {"ids": met}).mappings()}
        return known, standing(self.connection, [id_ for id_ in met if id_ not in known])

    def _makes_room(self, row: Row, spare: Collection[str]) -> bool:
        """Charge the case to its accounts if it fits them, or count it as lost. Cases in `spare` keep their room."""
        limits, size, is_escalated = self.limits, row["size"], row["stage"] == Stage.ESCALATED
        caps = dict(zip(owners_of(row), (limits.store_bytes, limits.scope_bytes, limits.subject_bytes), strict=False))

        def taken(key: int) -> int:
            return self.ledger[key].escalated + (0 if is_escalated else self.ledger[key].noted)

        fits = row["stage"] == Stage.DECIDED or (
            all(taken(key) + size <= cap for key, cap in caps.items())
            # The last case may overrun a share, so that however small the share, one case fits.
            and all(taken(key) < limits.shares[kind] for kind, key in shares_of(row).items())
        )
        if not fits or size > limits.case_bytes:
            self.ledger.lost["refused" if is_escalated else "dropped"] += 1
            return False
        self.ledger.charge([row])
        if is_escalated:
            for depth, (key, cap) in reversed(list(enumerate(caps.items()))):  # the sender's own cases go first
                if (excess := self.ledger[key].escalated + self.ledger[key].noted - cap) > 0:
                    owners = {name: row[name] for name in ("scope_key", "subject_key")[:depth]}
                    self._evict(owners, excess + int(cap * _SPARE_SHARE), spare)
        return True

    def _evict(self, owners: dict[str, int], size: int, spare: Collection[str]) -> None:
        """Drop `size` bytes of the owners' cases that were not escalated, those that teach least first."""
        query = select(*CHARGED).filter_by(stage=Stage.NOTED, **owners).order_by(*(c.desc() for c in ORDER_OF_WORK))
        while size > 0 and (rows := self.connection.execute(query.where(cases.c.id.not_in(spare)).limit(200)).all()):
            evicted = []
            for row in rows:
                if size > 0:
                    evicted.append(row._mapping)
                    size -= row.size
            remove(self.connection, self.ledger, evicted)
            self.ledger.lost["dropped"] += len(evicted)

    def _repeat(self, row: Row, seen: list[Case]) -> dict[str, Any]:
        count, last_seen = row["count"] + sum(case.count for case in seen), seen[-1].last_seen
        changes = {"count": count, "last_seen": last_seen, "expires_at": expiry_of(last_seen, self.limits.lifetime)}
        return changes | {"case": row["id"], "turn": place_of({**row, "count": count})["turn"]}

    def _note_senders(self, sightings: dict[str, list[Case]], stored: dict[str, Row], before: dict[str, Any]) -> None:
        others: dict[str, set[int]] = {}
        for id_, row in stored.items():
            keys = {key_of("subject", case.subject) for case in sightings[id_] if case.subject is not None}
            if keys := (keys | {before.get(id_, row)["subject_key"]}) - {row["subject_key"], None}:
                others[id_] = keys
        if not others:
            return
        noted: dict[str, set[int]] = defaultdict(set)
        for id_, key in self.connection.execute(select(senders).where(senders.c.case_id.in_(others))):
            noted[id_].add(key)
        new = [
            {"case_id": id_, "subject_key": key}
            for id_, keys in others.items()
            for key in list(keys - noted[id_])[: _MOST_SENDERS - len(noted[id_])]
        ]
        if new:
            self.connection.execute(insert(senders), new)


def _is_escalated(case: Case) -> bool:
    return case.action is Action.ESCALATE


def _as_one(seen: list[Case], old: Row | None, decision: Row | None) -> Case:
    """The first escalated sighting, else the first, with all of them counted."""
    case = next(filter(_is_escalated, seen), seen[0])
    if len(seen) == 1 and not (old or decision):
        return case
    changes = {"count": len(seen), "first_seen": seen[0].first_seen, "last_seen": seen[-1].last_seen}
    if old:
        changes |= {"count": len(seen) + old["count"], "first_seen": old["first_seen"]}
    return case.model_copy(update=changes | dict(decision or {}))
