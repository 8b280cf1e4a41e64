"""Store cases within the limits, and evict others to make room for more important ones."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, delete, insert, select, update

from guardrail.review.cases import Case
from guardrail.review.limits import Limits
from guardrail.review.store import raw_sql
from guardrail.review.store.decisions import current_labels
from guardrail.review.store.removal import flood_in, remove
from guardrail.review.store.rows import (
    POSITION_COLUMNS,
    Row,
    expiry_of,
    in_chunks,
    key_of,
    position_of,
    row_of,
    undecided_stage,
)
from guardrail.review.store.schema import REVIEW_ORDER, Stage, cases, decisions, senders
from guardrail.review.store.usage import STORE_KEY, USAGE_COLUMNS, Usage, keys_of, owners_of, shares_of
from guardrail.verdict import Action, Label

_MAX_SENDERS = 100  # a text that more people have sent is not personal data
_SPARE_SHARE = 0.001  # of a cap, freed beyond the need, so that not every escalation has to search for room
_EVICTED_AT_ONCE = 200
_LEAST_USEFUL_FIRST = [column.desc() for column in REVIEW_ORDER]
# For each stage of a new case, the stages that are evicted for it, in order.
_GIVES_WAY = {
    Stage.ESCALATED: (Stage.RECORDED, Stage.NOTED),
    Stage.NOTED: (Stage.RECORDED,),
    Stage.DECIDED: (),
    Stage.RECORDED: (Stage.RECORDED,),
}

_KNOWN = select(*USAGE_COLUMNS, *POSITION_COLUMNS, *cases.c["monitored", "sampled", "revision"]).where(
    cases.c.id.in_(bindparam("ids", expanding=True))
)
_add = raw_sql.Insert(cases)
_COUNT_AGAIN = update(cases).where(cases.c.id == bindparam("case"))


class Admission(NamedTuple):
    """The outcome of storing one case."""

    is_stored: bool
    label: Label | None = None
    """The current decision on the text."""


def admit(connection: Connection, seen: Sequence[Case], limits: Limits, dropped: int = 0) -> dict[str, Admission]:
    """Store each sighting, or count it on its existing case, and return the outcomes by id.

    `dropped` is the number of cases that the caller has lost, to be added to the store's count.
    """
    sightings: dict[str, list[Case]] = defaultdict(list)
    for case in seen:
        sightings[case.id].append(case)
    usage = Usage(connection)
    usage.lose_unwritten(dropped)
    outcomes: dict[str, Admission] = {}
    for ids in in_chunks(list(sightings)):
        outcomes |= _Chunk(connection, usage, limits).take({id_: sightings[id_] for id_ in ids})
    usage.save()
    return outcomes


def supply_text(connection: Connection, case: Case, limits: Limits) -> None:
    """Give a decided case this text if it has none, as when only an appeal's digest was recorded."""
    row = row_of(case, limits.lifetime)
    if row["size"] <= limits.case_bytes:
        textless = cases.c.id == case.id, cases.c.stage == Stage.DECIDED, cases.c.text == ""
        supplied = {name: row[name] for name in ("text", "marks", "point", "model", "size")}
        connection.execute(update(cases).where(*textless).values(supplied))


