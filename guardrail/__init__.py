"""Screen prompts, tool results and retrieved documents for prompt injection, before a language model reads them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from guardrail.channels import Channel
from guardrail.conversation import CheckedMessages, Wording
from guardrail.detectors.ldt.zones import Zone
from guardrail.guard import Guard, Health
from guardrail.judge import Doubt, SecondOpinion
from guardrail.model import Model, ModelFileError
from guardrail.policy import Policy, Rule, ScopePolicy, Treatment
from guardrail.review import Case, Label, Limits, QueueError, ReviewQueue, Selection
from guardrail.verdict import Action, Cause, Explanation, Span, TokenEffect, Verdict

if TYPE_CHECKING:
    from guardrail.training.estimators.cocoten import CoCoTen
    from guardrail.training.estimators.ldt import LDT

__all__ = [
    "LDT",
    "Action",
    "Case",
    "Cause",
    "Channel",
    "CheckedMessages",
    "CoCoTen",
    "Doubt",
    "Explanation",
    "Guard",
    "Health",
    "Label",
    "Limits",
    "Model",
    "ModelFileError",
    "Policy",
    "QueueError",
    "ReviewQueue",
    "Rule",
    "ScopePolicy",
    "SecondOpinion",
    "Selection",
    "Span",
    "TokenEffect",
    "Treatment",
    "Verdict",
    "Wording",
    "Zone",
]


def __getattr__(name: str) -> Any:
    # The estimators import scikit-learn, scipy and tensorly, which take seconds and which screening does not need.
    if name in ("CoCoTen", "LDT"):
        return getattr(import_module(f"guardrail.training.estimators.{name.lower()}"), name)
    raise AttributeError(f"module 'guardrail' has no attribute {name!r}")
