"""Raw text to tokens, each with its offsets in the original. Start at `tokens.py`, which runs the steps in order."""

from guardrail.text.decoding import TooDeeplyEncodedError
from guardrail.text.tokens import Deobfuscator, Paragraph, Tokens, passage_bounds

__all__ = ["Deobfuscator", "Paragraph", "Tokens", "TooDeeplyEncodedError", "passage_bounds"]
