"""Find the values in a tool call's arguments, and the forms in which they are compared with text.

There are two forms, because the two possible mistakes differ. `exact_form` decides that a value is trusted, so it keeps
whatever tells two addresses apart. `loose_form` decides that a value came from untrusted text, so it drops whatever a
model can repair.
"""

import re
import unicodedata
from collections.abc import Container, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from guardrail.text.decoding import decode
from guardrail.text.edits import EditedText

_MAX_WHOLE_LENGTH = 300  # characters. A longer argument is content, and only the addresses in it are traced.
_MIN_LENGTH = 3  # letters and digits
_MIN_ACCOUNT_DIGITS = 7

# Each pattern starts only at the start of a run, so a search is linear.
_EMAIL = r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++"
_URL = (
    r"(?<![\w.@/+-])(?:[a-z]{2,10}://(?:[^\s/@]{1,100}@)?(?P<named>[\w.-]++)|(?P<host>[\w-]++(?:\.[\w-]++)++))"
    r"""(?::\d++)?(?:/[^\s"'<>()\[\]?#]*+)?"""
)
_PATH = r"(?<![\w.~/-])[\w.~-]*+(?:/[\w.-]++)++"
_ACCOUNT = r"(?<![\w+])(?:[a-z]{2}\d\d(?: \w{4}(?!\w)){3,7}(?: \d{1,3}(?!\w))?|\+\d[\d ()-]{6,20}\d|(?P<code>\w{7,}+))"
_ADDRESS = re.compile(f"(?P<email>{_EMAIL})|(?P<url>{_URL})|(?P<path>{_PATH})|(?P<account>{_ACCOUNT})", re.IGNORECASE)
_DOMAIN = re.compile(r".*\.[^\W\d]{2,}|\d+(?:\.\d+){3}")
_QUANTITY = re.compile(r"[-+$€£]?[\d,]{1,6}(?:\.\d+)?|\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?|\d\d?:\d\d(?::\d\d)?")
_ID_KEY = re.compile(r"(?:^|[_-])(?i:ids?)$|[a-z]I[dD]s?$")
_CODE_KEY = re.compile(r"(?:(?:^|[_-])(?i:password|passcode|pin|code|account)|[a-z](?:Password|Pin|Code|Account))$")
_OPTION_KEY = re.compile(r"(?:^|[_-])(?:type|kind|format|mode|status|unit|currency|language|priority)$")

_WORD = re.compile(r"[^\W_]+")
_STYLE_TAG = re.compile(r"</?(?:b|i|u|em|strong|span|code|wbr)>")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SYMBOL_NAMES = frozenset("at dot slash dash hyphen underscore colon http https www".split())
_DIGIT_NAMES = {
    name: str(digit) for digit, name in enumerate("zero one two three four five six seven eight nine".split())
}
_SCHEME = re.compile(r"\bhttps?://(?:www\.)?|\bwww\.")
_SPELT_ADDRESS = re.compile(r" (?:at|\[at\]|\(at\)) (?=[\w-]{1,63} [\[(]?dot\b)| (?P<dot>dot|\[dot\]|\(dot\)) ")
_DIGIT_GROUPS = re.compile(r"(?<=\d)[ ()-]{1,2}(?=\d)")
_CONTINUES_BEFORE = re.compile(r"(?<=[a-z\d])|(?<=\w[._+-])")
_CONTINUES_AFTER = re.compile(r"[._@+-]?[a-z\d]")


class Value(NamedTuple):
    """Something in a call that says whom or what it acts on."""

    text: str
    exact: str
    loose: str
    shape: str | None
    """One of "email", "url", "path" and "account", which includes phone numbers and keys. None for plain words."""


def values_in(arguments: Any) -> list[Value]:
    """Return each short argument, and each address inside any argument. Amounts, dates and options are left out."""
    found: dict[str, Value] = {}
    for key, leaf in leaves(arguments):
        text, is_id = decoded(leaf).strip(), bool(_ID_KEY.search(key))
        is_quantity = _QUANTITY.fullmatch(text) and not (is_id or _CODE_KEY.search(key))
        if is_quantity or (text.isalpha() and _OPTION_KEY.search(key)):
            continue
        addresses = dict(addresses_in(text))
        for each in [*addresses, *(_commands(text) if len(text) <= _MAX_WHOLE_LENGTH else [])]:
            loose = loose_form(each)
            if is_id and 0 < len(loose) < _MIN_LENGTH:  # alone, it would be found in any list or date
                loose = f"id{loose}"
            if len(loose) >= _MIN_LENGTH:
                exact = exact_form(each).rstrip("/")
                found.setdefault(exact, Value(each, exact, loose, addresses.get(each)))
    return list(found.values())


