"""The guard: text -> arbiter -> second opinion -> review queue -> verdict."""

import inspect
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from itertools import islice
from typing import TYPE_CHECKING

from guardrail._utils.arguments import require_strings
from guardrail._utils.lazy import LazyModule
from guardrail.channels import HEADS, Channel
from guardrail.detectors.detector import UNREAD, Detector, Finding
from guardrail.engine import SKIPPED, Arbiter
from guardrail.judge import Opinions, Referral, SecondOpinion, is_doubtful, require_timeout
from guardrail.model import Model
from guardrail.policy import Policy, Terms
from guardrail.review import Decision, QueueError, QueueHealth, ReviewQueue
from guardrail.review.cases import case_id
from guardrail.ruling import Origin, Request, Ruling, as_labelled, case_for, enqueue, verdict_of
from guardrail.verdict import Action, Cause, Explanation, Frozen, Label, Span, Verdict, digest_of, is_digest

if TYPE_CHECKING:
    import asyncio
else:
    asyncio = LazyModule("asyncio")  # a twentieth of the start-up, and whoever needs it has imported it already

logger = logging.getLogger("guardrail")
# Verdicts have a logger of their own, silent until logging is set up. Failures still reach standard error.
verdict_logger = logging.getLogger("guardrail.verdicts")

StrPath = str | os.PathLike[str]
_TEXTS_AT_ONCE = 256
_NAME_TYPES = frozenset({str, type(None)})


class _Default(Enum):
    QUEUE = "GUARDRAIL_QUEUE, else a file in the user's state folder"


class Health(Frozen):
    ok: bool
    """Whether an escalation could be stored just now. Without a queue, always."""
    model: str
    mode: str
    queue: QueueHealth | None
    policy_problem: str | None = None
    """Why a part of the policy is not applied."""


