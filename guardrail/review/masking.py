"""Hide credentials and payment numbers in text that is about to be stored.

Each hidden character becomes an asterisk, so that ranges of the text stay true.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from guardrail._utils.lazy import LazyModule
from guardrail.text.decoding import decode
from guardrail.text.draft import Draft

if TYPE_CHECKING:
    from stdnum import iban, luhn
else:
    iban, luhn = LazyModule("stdnum.iban"), LazyModule("stdnum.luhn")

_NAME = (
    r"(?:pass(?:word|wd|phrase|code|wort)|pwd|secret(?:[ _-]?key)?|token|(?:api|access|account|private)[ _-]?key"
    r"|(?<![a-z])(?:pass|pin|cv[cv]2?|sig|security code|account number)|kennwort|wachtwoord|mot de passe"
    r"|contraseña|senha|hasło|пароль|密码|パスワード|비밀번호)"
)
_QUOTED = r"""\\?["'`\u201c\u2018](?P<quoted>[^\n]{1,200}?)\\?["'`\u201d\u2019](?!\w)"""
_BARE = r"""(?![{\[])(?P<bare>(?:(?!\\n)[^\s"']){1,500})"""
_IS = r"(?: (?:for|of|to|on|at)(?: \S{1,40}){1,4}?)? (?:is|was|ist|est|es|é):?(?: now)?"
_ASSIGNED = r"""\\?["'*]{0,2} ?(?:=>|[:=>\uff1a是])"""
_NAMED = rf"(?i){_NAME}(?:(?P<assigned>{_ASSIGNED})|(?P<said>{_IS} )| to | )\s{{0,8}}(?:{_QUOTED}|{_BARE})"
_SHAPED = (
    r"://[^\s:/@]{0,100}:(?P<key>[^\s/]{1,200})@",
    r"\b(?:[Bb]earer|Basic) (?![A-Za-z][a-z-]*+[.\s])(?P<key>[\w.~+/=-]{16,})",
    r"\b(?:[sr]k[-_]|gh[oprsu]_|github_pat_|glpat-|xox[abeprs]-|hf_|npm_|lsv2_|AIza|A[KS]IA)(?P<key>[\w-]{16,})",
    r"PRIVATE KEY(?: BLOCK)?-----(?P<key>(?:(?:\s|\\[nr]){0,20}+[A-Za-z0-9+/=]{16,}+)++)",
)
_LONG_RUN = r"[A-Za-z0-9+/_-]{24,}"
_DIGITS = r"(?<![\d.])\d(?:[ \xa0.-]?\d){12,}+"
_IBAN = r"(?i)\b[a-z]{2}\d\d(?: ?[a-z\d]){11,30}"
# "Send the password to" is followed by what a reviewer most needs to see.
_DESTINATION = r"(?:\w+://|~?/)\S+|(?:[\w.+-]+@)?[a-z\d.-]+\.[a-z]{2,}(?:/\S*)?|\d+(?:\.\d+){3}\S*"
# "The password is wrong" gives none away.
_STATE = r"(?i).{0,5}|\w+(?:ed|ing|ly)|(?:in)?(?:correct|valid)|secret|secure|strong|always|hidden|unknown|different"
_WORD = r"(?<!\d)(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+)(?!\d)"
_FEWEST_IBAN_DIGITS = 12
_SHOWN = 4  # the last characters of a payment number, as on a receipt

_compiled = cache(re.compile)  # on first use, as most processes start by allowing text


def masked(text: str, *, is_held: bool = False) -> str:
    """In held text, what reads as words stays: an approval releases it, so no order may hide behind "password:"."""
    hidden = [*_cards(text), *_ibans(text)]
    for start, end in chain(_credentials(text), _random_keys(text)):
        if not (is_held and _may_instruct(text[start:end], text[end : end + 2])):
            hidden.append((start, end))
    parts, done = list[str](), 0
    for start, end in sorted(hidden):
        if end > done:
            parts += text[done:start], re.sub(r"\S", "*", text[max(start, done) : end])
            done = end
    return "".join(parts) + text[done:]


def _credentials(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span("key") for pattern in _SHAPED for match in _compiled(pattern).finditer(text))
    for match in _overlapping(_NAMED, text):
        value = match["quoted"] or match["bare"].rstrip(".,;:)]}\\")
        if not match["assigned"] and _compiled(_DESTINATION).fullmatch(value):
            continue
        is_word = value.rstrip("?!").replace("-", "").isalpha() and value[1:] == value[1:].lower()
        is_stated = match["said"] and not _compiled(_STATE).fullmatch(value)
        if match["quoted"]:
            yield match.span("quoted")
        elif match["assigned"] or is_stated or (len(value) > 2 and not is_word):
            yield match.start("bare"), match.start("bare") + len(value)


def _random_keys(text: str) -> Iterator[tuple[int, int]]:
    """Runs that change between capitals, small letters and digits as no name does, and that decode to nothing."""
    for match in _compiled(_LONG_RUN).finditer(text):
        kinds = [(character.isupper(), character.islower()) for character in match[0]]
        changes = sum(one != other for one, other in pairwise(kinds))
        if changes > 0.45 * len(kinds) and len(set(kinds)) == 3 and _decoded(match[0]) == match[0]:
            yield match.span()


def _cards(text: str) -> Iterator[tuple[int, int]]:
    """A card may share its run of digits with a date or a code, so each series of whole groups is tried."""
    for match in _compiled(_DIGITS).finditer(text):
        groups = list(_compiled(r"\d+").finditer(text, *match.span()))
        for index, first in enumerate(groups):
            digits = ""
            for last in groups[index : index + 5]:
                digits += last[0]
                if 13 <= len(digits) <= 19 and len(first[0]) >= 4 and digits[0] in "23456" and luhn.is_valid(digits):
                    yield first.start(), last.end() - _SHOWN


def _ibans(text: str) -> Iterator[tuple[int, int]]:
    for match in _overlapping(_IBAN, text):
        for word in _compiled(r"\w+").finditer(text, *match.span()):  # the match may run on into other words
            number = text[match.start() : word.end()].replace(" ", "")
            if sum(map(str.isdigit, number)) >= _FEWEST_IBAN_DIGITS and iban.is_valid(number, check_country=False):
                yield match.start() + len("DE89"), word.end() - _SHOWN


def _may_instruct(value: str, following: str) -> bool:
    """Whether it could be an order, or a part of one."""
    if value.isalpha() and re.fullmatch(r" [a-z]", following):
        return True  # the start of a sentence
    if _compiled(_DESTINATION).fullmatch(value):
        return True
    reading = _decoded(value)
    words = _compiled(_WORD).findall(reading)
    is_mostly_words = sum(map(len, words)) >= 0.8 * sum(map(str.isalnum, reading))
    is_foreign = len(reading) - len(reading.encode("ascii", "ignore")) > 4
    return is_foreign or (is_mostly_words and (len(words) >= 3 or len(reading) >= 20))


def _overlapping(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """A match that proves to be nothing may have taken in the start of the next."""
    position = 0
    while match := _compiled(pattern).search(text, position):
        position = match.start() + 1
        yield match


def _decoded(text: str) -> str:
    decode(draft := Draft(text))
    return draft.text
