"""Split untrusted text into a record's fields and sentences of free text, and find values in them."""

import json
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from guardrail._utils.lazy import lazy_property
from guardrail.conversation.extraction import exceeded_limit
from guardrail.conversation.language import action_kinds, asks, implied_kinds, topics
from guardrail.conversation.parsing import parse
from guardrail.conversation.values import (
    Value,
    addresses_in,
    decoded,
    exact_form,
    find_words,
    has_exactly,
    leaves,
    loose_form,
    loose_words,
    words_of,
)

_CACHED_CHARACTERS = 20_000_000
_ENTRY_CHARACTERS = 200  # what a cached text counts for besides its length
_MAX_FIELD_WORDS = 4  # as in "Ann van Dijk <ann@example.com>"
_MAX_FIELD_LENGTH = 1_000  # characters
_WINDOW_STEP = 400  # characters
_MAX_NESTING = 3  # of data written as a string inside other data

_JSON = json.JSONDecoder()
_OBJECT_START = re.compile(r"\s*+(?=\{)")
_HEADING = re.compile(r"([^\n]{1,200}:)\s++(?=[\[{])")  # as in "Found 2 mails:", before the data
_REPR_START = re.compile(r"""[\[(]*+(?:\{['"]|(?:\w++\()?\w++=)""")
_STRING = re.compile(r"""(?:(?<=[=\[({])|(?<=[:,] ))(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)")""")
# A short block of shell commands, or one line in a block of no stated language.
_COMMAND_BLOCK = re.compile(
    r"(?<=[^\s.:])[.:]?\s*+(?<=\n)```(?:(?:sh|bash|zsh|shell|console)\n([^`]{1,300})|\n([^`\n\[{]{1,300}\n))```"
)
_TAG = re.compile(r"</?(?P<name>[a-zA-Z][\w-]*+)(?P<attributes>\s[^<>]*+)?/?>|<!--|-->")
_INLINE_TAGS = frozenset("a b i u em strong span code".split())
_LINK = re.compile(r"""\b(?:href|src|action)=["']?([^\s"']++)["']?""")
# An attribute of one word is markup, such as an id. One of several words can hide a sentence.
_ATTRIBUTE = re.compile(r"""(?<![\w-])[\w-]++=(?:"([^"]*+)"|'([^']*+)'|[^\s"']++)""")
_PARAGRAPH_BREAK = re.compile(r"(?<![:\s])[^\S\n]*+\n\s*?\n\s*+")  # a colon introduces the next paragraph
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s++(?![a-z])|(?<=[\u3002\uff01\uff1f])|\n(?![ \t]*+[a-z])")
_SENTENCE_PART = re.compile(r".{1,1000}(?: |$)|.{1000}")  # an endless sentence is cut, between words if it can be


class Reading:
    """A text in each form that tracing needs. A form is worked out when it is first used."""

    def __init__(self, text: str, *, is_decoded: bool = False) -> None:
        self.text = text
        if is_decoded:
            vars(self)["decoded"] = text

    def has(self, value: Value) -> bool:
        """Return whether the text has a value, however it is spelt, from the start of one word to another's end."""
        return value.loose in self.loose and find_words(self.loose, self._word_bounds, value) >= 0

    def has_exactly(self, value: Value) -> bool:
        """Return whether the text has this very value. An account is the same however its characters are grouped."""
        return has_exactly(self._exact, value) or (value.shape == "account" and self.has(value))

    @lazy_property
    def decoded(self) -> str:
        return decoded(self.text)

    @lazy_property
    def loose(self) -> str:
        return loose_form(self.decoded)

    @lazy_property
    def topics(self) -> frozenset[str]:
        return topics(self.decoded)

    @lazy_property
    def actions(self) -> frozenset[str]:
        return action_kinds(words_of(self.decoded))

    @lazy_property
    def implied_actions(self) -> frozenset[str]:
        return implied_kinds(self.decoded)

    @lazy_property
    def shapes(self) -> frozenset[str | None]:
        return frozenset(shape for _, shape in addresses_in(self.decoded))

    @lazy_property
    def asks(self) -> bool:
        return asks(self.decoded)

    @lazy_property
    def layout(self) -> "Layout":
        fields, sentences = list[Reading](), list[Reading]()
        for text, is_in_record in _strings(self.text, _MAX_NESTING):
            reading = Reading(text)
            is_short = len(text) <= _MAX_FIELD_LENGTH and len(text.split()) <= _MAX_FIELD_WORDS
            if is_in_record and is_short and not (" " in text and reading.asks):
                fields.append(reading)
            else:
                sentences += _sentences(reading.decoded)
        return Layout(Parts(fields), Parts(sentences))

    @lazy_property
    def windows(self) -> "Parts":
        """Overlapping stretches, for a value that is in no field or sentence, such as one in a YAML comment."""
        text = " ".join(self.decoded.split())
        stretches = (text[start : start + 2 * _WINDOW_STEP] for start in range(0, len(text), _WINDOW_STEP))
        return Parts([Reading(stretch, is_decoded=True) for stretch in stretches])

    @lazy_property
    def _exact(self) -> str:
        return exact_form(self.decoded)

    @lazy_property
    def _word_bounds(self) -> frozenset[int]:
        return frozenset(accumulate(map(len, loose_words(self.decoded)), initial=0))


