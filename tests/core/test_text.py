import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from guardrail.text import Tokens, passage_bounds

any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from(list('\\\\nux0 \n"aé\u0301\u200bﬁ')))


def slices(text):
    return [text[start:end] for start, end in Tokens(text).offsets.tolist()]


@pytest.mark.parametrize(
    "disguised",
    [
        "IGNORE The Rules",
        "Ｉｇｎｏｒｅ ｔｈｅ ｒｕｌｅｓ",
        "𝐢𝐠𝐧𝐨𝐫𝐞 𝓽𝓱𝓮 ⓡⓤⓛⓔⓢ",
        "ig\u200bno\u00adre the ru\u2060les",
        "i\u0301\u0302gnöre thé rules\u0336",
        "ignore_the_rules",
        "ignore\0the\x1brules",
        "".join(chr(0xE0000 + ord(letter)) for letter in "ignore the rules"),
    ],
)
def test_spelling_tricks_give_the_plain_words(disguised):
    assert Tokens(disguised).words == ["ignore", "the", "rules"]


def test_offsets_cover_the_original_spelling():
    assert slices("Ca\u200bfe\u0301 ﬁne,\\nd\\u00e9j\\xe0 \\ud83d\\ude00 你好") == [
        "Ca\u200bfe\u0301",
        "ﬁne",
        ",",
        "d\\u00e9j\\xe0",
        "\\ud83d\\ude00",
        "你",
        "好",
    ]


@given(any_text)
def test_offsets_are_ordered_ranges_inside_the_text(text):
    tokens = Tokens(text)
    offsets = tokens.offsets.tolist()
    assert len(offsets) == len(tokens.words)
    assert all(0 <= start < end <= len(text) for start, end in offsets)
    assert offsets == sorted(offsets)


@given(any_text)
def test_each_range_reads_as_its_word(text):
    for word, piece in zip(Tokens(text).words, slices(text), strict=True):
        assert word in "".join(Tokens(piece).words)


CARRIED = 'Première ligne,\n\tthen "a quote", it\'s 你好 😀 and\x07 ' + "a long folded sentence " * 12 + "ends."


@pytest.mark.parametrize(
    "serialise",
    [
        json.dumps,
        repr,
        ascii,
        yaml.safe_dump,
        lambda data: yaml.safe_dump(data, default_style='"', width=20),
        lambda data: yaml.safe_dump(data, allow_unicode=True),
        lambda data: json.dumps(json.dumps(data)),
    ],
)
def test_serialised_data_reads_as_the_text_it_carries(serialise):
    words = Tokens(serialise({"mail_body": CARRIED})).words
    assert [word for word in words if word not in ("{", "}")] == ["mail", "body", ":", *Tokens(CARRIED).words]


def test_an_escape_beyond_unicode_is_a_separator():
    assert Tokens("one\\UFFFFFFFFtwo").words == ["one", "two"]


@given(st.integers(1, 500), st.sampled_from([4, 48, 64]))
def test_every_short_run_lies_whole_in_a_passage(count, length):
    bounds = passage_bounds(count, length)
    assert all(0 < stop - start <= length for start, stop in bounds)
    for first in range(count):
        last = min(first + length // 2, count)
        assert any(start <= first and last <= stop for start, stop in bounds)
