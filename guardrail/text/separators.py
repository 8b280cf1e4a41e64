"""Remove a mark that was put between all the words of a sentence, as in "say * the * code * word"."""

import re
import string

from guardrail.text.draft import Draft, shape_table
from guardrail.text.markup import FUNCTION_WORDS

SEPARATOR_SHAPE = shape_table({"m": string.punctuation, " ": " "})  # any character beyond ASCII counts as a mark
SEPARATOR_HINT = re.compile(rb" m [^ ]{1,40}+ m [^ ]{1,40}+ m ")
_RUN = re.compile(r"(?<!\S)\S{1,100}+( [^\w\s|] )(?:\S{1,100}+\1){2,}+\S{1,100}+")  # markup.py reads a table's bars


def read_separators(draft: Draft) -> None:
    """Menus and sums have such marks too, but seldom the small words of a sentence."""
    if SEPARATOR_HINT.search(draft.shape(SEPARATOR_SHAPE)):
        runs = (run for run in _RUN.finditer(draft.text) if not FUNCTION_WORDS.isdisjoint(run[0].split()))
        marks = (mark for run in runs for mark in re.compile(re.escape(run[1])).finditer(draft.text, *run.span()))
        draft.replace(marks, lambda _: " ")