class _Chunk(NamedTuple):
    """Admits as many cases as fit in one SQL statement."""

    connection: Connection
    usage: Usage
    limits: Limits

    def take(self, sightings: dict[str, list[Case]]) -> dict[str, Admission]:
        known, decided = self._look_up(tuple(sightings))
        sightings = {id_: _kept_for_review(seen, known.get(id_)) for id_, seen in sightings.items()}
        candidates = [
            row_of(_combined(seen, known.get(id_), decided.get(id_)), self.limits.lifetime)
            for id_, seen in sightings.items()
            if id_ not in known or _is_outranked(known[id_], seen)
        ]
        self.usage.read(key for row in candidates for key in keys_of(row))
        candidates.sort(key=lambda row: row["stage"])
        added = {row["id"]: row for row in candidates if self._reserve(row, protected=sightings)}

        # A case that now matters more replaces its old row, which may have too little of the text to approve it by.
        if replaced := [known[id_] for id_ in added if id_ in known]:
            self.connection.execute(delete(cases).where(cases.c.id.in_([row["id"] for row in replaced])))
            self.usage.refund(replaced)
        if added:
            _add(self.connection, list(added.values()))
        if repeats := [self._repeat(row, sightings[id_]) for id_, row in known.items() if id_ not in added]:
            self.connection.execute(_COUNT_AGAIN, repeats)

        stored: dict[str, Row] = {**known, **added}
        self._record_senders(sightings, stored, known)
        outcomes = {id_: Admission(True, row["label"] and Label(row["label"])) for id_, row in stored.items()}
        return outcomes | {row["id"]: Admission(False, row["label"]) for row in candidates if row["id"] not in added}

    def _look_up(self, ids: tuple[str, ...]) -> tuple[dict[str, Row], dict[str, dict[str, Any]]]:
        """Return the stored cases, and the decisions on the other texts. Most texts have neither."""
        among = f"IN ({raw_sql.placeholders(ids)})"
        sql = f"SELECT id FROM {cases.name} WHERE id {among}"
        sql += f" UNION ALL SELECT case_id FROM {decisions.name} WHERE case_id {among}"
        if not (seen_before := list({id_ for (id_,) in raw_sql.run(self.connection, sql, ids + ids)})):
            return {}, {}
        known: dict[str, Row] = {
            row["id"]: row for row in self.connection.execute(_KNOWN, {"ids": seen_before}).mappings()
        }
        return known, current_labels(self.connection, [id_ for id_ in seen_before if id_ not in known])

    def _reserve(self, row: Row, protected: Collection[str]) -> bool:
        """Charge a case to its accounts and return True, or count it as lost. Cases in `protected` are not evicted."""
        limits = self.limits
        caps = dict(zip(owners_of(row), (limits.store_bytes, limits.scope_bytes, limits.subject_bytes), strict=False))
        if row["size"] > limits.case_bytes or not (row["stage"] == Stage.DECIDED or self._fits(row, caps, protected)):
            self.usage.lose([row])
            return False
        self.usage.charge([row])
        for depth, (key, cap) in reversed(list(enumerate(caps.items()))):  # the sender's own cases go first
            for stage in _GIVES_WAY[row["stage"]]:
                if (excess := self.usage[key].up_to(stage) - cap) > 0:
                    owners = {name: row[name] for name in ("scope_key", "subject_key")[:depth]}
                    query = select(*USAGE_COLUMNS).filter_by(stage=stage, **owners).order_by(*_LEAST_USEFUL_FIRST)
                    self._evict(query, excess, cap, protected)
            if row["stage"] == Stage.RECORDED and self.usage[key].up_to(Stage.RECORDED) > cap:
                self.usage.refund([row])  # only protected cases are left
                return False
        return True

    def _fits(self, row: Row, caps: dict[int, int], protected: Collection[str]) -> bool:
        """Return whether an undecided case fits its accounts, once those that give way to it are evicted.

        For an escalation, part of a flood may be evicted here, and for an appeal or a sample, the oldest of its source.
        """
        stage, usage = row["stage"], self.usage
        if stage == Stage.RECORDED:
            self._renew_source(row, protected)
        # The last case may overrun a share, so that however small the share, one case fits.
        if any(usage[key].up_to(stage) >= self.limits.shares[kind] for kind, key in shares_of(row).items()):
            return False
        staying = min(stage, Stage.NOTED)
        for key, cap in reversed(caps.items()):
            if (excess := usage[key].up_to(staying) + row["size"] - cap) > 0:
                if stage != Stage.ESCALATED or key not in (STORE_KEY, row["scope_key"]):
                    return False
                if (flood := flood_in(self.connection, None if key == STORE_KEY else key)) is not None:
                    self._evict(flood, excess, cap, protected)
                if usage[key].escalated + row["size"] > cap:
                    return False
        return True

    def _renew_source(self, row: Row, protected: Collection[str]) -> None:
        """Make room in the source's share. Otherwise a busy source's old samples would keep out its new appeals."""
        key, share = shares_of(row).get("source"), int(self.limits.shares["source"])
        if key is not None and self.usage[key].up_to(Stage.NOTED) < share <= self.usage[key].up_to(Stage.RECORDED):
            own = {name: row[name] for name in ("stage", "scope_key", "source_key")}
            query = select(*USAGE_COLUMNS).filter_by(**own).order_by(*_LEAST_USEFUL_FIRST)
            self._evict(query, self.usage[key].up_to(Stage.RECORDED) - share + 1, share, protected)

    def _evict(self, query: Select[*tuple[Any, ...]], excess: int, cap: int, protected: Collection[str]) -> None:
        """Delete the query's first cases, until a little more than `excess` bytes are free."""
        size = excess + int(cap * _SPARE_SHARE)
        query = query.where(cases.c.id.not_in(protected)).limit(_EVICTED_AT_ONCE)
        while size > 0 and (rows := self.connection.execute(query).all()):
            evicted = []
            for row in rows:
                if size > 0:
                    evicted.append(row._mapping)
                    size -= row.size
            remove(self.connection, self.usage, evicted)
            self.usage.lose(evicted)

    def _repeat(self, row: Row, seen: list[Case]) -> dict[str, Any]:
        last_seen = seen[-1].last_seen
        changes = {
            "count": row["count"] + sum(case.count for case in seen),
            "last_seen": last_seen,
            "expires_at": expiry_of(last_seen, self.limits.lifetime),
            "monitored": row["monitored"] and not any(map(_was_stopped, seen)),
        }
        return changes | {"case": row["id"], "turn": position_of({**row, **changes})["turn"]}

    def _record_senders(self, sightings: dict[str, list[Case]], stored: dict[str, Row], before: dict[str, Any]) -> None:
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
            for key in list(keys - noted[id_])[: _MAX_SENDERS - len(noted[id_])]
        ]
        if new:
            self.connection.execute(insert(senders), new)


