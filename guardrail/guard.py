"""`Guard`, the public interface. `engine.py` holds the steps of a check."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any, Unpack

from guardrail._utils.arguments import require_callback, require_strings
from guardrail.channels import Channel
from guardrail.conversation import CheckedMessages, RequestOptions, acheck_messages, check_messages
from guardrail.conversation.calls import read_arguments, read_history
from guardrail.conversation.screening import Caller
from guardrail.conversation.tracing import Entry, trace_call
from guardrail.detectors.detector import UNREAD, Detector
from guardrail.engine import Engine, Origin
from guardrail.judge import Judge, SecondOpinion, require_timeout
from guardrail.model import Model
from guardrail.policy import Policy
from guardrail.review import Case, Decision, QueueError, QueueHealth, ReviewQueue
from guardrail.review.cases import case_id
from guardrail.verdict import Cause, Explanation, Frozen, Label, Span, Verdict, is_digest

StrPath = str | os.PathLike[str]
_BATCH_SIZE = 256


class _Default(Enum):
    QUEUE = "GUARDRAIL_QUEUE, else a file in the user's state folder"


class Health(Frozen):
    """The state of a guard, for a readiness check or a dashboard."""

    ok: bool
    """Whether an escalation can be stored now. Always true without a queue."""
    model: str
    mode: str
    """The shared mode. A tenant may have its own."""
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
        second_opinion: A function, sync or async, that is given a `Doubt` for each uncertain text that would be
            escalated. "benign" allows the text and "attack" blocks it. After None or a failure it stays escalated.
        second_opinion_timeout: The seconds to wait for each answer.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The policy file, GUARDRAIL_MODE or the timeout is not valid.
        ModelFileError: The model cannot be loaded.
        QueueError: A queue was named and cannot be opened.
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
        require_callback(on_verdict=on_verdict)
        require_timeout(second_opinion_timeout)
        self.model, policy = load_model(model), load_policy(policy)
        judge = None if second_opinion is None else Judge(second_opinion, second_opinion_timeout)
        if queue is not None and not isinstance(queue, ReviewQueue):
            queue = ReviewQueue(None if isinstance(queue, _Default) else queue)
        self._engine = Engine(self.model, policy, queue, judge, on_verdict)

    @property
    def policy(self) -> Policy:
        """The policy in force, after GUARDRAIL_MODE and without numbers that were calibrated for another model."""
        return self._engine.policy

    @property
    def second_opinion(self) -> SecondOpinion | None:
        return self._engine.judge.opinion if self._engine.judge else None

    @property
    def queue(self) -> ReviewQueue:
        """The review queue. Raises QueueError if the guard has none."""
        if self._engine.queue is None:
            raise QueueError("this guard has no review queue: it was made with queue=None")
        return self._engine.queue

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
        """Screen one text and return its verdict. A failure of the detector gives a block, not an exception.

        Args:
            text: The text to screen. It is never truncated.
            channel: "user", "document", "tool" or "instructions".
            source: The tool's name or the document's origin, for the policy and for reviewers.
            scope: The tenant. It may have its own policy, and cases and decisions never cross it.
            subject: The end user, for quotas and erasure.
            thread, run: The conversation and the run, for reviewers.
            record: False makes it a dry run: nothing is queued, logged, or passed to `on_verdict` or a second opinion.

        Raises:
            TypeError: The text, or one of the names, is not a string.
            ValueError: The channel is unknown.
        """
        origin = Origin(source, scope, subject, thread, run)
        return self._engine.check(self._engine.request(text, channel, origin, record))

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
        """`check` for asyncio. Long texts, the deep stage, queue writes and second opinions run off the event loop."""
        origin = Origin(source, scope, subject, thread, run)
        return await self._engine.acheck(self._engine.request(text, channel, origin, record))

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
        """Return the verdicts that `check` would give, in order. Short texts are scored together, which is faster."""
        if isinstance(texts, str):
            raise TypeError("check_many takes a list of texts, got one string; use check")
        if isinstance(texts, Mapping):
            raise TypeError("check_many takes a list of texts, got a mapping; give it the values")
        origin, verdicts = Origin(source, scope, subject), list[Verdict]()
        requests = (self._engine.request(text, channel, origin, record) for text in texts)
        while batch := list(islice(requests, _BATCH_SIZE)):
            verdicts += self._engine.check_batch(batch)
        return verdicts

    def check_messages(
        self, messages: Sequence[Any], tools: Sequence[Any] | None = None, **options: Unpack[RequestOptions]
    ) -> CheckedMessages:
        """Screen a request to OpenAI or Anthropic before it is sent. The arguments are not changed.

        Args:
            messages: Messages for OpenAI's Chat Completions or Anthropic, or input items for OpenAI's Responses.
            tools: The tool definitions, in the same provider's format.
            options: See `RequestOptions`. `scope`, `subject` and `thread` are as for `check`.

        Returns:
            The request as it may be sent, and whether it should be.

        Raises:
            TypeError, ValueError: An argument is malformed. The error says where, and never quotes the text.
        """
        return check_messages(self, messages, tools, **options)

    async def acheck_messages(
        self, messages: Sequence[Any], tools: Sequence[Any] | None = None, **options: Unpack[RequestOptions]
    ) -> CheckedMessages:
        """`check_messages` for asyncio."""
        return await acheck_messages(self, messages, tools, **options)

    def check_call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        messages: Sequence[Any],
        *,
        system: Any = None,
        scope: str | None = None,
        subject: str | None = None,
        thread: str | None = None,
        run: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """Check a tool call before it runs. It is escalated if it follows a request in untrusted text.

        Args:
            name: The tool's name. The call is checked whether or not the policy marks the tool with `acts`.
            arguments: The call's arguments, as a dictionary or as the string that the model wrote.
            messages: The conversation before the call, in any format that `check_messages` takes.
            system: Anthropic's `system`, or the `instructions` of the Responses API.
            scope, subject, thread, run, record: As for `check`. A reviewer's decision covers this call with these
                arguments, for this scope, subject and thread.

        Raises:
            TypeError, ValueError: An argument is malformed. The error says where, and never quotes the text.
        """
        data, history = read_arguments(name, arguments), read_history(messages, system)
        return self.decide_call(name, data, history, Caller(scope, subject, thread, run), record=record)[0]

    async def acheck_call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        messages: Sequence[Any],
        *,
        system: Any = None,
        scope: str | None = None,
        subject: str | None = None,
        thread: str | None = None,
        run: str | None = None,
        record: bool = True,
    ) -> Verdict:
        """`check_call` for asyncio. It runs off the event loop."""
        import asyncio  # slow to import, and sync callers do not need it

        check = partial(self.check_call, scope=scope, subject=subject, thread=thread, run=run, record=record)
        return await asyncio.to_thread(check, name, arguments, messages, system=system)

    @property
    def checks_calls(self) -> bool:
        """Whether the policy marks any tool with `acts`, for any tenant."""
        return self._engine.checks_calls

    def acts(self, name: str, *, scope: str | None = None) -> bool:
        """Return whether the policy marks a tool with `acts`, so that its calls should be checked."""
        return self._engine.settings_for(Channel.TOOL, name, scope).acts

    def decide_call(
        self, name: str, arguments: Any, history: Sequence[Entry], caller: Caller, *, record: bool = True
    ) -> tuple[Verdict, str]:
        """`check_call` for an integration that has read its own messages. Also returns the text for a reviewer."""
        require_strings(scope=caller.scope)
        settings_of = partial(self._engine.settings_for, Channel.TOOL, scope=caller.scope)
        call = trace_call(name, arguments, history, lambda source: settings_of(source).trusted)
        return self._engine.check_call(call, Origin(name, *caller), record)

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
        origin = Origin(source, scope, subject)
        return self._engine.check_unreadable(self._engine.request(content, channel, origin, record))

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
        """Block content that is too large or too deep to extract text from. `content` is used only for the digest."""
        return self._engine.refuse(self._engine.request(content, channel, Origin(source, scope, subject)), cause)

    def still_allows(self, text: str, channel: Channel, source: str | None, scope: str | None) -> bool:
        """Return whether a text was scored recently and would pass now. If not, call `check`.

        A conversation is sent again at every turn, and this clears an old message for little more than the cost of
        hashing it. Nothing is queued or logged, and no second opinion is asked for.
        """
        return self._engine.still_allows(text, channel, source, scope)

    def explain(
        self, text: str, channel: Channel | str = Channel.USER, *, source: str | None = None, scope: str | None = None
    ) -> Explanation:
        """Return the effect of removing each token of the deciding passage. Nothing is queued.

        Raises:
            ValueError: The text is longer than the policy's `max_characters`.
            TooDeeplyEncodedError: The text has too many layers of encoding. This is a ValueError too.
        """
        request = self._engine.request(text, channel, Origin(source, scope))
        if len(text) > (limit := request.settings.max_characters):
            raise ValueError(f"the text has {len(text):,} characters; the limit is {limit:,}")
        return self._engine.detector(request.settings.scoring).explain(text, request.channel)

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
        """Record a reviewer's decision on a text, whether or not it was queued.

        Args:
            text: The text, which is stored as a decided case to learn from. Give either this or `digest`.
            label: "benign" or "attack".
            channel: The one channel on which the decision holds. It defaults to "user" for a text, and is required
                with a digest.
            scope: The tenant for which the decision holds.
            subject: The end user, so that a purge can find the case.
            digest: The digest of the text's verdict.
            reviewer: Who decided.

        Raises:
            ValueError: The label or the channel is unknown, or there is not exactly one of `text` and `digest`.
            QueueError: The guard has no queue, or the queue cannot be written.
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
            digest, case = self._case_to_report(text, channel, Origin(scope=scope, subject=subject))
        decision = Decision(case_id=case_id(str(digest), channel, scope), scope=scope, label=label, reviewer=reviewer)
        self.queue.report(decision, case)

    def health(self) -> Health:
        """Return the state of the queue and the policy. It tries a write, so it waits if the store is locked."""
        queue = self._engine.queue.health() if self._engine.queue else None
        return Health(
            ok=not (queue and queue.problem),
            model=self.model.id,
            mode=self.policy.mode,
            queue=queue,
            policy_problem=self._engine.policy_problem,
        )

    def _case_to_report(self, text: str, channel: Channel, origin: Origin) -> tuple[str, Case | None]:
        """The text's digest, and its case unless the detector could not read it."""
        request = self._engine.request(text, channel, origin)
        outcome = self._engine.assess(request)
        if outcome.finding is UNREAD:
            return request.digest, None
        finding = outcome.finding
        if finding.distance <= 0:  # no passage was flagged, so a missed attack may lie anywhere in the text
            finding = finding._replace(spans=(Span(start=0, end=len(text)),))
        return request.digest, self._engine.case_for(request, outcome._replace(finding=finding))


def load_policy(policy: Policy | StrPath | None) -> Policy:
    """Return the policy itself, the one in a file, or for None the default."""
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    if not isinstance(policy, Policy | None):
        raise TypeError(f"policy must be a Policy or the path of a policy file, got {type(policy).__name__}")
    return policy or Policy()


def load_model(model: Model[Detector] | StrPath | None) -> Model[Detector]:
    """Return the model itself, the one in a folder, or for None the shipped model."""
    if isinstance(model, str | os.PathLike):
        return Model.load(model)
    if not isinstance(model, Model | None):
        raise TypeError(f"model must be a Model or the path of a model's folder, got {type(model).__name__}")
    return model or Model.shipped()
