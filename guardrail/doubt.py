"""The decoded words of part of a text, for the review page."""

from guardrail.text import Tokens
from guardrail.verdict import Span


def reading(tokens: Tokens, window: Span) -> str:
    return tokens.words_between(window.start, window.end)