class Guard:
    """Screens text before a language model reads it. Safe to share between threads and tasks, and after a fork.

    Args:
        model: A model's folder. By default the shipped model.
        policy: A `Policy`, or the path of a TOML or JSON file that holds one.
        queue: A path, a database URL or a `ReviewQueue`. None turns the queue off.
        on_verdict: Called with every verdict, allowed ones too.
        second_opinion: A function, plain or asynchronous, that is given a `Doubt` for each text that the detector is
            not sure of and would escalate. "benign" allows it and "attack" blocks it; None or a failure leaves it.
        second_opinion_timeout: The seconds to wait for each answer.
    """

    def __init__(
        self,
        *,
        model: Model[Detector] | StrPath | None = None,
        policy: Policy | StrPath | None = None,
        queue: ReviewQueue | StrPath | _Default | None = _Default.QUEUE,
        on_verdict: Callable[[Verdict], object] | None = None,
        second_opinion: SecondOpinion | None = None,
        second_opinion_timeout: float = 10.0,
    ) -> None:
        if not (on_verdict is None or callable(on_verdict)) or inspect.iscoroutinefunction(on_verdict):
            raise TypeError(f"on_verdict must be a synchronous function, got {type(on_verdict).__name__}")
        require_timeout(second_opinion_timeout)
        self.model = _load_model(model)
        given = _load_policy(policy)
        self._policy = given.for_model(self.model.id).with_environment()
        self._policy_problem = None
        if given.model != self._policy.model:
            self._policy_problem = (
                f"the policy was calibrated for the model {given.model}, and this one is {self.model.id}, so its "
                "boundaries, margins and CoCoTen thresholds are not applied; run guardrail calibrate again"
            )
            logger.warning("%s", self._policy_problem)
        self._terms = {
            (channel, source): self._policy.terms(channel, source)
            for channel in Channel
            for source in (None, *self._policy.sources)
        }
        self._opinions = None if second_opinion is None else Opinions(second_opinion, second_opinion_timeout)
        if queue is not None and not isinstance(queue, ReviewQueue):
            queue = ReviewQueue(None if isinstance(queue, _Default) else queue)
        self._queue = queue
        if queue is not None:
            queue.follow_decisions()
        self._on_verdict = on_verdict
        self._arbiter = Arbiter(
            self.model, {terms.reading for terms in self._terms.values() if terms.mode != "skip"}, queue
        )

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
        thread: str | None = None,
        run: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """Screen one text.

        Args:
            text: All of it is read.
            channel: "user", "document", "tool" or "instructions".
            source: The tool's name or the document's origin, for the policy and for reviewers.
            scope: The tenant. Cases and decisions never cross it.
            subject: The end user, for quotas and erasure.
            thread, run: The conversation and the run, for reviewers.
            record: False makes it a dry run: nothing is queued, logged, or passed to `on_verdict` or a second opinion.
        """
        request = self._request(text, channel, Origin(source, scope, subject, thread, run), record)
        return self._conclude(request, self._consult(request, self._arbiter.rule(request)))

    async def acheck(
        self,
        text: str,
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
        thread: str | None = None,
        run: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """`check`, with long texts, the deep stage, the queue's writes and second opinions kept off the event loop."""
        request = self._request(text, channel, Origin(source, scope, subject, thread, run), record)
        arbiter = self._arbiter
        ruling = arbiter.rule(request) if arbiter.is_quick(request) else await asyncio.to_thread(arbiter.rule, request)
        if self._opinions and record and is_doubtful(ruling.action, ruling.finding):
            ruling = self._heed(request, ruling, await self._opinions.aask(self._referral(request, ruling.finding)))
        if ruling.action is Action.ESCALATE and record and self._queue:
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
        """The verdicts that `check` would give, in order. Short texts are scored together, which is faster."""
        if isinstance(texts, str):
            raise TypeError("check_many takes a list of texts, got one string; use check")
        if isinstance(texts, Mapping):
            raise TypeError("check_many takes a list of texts, got a mapping; give it the values")
        origin, waiting, verdicts = Origin(source, scope, subject), iter(texts), list[Verdict]()
        while requests := [self._request(text, channel, origin, record) for text in islice(waiting, _TEXTS_AT_ONCE)]:
            verdicts += self._check_all(requests)
        return verdicts

    def check_unreadable(
        self,
        content: str,
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """Apply `Policy.unreadable` to an image, a PDF or the like. `content` is its data or URL, for the digest."""
        request = self._request(content, channel, Origin(source, scope, subject), record)
        return self._conclude_unread(request, request.terms.unreadable, Cause.UNREADABLE)

    def refuse(
        self,
        content: str,
        cause: Cause,
        channel: Channel | str = Channel.USER,
        *,
        source: str | None = None,
        scope: str | None = None,
        subject: str | None = None,
    ) -> Verdict:
        """Block content that is past a limit of whatever finds the text in it. `content` is for the digest."""
        return self._conclude_unread(
            self._request(content, channel, Origin(source, scope, subject)), Action.BLOCK, cause
        )

    def still_allows(self, text: str, channel: Channel, source: str | None, scope: str | None) -> bool:
        """Whether a text was scored lately and would pass now. Nothing is recorded, and nobody is asked.

        A conversation is sent again at every turn. This clears its old messages for little more than their hash.
        """
        terms, digest = self._terms_of(channel, source), digest_of(text)
        if (finding := self._arbiter.recall(terms.reading, digest)) is None or len(text) > terms.max_characters:
            return False
        is_undecided = self._queue is None or not self._queue.may_overrule(digest, channel, scope)
        # A monitored message stays in its conversation, and one report is enough. Other text is reported at each use.
        is_monitored_message = terms.mode != "enforce" and channel in (Channel.USER, Channel.TOOL)
        if is_monitored_message or (is_undecided and terms.is_sure_to_allow(finding)):
            return True
        request = Request(text, digest, channel, Origin(source, scope), record=False, terms=terms)
        action, _, finding, *_ = self._arbiter.rule(request)
        if self._opinions and is_doubtful(action, finding):
            return self._opinions.remembered(self._referral(request, finding)) is Label.BENIGN
        return action is Action.ALLOW

    def explain(self, text: str, channel: Channel | str = Channel.USER, *, source: str | None = None) -> Explanation:
        """What removing each token of the deciding passage would do. Nothing is queued."""
        request = self._request(text, channel, Origin(source))
        if len(text) > request.terms.max_characters:
            raise ValueError(f"the text has {len(text):,} characters; the limit is {request.terms.max_characters:,}")
        head, boundary, margin = request.terms.reading
        return self.model.detectors[head].calibrated(boundary, margin).explain(text, request.channel)

    def report(
        self,
        text: str | None = None,
        label: Label | str | None = None,
        *,
        channel: Channel | str | None = None,
        scope: str | None = None,
        subject: str | None = None,
        digest: str | None = None,
        reviewer: str | None = None,
    ) -> None:
        """Decide that a text, queued or not, is "benign" or an "attack". Give the text, or its verdict's `digest`.

        A text is kept as a decided case, to learn from. `subject` lets a purge find it. A decision holds on one
        channel: that of a text is "user" by default, and that of a digest must be named.
        """
        require_strings(text=text, scope=scope, digest=digest, reviewer=reviewer)
        label, case = Label(label or ""), None
        if (text is None) == (digest is None) or not (digest is None or re.fullmatch("[0-9a-f]{64}", digest)):
            raise ValueError("report takes either a text or digest=, the 64 characters of a verdict's digest")
        if text is not None and is_digest(text):
            raise ValueError("the text is a digest; pass a verdict's digest as digest=")
        if digest and channel is None:
            raise ValueError("a digest needs its channel=, which is in the verdict and in its log line")
        channel = Channel(Channel.USER if channel is None else channel)
        if text is not None:
            request = self._request(text, channel, Origin(scope=scope, subject=subject))
            digest, ruling = request.digest, self._arbiter.rule(request)
            if (finding := ruling.finding) is not UNREAD:
                # Where the detector saw nothing, it cannot say which passage is the one to keep.
                finding = finding._replace(spans=finding.spans or (Span(start=0, end=len(text)),))
                case = case_for(request, ruling._replace(finding=finding), self.model.id)
        decision = Decision(case_id=case_id(str(digest), channel, scope), scope=scope, label=label, reviewer=reviewer)
        self.queue.report(decision, case)

    def health(self) -> Health:
        """For a readiness check or a dashboard. It tries a write, so it waits for a locked store."""
        queue = self._queue.health() if self._queue else None
        return Health(
            ok=not (queue and queue.problem),
            model=self.model.id,
            mode=self._policy.mode,
            queue=queue,
            policy_problem=self._policy_problem,
        )

    def _request(self, text: str, channel: Channel | str, origin: Origin, record: bool = True) -> Request:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {type(text).__name__}; decode bytes, or serialise data as JSON")
        if not _NAME_TYPES.issuperset(map(type, origin)):
            require_strings(**origin._asdict())
        channel = Channel(channel)
        return Request(text, digest_of(text), channel, origin, record, self._terms_of(channel, origin.source))

    def _terms_of(self, channel: Channel, source: str | None) -> Terms:
        return self._terms.get((channel, source)) or self._terms[channel, None]

    def _referral(self, request: Request, finding: Finding) -> Referral:
        reading = request.terms.reading
        # The only other head that a policy can choose is that of instructions, for a source that may give orders.
        channel = request.channel if reading.head == HEADS[request.channel] else Channel.INSTRUCTIONS
        detector = self._arbiter.detectors[reading]
        return Referral(request.text, request.digest, channel, request.origin.scope, finding, detector)

    def _check_all(self, requests: list[Request]) -> list[Verdict]:
        """For requests under the same terms."""
        rulings = list(map(self._consult, requests, self._arbiter.rule_many(requests)))
        if requests[0].record and self._queue is not None:
            rulings = enqueue(self._queue, requests, rulings, self.model.id)
        return list(map(self._announce, requests, rulings))

    def _consult(self, request: Request, ruling: Ruling) -> Ruling:
        if self._opinions and request.record and is_doubtful(ruling.action, ruling.finding):
            return self._heed(request, ruling, self._opinions.ask(self._referral(request, ruling.finding)))
        return ruling

    def _heed(self, request: Request, escalation: Ruling, opinion: Label | None) -> Ruling:
        if decided := self._arbiter.by_reviewer(request, escalation.finding):  # during the wait
            return decided
        return (
            as_labelled(opinion, Cause.SECOND_OPINION, escalation.finding, for_review=True) if opinion else escalation
        )

    def _conclude_unread(self, request: Request, action: Action, cause: Cause) -> Verdict:
        return self._conclude(request, SKIPPED if request.terms.mode == "skip" else Ruling(action, cause, UNREAD))

    def _conclude(self, request: Request, ruling: Ruling) -> Verdict:
        if ruling.for_review and request.record and self._queue is not None:
            [ruling] = enqueue(self._queue, [request], [ruling], self.model.id)
        return self._announce(request, ruling)

    def _announce(self, request: Request, ruling: Ruling) -> Verdict:
        verdict = verdict_of(request, ruling)
        if not request.record:
            return verdict
        if verdict.noteworthy and verdict_logger.hasHandlers():
            outcome = verdict.action if verdict.action is verdict.would_action else f"would {verdict.would_action}"
            details = verdict.channel, verdict.cause, verdict.zone, verdict.digest, verdict.case_id
            verdict_logger.warning("%s: channel=%s cause=%s zone=%s digest=%s case=%s", outcome, *details)
        if self._on_verdict is not None:
            try:
                self._on_verdict(verdict)
            except Exception:
                logger.exception("on_verdict failed on %s", verdict.digest)
        return verdict


def _load_policy(policy: Policy | StrPath | None) -> Policy:
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    if not isinstance(policy, Policy | None):
        raise TypeError(f"policy must be a Policy or the path of a policy file, got {type(policy).__name__}")
    return policy or Policy()


def _load_model(model: Model[Detector] | StrPath | None) -> Model[Detector]:
    if isinstance(model, str | os.PathLike):
        return Model.load(model)
    if not isinstance(model, Model | None):
        raise TypeError(f"model must be a Model or the path of a model's folder, got {type(model).__name__}")
    return model or Model.shipped()
