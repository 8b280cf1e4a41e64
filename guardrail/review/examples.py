"""Read stored cases as examples, for training, calibration and comparison."""

from collections.abc import Iterator

from guardrail.io import Example
from guardrail.review.cases import Selection
from guardrail.review.queue import ReviewQueue


def stored_examples(queue: ReviewQueue, selection: Selection) -> Iterator[Example]:
    """Yield the selected cases with their labels. Held tool calls, and cases with no stored text, are left out."""
    for case in queue.stream(selection):
        if case.text.strip() and not case.is_call:
            yield Example(case.text, case.label, case.channel, case.source, f"case {case.id}", case.scope)