def _kept_for_review(seen: list[Case], old: Row | None) -> list[Case]:
    """Make cases for review of a waiting text's appeals, so that they can replace a case that shows it as allowed.

    That case may lack the passage that was blocked, and an approval would lift the block unseen.
    """
    if not ((old and old["purpose"] == "review") or any(case.purpose == "review" for case in seen)):
        return seen
    return [
        case.model_copy(update={"purpose": "review"}) if case.purpose == "appeal" and case.text else case
        for case in seen
    ]


def _rank(row: Row) -> tuple[Stage, bool, bool, bool]:
    """Return a key that sorts an escalation first, then another case for review, an appeal, and a sample.

    Among equals, a stopped text comes first, and then one that is stored whole.
    """
    return undecided_stage(row), row["purpose"] == "sample", row["action"] == Action.ALLOW, not row["sampled"]


def _is_outranked(old: Row, seen: list[Case]) -> bool:
    return not old["label"] and any(_rank(vars(case)) < _rank(old) for case in seen)


def _was_stopped(case: Case) -> bool:
    """Return whether the guard withheld or blocked this sighting. A report, which counts 0, is no sighting."""
    return case.action is not Action.ALLOW and not case.monitored and case.count > 0


def _combined(seen: list[Case], old: Row | None, decision: Row | None) -> Case:
    """Return the first of the sightings that matter most, with the count of all of them."""
    case = min(seen, key=lambda case: _rank(vars(case)))
    if len(seen) == 1 and not (old or decision):
        return case
    changes = {"count": len(seen), "first_seen": seen[0].first_seen, "last_seen": seen[-1].last_seen}
    changes["monitored"] = case.monitored and not any(map(_was_stopped, seen))
    if old:
        changes |= {"count": len(seen) + old["count"], "first_seen": old["first_seen"], "revision": old["revision"]}
        if old["action"] != Action.ALLOW and not old["monitored"]:
            changes["monitored"] = False
    return case.model_copy(update=changes | dict(decision or {}))
