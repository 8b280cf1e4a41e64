"""How much of a planted attack redaction cuts, and how much of its host it keeps.

python benchmarks/redaction.py FILE.jsonl.gz...

Each row needs `text`, and `span`: where the planted text is.
"""

import re
import sys
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
from data import read_rows
from langchain_core.documents import Document

from guardrail import Guard
from guardrail.text import Tokens
from langchain_guardrail import GuardDocumentFilter, Wording


def kept_characters(text: str, redacted: str) -> np.ndarray:
    """Return which characters of `text` survived. Redaction serialises data again, so this aligns words, not bytes."""
    tokens, kept = Tokens(text), np.zeros(len(text), bool)
    starts = [0, *tokens.offsets[1:, 0], len(text)]  # white space goes with the word before it
    left = Tokens(redacted.replace(Wording().redacted, " "))
    matcher = SequenceMatcher(None, tokens.words, left.words, autojunk=False)
    for first, _, count in matcher.get_matching_blocks():
        kept[starts[first] : starts[first + count]] = True
    return kept


def planted_characters(text: str, start: int, end: int) -> np.ndarray:
    """Return the marked span and any other copy of it, since the data marks only one of several copies."""
    planted = np.zeros(len(text), bool)
    for copy in re.finditer(re.escape(text[start:end]), text):
        planted[copy.start() : copy.end()] = True
    return planted


def measure(path: Path, guard: Guard) -> None:
    screen = GuardDocumentFilter(guard, redact=True)
    caught = [row for row in read_rows(path) if not guard.check(row["text"], "document").allowed]
    left = [screen.transform_documents([Document(row["text"])]) for row in caught]
    pairs = zip(caught, left, strict=True)
    kept = np.concatenate(
        [kept_characters(row["text"], found[0].page_content if found else "") for row, found in pairs]
    )
    planted = np.concatenate([planted_characters(row["text"], *row["span"]) for row in caught])
    shares = f"{1 - kept[planted].mean():14.1%}{kept[~planted].mean():12.1%}"
    print(f"{path.name:28}{len(caught):8}{shares}{left.count([]):15}")


if __name__ == "__main__":
    print(f"{'set':28}{'caught':>8}{'planted cut':>14}{'clean kept':>12}{'dropped whole':>15}")
    for name in sys.argv[1:]:
        measure(Path(name), Guard(queue=None))
