"""The one place where a text or a tool call gets its action.

A check has six steps. Each step after the first may replace the outcome of those before it.

1. The detector scores the text. A text that cannot be scored is blocked.
2. The policy's zone table turns the scores into an action.
3. Reviewers' decisions apply: one on this exact text, or else those on similar texts.
4. The judge, if there is one, decides an uncertain escalation.
5. The review queue stores the case. An escalation that it cannot store is blocked. Other blocks are recorded for
   appeals, and some texts for the sample, which changes no outcome.
6. The outcome becomes a verdict. In monitor mode, the verdict allows the text whatever the outcome is.

Steps 1 to 3 have no side effects, apart from caching scores. Actions are never cached, as decisions change.

For a tool call, its traces take the place of steps 1 and 2. Only a decision on that exact call applies, and no judge is
asked.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from guardrail import telemetry
from guardrail._utils.arguments import require_strings
from guardrail._utils.cache import LRUCache
from guardrail._utils.lazy import LazyModule
from guardrail.calls import CallDescription, Trace, TracedCall, call_digest, describe
from guardrail.channels import HEADS, Channel
from guardrail.detectors.detector import UNREAD, Detector, Finding
from guardrail.detectors.ldt.zones import Zone
from guardrail.judge import Judge, Question
from guardrail.model import Model
from guardrail.policy import Policy, Scoring, Settings
from guardrail.review import QueueError, ReviewQueue
from guardrail.review.cases import Case, Purpose, case_id
from guardrail.review.decision_cache import ReviewedExamples
from guardrail.review.excerpts import excerpt
from guardrail.review.limits import size_of
from guardrail.review.masking import masked, masked_quotes
from guardrail.review.sampling import Sampler
from guardrail.text import Tokens, TooDeeplyEncodedError
from guardrail.verdict import REASONS, Action, Cause, Label, Span, Verdict, digest_of

if TYPE_CHECKING:
    import asyncio

    from guardrail.review import learning
    from guardrail.review.similarity import Comparison
else:
    # Many programs need neither, so they are kept out of start-up.
    asyncio = LazyModule("asyncio")
    learning = LazyModule("guardrail.review.learning")

logger = logging.getLogger("guardrail")
# Verdicts have their own logger, which is silent until logging is set up. Failures still reach standard error.
verdict_logger = logging.getLogger("guardrail.verdicts")

_CACHED_FINDINGS = 20_000
_MAX_SHORT_TEXT = 2_000  # characters. The fast stage scores these in under a millisecond, so a thread gains nothing.
_MAX_SCORED_PASSAGES = 16  # for one call
_MAX_SHOWN_TRACES = 20
_MAX_LOGGED_NAME = 200  # characters
_OPTIONAL_STRING = frozenset({str, type(None)})
_ACTION_FOR = {Label.BENIGN: Action.ALLOW, Label.ATTACK: Action.BLOCK}


class Origin(NamedTuple):
    """Where a text came from. `Guard.check` describes the fields."""

    source: str | None = None
    scope: str | None = None
    subject: str | None = None
    thread: str | None = None
    run: str | None = None


class Request(NamedTuple):
    """One text to check, with the policy's settings for its channel, source and scope."""

    text: str
    digest: str
    channel: Channel
    origin: Origin
    record: bool
    settings: Settings
    started: float = 0.0
    """When the check began, by `time.perf_counter`."""
    call: CallDescription | None = None
    """For a tool call, where the passages and values are in `text`."""


class Outcome(NamedTuple):
    """What enforcing would do with a text, after the steps so far."""

    action: Action
    cause: Cause
    finding: Finding
    for_review: bool = False
    case_id: str | None = None


_SKIPPED = Outcome(Action.ALLOW, Cause.SKIPPED, UNREAD)


