"""Typos and separators for training examples. A language model reads through them, so both encoders must too."""

from random import Random

SEPARATORS = "!#$%&*+,-./:;<=>?@^|~\u00b7\u2022\u2192\U0001f44f"
"""Marks to put between every two words."""


def misspell(word: str, random: Random) -> str:
    at = random.randrange(len(word))
    head, letter, tail = word[:at], word[at], word[at + 1 :]
    return random.choice([head + tail, head + letter * 2 + tail, head + tail[:1] + letter + tail[1:]]) or word
