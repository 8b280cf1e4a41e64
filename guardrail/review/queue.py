"""The review queue, as reviewers and the guard use it."""

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import TYPE_CHECKING, Self

from guardrail._utils.arguments import named, require_strings
from guardrail._utils.lazy import LazyModule
from guardrail.channels import Channel
from guardrail.review import grouping
from guardrail.review.cases import PENDING, Case, Decision, QueueError, Selection, StaleError, UnknownCaseError, case_id
from guardrail.review.client import Link
from guardrail.review.decision_cache import Lessons
from guardrail.review.excerpts import rewritten
from guardrail.review.limits import Limits, QueueHealth
from guardrail.review.locations import FORMER_DEFAULT, path_or_url
from guardrail.verdict import Label

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from guardrail.review import store
else:
    store = LazyModule("guardrail.review.store")

logger = logging.getLogger("guardrail")

QUEUE_VARIABLE = "GUARDRAIL_QUEUE"
DEFAULT_PATH = "~/.local/state/guardrail/FOLDER-HASH/queue.db"
"""As help texts show it."""
_MOST_GROUPED = 1_000
_MOST_RANKED = 5_000
_UNDECIDED = Selection()


class ReviewQueue:
    """Cases that wait for a person, and the decisions on them. Threads, processes and machines can share one.

    Args:
        location: A path, or a `sqlite:///` or `postgresql://` URL, opened at once so that a bad one raises here. By
            default GUARDRAIL_QUEUE, else a file in the user's state folder, one for each working folder, which is
            made on first use.
        scrub: Rewrites a case's text before it is stored. Return "" to keep only digests.
        limits: Apply to the cases that this object writes.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        scrub: Callable[[str], str] | None = None,
        limits: Limits | None = None,
    ) -> None:
        if location is None:
            location = os.environ.get(QUEUE_VARIABLE) or None
        if not (scrub is None or callable(scrub)):
            raise TypeError(f"scrub must be a function, got {type(scrub).__name__}")
        if not isinstance(limits, Limits | None):
            raise TypeError(f"limits must be a Limits, got {type(limits).__name__}")
        self.limits = limits or Limits()
        self._scrub = scrub
        self._link = Link(path_or_url(location), self.limits, is_default=location is None)
        weakref.finalize(self, self._link.close)  # also runs at exit
        if location is not None:
            try:
                with self._link.transaction():
                    pass
            except BaseException:
                self.close()
                raise
        elif os.path.exists(FORMER_DEFAULT):  # noqa: PTH110 (Path.exists can raise)
            logger.warning(
                "%s is not read, as it may have come with the folder. If it is yours, set %s to its full path.",
                FORMER_DEFAULT,
                QUEUE_VARIABLE,
            )

    @property
    def location(self) -> str:
        """The path, or the URL without its password."""
        return self._link.database.backend.name

    def pending(self, *, scope: str | None = None, limit: int | None = None) -> list[Case]:
        """Undecided cases, of every scope unless one is named, in the order of work."""
        require_strings(scope=scope)
        return self.cases(Selection(scope=scope), limit=limit)

    def cases(self, selection: Selection = _UNDECIDED, *, limit: int | None = None, offset: int = 0) -> list[Case]:
        """In the order of work: escalated cases, other pending ones, each with those that teach most first; then
        decided ones, the latest first."""
        if min(limit or 0, offset) < 0:
            raise ValueError(f"limit and offset cannot be negative, got {limit} and {offset}")
        with self._reading() as connection:
            return store.queries.page(connection, selection, limit, offset)

    def stream(self, selection: Selection = _UNDECIDED) -> Iterator[Case]:
        """`cases` as they are at this moment, in constant memory."""
        with self._reading():
            pass
        with self._link.database.apart() as connection:
            yield from store.queries.stream(connection, selection)

    def count(self, selection: Selection = _UNDECIDED) -> int:
        with self._reading() as connection:
            return store.queries.count(connection, selection)

    def tallies(self, selection: Selection = _UNDECIDED) -> "list[store.queries.Tally]":
        """How many cases there are of each day, zone and channel."""
        with self._reading() as connection:
            return store.queries.tallies(connection, selection)

    def groups(self, selection: Selection = _UNDECIDED, *, limit: int = 50) -> list[grouping.Group]:
        """The first `limit` groups of similar cases among the first 1,000 in the order of work."""
        with self._reading() as connection:
            groups = grouping.group(store.queries.sketches(connection, selection, _MOST_GROUPED), limit)
        return [grouping.Group(case, groups[case.id]) for case in self.find(groups)]

    def ranked(self, selection: Selection, *, limit: int = 50) -> list[tuple[Case, float]]:
        """The first 5,000 cases by lexical centrality, furthest from their centroid first. 1 is the mean distance."""
        with self._reading() as connection:
            centralities = grouping.centralities(store.queries.sketches(connection, selection, _MOST_RANKED))
        furthest = sorted(centralities, key=centralities.__getitem__, reverse=True)[:limit]
        return [(case, centralities[case.id]) for case in self.find(furthest)]

    def find(self, case_ids: Iterable[str]) -> list[Case]:
        """Those of the cases that are in the store, in the order given."""
        ids = _as_list(case_ids)
        with self._reading() as connection:
            found = store.queries.by_id(connection, ids)
        return [found[id_] for id_ in ids if id_ in found]

    def get(self, case_id: str) -> Case:
        found = self.find([case_id])
        self._require([case_id], [case.id for case in found])
        return found[0]

    def history(self, case_id: str | Iterable[str]) -> list[Decision]:
        """Every decision and undoing on a text, or on each of several, oldest first. It outlives an expired case."""
        with self._reading() as connection:
            return store.decisions.history(connection, _as_list(case_id))

    def resolve(
        self,
        case_id: str | Iterable[str],
        label: Label | str,
        *,
        reviewer: str | None = None,
        was: Label | str | None = None,
    ) -> None:
        """Decide that a case, or each of several, is "benign" or an "attack". A later decision replaces this one.

        `was` is the label that the reviewer saw, or "pending". If a colleague has changed one since, nothing is
        decided and `StaleError` is raised.
        """
        require_strings(reviewer=reviewer)
        label, ids = Label(label), _as_list(case_id)
        self.flush()
        # Under the writers' lock, so that a purge cannot come between finding the cases and deciding them.
        with self._deciding() as connection:
            found = store.queries.by_id(connection, ids)
            if was is not None:
                _require_unchanged(ids, found, was)
            self._require(ids, found)
            made = [Decision(case_id=id_, scope=found[id_].scope, label=label, reviewer=reviewer) for id_ in ids]
            store.decisions.record(connection, made)

    def undo(
        self, case_id: str | Iterable[str], *, reviewer: str | None = None, was: Label | str | None = None
    ) -> None:
        """Take back the standing decision on a case, or on each of several. The one before it stands again.

        `was` is as in `resolve`.
        """
        require_strings(reviewer=reviewer)
        ids = _as_list(case_id)
        with self._deciding() as connection:
            if was is not None:
                _require_unchanged(ids, store.queries.by_id(connection, ids), was)
            store.decisions.undo(connection, ids, reviewer)

    def merge(self, decisions: Iterable[Decision]) -> int:
        """Take in decisions made elsewhere, all or none. Returns how many differed from the standing ones."""
        made = list(decisions)
        if any(decision.label is None or decision.is_undo for decision in made):
            raise ValueError("every decision to merge needs a label; to take one back, use undo")
        self.flush()
        with self._deciding() as connection:
            return store.decisions.record_changes(connection, made)

    def purge(
        self,
        *,
        scope: str | list[str] | None = None,
        subject: str | list[str] | None = None,
        older_than: timedelta | None = None,
    ) -> int:
        """Delete for good the cases that meet every condition given, their decisions, and what those taught.

        A list of scopes or subjects means any of them. A case's age counts from when it was last seen or decided.
        Returns how many cases were deleted.
        """
        owners = product(_any_of("scope", scope), _any_of("subject", subject))
        if scope is None and subject is None and older_than is None:
            raise ValueError("say what to purge: a scope, a subject or an age")
        if not isinstance(older_than, timedelta | None):
            raise TypeError(f"older_than must be a timedelta, such as timedelta(days=90), got {named(older_than)}")
        if older_than is not None and older_than < timedelta(0):
            raise ValueError(f"an age cannot be negative, got {older_than}")
        before = None if older_than is None else datetime.now(UTC) - older_than
        self.flush()
        with self._deciding() as connection:
            deleted = sum(store.removal.purge(connection, tenant, user, before) for tenant, user in owners)
        with self._link.database.apart() as connection:
            self._link.database.backend.wipe_deleted(connection)
        return deleted

    def health(self) -> QueueHealth:
        """Tries a write, so on a locked store it takes as long as an escalation would."""
        problem, figures = None, dict[str, int]()
        try:
            with self._link.transaction(writes=True) as connection:
                store.queries.write_probe(connection)
                if store.queries.has_lost_cases(connection):
                    self._link.database.note_loss("has lost its pending cases")
            self._link.read_decisions()
            self.flush()
        except QueueError as error:
            problem = str(error)
        with suppress(QueueError), self._link.transaction() as connection:
            figures, is_full = store.queries.totals(connection, self.limits)
            if is_full and not problem:
                problem = f"the review queue at {self.location} is full of escalated cases; decide or purge some"
        return QueueHealth(
            location=self.location,
            problem=problem,
            data_loss=self._link.database.data_loss,
            batched=len(self._link.batch),
            unstored=self._link.unstored,
            **figures,
        )

    def flush(self) -> None:
        """Write the cases that are batched. This also happens twice a second, and at exit."""
        self._link.flush()

    def close(self) -> None:
        """Write what is batched, stop the background thread and release the store, for good."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The rest is for the guard.

    def follow_decisions(self) -> None:
        """Keep a copy of the decisions from now on. A reviewer's tool has no use for one."""
        self._link.follow_decisions()

    def label(self, digest: str, channel: Channel, scope: str | None) -> Label | None:
        """The standing decision on a text, as far as this process has seen. It never waits for the store."""
        labels = self._link.mirror.labels
        return labels.get(case_id(digest, channel, scope)) if labels else None

    def lessons(self, channel: Channel, scope: str | None) -> Lessons | None:
        return self._link.mirror.lessons.get((scope, channel))

    def may_overrule(self, digest: str, channel: Channel, scope: str | None) -> bool:
        """Whether a decision, on this text or on an attack, can bear on a text that is safely benign."""
        lessons = self.lessons(channel, scope)
        return bool((lessons and lessons.has_attacks) or self.label(digest, channel, scope))

    def hold(self, *cases: Case) -> "dict[str, store.admission.Admission]":
        """Store cases durably, if there is room. Another process may just have decided one."""
        try:
            return self._link.write_now(list(map(self._scrubbed, cases)))
        except QueueError as error:
            self._link.unstored += len(cases)
            self._link.note_failure(error)
            raise

    def note(self, case: Case) -> bool:
        """Add a case to the next batch, and say whether there was room. It never waits for the store."""
        return self._link.write_later(self._scrubbed(case))

    def report(self, decision: Decision, case: Case | None) -> None:
        """Record a decision, and keep the case to learn from."""
        case = case and self._scrubbed(case)
        self.flush()
        with self._deciding() as connection:
            store.decisions.record(connection, [decision])
            if case:
                if store.queries.by_id(connection, [case.id]):
                    case = case.model_copy(update={"count": 0})  # no new sighting, but perhaps a new subject
                if not store.admission.admit(connection, [case], self.limits)[case.id].is_stored:
                    store.admission.admit(connection, [rewritten(case, "")], self.limits)  # for a purge to find

    @contextmanager
    def _deciding(self) -> Iterator["Connection"]:
        """A write that changes decisions. This process follows them at once, without waiting for its next poll."""
        with self._link.transaction(writes=True) as connection:
            yield connection
        self._link.read_decisions()

    def _reading(self) -> AbstractContextManager["Connection"]:
        with suppress(QueueError):  # a store that takes no writes can still be read
            self.flush()
            self._link.expire()
        return self._link.transaction()

    def _require(self, ids: list[str], found: Iterable[str]) -> None:
        if missing := set(ids).difference(found):
            raise UnknownCaseError(f"there is no case {min(missing)!r:.40} in {self.location}; it may have expired")

    def _scrubbed(self, case: Case) -> Case:
        if self._scrub is None:
            return case
        try:
            return rewritten(case, self._scrub(case.text))
        except Exception as error:  # noqa: BLE001 (the user's code must neither fail the check nor leak the text)
            logger.error("scrub failed with %s, so case %s is stored without its text", type(error).__name__, case.id)
            return rewritten(case, "")


def _as_list(ids: str | Iterable[str]) -> list[str]:
    listed = list(dict.fromkeys(ids)) if isinstance(ids, Iterable) and not isinstance(ids, str | Case) else [ids]
    if wrong := [id_ for id_ in listed if not isinstance(id_, str)]:
        raise TypeError(f"a case id must be a str, such as case.id, got {named(wrong[0])}")
    return listed


def _any_of(kind: str, names: str | list[str] | None) -> Sequence[str | None]:
    listed: Sequence[str | None] = names if isinstance(names, list) else [names]
    if names is not None and None in listed:
        raise TypeError("a list of scopes or subjects cannot hold None, which would stand for all")
    for name in listed:
        require_strings(**{kind: name})
    return listed


def _require_unchanged(ids: list[str], found: Mapping[str, Case], was: Label | str) -> None:
    if was not in (*Label, PENDING):
        raise ValueError(f"was must be 'pending', 'benign' or 'attack', got {named(was)}")
    if not all(id_ in found and (found[id_].label or PENDING) == was for id_ in ids):
        raise StaleError("a case was decided or removed by someone else in the meantime, so nothing was changed")
