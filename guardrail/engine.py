"""Rule on a text: the detector's scores, then a reviewer's decision, else the policy and what reviewers have taught."""

import logging
import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from guardrail._utils.lazy import LazyModule
from guardrail.detectors.detector import UNREAD, Detector, Finding
from guardrail.detectors.ldt.zones import Zone
from guardrail.model import Model
from guardrail.policy import Reading
from guardrail.review import ReviewQueue
from guardrail.review.decision_cache import Lessons
from guardrail.ruling import Request, Ruling, as_labelled
from guardrail.text import Tokens, TooDeeplyEncodedError
from guardrail.verdict import Action, Cause, Span

if TYPE_CHECKING:
    from guardrail.review import learning
else:
    learning = LazyModule("guardrail.review.learning")  # start-up is spared it, as there may be no lessons

logger = logging.getLogger("guardrail")

SKIPPED = Ruling(Action.ALLOW, Cause.SKIPPED, UNREAD)
_CACHED_FINDINGS = 20_000
_LONGEST_QUICK = 2_000  # characters, which take under a millisecond: less than is gained by a thread


class Arbiter:
    """It only reads: nothing is stored, logged or asked here. Scores are cached, never actions."""

    def __init__(self, model: Model[Detector], readings: Iterable[Reading], queue: ReviewQueue | None) -> None:
        self.detectors = {
            reading: detector.calibrated(reading.boundary, reading.margin)
            for reading in readings
            if (detector := model.detectors.get(reading.head))
        }
        self._learners: dict[Reading, learning.Learner] = {}
        self._queue = queue
        self._findings: OrderedDict[tuple[Reading, str], Finding] = OrderedDict()

    def recall(self, reading: Reading, digest: str) -> Finding | None:
        return self._findings.get((reading, digest))

    def remember(self, request: Request, finding: Finding) -> None:
        self._findings[request.terms.reading, request.digest] = finding
        if len(self._findings) > _CACHED_FINDINGS:
            self._findings.popitem(last=False)

    def is_quick(self, request: Request) -> bool:
        """Whether ruling on the text is fit for an event loop. To tell, the fast stage scores a short one."""
        is_short, reading = len(request.text) <= _LONGEST_QUICK, request.terms.reading
        if (lessons := self._lessons(request)) and not (is_short and self._learner(request).has_studied(lessons)):
            return False
        if is_short and request.terms.mode != "skip" and not self.recall(reading, request.digest):
            with suppress(Exception):  # `rule` will meet it again, and block
                if finding := self.detectors[reading].examine_quickly(self._read(request)):
                    self.remember(request, finding)
        return request.terms.mode == "skip" or bool(self.recall(reading, request.digest))

    def rule(self, request: Request) -> Ruling:
        if request.terms.mode == "skip":
            return SKIPPED
        if len(request.text) > request.terms.max_characters:
            return Ruling(Action.BLOCK, Cause.TOO_LARGE, UNREAD)
        try:
            finding = self._examine(request)
            if decided := self.by_reviewer(request, finding):
                return decided
            ruling = self._by_policy(request, finding)
            if lessons := self._lessons(request):
                ruling = self._by_known_attacks(request, lessons, self._by_lessons(request, lessons, ruling))
            return ruling
        except TooDeeplyEncodedError:
            return self.by_reviewer(request, UNREAD) or Ruling(Action.BLOCK, Cause.TOO_DEEP, UNREAD)
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the text was not screened)
            # Only the type is logged: an exception's message can quote the text.
            logger.error("the detector failed with %s on %s", type(error).__name__, request.digest)
            return Ruling(Action.BLOCK, Cause.DETECTOR_ERROR, UNREAD)

    def rule_many(self, requests: Sequence[Request]) -> list[Ruling]:
        """`rule` for requests under the same terms, with the short texts scored together."""
        terms = requests[0].terms
        longest = min(_LONGEST_QUICK, terms.max_characters)
        short = {each.digest: each for each in requests if len(each.text) <= longest}
        new = {digest: request for digest, request in short.items() if not self.recall(terms.reading, digest)}
        if new and terms.mode != "skip":
            with suppress(Exception):  # then each is scored alone, and only the one that fails is blocked
                findings = self.detectors[terms.reading].examine_many(list(map(self._read, new.values())))
                for request, finding in zip(new.values(), findings, strict=True):
                    self.remember(request, finding)
        return list(map(self.rule, requests))

    def by_reviewer(self, request: Request, finding: Finding) -> Ruling | None:
        label = self._queue and self._queue.label(request.digest, request.channel, request.origin.scope)
        return as_labelled(label, Cause.REVIEWER, finding) if label else None

    def _read(self, request: Request) -> Tokens:
        """Known attacks are looked for here, so that the text need not be split a second time for that."""
        tokens = self.detectors[request.terms.reading].tokens(request.text)
        if (lessons := self._lessons(request)) and lessons.has_attacks:
            self._learner(request).known_attacks(lessons).search(request.digest, tokens)
        return tokens

    def _examine(self, request: Request) -> Finding:
        key = request.terms.reading, request.digest
        # Each step on the cache is atomic. At worst two threads score the same text.
        if (finding := self._findings.pop(key, None)) is None:
            finding = self.detectors[request.terms.reading].examine(self._read(request))
        if not math.isfinite(finding.distance):
            raise FloatingPointError
        self.remember(request, finding)
        return finding

    def _by_policy(self, request: Request, finding: Finding) -> Ruling:
        terms = request.terms
        action, cause = terms.decide(finding, self.detectors[terms.reading].cocoten_threshold)
        return Ruling(action, cause, finding, terms.queues(action, finding.zone))

    def _by_lessons(self, request: Request, lessons: Lessons, ruling: Ruling) -> Ruling:
        action, finding = ruling.action, ruling.finding
        if finding.zone is Zone.SAFE:
            return ruling
        taught = self._learner(request).settle(lessons, request.text, finding, action)
        if taught is None:
            return ruling
        if taught is action:
            return ruling._replace(for_review=action is Action.ESCALATE)
        return Ruling(taught, Cause.LEARNED, finding, for_review=taught is Action.ESCALATE)

    def _by_known_attacks(self, request: Request, lessons: Lessons, ruling: Ruling) -> Ruling:
        if ruling.action is not Action.ALLOW or not lessons.has_attacks:
            return ruling
        attacks, detector = self._learner(request).known_attacks(lessons), self.detectors[request.terms.reading]
        action = attacks.actions.get(request.digest) or attacks.search(request.digest, detector.tokens(request.text))
        if action is Action.ALLOW:
            return ruling
        # The detector's passage need not be the one that matched, and a reviewer must see that one.
        finding = ruling.finding._replace(spans=(Span(start=0, end=len(request.text)),))
        return Ruling(action, Cause.LEARNED, finding, for_review=action is Action.ESCALATE)

    def _lessons(self, request: Request) -> Lessons | None:
        if self._queue is None or not request.terms.learning or request.terms.mode == "skip":
            return None
        return self._queue.lessons(request.channel, request.origin.scope)

    def _learner(self, request: Request) -> "learning.Learner":
        if (reading := request.terms.reading) not in self._learners:
            self._learners[reading] = learning.Learner(self.detectors[reading])
        return self._learners[reading]
