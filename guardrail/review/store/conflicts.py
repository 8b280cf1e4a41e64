"""Refuse a decision on cases that have changed since the reviewer saw them, and say who changed them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from guardrail._utils.arguments import named
from guardrail.review.cases import PENDING, Case, Decision, StaleError
from guardrail.review.store import decisions, queries
from guardrail.text.characters import printable
from guardrail.verdict import Label

_MAX_CHANGES_NAMED = 3
_MAX_NAME_CHARACTERS = 80


def require_unchanged(
    connection: Connection, ids: Sequence[str], was: Label | str | None, revisions: Mapping[str, int] | None
) -> None:
    """Raise `StaleError` unless each case has the label `was` and its revision, where those are given."""
    if was is None and revisions is None:
        return
    if was not in (*Label, PENDING, None):
        raise ValueError(f"was must be 'pending', 'benign' or 'attack', got {named(was)}")
    if revisions is not None and not (isinstance(revisions, Mapping) and all(id_ in revisions for id_ in ids)):
        raise ValueError("revisions must map every id to the revision that the reviewer saw")

    def is_as_seen(case: Case) -> bool:
        return was in (None, case.label or PENDING) and (revisions is None or revisions[case.id] == case.revision)

    found = queries.by_id(connection, ids)
    if changed := [id_ for id_ in ids if not (id_ in found and is_as_seen(found[id_]))]:
        latest = {each.case_id: each for each in decisions.history(connection, changed) if each.case_id in found}
        changes = Counter(_change(latest.get(id_)) for id_ in changed).most_common(_MAX_CHANGES_NAMED)
        told = (f"{count:,} {'case was' if count == 1 else 'cases were'} {change}" for change, count in changes)
        raise StaleError(f"nothing was changed, because in the meantime {' and '.join(told)}")


def _change(decision: Decision | None) -> str:
    if decision is None:
        return "removed"
    who = printable((decision.reviewer or "someone")[:_MAX_NAME_CHARACTERS])
    return f"{'set back to' if decision.is_undo else 'marked as'} {decision.label or PENDING} by {who}"
