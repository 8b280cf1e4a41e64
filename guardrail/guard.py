"""The guard: text -> detector -> policy -> second opinion -> review queue -> verdict."""

import asyncio
import inspect
import logging
import math
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from enum import Enum
from typing import NamedTuple

from guardrail.arguments import require_strings
from guardrail.channels import HEADS, Channel, Head
from guardrail.model import Finding, Model
from guardrail.model.detector import UNREAD
from guardrail.opinions import Opinions, Referral, SecondOpinion, is_doubtful, require_timeout
from guardrail.policy import Policy, Terms
from guardrail.review import Case, Label, QueueError, ReviewQueue
from guardrail.review.cases import case_id, excerpt
from guardrail.verdict import REASONS, Action, Cause, Explanation, Verdict, digest_of

logger = logging.getLogger("guardrail")
# Verdicts have a logger of their own, silent until logging is set up. Failures still reach standard error.
verdict_logger = logging.getLogger("guardrail.verdicts")
verdict_logger.addHandler(logging.NullHandler())

StrPath = str | os.PathLike[str]
_CACHED_FINDINGS = 20_000
_LONGEST_ON_EVENT_LOOP = 2_000  # characters, which take under a millisecond: less than is gained by a thread
_ACTION_FOR = {Label.BENIGN: Action.ALLOW, Label.ATTACK: Action.BLOCK}


class _Default(Enum):
    QUEUE = "GUARDRAIL_QUEUE, else .guardrail/queue.db"


class _Request(NamedTuple):
    text: str
    digest: str
    channel: Channel
    source: str | None
    scope: str | None
    subject: str | None
    record: bool
    terms: Terms


class _Ruling(NamedTuple):
    """What enforcing would do, and the case to queue, if any."""

    action: Action
    cause: Cause
    finding: Finding
    case: Case | None = None


_SKIPPED = _Ruling(Action.ALLOW, Cause.SKIPPED, UNREAD)