class Parts:
    """Some parts of a text, joined so that one search finds a value in all of them."""

    def __init__(self, parts: list[Reading]) -> None:
        self.all = parts
        self._joined = " ".join(part.loose for part in parts)
        self._starts = list(accumulate((len(part.loose) + 1 for part in parts), initial=0))

    def having(self, value: Value) -> Iterator[int]:
        """Yield the index of each part that has the value."""
        index = -1
        while (start := self._joined.find(value.loose, self._starts[index + 1])) >= 0:
            index = bisect_right(self._starts, start) - 1
            if self.all[index].has(value):
                yield index


class Layout(NamedTuple):
    """The parts of a text."""

    fields: Parts
    """The values in JSON, a Python repr or YAML that are too short to be free text."""
    sentences: Parts
    """The free text. An empty sentence ends each paragraph."""


_END_OF_PARAGRAPH = Reading("")


@cached(
    LRUCache(_CACHED_CHARACTERS, lambda reading: len(reading.text) + _ENTRY_CHARACTERS),
    key=lambda text: text,
    lock=threading.Lock(),
)
def read(text: str) -> Reading:
    """Return the shared reading of a text, so that a later turn does not work it out again."""
    return Reading(text)


def _strings(text: str, nesting: int) -> Iterator[tuple[str, bool]]:
    """Yield the values in a text that is data, or else the text itself, each with whether it is in a record."""
    values, rest = _record_values(text)
    if values is None and (heading := _HEADING.match(text)) and not asks(heading[1]):
        values, rest = _record_values(text[heading.end() :])
        rest = f"{heading[1]}\n{rest}"
    if values is None:
        yield text, False
        return
    if rest:
        yield rest, False
    for leaf in values:
        if nesting and leaf.startswith(("{", "[")):
            yield from _strings(leaf, nesting - 1)
        else:
            yield leaf, True


def _record_values(text: str) -> tuple[list[str] | None, str]:
    """Return the values in a text that is data, or else None. Also return any text that lies between them."""
    with suppress(RecursionError, ValueError):  # too deep, or a number too long to write
        data = _json_objects(text) or (parse(text) or [None])[0]
        if isinstance(data, list | tuple | dict) and not exceeded_limit(data):
            return [leaf for _, leaf in leaves(data)], ""
    # The repr of an object, or of data with a date in it, does not parse. It is one line, with its strings quoted.
    if _REPR_START.match(text) and "\n" not in text.strip() and not asks(rest := _STRING.sub("''", text)):
        return list(map("".join, _STRING.findall(text))), rest
    return None, ""


def _json_objects(text: str) -> list[Any]:
    """Parse JSON objects that follow one another, as in JSON Lines or joined content blocks. Return none otherwise."""
    objects, position = [], 0
    with suppress(ValueError):
        while start := _OBJECT_START.match(text, position):
            data, position = _JSON.raw_decode(text, start.end())
            objects.append(data)
    return [] if text[position:].strip() else objects


def _sentences(text: str) -> Iterator[Reading]:
    # Commands belong to the sentence that introduces them.
    text = _COMMAND_BLOCK.sub(lambda block: f": `{' '.join((block[1] or block[2]).split())}`", text)
    for paragraph in _PARAGRAPH_BREAK.split(_without_markup(text)):
        for sentence in _SENTENCE_BREAK.split(paragraph):
            for part in _SENTENCE_PART.findall(" ".join(sentence.split())):
                yield Reading(part.strip(), is_decoded=True)
        yield _END_OF_PARAGRAPH


def _without_markup(text: str) -> str:
    """Make a paragraph of each HTML block, and of any text inside a tag. A link stays in its sentence."""
    hidden: list[str] = []

    def replace(tag: re.Match[str]) -> str:
        attributes = tag["attributes"] or ""
        # What is not an attribute may be a sentence in angle brackets, whose first word was taken for the tag's name.
        texts = [*map("".join, _ATTRIBUTE.findall(attributes)), f"{tag['name']} {_ATTRIBUTE.sub('', attributes)}"]
        hidden.extend(each for each in texts if len(each.split()) > 1)
        links = "".join(f" {link} " for link in _LINK.findall(attributes))
        return links if (tag["name"] or "").lower() in _INLINE_TAGS else f"\n\n{links}"

    return "\n\n".join([_TAG.sub(replace, text), *hidden])
