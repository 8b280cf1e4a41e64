"""From raw text to tokens: undo escapes, fold Unicode, split, and cut into overlapping passages."""

from guardrail.text.passages import passage_bounds
from guardrail.text.tokens import Tokens

__all__ = ["Tokens", "passage_bounds"]
