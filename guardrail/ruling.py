"""What the guard was asked, what it has made of that so far, and the review case and the verdict that follow."""

from datetime import UTC, datetime
from typing import NamedTuple

from guardrail.channels import Channel
from guardrail.detectors.detector import Finding
from guardrail.policy import Terms
from guardrail.review import QueueError, ReviewQueue
from guardrail.review.cases import Case, case_id
from guardrail.review.excerpts import excerpt
from guardrail.review.masking import masked
from guardrail.verdict import REASONS, Action, Cause, Label, Verdict

_ACTION_FOR = {Label.BENIGN: Action.ALLOW, Label.ATTACK: Action.BLOCK}


class Origin(NamedTuple):
    source: str | None = None
    scope: str | None = None
    subject: str | None = None
    thread: str | None = None
    run: str | None = None


class Request(NamedTuple):
    text: str
    digest: str
    channel: Channel
    origin: Origin
    record: bool
    terms: Terms


class Ruling(NamedTuple):
    """What enforcing would do."""

    action: Action
    cause: Cause
    finding: Finding
    for_review: bool = False
    case_id: str | None = None


def as_labelled(label: Label, cause: Cause, finding: Finding, *, for_review: bool = False) -> Ruling:
    return Ruling(_ACTION_FOR[label], cause, finding, for_review)


def case_for(request: Request, ruling: Ruling, model_id: str) -> Case:
    """Of allowed text it keeps the deciding passage, and of held text the flagged passages with some context."""
    now, finding, source = datetime.now(UTC), ruling.finding, request.origin.source
    return Case(
        id=case_id(request.digest, request.channel, request.origin.scope),
        **excerpt(request.text, finding, is_held=ruling.action is not Action.ALLOW),
        digest=request.digest,
        channel=request.channel,
        **request.origin._replace(source=source and masked(source))._asdict(),  # it may be a URL with a key
        action=ruling.action,
        cause=ruling.cause,
        zone=finding.zone,
        distance=finding.distance,
        cocoten_score=finding.cocoten_score,
        point=finding.point,
        model=model_id,
        first_seen=now,
        last_seen=now,
    )


def enqueue(queue: ReviewQueue, requests: list[Request], rulings: list[Ruling], model_id: str) -> list[Ruling]:
    """The rulings with their cases' ids. Escalations are stored in one write, and one that is not becomes a block."""
    rulings, held = rulings.copy(), {}
    for index, (request, ruling) in enumerate(zip(requests, rulings, strict=True)):
        if ruling.for_review:
            case = case_for(request, ruling, model_id)
            if ruling.action is Action.ESCALATE and request.terms.mode == "enforce":
                held[index] = case
            elif queue.note(case):
                rulings[index] = ruling._replace(case_id=case.id)
    try:
        admissions = queue.hold(*held.values()) if held else {}
    except QueueError:
        admissions = {}
    for index, case in held.items():
        admission, finding = admissions.get(case.id), rulings[index].finding
        if admission is None:
            rulings[index] = Ruling(Action.BLOCK, Cause.QUEUE_UNAVAILABLE, finding)
        elif admission.label:
            rulings[index] = as_labelled(admission.label, Cause.REVIEWER, finding)
        elif admission.is_stored:
            rulings[index] = rulings[index]._replace(case_id=case.id)
        else:
            rulings[index] = Ruling(Action.BLOCK, Cause.OVER_QUOTA, finding)
    return rulings


def verdict_of(request: Request, ruling: Ruling) -> Verdict:
    action, cause, finding, _, queued_as = ruling
    return Verdict(
        action=action if request.terms.mode == "enforce" else Action.ALLOW,
        would_action=action,
        cause=cause,
        reason=REASONS[cause],
        channel=request.channel,
        zone=finding.zone,
        distance=finding.distance,
        cocoten_score=finding.cocoten_score,
        spans=() if action is Action.ALLOW else finding.spans,
        digest=request.digest,
        case_id=queued_as,
        stage=finding.stage,
    )
