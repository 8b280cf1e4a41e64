"""What a reviewer can search for: wording, or the reference in a notice."""

import re
from collections.abc import Callable

MAX_SEARCH_CHARACTERS = 500
ID_CHARACTERS = 32
_REFERENCE = re.compile(r"(?<![0-9a-z])[0-9a-f]{8,64}(?![0-9a-z])")
_SPACES = " \t\n\r\xa0\u3000"


def reference_in(text: str) -> str | None:
    """Return the case id or the digest in a notice, an error or a log line. Its first eight characters are enough."""
    found: list[str] = _REFERENCE.findall(text.lower())
    # An id names one case, and a digest may name several.
    return max(found, key=lambda each: (len(each) == ID_CHARACTERS, len(each)), default=None)


def wording_pattern(wording: str, spell: Callable[[str], str] = re.escape) -> str:
    """Return a regular expression for the wording in any letter case, with any white space between its words.

    `spell` writes one character in the encoding of the searched text. Each letter lists its forms, as a database cannot
    ignore the case of text that it holds as bytes.
    """

    def any_of(*forms: str) -> str:
        return f"(?:{'|'.join(map(spell, sorted(set(forms))))})"

    def any_case(letter: str) -> str:
        return any_of(letter, letter.lower(), letter.upper(), letter.upper().lower())

    return f"{any_of(*_SPACES)}+".join("".join(map(any_case, word)) for word in wording.split())


def matches(wording: str | None, text: str) -> list[tuple[int, int]]:
    """Return the start and end of each place where a text has the wording."""
    pattern = wording_pattern(wording or "")
    return [match.span() for match in re.finditer(pattern, text)] if pattern else []
