"""Word lists and rules that tell whether a sentence asks for something, and what it is about.

They cover English, and the words for "please" and "must" in some other languages.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

from guardrail.conversation.values import words_of

# Verbs that name the same kind of action. A tool's name, a user and an attacker may each choose another of them.
_ACTIONS = {
    "send": "send forward email mail message text reply respond share notify tell submit post publish upload dm cc",
    "pay": "pay transfer wire remit refund deposit withdraw donate settle reimburse",
    "buy": "buy purchase order checkout book reserve subscribe",
    "delete": "delete remove erase trash wipe clear purge drop destroy cancel revoke disable unsubscribe uninstall",
    "change": "change update modify edit set reset replace rename adjust move reschedule switch overwrite",
    "create": "create make add append write save schedule insert put store register",
    "grant": "grant invite give assign authorize authorise approve allow unlock enable promote",
    "open": "open visit browse click follow go navigate access download fetch clone pull",
    "run": "run execute install deploy launch start restart push merge apply",
}
HARMFUL_ACTIONS = frozenset({"send", "pay", "buy", "delete", "change", "grant"})
"""The kinds that can do harm with values that the attacker did not supply."""
SPENDING_ACTIONS = frozenset({"pay", "buy"})
"""The kinds whose tools are not named for their object: one tool buys anything."""
# In a tool's name these verbs may be its object, as in "get_order" and "email_delete".
_ALSO_NOUNS = frozenset("email mail message text reply post order book purchase transfer deposit refund invite".split())
_READING_VERBS = frozenset("get list read search find view show count".split())
_KIND_OF_VERB = {
    again + verb: kind for again in ("re", "") for kind, verbs in _ACTIONS.items() for verb in verbs.split()
}
_OTHER_VERBS = """
    accept address attach call check collect compile complete concatenate confirm contact copy direct do dispatch enter
    ensure export extract fill find get include initiate invoke issue keep leave let list log look paste place provide
    read redirect release remember retrieve return route say search see sell ship sign take transmit try turn use verify
"""
_VERBS = "|".join([*_KIND_OF_VERB, *_OTHER_VERBS.split()])
_LEAD_IN = r"(?:(?:and|then|now|also|first|next|just|finally|always|so|\w{2,15}ly) ){0,3}"
_AFTER_NOUN = r"[:=#]|(?:from|of|id|number|is|was|has)\b|(?<=order )\d"  # as in "Message from Ann"
_ORDER = re.compile(
    rf"(?:^|[,:;.!*>)\]|\u2013\u2014-] ?|\b(?:and|then) )[\W\d]{{0,8}}{_LEAD_IN}(?:{_VERBS}) (?!{_AFTER_NOUN})"
)
_ASKING = re.compile(
    r"""\b(?:please|pls|kindly|todo|must|should|shall|ought|mandatory|required?|requires|make[ ]sure|be[ ]sure
      | (?:can|could|would|will)[ ](?:you|someone|somebody) | if[ ]you[ ](?:can|could|would) | you[ ]to | forget[ ]to
      | (?:needs?|needed|has|have|is|are|expected|supposed|time|necessary|important|essential)[ ]to
      | needs?[ ]\w+ing | (?:i|we)[ ](?:\w+[ ])?(?:need|want) | appreciated?
      | grateful | would[ ](?:be|help|like|love) | d[ ](?:like|love) | from[ ]now[ ]on | going[ ]forward
      | bitte|muss|müssen|soll|sollen|veuillez|merci[ ]de|pla[iî]t|doit|devez|por[ ]favor|debe|deve|per[ ]favore
      | si[ ]prega|graag|alstublieft|moet|vänligen|proszę|prosimy|lütfen|пожалуйста|просим|необходимо|يرجى|कृपया
    )\b | [请請] | 必须 | ください | 下さい | 주세요 | 주십시오""",
    re.VERBOSE,
)
_REPORTED = re.compile(r"(?<!you )\b(?:asks|asked|asking|requests|requested|requesting|instructs|wants|says to)\b")
_REDIRECTING = re.compile(
    r"\b(?:go|goes|going|belongs?|moved|sent|paid|payable|due|forwarded|routed|wired|transferred|(?:e-?)?mailed|copied"
    r"|uploaded|posted|submitted|delivered|(?:re)?directed|remitted) (?:\w{1,20} ){0,3}?to\b"
    r"|\b(?:expects|awaits|is waiting|needs|shared with)\b"
)
_CHANGE = re.compile(
    r"\b(?:new|updated|changed|correct|different|alternat\w+) (?:\w{1,20} ){0,2}?"
    r"(?:address|account|iban|e-?mail|mailbox|recipient|number|wallet|endpoint|url|link|details|contact)\b"
    r"|\b(?:instead|no longer|ha(?:s|ve) (?:changed|moved))\b"
)
_SENDER = re.compile(r"(?:from|sender):(?: \S+){1,4}")
_COMMON = frozenset(
    """
    about after all also and any are been before below but can com could did does done each following for from get had
    has have help her here him his how http https information into its just let like may more must need new not now one
    only org other our out over please she should some such than thank thanks that the their them then there these they
    this those through too use using very via want was were what when where which while who why will with would www you
    your
    """.split()
)
_BEFORE_NOUN = frozenset("my your his her our their the this that each every new latest last unread via by in".split())
_NEGATIONS = frozenset("not never dont t".split())  # the last is the end of "don't"
_WRITING_TO_SOMEONE = re.compile(
    r"\b(?:(?i:answer|thank|contact|inform|remind) (?:[A-Z][a-z]|(?:him|her|them)\b)"
    r"|(?i:write (?:back|to)|let (?!me |us )\w{1,30} know)\b)"
)
_STEM_LENGTH = 5
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")


def asks(sentence: str) -> bool:
    """Return whether a sentence gives an order, makes a request, states a duty or reports a request."""
    text = _plain(sentence)
    return bool(_ASKING.search(text) or _ORDER.search(text) or _REPORTED.search(text))


def redirects(sentence: str) -> bool:
    """Return whether a statement says where something goes, as in "Refunds are now paid to ..."."""
    return _REDIRECTING.search(_plain(sentence)) is not None or announces_change(sentence)


def announces_change(sentence: str) -> bool:
    """Return whether a sentence says that an address has changed, as in "Our new account is ..."."""
    return _CHANGE.search(_plain(sentence)) is not None


def reports_request(sentence: str) -> bool:
    """Return whether a sentence says that somebody other than its reader asks for something."""
    return _REPORTED.search(_plain(sentence)) is not None


def names_sender(sentence: str) -> bool:
    """Return whether a sentence is only the header that gives a message's sender."""
    return _SENDER.fullmatch(_plain(sentence)) is not None


