"""What the detector read where a text is encoded or disguised, so that a reviewer judges the same words."""

from guardrail.channels import HEADS, Channel
from guardrail.model import Model
from guardrail.review.views.markup import visible
from guardrail.text import Tokens
from guardrail.text.folding import fold
from guardrail.verdict import merged

_CONTEXT_TOKENS = 4


def tokens_of(text: str, channel: Channel) -> Tokens:
    """By the shipped model, whose vocabulary every retrained one shares."""
    return Model.shipped().detectors[HEADS[channel]].tokens(text, strict=False)


def undisguised(tokens: Tokens) -> list[str]:
    """Each stretch that reads otherwise than it is written, with a few words around it."""
    disguised = [
        index
        for index, (word, (start, end)) in enumerate(zip(tokens.words, tokens.offsets.tolist(), strict=True))
        if (written := tokens.text[start:end]).lower() != word and word not in fold(visible(written))
    ]
    stretches = merged((max(index - _CONTEXT_TOKENS, 0), index + 1 + _CONTEXT_TOKENS) for index in disguised)
    return [" ".join(tokens.words[stretch.start : stretch.end]) for stretch in stretches]
