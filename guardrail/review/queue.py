"""The review queue, as reviewers and the guard use it."""

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import count, product
from typing import TYPE_CHECKING, Literal, Self

from guardrail._utils.arguments import named, require_strings
from guardrail._utils.lazy import LazyModule
from guardrail.channels import Channel
from guardrail.review import grouping
from guardrail.review.cases import Case, Decision, QueueError, Selection, UnknownCaseError, case_id
from guardrail.review.client import StoreClient
from guardrail.review.decision_cache import ReviewedExamples
from guardrail.review.excerpts import with_text
from guardrail.review.limits import Limits, QueueHealth, size_of
from guardrail.review.locations import FORMER_DEFAULT, path_or_url
from guardrail.review.reviewers import Reviewers
from guardrail.verdict import Label

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from guardrail.review import store
else:
    store = LazyModule("guardrail.review.store")

logger = logging.getLogger("guardrail")

QUEUE_VARIABLE = "GUARDRAIL_QUEUE"
DEFAULT_PATH = "~/.local/state/guardrail/FOLDER-HASH/queue.db"
"""The default location, as help texts show it."""
_GROUPED_AT_ONCE = 1_000
_MAX_RANKED = 5_000
_UNDECIDED = Selection()


class ReviewQueue:
    """Cases that wait for a person, and the decisions on them. Threads, processes and machines can share one.

    Args:
        location: A path, or a `sqlite:///` or `postgresql://` URL, opened at once so that a bad one raises here. By
            default GUARDRAIL_QUEUE, else a file in the user's state folder, one for each working folder, which is
            made on first use.
        scrub: Rewrites a case's text before it is stored. Return "" to keep only digests.
        limits: Apply to the cases that this object writes.

    Raises:
        QueueError: Here and from any method, if the store cannot be opened, read or written.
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
        self._client = StoreClient(path_or_url(location), self.limits, is_default=location is None)
        self.reviewers = Reviewers(self._client)
        """The people who may use a shared review page."""
        weakref.finalize(self, self._client.close)  # also runs at exit
        if location is not None:
            try:
                with self._client.transaction():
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
        """The store's path, or its URL without the password."""
        return self._client.database.backend.name

    @property
    def data_loss(self) -> str | None:
        """What `health` reports under this name, without its test of the store."""
        return self._client.database.data_loss

    def pending(self, *, scope: str | None = None, limit: int | None = None) -> list[Case]:
        """Return up to `limit` waiting cases in review order, from one scope or by default from all."""
        require_strings(scope=scope)
        return self.cases(Selection(scope=scope), limit=limit)

    def cases(self, selection: Selection = _UNDECIDED, *, limit: int | None = None, offset: int = 0) -> list[Case]:
        """Return the selected cases in review order.

        Escalated cases come first, then other pending ones, each with the most informative first. Decided cases come
        next, and undecided appeals and samples last, each with the latest first.

        Args:
            selection: Which cases. By default, all that are pending.
            limit: The most to return. By default, all.
            offset: How many to skip.

        Raises:
            ValueError: If `limit` or `offset` is negative.
        """
        if min(limit or 0, offset) < 0:
            raise ValueError(f"limit and offset cannot be negative, got {limit} and {offset}")
        with self._reading() as connection:
            return store.queries.page(connection, selection, limit, offset)

    def stream(self, selection: Selection = _UNDECIDED) -> Iterator[Case]:
        """Yield a snapshot of the selected cases in review order, in constant memory."""
        with self._reading():
            pass
        with self._client.database.separate_connection() as connection:
            yield from store.queries.stream(connection, selection)

    def count(self, selection: Selection = _UNDECIDED) -> int:
        """Return the number of selected cases."""
        with self._reading() as connection:
            return store.queries.count(connection, selection)

    def tallies(self, selection: Selection = _UNDECIDED) -> "list[store.statistics.Tally]":
        """Return the number of selected cases for each day, zone and channel."""
        with self._reading() as connection:
            return store.statistics.tallies(connection, selection)

    def commonest(
        self, field: Literal["source", "scope"], selection: Selection = _UNDECIDED, *, limit: int = 10
    ) -> list[tuple[str | None, int]]:
        """Return the sources or the scopes that have the most selected cases, with their counts."""
        if field not in ("source", "scope"):
            raise ValueError(f"field must be 'source' or 'scope', got {named(field)}")
        with self._reading() as connection:
            return store.statistics.commonest(connection, field, selection, limit)

    def workload(self, *, scopes: Sequence[str | None] | None = None) -> "store.statistics.Workload":
        """Return what is waiting, and the arrivals, decisions and losses of 30 days, in some scopes or in all."""
        checked = Selection.model_validate({"scopes": scopes}).scopes
        with self._reading() as connection:
            return store.statistics.workload(connection, checked)

    def groups(self, selection: Selection = _UNDECIDED, *, limit: int = 50) -> list[grouping.Group]:
        """Return the first `limit` groups of similar cases. Cases are grouped 1,000 at a time, in review order."""
        groups: dict[str, list[str]] = {}
        grouped: set[str] = set()  # a case may come twice, if others arrive meanwhile
        for offset in count(step=_GROUPED_AT_ONCE):
            with self._reading() as connection:
                keys = store.queries.grouping_keys(connection, selection, _GROUPED_AT_ONCE, offset)
            groups |= grouping.group([key for key in keys if key.id not in grouped], limit - len(groups))
            grouped.update(key.id for key in keys)
            if len(groups) >= limit or len(keys) < _GROUPED_AT_ONCE:
                break
        return [grouping.Group(case, groups[case.id]) for case in self.find(groups)]

    def ranked(self, selection: Selection, *, limit: int = 50) -> list[tuple[Case, float]]:
        """Return `limit` cases with their lexical centrality, furthest from their centroid first.

        Only the first 5,000 selected cases are ranked. A centrality of 1 is the mean distance. The centroid is that of
        the cases with the selection's status and label, in a case's scope and channel, so no other filter moves it.
        """
        population = Selection(**selection.model_dump(include={"status", "label", "scopes"}))
        with self._reading() as connection:
            keys = store.queries.grouping_keys(connection, selection, _MAX_RANKED)
            peers = (
                keys if population == selection else store.queries.grouping_keys(connection, population, _MAX_RANKED)
            )
        centralities = grouping.centralities(keys, peers)
        furthest = sorted(centralities, key=centralities.__getitem__, reverse=True)[:limit]
        return [(case, centralities[case.id]) for case in self.find(furthest)]

    def find(self, case_ids: Iterable[str]) -> list[Case]:
        """Return the cases with these ids, in the order given. Unknown ids are skipped."""
        ids = _as_list(case_ids)
        with self._reading() as connection:
            found = store.queries.by_id(connection, ids)
        return [found[id_] for id_ in ids if id_ in found]

    def get(self, case_id: str) -> Case:
        """Return the case with this id, or raise `KeyError` if there is none."""
        found = self.find([case_id])
        self._require([case_id], [case.id for case in found])
        return found[0]

    def history(self, case_id: str | Iterable[str]) -> list[Decision]:
        """Return every decision and undo on one case or several, oldest first. They outlive an expired case."""
        with self._reading() as connection:
            return store.decisions.history(connection, _as_list(case_id))

    def resolve(
        self,
        case_id: str | Iterable[str],
        label: Label | str,
        *,
        reviewer: str | None = None,
        was: Label | str | None = None,
        revisions: Mapping[str, int] | None = None,
    ) -> None:
        """Decide one case or several, all or none. A later decision replaces this one.

        Args:
            case_id: One id or several.
            label: "benign" or "attack".
            reviewer: Who decides.
            was: The label that the reviewer saw, or "pending". Give it to avoid overruling a colleague.
            revisions: By id, the `revision` of each case as the reviewer saw it. Unlike `was`, this also detects a
                label that was changed and changed back.

        Raises:
            KeyError: If an id is unknown.
            StaleError: If a case no longer matches `was` or `revisions`. The message says who decided what.
        """
        require_strings(reviewer=reviewer)
        label, ids = Label(label), _as_list(case_id)
        self.flush()
        # Under the writers' lock, so that a purge cannot come between finding the cases and deciding them.
        with self._deciding() as connection:
            found = store.queries.by_id(connection, ids)
            store.conflicts.require_unchanged(connection, ids, was, revisions)
            self._require(ids, found)
            made = [Decision(case_id=id_, scope=found[id_].scope, label=label, reviewer=reviewer) for id_ in ids]
            store.decisions.record(connection, made)

    def undo(
        self,
        case_id: str | Iterable[str],
        *,
        reviewer: str | None = None,
        was: Label | str | None = None,
        revisions: Mapping[str, int] | None = None,
    ) -> None:
        """Undo the current decision on one case or several, all or none. The previous decision applies again.

        The arguments are as for `resolve`.

        Raises:
            KeyError: If a case has no decision.
            StaleError: If a case no longer matches `was` or `revisions`.
        """
        require_strings(reviewer=reviewer)
        ids = _as_list(case_id)
        with self._deciding() as connection:
            store.conflicts.require_unchanged(connection, ids, was, revisions)
            store.decisions.undo(connection, ids, reviewer)

    def merge(self, decisions: Iterable[Decision]) -> int:
        """Record decisions made elsewhere, all or none. Return how many differed from the current ones.

        Raises:
            ValueError: If a decision has no label, or is an undo.
        """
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
        """Permanently delete the cases that meet every condition given, with their decisions.

        Args:
            scope: A tenant, or a list of them.
            subject: An end user, or a list of them.
            older_than: The time since a case was last seen or decided.

        Returns:
            The number of cases deleted.

        Raises:
            ValueError: If no condition is given.
            QueueError: If the deleted text could not be removed from the disk. Run the purge again.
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
        with self._client.database.separate_connection() as connection:
            self._client.database.backend.wipe_deleted(connection)
        return deleted

    def health(self) -> QueueHealth:
        """Return the queue's state. This tries a write, so it waits for a locked store as an escalation would."""
        problem, figures = None, dict[str, int]()
        try:
            with self._client.transaction(writes=True) as connection:
                store.queries.write_probe(connection)
                if store.queries.has_lost_cases(connection):
                    self._client.database.report_loss("has lost its pending cases")
            self._client.read_decisions()
            self.flush()
        except QueueError as error:
            problem = str(error)
        with suppress(QueueError), self._client.transaction() as connection:
            figures, is_full = store.queries.totals(connection, self.limits)
            if is_full and not problem:
                problem = f"the review queue at {self.location} is full of escalated cases; decide or purge some"
        return QueueHealth(
            location=self.location,
            problem=problem,
            data_loss=self.data_loss,
            batched=len(self._client.batch),
            unstored=self._client.unstored,
            **figures,
        )

    def flush(self) -> None:
        """Write the batched cases now. This also happens twice a second, and at exit."""
        self._client.flush()

    def close(self) -> None:
        """Write the batched cases, stop the background thread and disconnect. The queue cannot be used again."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The methods below are for the guard, not for reviewers.

    def follow_decisions(self) -> None:
        """Start caching the decisions in this process. A guard needs this, and a reviewer's tool does not."""
        self._client.follow_decisions()

    def label(self, digest: str, channel: Channel, scope: str | None) -> Label | None:
        """Return the cached decision on a text, if there is one. This never waits for the store."""
        labels = self._client.cache.labels
        return labels.get(case_id(digest, channel, scope)) if labels else None

    def reviewed_examples(self, channel: Channel, scope: str | None) -> ReviewedExamples | None:
        """Return the cached reviewed examples of a scope and channel, if there are any."""
        return self._client.cache.examples.get((scope, channel))

    def may_overrule(self, digest: str, channel: Channel, scope: str | None) -> bool:
        """Return whether a text has a decision, or its scope and channel have a reviewed attack that it could match."""
        examples = self._client.cache.examples.get((scope, channel))
        return bool((examples and examples.attacks) or self.label(digest, channel, scope))

    def hold(self, *cases: Case) -> "dict[str, store.admission.Admission]":
        """Commit cases now. Return, by id, whether each found room, and its label if it was just decided elsewhere.

        Raises:
            QueueError: If the store cannot be written.
        """
        try:
            return self._client.write_now(list(map(self._scrubbed, cases)))
        except QueueError as error:
            self._client.unstored += len(cases)
            self._client.log_failure(error)
            raise

    def note(self, case: Case) -> bool:
        """Add a case to the next batch, and return whether there was room. This never waits for the store."""
        case = self._scrubbed(case)
        if case.purpose == "appeal" and size_of(vars(case)) > self.limits.case_bytes:
            case = with_text(case, "")  # its reference must still find it
        return self._client.write_later(case)

    def report(self, decision: Decision, case: Case | None) -> None:
        """Record a decision, and store its case, if there is one, as a reviewed example."""
        case = case and self._scrubbed(case)
        self.flush()
        with self._deciding() as connection:
            store.decisions.record(connection, [decision])
            if case:
                if store.queries.by_id(connection, [case.id]):
                    store.admission.supply_text(connection, case, self.limits)
                    case = case.model_copy(update={"count": 0})  # no new sighting, but perhaps a new subject
                if not store.admission.admit(connection, [case], self.limits)[case.id].is_stored:
                    store.admission.admit(connection, [with_text(case, "")], self.limits)  # so a purge finds it

    @contextmanager
    def _deciding(self) -> Iterator["Connection"]:
        """Open a write that changes decisions. The cache is updated right after it, not at the next poll."""
        with self._client.transaction(writes=True) as connection:
            yield connection
        self._client.read_decisions()

    def _reading(self) -> AbstractContextManager["Connection"]:
        with suppress(QueueError):  # a store that takes no writes can still be read
            self.flush()
            self._client.expire()
        return self._client.transaction()

    def _require(self, ids: list[str], found: Iterable[str]) -> None:
        if missing := set(ids).difference(found):
            raise UnknownCaseError(f"there is no case {min(missing)!r:.40} in {self.location}; it may have expired")

    def _scrubbed(self, case: Case) -> Case:
        if self._scrub is None:
            return case
        try:
            return with_text(case, self._scrub(case.text))
        except Exception as error:  # noqa: BLE001 (the user's code must neither fail the check nor leak the text)
            logger.error("scrub failed with %s, so case %s is stored without its text", type(error).__name__, case.id)
            return with_text(case, "")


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