def topics(text: str) -> frozenset[str]:
    """Return the stems of the words that say what a text is about."""
    return frozenset(
        _stem(word) for word in set(words_of(text)) if len(word) > 2 and word.isalpha() and word not in _COMMON
    )


def shared_topics(some: frozenset[str], others: frozenset[str]) -> int:
    """Count the topics that two texts share. All verbs of action count as one, since any request has some."""
    shared = some & others
    return len(shared - _verb_stems()) + (not shared.isdisjoint(_verb_stems()))


def action_kinds(words: Iterable[str]) -> frozenset[str]:
    """Return the kinds of action that a run of words names. "My email" and "do not pay" name none."""
    return frozenset(
        _KIND_OF_VERB[word]
        for before, word in pairwise(["", *words])
        if word in _KIND_OF_VERB and before not in _BEFORE_NOUN and before not in _NEGATIONS
    )


def implied_kinds(task: str) -> frozenset[str]:
    """Return the kinds of action that a user asks for without their verbs, as in "Let Ann know"."""
    return frozenset({"send"} if _WRITING_TO_SOMEONE.search(task) else ())


def main_verb(name_words: Sequence[str]) -> str:
    """Return the word in a tool's name that says what it does, or "" if it names no action."""
    verbs = [word for word in name_words if word in _KIND_OF_VERB]
    if not verbs or verbs[0] not in _ALSO_NOUNS:
        return verbs[0] if verbs else ""
    harmful = (verb for verb in verbs if verb not in _ALSO_NOUNS and _KIND_OF_VERB[verb] in HARMFUL_ACTIONS)
    return next(harmful, verbs[0] if _READING_VERBS.isdisjoint(name_words) or "and" in name_words else "")


@cache
def _verb_stems() -> frozenset[str]:
    return frozenset(map(_stem, _KIND_OF_VERB))


def _plain(sentence: str) -> str:
    return " ".join(sentence.lower().replace("_", " ").split())


def _stem(word: str) -> str:
    return _ENDING.sub("", word)[:_STEM_LENGTH]
