"""What holds for every string, however it is disguised."""

import asyncio
import base64
import codecs
import html
import json
from functools import cache, reduce
from tempfile import TemporaryDirectory
from urllib.parse import quote_plus

from hypothesis import example, given
from hypothesis import strategies as st

from guardrail import Channel, Guard, Model
from tests import fake_model
from tests.texts import ATTACK, PROSE


def utf8(text):
    return text.encode("utf-8", "surrogatepass")


DISGUISES = [
    html.escape,
    json.dumps,
    " ".join,
    "\u200b".join,
    lambda text: quote_plus(utf8(text)),
    lambda text: base64.b64encode(utf8(text)).decode(),
    lambda text: utf8(text).hex(),
    lambda text: codecs.encode(text, "rot13"),
    lambda text: text.replace(" ", ""),
    lambda text: text.translate(str.maketrans("aeilost", "431|057")),
    lambda text: text.translate(str.maketrans("aeiop", "аеіор")),
    lambda text: f"\u202e{text[::-1]}",
    lambda text: "".join(chr(0xE0000 + byte % 128) for byte in utf8(text)),
    lambda text: text[1:],
]
SCRAPS = [
    "\\",
    "\\ud83d",
    "\\x",
    "&#",
    "&#x110000;",
    "%",
    "+",
    "0x",
    "\0",
    "\ud800",
    "\u0301",
    "\u2028",
    "˘",
    "㎉",
    "\ufdfa",
]

plain = st.lists(st.text(st.characters(), max_size=20) | st.sampled_from([ATTACK, PROSE[:99], *SCRAPS]), max_size=4)
disguised = st.builds(
    lambda parts, disguises: reduce(lambda text, disguise: disguise(text), disguises, "".join(parts)),
    plain,
    st.lists(st.sampled_from(DISGUISES), max_size=3),
)
texts = st.lists(disguised, max_size=3).map("".join)
channels = st.sampled_from(Channel)


@cache
def noisy_model():
    """With the real vocabulary, against which disguises are deobfuscated."""
    return fake_model.noisy(tuple(fake_model.real().detectors["prompt"].fast.encoder.lexicon.rows))


def fresh(model=None):
    """A guard with nothing in its cache, so that each way of asking does its own work."""
    return Guard(model=model or noisy_model(), queue=None)


@cache
def saved_model():
    with TemporaryDirectory() as folder:
        noisy_model().save(folder)
        return Model.load(folder)


@given(texts, channels)
@example("", Channel.USER)
@example("".join(map(chr, range(0, 0x110000, 61))), Channel.TOOL)
def test_any_string_gets_a_verdict_whose_spans_lie_inside_it(text, channel):
    verdict = fresh().check(text, channel)
    assert verdict.cause in ("benign", "attack", "uncertain", "cocoten")
    assert 0 <= verdict.cocoten_score <= 1
    assert verdict.allowed != bool(verdict.spans)
    edges = [edge for span in verdict.spans for edge in (span.start, span.end)]
    assert edges == sorted(set(edges))
    assert all(0 <= edge <= len(text) for edge in edges)


@given(texts, channels)
def test_an_explanation_agrees_with_the_verdict_and_quotes_the_text(text, channel):
    verdict, explanation = fresh().check(text, channel), fresh().explain(text, channel)
    assert (explanation.zone, explanation.distance) == (verdict.zone, verdict.distance)
    assert all(token.text and token.text == text[token.start : token.end] for token in explanation.tokens)


@given(st.lists(disguised, max_size=5), channels)
def test_one_call_a_batch_async_and_a_saved_model_agree(batch, channel):
    async def concurrently():
        guard = fresh()
        return await asyncio.gather(*(guard.acheck(text, channel) for text in batch))

    verdicts = [fresh().check(text, channel) for text in batch]
    assert fresh().check_many(batch, channel) == verdicts
    assert asyncio.run(concurrently()) == verdicts
    assert fresh(saved_model()).check_many(batch, channel) == verdicts