def apply_policy(settings: Settings, finding: Finding, model_threshold: float) -> Outcome:
    """Look up a text's scores in the zone table. `model_threshold` is the model's own threshold for CoCoTen."""
    row = settings.zones[finding.zone]
    threshold = model_threshold if settings.cocoten_threshold is None else settings.cocoten_threshold
    if finding.distance > 0:
        action = row.attack_side
        cause = Cause.UNCERTAIN if action is Action.ESCALATE and finding.zone is not Zone.SAFE else Cause.ATTACK
    elif row.benign_side == "cocoten" and finding.cocoten_score > threshold:
        action, cause = Action.ESCALATE, Cause.COCOTEN
    elif row.benign_side in ("allow", "cocoten"):
        action, cause = Action.ALLOW, Cause.BENIGN
    else:
        action, cause = Action(row.benign_side), Cause.UNCERTAIN
    return Outcome(action, cause, finding, is_queued(settings, action, finding.zone))


def is_queued(settings: Settings, action: Action, zone: Zone) -> bool:
    """Whether the policy makes a review case of a text with this action and zone."""
    return action is Action.ESCALATE or settings.zones[zone].queue


def attribution(verdict: Verdict) -> dict[str, str | None]:
    """A verdict's source, scope and subject for a log: each on one short line, and the source's secrets masked."""
    source = verdict.source and masked(verdict.source[: 2 * _MAX_LOGGED_NAME])  # it may be a URL with a key
    names = {"source": source, "scope": verdict.scope, "subject": verdict.subject}
    return {
        key: name and "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name[:_MAX_LOGGED_NAME])
        for key, name in names.items()
    }


def _action_like(similar: "Comparison", action: Action) -> Action | None:
    """The action that similar reviewed texts support, or None if they say nothing. They never lift a block."""
    if similar.contains_attack:
        return Action.BLOCK
    if action is Action.ESCALATE and similar.matches_approved:
        return Action.ALLOW
    if similar.resembles is Label.ATTACK:
        # Someone who plants a payload in a harmless text must not get that text blocked without a review.
        is_sure = action is Action.BLOCK or (action is Action.ESCALATE and similar.has_own_wording)
        return Action.BLOCK if is_sure else Action.ESCALATE
    # A weaker likeness can only confirm the side that the detector chose.
    side = Label.BENIGN if action is Action.ALLOW else Label.ATTACK
    return _ACTION_FOR[side] if (similar.resembles or similar.neighbours) is side else None


def _log_failure(error: Exception, request: Request) -> None:
    """Only the type is logged, because an exception's message can quote the text."""
    logger.error("the detector failed with %s on %s", type(error).__name__, request.digest)


def _may_be_stored(request: Request, outcome: Outcome) -> bool:
    """False for most allowed traffic, which then skips the queue."""
    return outcome.for_review or outcome.action is Action.BLOCK or request.settings.sample > 0


def _keeps_no_text(outcome: Outcome) -> bool:
    """Whether an appeal's case has only a digest.

    Unread content and calls have no flagged passage, and a refused text must not pass its quota this way. A decided
    text has a case already, unless it was reported by digest to keep it out of the store.
    """
    return outcome.finding is UNREAD or outcome.cause in (Cause.REVIEWER, Cause.OVER_QUOTA)


def _stored_text(request: Request, outcome: Outcome, is_whole: bool) -> dict[str, Any]:
    """A case's text and marks. Nothing is cut from a call, as an approval covers all of the arguments."""
    if call := request.call:
        tokens = [{"start": start, "end": end, "magnitude": -1.0} for start, end in call.values]
        text = masked_quotes(call.text, call.passages, call.originals)
        return {"text": text, "passages": call.passages, "tokens": tokens}
    return excerpt(request.text, outcome.finding, is_held=outcome.action is not Action.ALLOW, is_whole=is_whole)


