"""Parts for the tests of second opinions."""

from dataclasses import replace
from functools import cache

from guardrail import Model
from tests import fake_model

PATIENCE = 60  # seconds, after which a test that waits for another thread fails


@cache
def unsure_model():
    """The fake model with every distance shrunk into the margin: it escalates exactly what that one flags by LDT."""
    return Model(
        {
            head: replace(
                detector,
                fast=replace(detector.fast, weights=detector.fast.weights / 1000, bias=detector.fast.bias / 1000),
                cocoten_threshold=1.0,
            )
            for head, detector in fake_model.plain().detectors.items()
        }
    )


class Opinion:
    """Gives its answers in turn, raising those that are errors, and then repeats the last."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.doubts = []

    def __call__(self, doubt):
        self.doubts.append(doubt)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, BaseException):
            raise answer
        return answer
