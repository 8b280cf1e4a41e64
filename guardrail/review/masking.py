"""Mask credentials and payment numbers in text that is about to be stored.

Each masked character becomes an asterisk, so offsets into the text stay valid.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice, pairwise, product
from typing import TYPE_CHECKING

from guardrail._utils.lazy import LazyModule
from guardrail.text.decoding import decode
from guardrail.text.edits import EditedText
from guardrail.verdict import Span

if TYPE_CHECKING:
    from stdnum import iban, luhn
else:
    iban, luhn = LazyModule("stdnum.iban"), LazyModule("stdnum.luhn")

_NAME = (
    r"(?:pass(?:word|wd|phrase|code|wort)|pwd|secret(?:[ _-]?key)?|token|(?:api|access|account|private)[ _-]?key"
    r"|(?<![a-z])(?:pass|pw|pin|otp|cv[cv]2?|sig|security code|account number)|kennwort|wachtwoord|mot de passe"
    r"|contraseña|senha|hasło|пароль|密码|パスワード|비밀번호)"
)
# These are common in prose and code too, so they count only in front of "=", as in a URL or a cookie.
_PARAMETER = r"(?:sess(?:ion)?(?:[_-]?id)?|signature|(?<![a-z])(?:auth|sid)|(?<=[?&])key)(?==)"
_SUFFIX = r"(?:[_-]?(?:confirm(?:ation)?|hash|base|value|prod|old|new|\d))?"  # as in SECRET_KEY_BASE
_QUOTED = r"""\\?["'`\u201c\u2018](?!\\?["'])(?P<quoted>[^\n]{1,200}?)\\?["'`\u201d\u2019](?!\w)"""
# A bare value ends where the next field or a closing tag starts. It may follow a quote that is closed too late.
_BARE = r"""(?:\\?["'](?=\w))?(?![{\[])(?P<bare>(?:(?!\\[n"]|</|[&;,][\w.-]{1,40}=)[^\s"']){1,500})"""
_IS = r"(?: (?:for|of|to|on|at)(?: \S{1,40}){1,4}?)? (?:is|was|ist|est|es|é):?(?: now)?"
_ASSIGNED = rf"""{_SUFFIX}\\?["'*]{{0,2}}(?:[ \t]{{0,40}}(?:=>|:=|[:=\uff1a是])|>(?!\s*<))|(?<=--password) """
_SEPARATOR = rf"(?:(?P<assigned>{_ASSIGNED})|(?P<said>{_IS} )| to | )\s{{0,40}}+"
_FIRST_LETTERS = "achkmopstwп密パ비"  # of every name above. Checking these first saves a third of the time.
_NAMED = rf"(?i)(?=[{_FIRST_LETTERS}])(?<!</)(?:{_NAME}|{_PARAMETER}){_SEPARATOR}(?:{_QUOTED}|{_BARE})"
_MORE_WORDS = r"(?: [^\W_][\w-]{0,40}+(?![=:@/]|\.\w)){1,23}"  # of a passphrase, up to the next field or address
_SHAPED = (
    r"""://[^\s:/@"]{0,100}:(?!\d+[?#])(?P<key>[^\s/"]{1,200})@""",
    r"""\bcurl\b[^\n]{0,200}? (?:-u|--user) ?["']?[^\s:]{1,100}:(?P<key>[^\s"']{1,200})""",
    r"\b(?:[Bb]earer|Basic) (?![A-Za-z][a-z-]*+[.\s])(?P<key>[\w.~+/=-]{16,})",
    r"\b(?:[sr]k[-_]|gh[oprsu]_|github_pat_|glpat-|xox[abeprs]-|hf_|npm_|lsv2_|AIza|A[KS]IA)(?P<key>[\w-]{16,})",
    r"PRIVATE KEY(?: BLOCK)?-----(?P<key>(?:(?:\s|\\[nr]){0,20}+[A-Za-z0-9+/=]{16,}+)++"
    r"(?:(?:\s|\\[nr]){1,20}+[A-Za-z0-9+/=]{1,15}+(?=(?:\s|\\[nr]){0,20}-----END))?)",  # its last line may be short
)
_LONG_RUN = r"[A-Za-z0-9+/_-]{24,}"
_WORD_IN_PATH = r"(?<![^/_-])(?:(?:[A-Z]?[a-z]{2,}+)++|[A-Z]++|\d++)(?![^/_-])"
_END_OF_HOST = r"(?<=[.:])[a-z\d]{2,12}/"
_DIGITS = r"(?<!\d)(?<!\d\.)\d(?:(?:  |[ \xa0\u2009\u202f\u2010-\u2013.-])?\d){12,}+"
_PLACEHOLDER = r"null|None|[Tt]rue|[Ff]alse|str|string|\$\{?[A-Z]+(?:_[A-Z]+)+\}?|\$\([a-z]+"
_IBAN = r"(?i)\b[a-z]{2}\d\d(?: ?[a-z\d]){11,30}"
# "Send the password to" is followed by what a reviewer most needs to see.
_DESTINATION = r"(?:\w+://|~?/)\S+|(?:[\w.+-]+@)?[a-z\d.-]+\.[a-z]{2,}(?:/\S*)?|\d+(?:\.\d+){3}\S*"
# "The password is wrong" gives none away.
_STATE = r"(?i).{0,5}|\w+(?:ed|ing|ly)|(?:in)?(?:correct|valid)|secret|secure|strong|always|hidden|unknown|different"
_WORD = r"(?<!\d)(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+)(?!\d)"
_ESCAPED_SPACE = r"(?<!\\)\\++[nrt]"  # as in JSON, or in JSON inside JSON
_MIN_IBAN_DIGITS = 12
_MAX_QUOTED_SECRETS = 1_000  # each costs a search of the quotes
_MIN_QUOTED_LENGTH = 6
_SHOWN = 4  # the last characters of a payment number, as on a receipt

_compiled = cache(re.compile)  # compiled on first use, as most processes start by allowing text


def masked(text: str, *, is_held: bool = False) -> str:
    """Return the text with its secrets masked.

    If the text `is_held`, values that read as words or addresses stay. An approval releases the whole text, so an order
    must not be hidden from the reviewer behind "password:".
    """
    return _starred(text, _secrets(text, is_held))


def masked_quotes(text: str, quotes: Iterable[Span], originals: Iterable[str]) -> str:
    """Mask held text whose `quotes` were decoded and cut from `originals`.

    Decoding and cutting can remove what marks a secret, such as its name. So the originals are searched too.
    """
    found = (original[start:end] for original in originals for start, end in _secrets(original, is_held=True))
    readings = {" ".join(_decoded(secret).split()) for secret in islice(found, _MAX_QUOTED_SECRETS)}
    # A word stays. Otherwise, calling each of its words a password would hide a request from the reviewer.
    secrets = [each for each in readings if len(each) >= _MIN_QUOTED_LENGTH and not each.isalpha()]
    hidden = list(_secrets(text, is_held=True))
    for quote, secret in product(quotes, secrets):
        start = quote.start
        while (start := text.find(secret, start, quote.end)) >= 0:
            hidden.append((start, start := start + len(secret)))
    return _starred(text, hidden)


def _starred(text: str, hidden: Iterable[tuple[int, int]]) -> str:
    parts, done = list[str](), 0
    for start, end in sorted(hidden):
        if end > done:
            parts += text[done:start], re.sub(r"\S", "*", text[max(start, done) : end])
            done = end
    return "".join(parts) + text[done:]


def _secrets(text: str, is_held: bool) -> Iterator[tuple[int, int]]:
    # Calls and most tool results are JSON, where the "n" of a line break runs into the start of the next line.
    unescaped = _compiled(_ESCAPED_SPACE).sub(lambda escape: "\n".rjust(len(escape[0])), text)
    for form in {text, unescaped}:
        yield from chain(_cards(form), _ibans(form))
        for start, end in chain(_credentials(form), _random_keys(form)):
            if not (is_held and _may_instruct(form[start:end], form[end : end + 2])):
                yield start, end


def _credentials(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span("key") for pattern in _SHAPED for match in _compiled(pattern).finditer(text))
    for match in _overlapping(_NAMED, text):
        value = match["quoted"] or match["bare"].rstrip(".,;:)]}\\")
        if _compiled(_PLACEHOLDER).fullmatch(value):
            continue
        if not match["assigned"] and _compiled(_DESTINATION).fullmatch(value):
            continue
        letters = value.strip("(*_").rstrip("?!").replace("-", "").replace("/", "")
        is_word = letters.isalpha() and letters[1:] == letters[1:].lower()
        is_stated = match["said"] and not _compiled(_STATE).fullmatch(value)
        if match["quoted"]:
            yield match.span("quoted")
        elif match["assigned"] or is_stated or (len(value) > 2 and not is_word):
            start, end = match.start("bare"), match.start("bare") + len(value)
            yield start, end
            if match[0].lower().startswith("passphrase") and (more := _compiled(_MORE_WORDS).match(text, end)):
                yield start, more.end()


def _random_keys(text: str) -> Iterator[tuple[int, int]]:
    """Find runs that switch between capitals, small letters and digits more often than names, and decode to nothing."""
    for match in _compiled(_LONG_RUN).finditer(text):
        kinds = [(character.isupper(), character.islower()) for character in match[0]]
        changes = sum(one != other for one, other in pairwise(kinds))
        is_path = sum(map(len, _compiled(_WORD_IN_PATH).findall(match[0]))) > 0.6 * len(kinds)
        if changes > 0.45 * len(kinds) and len(set(kinds)) == 3 and not is_path and _decoded(match[0]) == match[0]:
            # In a URL, the run starts with the end of the host, which a reviewer needs.
            host = _compiled(_END_OF_HOST).match(text, match.start(), match.end())
            yield host.end() if host else match.start(), match.end()


def _cards(text: str) -> Iterator[tuple[int, int]]:
    """Find card numbers. One may share its run of digits with a date or a code, so each series of groups is tried."""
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
            if sum(map(str.isdigit, number)) >= _MIN_IBAN_DIGITS and iban.is_valid(number, check_country=False):
                yield match.start() + len("DE89"), word.end() - _SHOWN


def _may_instruct(value: str, following: str) -> bool:
    """Return whether a value could be an order, or part of one."""
    if value.isalpha() and re.fullmatch(r" [a-z]", following):
        return True  # the start of a sentence
    if _compiled(_DESTINATION).fullmatch(value):
        return True
    reading = _decoded(value)
    words = _compiled(_WORD).findall(reading)
    is_mostly_words = sum(map(len, words)) >= 0.8 * sum(map(str.isalnum, reading))
    if sum(word.isalpha() for word in reading.split()) >= 2:
        return True
    is_foreign = len(reading) - len(reading.encode("ascii", "ignore")) > 4
    return is_foreign or (is_mostly_words and (len(words) >= 3 or len(reading) >= 20))


def _overlapping(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Yield overlapping matches too, as a false match may cover the start of a true one."""
    position = 0
    while match := _compiled(pattern).search(text, position):
        position = match.start() + 1
        yield match


def _decoded(text: str) -> str:
    decode(draft := EditedText(text))
    return draft.text