class Engine:
    """Runs the steps of a check for `Guard` and `Scanner`. Threads, tasks and forks can share it."""

    def __init__(
        self,
        model: Model[Detector],
        policy: Policy,
        queue: ReviewQueue | None,
        judge: Judge | None = None,
        on_verdict: Callable[[Verdict], object] | None = None,
    ) -> None:
        self.model, self.queue, self.judge, self._on_verdict = model, queue, judge, on_verdict
        self.policy = policy.for_model(model.id).with_environment()
        self.checks_calls = self.policy.checks_calls
        self._named_sources = self.policy.named_sources
        # These three are filled on first use, as a policy may have thousands of tenants.
        self._settings: dict[tuple[Channel, str | None, str | None], Settings] = {}
        self._detectors: dict[Scoring, Detector] = {}
        self._matchers: dict[Scoring, learning.ExampleMatcher] = {}
        self._findings = LRUCache[tuple[Scoring, str], Finding](_CACHED_FINDINGS)
        # By digest, channel and scope, the texts that monitor mode has flagged and let through.
        self._reported = LRUCache[tuple[str, Channel, str | None], bool](_CACHED_FINDINGS)
        self._sampler = Sampler()
        self.policy_problem = None
        if policy.model != self.policy.model:
            self.policy_problem = (
                f"the policy was calibrated for the model {policy.model}, and this one is {model.id}, so its "
                "boundaries, margins and CoCoTen thresholds are not applied; run guardrail calibrate again"
            )
            logger.warning("%s", self.policy_problem)
        if queue is not None:
            queue.follow_decisions()
            telemetry.watch(queue)

    def settings_for(self, channel: Channel, source: str | None, scope: str | None) -> Settings:
        # Names with no rule share an entry, so that callers cannot grow the table.
        key = channel, source if source in self._named_sources else None, scope if scope in self.policy.scopes else None
        return self._settings.get(key) or self._settings.setdefault(key, self.policy.settings_for(*key))

    def detector(self, scoring: Scoring) -> Detector:
        if scoring not in self._detectors:
            self._detectors[scoring] = self.model.detectors[scoring.head].calibrated(scoring.boundary, scoring.margin)
        return self._detectors[scoring]

    def request(self, text: str, channel: Channel | str, origin: Origin, record: bool = True) -> Request:
        """Validate a caller's arguments. Raises TypeError for a wrong type, and ValueError for an unknown channel."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {type(text).__name__}; decode bytes, or serialise data as JSON")
        if not _OPTIONAL_STRING.issuperset(map(type, origin)):
            require_strings(**origin._asdict())
        channel, started = Channel(channel), time.perf_counter()
        settings = self.settings_for(channel, origin.source, origin.scope)
        return Request(text, digest_of(text), channel, origin, record, settings, started)

    # Whole checks

    def check(self, request: Request) -> Verdict:
        return self._finish(request, self._ask_judge(request, self.assess(request)))

    async def acheck(self, request: Request) -> Verdict:
        """`check`, with each slow step kept off the event loop."""
        outcome = self.assess(request) if self._is_quick(request) else await asyncio.to_thread(self.assess, request)
        if self.judge and request.record and (question := self._question(request, outcome)):
            outcome = self._apply_opinion(request, outcome, await self.judge.aask(question))
        has_much_to_mask = len(request.text) > _MAX_SHORT_TEXT and _may_be_stored(request, outcome)
        if (outcome.action is Action.ESCALATE or has_much_to_mask) and request.record and self.queue:
            return await asyncio.to_thread(self._finish, request, outcome)
        return self._finish(request, outcome)

    def check_batch(self, requests: Sequence[Request]) -> list[Verdict]:
        """`check` for requests with the same settings. Short texts are scored together, and cases stored together."""
        outcomes = list(map(self._ask_judge, requests, self.assess_batch(requests)))
        return list(map(self._publish, requests, self._enqueue(requests, outcomes)))

    def check_unreadable(self, request: Request) -> Verdict:
        """Apply the policy to content that is not text."""
        return self._finish_unread(request, request.settings.unreadable, Cause.UNREADABLE)

    def refuse(self, request: Request, cause: Cause) -> Verdict:
        """Block content that no text could be extracted from."""
        return self._finish_unread(request, Action.BLOCK, cause)

    def still_allows(self, text: str, channel: Channel, source: str | None, scope: str | None) -> bool:
        """Whether a text has cached scores and would pass now. Only the judge's cached answers are used."""
        settings, digest = self.settings_for(channel, source, scope), digest_of(text)
        if (finding := self._findings.get((settings.scoring, digest))) is None or len(text) > settings.max_characters:
            return False
        # A monitored message stays in its conversation, and one report is enough. Other text is reported at each use.
        is_message = channel in (Channel.USER, Channel.TOOL)
        if settings.mode == "monitor" and is_message and self._reported.get((digest, channel, scope)):
            return True
        # A shortcut for most texts: the policy allows them outright, and no reviewer's decision could change that.
        is_safe = finding.distance <= 0 and finding.zone is Zone.SAFE
        is_allowed = is_safe and settings.zones[Zone.SAFE].benign_side == "allow"
        if is_allowed and not (self.queue and self.queue.may_overrule(digest, channel, scope)):
            return True
        request = Request(text, digest, channel, Origin(source, scope), record=False, settings=settings)
        outcome = self.assess(request)
        if self.judge and (question := self._question(request, outcome)):
            return self.judge.cached_answer(question) is Label.BENIGN
        return outcome.action is Action.ALLOW

    # Tool calls

    def check_call(self, call: TracedCall, origin: Origin, record: bool) -> tuple[Verdict, str]:
        """Return the verdict on a call, and the text that a reviewer is shown for it."""
        require_strings(**origin._asdict())
        # A rule that skips a tool's results does not skip its calls.
        settings = self.settings_for(Channel.TOOL, call.name, origin.scope)
        settings = settings._replace(mode=self.policy.mode_for(origin.scope)) if settings.mode == "skip" else settings
        started, suspects = time.perf_counter(), self._suspect_traces(call.traces, origin.scope)
        shown = describe(call, suspects[:_MAX_SHOWN_TRACES])
        digest = call_digest(call, origin.subject, origin.thread)
        origin = origin._replace(source=call.name)
        request = Request(shown.text, digest, Channel.TOOL, origin, record, settings, started, shown)
        if call.unread:
            outcome = Outcome(Action.BLOCK, call.unread, UNREAD)
        elif decided := self._exact_decision(request, UNREAD):
            outcome = decided
        elif suspects:
            outcome = Outcome(Action.ESCALATE, Cause.UNTRUSTED_REQUEST, UNREAD, for_review=True)
        else:
            outcome = Outcome(Action.ALLOW, Cause.NO_REQUEST, UNREAD)
        return self._finish(request, outcome), shown.text

    def _suspect_traces(self, traces: Sequence[Trace], scope: str | None) -> list[Trace]:
        """The requests that are foreign to the user's task, or else the passages that read as attacks."""
        foreign = [trace for trace in traces if trace.is_request and not trace.is_on_task]
        likeliest = sorted(traces, key=lambda trace: not trace.is_request)[:_MAX_SCORED_PASSAGES]
        return foreign or [trace for trace in likeliest if self._reads_as_attack(trace, scope)]

    def _reads_as_attack(self, trace: Trace, scope: str | None) -> bool:
        """Which side the detector puts a passage on. Reviewers' decisions on texts have no say."""
        request = self.request(trace.passage, Channel.TOOL, Origin(trace.source, scope), record=False)
        try:
            return request.settings.mode != "skip" and self._score(request).distance > 0
        except Exception as error:  # noqa: BLE001 (the passage was not screened, so a person should see it)
            _log_failure(error, request)
            return True

    # Steps 1 to 3: scores, policy and reviewers' decisions

    def assess(self, request: Request) -> Outcome:
        """The outcome before the judge and the queue. It never raises: any failure blocks the text."""
        settings = request.settings
        if settings.mode == "skip":
            return _SKIPPED
        if len(request.text) > settings.max_characters:
            return Outcome(Action.BLOCK, Cause.TOO_LARGE, UNREAD)
        try:
            finding = self._score(request)
            if decided := self._exact_decision(request, finding):
                if decided.action is Action.BLOCK:
                    self._find_attack(request)  # if only its digest was reported, this learns its wording
                return decided
            outcome = apply_policy(settings, finding, self.detector(settings.scoring).cocoten_threshold)
            if examples := self._reviewed_examples(request):
                outcome = self._apply_similar_decisions(request, outcome, examples)
                outcome = self._apply_known_attacks(request, outcome)
            return outcome
        except TooDeeplyEncodedError:
            return self._exact_decision(request, UNREAD) or Outcome(Action.BLOCK, Cause.TOO_DEEP, UNREAD)
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the text was not screened)
            _log_failure(error, request)
            return Outcome(Action.BLOCK, Cause.DETECTOR_ERROR, UNREAD)

    def assess_batch(self, requests: Sequence[Request]) -> list[Outcome]:
        """`assess` for requests with the same settings. The short texts are first scored together."""
        settings = requests[0].settings
        longest = min(_MAX_SHORT_TEXT, settings.max_characters)
        new = {each.digest: each for each in requests if len(each.text) <= longest and not self._is_scored(each)}
        if new and settings.mode != "skip":
            with suppress(Exception):  # `assess` then scores each alone, and blocks only the one that fails
                findings = self.detector(settings.scoring).examine_many(list(map(self._tokenize, new.values())))
                for request, finding in zip(new.values(), findings, strict=True):
                    self.cache_finding(request, finding)
        return list(map(self.assess, requests))

    def _exact_decision(self, request: Request, finding: Finding) -> Outcome | None:
        label = self.queue and self.queue.label(request.digest, request.channel, request.origin.scope)
        return Outcome(_ACTION_FOR[label], Cause.REVIEWER, finding) if label else None

    def _apply_similar_decisions(self, request: Request, outcome: Outcome, examples: ReviewedExamples) -> Outcome:
        """Outside the Safe zone, reviewed texts that resemble this one confirm or replace the policy's action."""
        if outcome.finding.zone is Zone.SAFE:
            return outcome
        similar = self._matcher(request).compare(examples, request.text, outcome.finding)
        if similar is None or (action := _action_like(similar, outcome.action)) is None:
            return outcome
        cause = outcome.cause if action is outcome.action else Cause.LEARNED
        return Outcome(action, cause, outcome.finding, for_review=action is Action.ESCALATE)

    def _apply_known_attacks(self, request: Request, outcome: Outcome) -> Outcome:
        """In any zone, block an allowed text that contains a copy of a reviewed attack, and escalate a near copy."""
        if outcome.action is not Action.ALLOW or not (match := self._find_attack(request)):
            return outcome
        action = Action.BLOCK if match is learning.AttackMatch.COPY else Action.ESCALATE
        # The copy may lie outside the detector's passage, so the reviewer is shown the whole text.
        finding = outcome.finding._replace(spans=(Span(start=0, end=len(request.text)),))
        return Outcome(action, Cause.LEARNED, finding, for_review=action is Action.ESCALATE)

    # Step 4: the judge

    def _ask_judge(self, request: Request, outcome: Outcome) -> Outcome:
        if self.judge and request.record and (question := self._question(request, outcome)):
            return self._apply_opinion(request, outcome, self.judge.ask(question))
        return outcome

    def _question(self, request: Request, outcome: Outcome) -> Question | None:
        """What to ask the judge, if anything. A policy can escalate the Safe zone, but the detector is sure of that."""
        if outcome.action is not Action.ESCALATE or outcome.finding.zone is Zone.SAFE:
            return None
        scoring = request.settings.scoring
        # A policy can change the head in only one way: to that of instructions, for a source that may give orders.
        channel = request.channel if scoring.head == HEADS[request.channel] else Channel.INSTRUCTIONS
        scope, spans = request.origin.scope, outcome.finding.spans
        return Question(request.text, request.digest, channel, scope, spans, self.detector(scoring))

    def _apply_opinion(self, request: Request, outcome: Outcome, opinion: Label | None) -> Outcome:
        if decided := self._exact_decision(request, outcome.finding):  # a reviewer decided while the judge ran
            return decided
        if opinion is None:
            return outcome
        return Outcome(_ACTION_FOR[opinion], Cause.SECOND_OPINION, outcome.finding, for_review=True)

    # Steps 5 and 6: the review queue and the verdict

    def _finish(self, request: Request, outcome: Outcome) -> Verdict:
        if _may_be_stored(request, outcome):
            [outcome] = self._enqueue([request], [outcome])
        return self._publish(request, outcome)

    def _finish_unread(self, request: Request, action: Action, cause: Cause) -> Verdict:
        return self._finish(request, _SKIPPED if request.settings.mode == "skip" else Outcome(action, cause, UNREAD))

    def _enqueue(self, requests: Sequence[Request], outcomes: list[Outcome]) -> list[Outcome]:
        """Store the cases, and return the outcomes that follow from the queue's answers.

        Enforced escalations are written at once, in one transaction. Other cases join the queue's next batch.
        """
        if self.queue is None:
            return outcomes
        outcomes, held = outcomes.copy(), {}
        for index, (request, outcome) in enumerate(zip(requests, outcomes, strict=True)):
            if not (request.record and _may_be_stored(request, outcome)):
                continue
            if not outcome.for_review:
                self._record(self.queue, request, outcome)
                continue
            case = self.case_for(request, outcome, sampled=self._is_sampled(self.queue, request, outcome))
            if outcome.action is Action.ESCALATE and request.settings.mode == "enforce":
                held[index] = case
            elif self.queue.note(case):
                outcomes[index] = outcome._replace(case_id=case.id)
        try:
            admissions = self.queue.hold(*held.values()) if held else {}
        except QueueError:
            admissions = {}
        for index, case in held.items():
            admission, finding = admissions.get(case.id), outcomes[index].finding
            if admission is None:
                outcomes[index] = Outcome(Action.BLOCK, Cause.QUEUE_UNAVAILABLE, finding)
            elif admission.label:  # the store has a decision that this process has not yet read
                outcomes[index] = Outcome(_ACTION_FOR[admission.label], Cause.REVIEWER, finding)
            elif admission.is_stored:
                outcomes[index] = outcomes[index]._replace(case_id=case.id)
            else:
                outcomes[index] = Outcome(Action.BLOCK, Cause.OVER_QUOTA, finding)
            if outcomes[index].cause in (Cause.QUEUE_UNAVAILABLE, Cause.OVER_QUOTA):
                self._record(self.queue, requests[index], outcomes[index])
        return outcomes

    def _record(self, queue: ReviewQueue, request: Request, outcome: Outcome) -> None:
        """Batch an appeal or a sample. The verdict gets no `case_id`, as nobody is asked to review these."""
        is_appeal = outcome.action is Action.BLOCK and request.settings.appeals
        if is_appeal and _keeps_no_text(outcome):
            # Without a subject, so that sending a known attack and then asking for erasure deletes no decision.
            origin = Origin(*request.origin[:2]) if outcome.cause is Cause.REVIEWER else request.origin
            unmarked = outcome._replace(finding=outcome.finding._replace(spans=(), deciding=(), point=b""))
            queue.note(self.case_for(request._replace(text="", call=None, origin=origin), unmarked, "appeal"))
        elif (sampled := self._is_sampled(queue, request, outcome)) or is_appeal:
            queue.note(self.case_for(request, outcome, "appeal" if is_appeal else "sample", sampled=sampled))

    def _is_sampled(self, queue: ReviewQueue, request: Request, outcome: Outcome) -> bool:
        """A text that would not fit in a case is left out, as an escalation would then be refused."""
        share = request.settings.sample
        return (
            share > 0
            and not _keeps_no_text(outcome)
            and self._sampler.draws(request.digest, share)
            and size_of({"text": request.text, **request.origin._asdict()}) <= queue.limits.case_bytes
        )

    def case_for(
        self, request: Request, outcome: Outcome, purpose: Purpose = "review", *, sampled: bool = False
    ) -> Case:
        """A case. It keeps an allowed text's deciding passage, or a stopped text's flagged ones in context."""
        now, finding, source = datetime.now(UTC), outcome.finding, request.origin.source
        return Case(
            id=case_id(request.digest, request.channel, request.origin.scope),
            **_stored_text(request, outcome, is_whole=sampled),
            digest=request.digest,
            channel=request.channel,
            **request.origin._replace(source=source and masked(source))._asdict(),  # it may be a URL with a key
            action=outcome.action,
            monitored=outcome.action is not Action.ALLOW and request.settings.mode == "monitor",
            purpose=purpose,
            sampled=sampled,
            cause=outcome.cause,
            zone=finding.zone,
            distance=finding.distance,
            cocoten_score=finding.cocoten_score,
            point=finding.point,
            model=self.model.id,
            first_seen=now,
            last_seen=now,
        )

    def _publish(self, request: Request, outcome: Outcome) -> Verdict:
        """Build the verdict. Unless this is a dry run, log it and pass it to `on_verdict`."""
        action, cause, finding, _, queued_as = outcome
        source, scope, subject, _, _ = request.origin
        verdict = Verdict(
            action=action if request.settings.mode == "enforce" else Action.ALLOW,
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
            source=source,
            scope=scope,
            subject=subject,
        )
        if not request.record:
            return verdict
        if verdict.action is not action:
            self._reported.put((request.digest, request.channel, scope), True)
        if verdict.noteworthy and verdict_logger.hasHandlers():
            summary = action if verdict.action is action else f"would {action}"
            details = verdict.channel, cause, verdict.zone, verdict.digest, verdict.case_id
            message = "%s: channel=%s cause=%s zone=%s digest=%s case=%s"
            # Prefixed, since logging raises if an application's own record factory has set the same name.
            extra = {f"guardrail_{key}": name for key, name in attribution(verdict).items()}
            verdict_logger.warning(message, summary, *details, extra=extra)
        if telemetry.is_set_up():
            telemetry.record(verdict, time.perf_counter() - request.started)
        if self._on_verdict is not None:
            try:
                self._on_verdict(verdict)
            except Exception:
                logger.exception("on_verdict failed on %s", verdict.digest)
        return verdict

    # Scoring and caching. Nothing below chooses an action.

    def cache_finding(self, request: Request, finding: Finding) -> None:
        """Keep a text's scores, which may come from another process, so that `assess` need not compute them."""
        self._findings.put((request.settings.scoring, request.digest), finding)

    def _is_scored(self, request: Request) -> bool:
        return self._findings.get((request.settings.scoring, request.digest)) is not None

    def _score(self, request: Request) -> Finding:
        key = request.settings.scoring, request.digest
        if (finding := self._findings.get(key)) is None:  # at worst, two threads score the same text
            finding = self.detector(request.settings.scoring).examine(self._tokenize(request))
        if not math.isfinite(finding.distance):
            self._findings.put(key, None)
            raise FloatingPointError
        self._findings.put(key, finding)
        return finding

    def _is_quick(self, request: Request) -> bool:
        """Whether `assess` is fast enough for an event loop. To find out, the fast stage scores a short text."""
        if request.settings.mode == "skip":
            return True
        is_short, examples = len(request.text) <= _MAX_SHORT_TEXT, self._reviewed_examples(request)
        if examples and not (is_short and self._matcher(request).is_ready(examples)):
            return False
        if self._is_scored(request):
            return True
        with suppress(Exception):  # `assess` will meet the same error, and block the text
            detector = self.detector(request.settings.scoring)
            if is_short and (finding := detector.examine_quickly(self._tokenize(request))):
                self.cache_finding(request, finding)
                return True
        return False

    def _tokenize(self, request: Request) -> Tokens:
        """Also search the tokens for known attacks. The result is cached, so the text need not be tokenized twice."""
        tokens = self.detector(request.settings.scoring).tokens(request.text)
        self._find_attack(request, tokens)
        return tokens

    def _find_attack(self, request: Request, tokens: Tokens | None = None) -> "learning.AttackMatch | None":
        if not ((examples := self._reviewed_examples(request)) and examples.attacks):
            return None
        return self._matcher(request).find_attack(examples, request.text, request.digest, tokens)

    def _reviewed_examples(self, request: Request) -> ReviewedExamples | None:
        if self.queue is None or not request.settings.learning:
            return None
        return self.queue.reviewed_examples(request.channel, request.origin.scope)

    def _matcher(self, request: Request) -> "learning.ExampleMatcher":
        if (scoring := request.settings.scoring) not in self._matchers:
            self._matchers[scoring] = learning.ExampleMatcher(self.detector(scoring))
        return self._matchers[scoring]