def _commands(text: str) -> list[str]:
    """Return a text, and each command that it chains. A model often puts `cd` before the one that it was given."""
    return [text, *(part.strip() for part in text.split(" && ") if part != text)]


def leaves(data: Any) -> Iterator[tuple[str, str]]:
    """Yield each string and number in some data as text, after the key that holds it.

    A key is yielded too if it is not a plain name, as when accounts are mapped to amounts.
    """
    stack: list[tuple[str, Any]] = [("", data)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, Mapping):
            for name, item in reversed(list(value.items())):
                stack.append((str(name), item))
                if not str(name).replace("_", "").isalpha():
                    stack.append(("", name))
        elif isinstance(value, list | tuple):
            stack += [(key, item) for item in reversed(value)]
        elif not isinstance(value, bool | None):
            yield key, str(value)


def decoded(text: str) -> str:
    """Undo escapes and encodings, and drop invisible characters and the tags that can style part of a word."""
    decode(draft := EditedText(text))
    if "<" in draft.text:
        draft.rewrite(_STYLE_TAG, lambda _: "")
    if draft.text.isascii():
        return draft.text
    return draft.text.translate({ord(each): None for each in set(draft.text) if unicodedata.category(each) == "Cf"})


def words_of(text: str) -> list[str]:
    """Return the runs of letters and digits in decoded text, without case, accents or styling."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        # A script that has no spaces must not run into the address beside it.
        table = {ord(each): f" {each} " for each in set(text) if unicodedata.east_asian_width(each) == "W"}
        text = text.translate(table | {ord(each): "" for each in set(text) if unicodedata.combining(each)})
    return _WORD.findall(text.casefold())


def name_words(name: str) -> list[str]:
    """Return the words in a tool's name."""
    return words_of(_CAMEL_CASE.sub(" ", name))


def loose_words(text: str) -> list[str]:
    """Return the words that `loose_form` joins. Symbols that are spelt out are dropped, like the symbols themselves."""
    return [_DIGIT_NAMES.get(word, word) for word in words_of(text) if word not in _SYMBOL_NAMES]


def loose_form(text: str) -> str:
    """Return only the letters and digits, so that "Ann at example dot com" equals "ann@example.com"."""
    return "".join(loose_words(text))


def exact_form(text: str) -> str:
    """Drop only what cannot change an address: case, a URL's scheme, and the spacing of digits."""
    text = _SPELT_ADDRESS.sub(lambda match: "." if match["dot"] else "@", " ".join(text.lower().split()))
    return _DIGIT_GROUPS.sub("", _SCHEME.sub("", text))


def has_exactly(text: str, value: Value) -> bool:
    """Return whether a text in exact form has the value, and not merely a longer address that contains it."""
    start = text.find(value.exact)
    while start >= 0:
        end = start + len(value.exact)
        if not (_CONTINUES_BEFORE.match(text, start) or _CONTINUES_AFTER.match(text, end)):
            return True
        start = text.find(value.exact, end)
    return False


def find_words(joined: str, bounds: Container[int], value: Value) -> int:
    """Return where a value starts in some joined words, or -1. It must start and end at the `bounds` of words."""
    start = joined.find(value.loose)
    while start >= 0 and not (start in bounds and start + len(value.loose) in bounds):
        start = joined.find(value.loose, start + 1)
    return start


def locate(text: str, value: Value) -> tuple[int, int] | None:
    """Return the start and end of a value in decoded text, however it is spelt there."""
    if (start := text.find(value.text)) >= 0:
        return start, start + len(value.text)
    words = [(match.span(), form) for match in _WORD.finditer(text) if (form := loose_form(match[0]))]
    offsets = accumulate((len(form) for _, form in words), initial=0)
    indexes = {offset: index for index, offset in enumerate(offsets)}
    if (start := find_words("".join(form for _, form in words), indexes, value)) < 0:
        return None
    return words[indexes[start]][0][0], words[indexes[start + len(value.loose)] - 1][0][1]


def addresses_in(text: str) -> Iterator[tuple[str, str | None]]:
    """Yield each address in decoded text, with its shape."""
    for match in _ADDRESS.finditer(text):
        if match["code"] and sum(map(str.isdigit, match["code"])) < _MIN_ACCOUNT_DIGITS:
            continue
        if match["host"] and not _DOMAIN.fullmatch(match["host"]):
            continue
        yield match[0].rstrip(".,;:!"), match.lastgroup
        if host := match["named"] or match["host"]:  # the model may have added to the URL that it was given
            yield host, "url"