class Guard:
    """Screens text before a language model reads it. Safe to share between threads and tasks, and after a fork.

    Args:
        model: A model's folder. By default the shipped model.
        policy: A `Policy`, or the path of a TOML or JSON file that holds one.
        queue: A path, a `sqlite:///` URL or a `ReviewQueue`. None turns the queue off.
        on_verdict: Called with every verdict, allowed ones too.
        second_opinion: A function, plain or asynchronous, that is given a `Doubt` for each text that the detector is
            not sure of and would escalate. "benign" allows it and "attack" blocks it; None or a failure leaves it.
        second_opinion_timeout: The seconds to wait for each answer.
    """

    def __init__(
        self,
        *,
        model: Model | StrPath | None = None,
        policy: Policy | StrPath | None = None,
        queue: ReviewQueue | StrPath | _Default | None = _Default.QUEUE,
        on_verdict: Callable[[Verdict], object] | None = None,
        second_opinion: SecondOpinion | None = None,
        second_opinion_timeout: float = 10.0,
    ) -> None:
        if not (on_verdict is None or callable(on_verdict)) or inspect.iscoroutinefunction(on_verdict):
            raise TypeError(f"on_verdict must be a synchronous function, got {type(on_verdict).__name__}")
        require_timeout(second_opinion_timeout)
        self._policy = _load_policy(policy).with_environment()
        self._terms = {
            (channel, source): self._policy.terms(channel, source)
            for channel in Channel
            for source in (None, *self._policy.sources)
        }
        self.model = _load_model(model)
        self._opinions = None if second_opinion is None else Opinions(second_opinion, second_opinion_timeout)
        if queue is not None and not isinstance(queue, ReviewQueue):
            queue = ReviewQueue(None if isinstance(queue, _Default) else queue)
        self._queue = queue
        self._on_verdict = on_verdict
        self._findings: OrderedDict[tuple[Head, str], Finding] = OrderedDict()

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def second_opinion(self) -> SecondOpinion | None:
        return self._opinions.opinion if self._opinions else None

    @property
    def queue(self) -> ReviewQueue:
        if self._queue is None:
            raise QueueError("this guard has no review queue: it was made with queue=None")
        return self._queue

    def check(
        self,
        text: str,
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """Screen one text.

        Args:
            text: All of it is read.
            channel: "user", "document", "tool" or "instructions".
            source: The tool's name or the document's origin, for the policy and for reviewers.
            scope: The tenant. Cases and decisions never cross it.
            subject: The end user.
            record: False makes it a dry run: nothing is queued, logged, or passed to `on_verdict` or a second opinion.
        """
        request = self._request(text, channel, source, scope, subject, record)
        ruling = self._rule(request)
        if self._opinions and record and is_doubtful(ruling.action, ruling.finding):
            ruling = self._heed(request, ruling, self._opinions.ask(self._referral(request, ruling.finding)))
        return self._conclude(request, ruling)

    async def acheck(
        self,
        text: str,
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """`check`, with long texts, writes to the queue and the wait for a second opinion kept off the event loop."""
        request = self._request(text, channel, source, scope, subject, record)
        quick = len(text) <= _LONGEST_ON_EVENT_LOOP or (request.terms.head, request.digest) in self._findings
        ruling = self._rule(request) if quick else await asyncio.to_thread(self._rule, request)
        if self._opinions and record and is_doubtful(ruling.action, ruling.finding):
            ruling = self._heed(request, ruling, await self._opinions.aask(self._referral(request, ruling.finding)))
        if ruling.action is Action.ESCALATE and ruling.case:
            return await asyncio.to_thread(self._conclude, request, ruling)
        return self._conclude(request, ruling)

    def check_many(
        self,
        texts: Iterable[str],
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
        record: bool = True,
    ) -> list[Verdict]:
        """`check` for each text, in order."""
        if isinstance(texts, str):
            raise TypeError("check_many takes a list of texts, got one string; use check")
        return [self.check(text, channel, source=source, scope=scope, subject=subject, record=record) for text in texts]

    def check_unreadable(
        self,
        content: str,
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
    ) -> Verdict:
        """Apply `Policy.unreadable` to an image, a PDF or the like. `content` is its data or URL, for the digest."""
        request = self._request(content, channel, source, scope, subject)
        if request.terms.mode == "skip":
            return self._conclude(request, _SKIPPED)
        return self._conclude(request, _Ruling(request.terms.unreadable, Cause.UNREADABLE, UNREAD))

    def still_allows(self, text: str, channel: Channel, source: str | None, scope: str | None) -> bool:
        """Whether a text was scored lately and would pass now. Nothing is recorded, and nobody is asked.

        A conversation is sent again at every turn. This clears its old messages for little more than their hash.
        """
        terms, digest = self._terms_of(channel, source), digest_of(text)
        finding = self._findings.get((terms.head, digest))
        if finding is None or len(text) > terms.max_characters:
            return False
        if terms.mode != "enforce":
            return True
        if label := self._label(digest, channel, scope):
            return label is Label.BENIGN
        action, _ = terms.judge(finding, self.model.detectors[terms.head].cocoten_threshold)
        if self._opinions and is_doubtful(action, finding):
            referral = self._referral(self._request(text, channel, source, scope), finding)
            return self._opinions.remembered(referral) is Label.BENIGN
        return action is Action.ALLOW

    def explain(self, text: str, channel: Channel | str = Channel.USER, *, source: str | None = None) -> Explanation:
        """What removing each token of the deciding passage would do. Nothing is queued."""
        request = self._request(text, channel, source)
        if len(text) > request.terms.max_characters:
            raise ValueError(f"the text has {len(text):,} characters; the limit is {request.terms.max_characters:,}")
        return self.model.detectors[request.terms.head].explain(text, request.channel)

    def report(
        self,
        text: str | None = None,
        label: Label | str | None = None,
        *,
        channel: Channel | str = Channel.USER,
        scope: str | None = None,
        digest: str | None = None,
        reviewer: str | None = None,
    ) -> None:
        """Decide that a text, queued or not, is "benign" or an "attack". Give the text, or its verdict's `digest`."""
        require_strings(text=text, scope=scope, digest=digest, reviewer=reviewer)
        if text is not None and digest is None:
            digest = digest_of(text)
        elif text is not None or not re.fullmatch("[0-9a-f]{64}", digest or ""):
            raise ValueError("report takes either a text or digest=, the 64 characters of a verdict's digest")
        self.queue.decide(case_id(str(digest), Channel(channel), scope), scope, Label(label or ""), reviewer)

    def _request(
        self,
        text: str,
        channel: Channel | str,
        source: str | None,
        scope: str | None = None,
        subject: str | None = None,
        record: bool = True,
    ) -> _Request:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {type(text).__name__}; decode bytes, or serialise data as JSON")
        require_strings(source=source, scope=scope, subject=subject)
        channel = Channel(channel)
        return _Request(text, digest_of(text), channel, source, scope, subject, record, self._terms_of(channel, source))

    def _terms_of(self, channel: Channel, source: str | None) -> Terms:
        return self._terms.get((channel, source)) or self._terms[channel, None]

    def _label(self, digest: str, channel: Channel, scope: str | None) -> Label | None:
        return None if self._queue is None else self._queue.label(digest, channel, scope)

    def _rule(self, request: _Request) -> _Ruling:
        terms = request.terms
        if terms.mode == "skip":
            return _SKIPPED
        if len(request.text) > terms.max_characters:
            return _Ruling(Action.BLOCK, Cause.TOO_LARGE, UNREAD)
        try:
            finding = self._examine(request)
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the text was not screened)
            # Only the type is logged: an exception's message can quote the text.
            logger.error("the detector failed with %s on %s", type(error).__name__, request.digest)
            return _Ruling(Action.BLOCK, Cause.DETECTOR_ERROR, UNREAD)

        if label := self._label(request.digest, request.channel, request.scope):
            return _Ruling(_ACTION_FOR[label], Cause.REVIEWER, finding)
        ruling = _Ruling(*terms.judge(finding, self.model.detectors[terms.head].cocoten_threshold), finding)
        for_review = ruling.action is Action.ESCALATE or terms.zones[finding.zone].queue
        if for_review and request.record and self._queue is not None:
            return ruling._replace(case=self._case(request, ruling))
        return ruling

    def _referral(self, request: _Request, finding: Finding) -> Referral:
        head = request.terms.head
        # The only other head that a policy can choose is that of instructions, for a source that may give orders.
        channel = request.channel if head == HEADS[request.channel] else Channel.INSTRUCTIONS
        return Referral(request.text, request.digest, channel, request.scope, finding, self.model.detectors[head])

    def _heed(self, request: _Request, escalation: _Ruling, opinion: Label | None) -> _Ruling:
        if label := self._label(request.digest, request.channel, request.scope):  # given during the wait
            return _Ruling(_ACTION_FOR[label], Cause.REVIEWER, escalation.finding)
        if opinion is None:
            return escalation
        ruling = _Ruling(_ACTION_FOR[opinion], Cause.SECOND_OPINION, escalation.finding)
        return ruling._replace(case=self._case(request, ruling)) if escalation.case else ruling

    def _examine(self, request: _Request) -> Finding:
        """Scores are cached, never actions: the policy and reviewers' decisions apply on every call."""
        key = request.terms.head, request.digest
        # Each step is atomic, so threads need no lock. At worst two of them score the same text.
        finding = self._findings.pop(key, None) or self.model.detectors[request.terms.head].examine(request.text)
        if not math.isfinite(finding.distance):
            raise FloatingPointError
        self._findings[key] = finding
        if len(self._findings) > _CACHED_FINDINGS:
            self._findings.popitem(last=False)
        return finding

    def _case(self, request: _Request, ruling: _Ruling) -> Case:
        now, finding = datetime.now(UTC), ruling.finding
        return Case(
            id=case_id(request.digest, request.channel, request.scope),
            text=excerpt(request.text, finding.spans, ruling.action),
            digest=request.digest,
            channel=request.channel,
            scope=request.scope,
            source=request.source,
            subject=request.subject,
            action=ruling.action,
            cause=ruling.cause,
            zone=finding.zone,
            distance=finding.distance,
            cocoten_score=finding.cocoten_score,
            model=self.model.id,
            count=1,
            first_seen=now,
            last_seen=now,
            label=None,
        )

    def _enqueue(self, ruling: _Ruling, case: Case, enforcing: bool) -> _Ruling:
        if ruling.action is not Action.ESCALATE or not enforcing:
            return ruling if self.queue.note(case) else ruling._replace(case=None)
        try:
            label = self.queue.hold(case)
        except QueueError:
            return _Ruling(Action.BLOCK, Cause.QUEUE_UNAVAILABLE, ruling.finding)
        return _Ruling(_ACTION_FOR[label], Cause.REVIEWER, ruling.finding) if label else ruling

    def _conclude(self, request: _Request, ruling: _Ruling) -> Verdict:
        enforcing = request.terms.mode == "enforce"
        action, cause, finding, case = self._enqueue(ruling, ruling.case, enforcing) if ruling.case else ruling
        verdict = Verdict(
            action=action if enforcing else Action.ALLOW,
            would_action=action,
            cause=cause,
            reason=REASONS[cause],
            channel=request.channel,
            zone=finding.zone,
            distance=finding.distance,
            cocoten_score=finding.cocoten_score,
            spans=() if action is Action.ALLOW else finding.spans,
            digest=request.digest,
            case_id=case.id if case else None,
        )
        if request.record:
            self._announce(verdict)
        return verdict

    def _announce(self, verdict: Verdict) -> None:
        if verdict.noteworthy:
            outcome = verdict.action if verdict.action is verdict.would_action else f"would {verdict.would_action}"
            details = verdict.channel, verdict.cause, verdict.zone, verdict.digest, verdict.case_id
            verdict_logger.warning("%s: channel=%s cause=%s zone=%s digest=%s case=%s", outcome, *details)
        if self._on_verdict is not None:
            try:
                self._on_verdict(verdict)
            except Exception:
                logger.exception("on_verdict failed on %s", verdict.digest)


def _load_policy(policy: Policy | StrPath | None) -> Policy:
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    if not isinstance(policy, Policy | None):
        raise TypeError(f"policy must be a Policy or the path of a policy file, got {type(policy).__name__}")
    return policy or Policy()


def _load_model(model: Model | StrPath | None) -> Model:
    if isinstance(model, str | os.PathLike):
        return Model.load(model)
    if not isinstance(model, Model | None):
        raise TypeError(f"model must be a Model or the path of a model's folder, got {type(model).__name__}")
    return model or Model.shipped()
