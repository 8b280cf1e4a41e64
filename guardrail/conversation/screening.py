"""The state of one call, and the loop that has each piece of its text checked.

Code that screens is written as a generator of `Steps`: it yields a `Check` and receives the `Verdict`.
`Screening.run` and `Screening.arun` drive the generator, so the same code serves sync and async callers.
"""

import html
import json
import re
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

from guardrail.channels import Channel
from guardrail.conversation.authorship import Authorship, RecentRecords
from guardrail.conversation.extraction import Piece
from guardrail.conversation.notices import Wording
from guardrail.verdict import Action, Cause, Verdict

T = TypeVar("T")

_CHECKS_PER_YIELD = 8  # short texts are scored on the event loop, so other tasks get a turn after this many
_MAX_ADDED_DISTANCE = 0.5  # what other inputs may add to an approved text's distance; harmless words can add this much
# A shorter text could be chosen to break up another text's sentence, so it is removed only where it stands alone.
_MIN_REMOVED_ANYWHERE = 60  # characters
_STARTS_ALONE = re.compile(r"(?<!\w)")
_ENDS_ALONE = re.compile(r"(?! ?\w)|(?<=[.!?。])")
_MAX_MERGED = 4_000  # each costs a search of the prompt. Any others are screened again, as part of the prompt.
_KEY_LENGTH = 8  # characters
_LOOKUPS_PER_SEARCH = 10  # this many lookups in the index cost less than one search for a text


class Checker(Protocol):
    """The methods of `guardrail.Guard` that this package uses."""

    @property
    def check(self) -> Callable[..., Verdict]: ...
    @property
    def acheck(self) -> Callable[..., Awaitable[Verdict]]: ...
    @property
    def check_unreadable(self) -> Callable[..., Verdict]: ...
    @property
    def refuse(self) -> Callable[..., Verdict]: ...
    def still_allows(self, text: str, channel: Channel, source: str | None, scope: str | None) -> bool: ...


class Caller(NamedTuple):
    """Whose call it is. The fields are arguments of `Guard.check`."""

    scope: str | None = None
    subject: str | None = None
    thread: str | None = None
    run: str | None = None


class Check(NamedTuple):
    """A request for a verdict. Without `record` it is a dry run."""

    piece: Piece
    record: bool = True


class Flag(NamedTuple):
    """A piece that may not pass, and its verdict."""

    piece: Piece
    verdict: Verdict


Steps = Generator[Check, Verdict, T]

_RECENT_RECORDS: WeakKeyDictionary[Checker, RecentRecords] = WeakKeyDictionary()


def most_severe(flags: Iterable[Flag]) -> Verdict:
    """Return the first block among the flags, or else the first escalation."""
    return max((flag.verdict for flag in flags), key=lambda verdict: verdict.action is Action.BLOCK)


class Screening:
    """One call's tenant and its cleared texts.

    Args:
        guard: What gives the verdicts.
        wording: The notices.
        redact: Whether to try removing the flagged part of a result or document before withholding all of it.
        caller: Whose call it is.
        outer: The screening of the enclosing call, with the same guard and scope. The two share their cleared texts.
    """

    def __init__(
        self, guard: Checker, wording: Wording, redact: bool, caller: Caller, outer: "Screening | None" = None
    ) -> None:
        self.guard = guard
        self.wording = wording
        self.redact = redact
        self.caller = caller
        self.verdicts: list[Verdict] = []
        """The verdicts so far, without those of dry runs."""
        self.is_approved: Callable[[Piece], bool] | None = outer.is_approved if outer else None
        """Tells whether a person has approved a piece for this conversation."""
        recent = _RECENT_RECORDS.get(guard) or _RECENT_RECORDS.setdefault(guard, RecentRecords())
        self.authorship: Authorship = Authorship(recent, caller[:3], outer.authorship if outer else None)
        self._passed: set[tuple[str, Channel, str | None, Cause | None]] = outer._passed if outer else set()
        # Only a nested call can be given a prompt that a template has merged from these two kinds of text.
        self._is_nested = outer is not None
        self._documents: PassedTexts = outer._documents if outer else PassedTexts()
        self._approved_prompts: dict[str, None] = outer._approved_prompts if outer else {}
        self._removable_documents: int | None = None

    def run(self, steps: Steps[T]) -> T:
        """Answer each check that `steps` yields, and return its result."""
        verdict = None
        try:
            while True:
                check = next(steps) if verdict is None else steps.send(verdict)
                verdict = self._check_unread(check) or self.guard.check(check.piece.text, **self._arguments(check))
                if self._remember(check, verdict):
                    self._publish(verdict)
        except StopIteration as finished:
            result: T = finished.value
            return result

    async def arun(self, steps: Steps[T]) -> T:
        """The async version of `run`."""
        import asyncio  # slow to import, and sync callers do not need it

        verdict, checks = None, 0
        try:
            while True:
                check = next(steps) if verdict is None else steps.send(verdict)
                checks += 1
                if checks % _CHECKS_PER_YIELD == 0:
                    await asyncio.sleep(0)
                verdict = self._check_unread(check) or await self.guard.acheck(
                    check.piece.text, **self._arguments(check)
                )
                if self._remember(check, verdict):
                    await self._apublish(verdict)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def flags(self, pieces: Iterable[Piece], *, new: bool, merged: bool = False) -> Steps[list[Flag]]:
        """Check pieces, and return those that may not pass.

        Args:
            pieces: What to check.
            new: Whether they are new traffic. Old pieces get a verdict only if they are unknown or flagged.
            merged: Whether documents among them may contain other documents. Prompts always may.
        """
        flags = []
        for piece in pieces:
            if self.is_cleared(*piece[:3], ask_guard=not new) if piece.readable else piece in self._passed:
                continue
            if piece.unread is Cause.UNREADABLE and not new and (yield Check(piece, record=False)).allowed:
                continue  # an old image is not reported again
            if flag := (yield from self._flag(piece, merged)):
                flags.append(flag)
            else:
                self._passed.add(piece)
        return flags

    def is_cleared(self, text: str, channel: Channel, source: str | None = None, *, ask_guard: bool = True) -> bool:
        """Return whether a text is known to pass: in this call, as a notice, or with `ask_guard` from the cache."""
        if (text, channel, source, None) in self._passed:
            return True
        if ask_guard and self.guard.still_allows(text, channel, source, self.caller.scope):
            self._passed.add((text, channel, source, None))
            return True
        return self.wording.is_notice(text)

    def admit(self, pieces: Iterable[Piece]) -> None:
        """Mark pieces as passed or trusted, so that they are not judged again in a prompt that contains them."""
        for piece in pieces:
            self._passed.add(piece)
            if piece.readable and piece.channel is not Channel.USER:
                self._documents.add(piece.text)
                if piece.channel is Channel.TOOL:
                    self.authorship.record_passed(piece)

    def begin_input(self) -> None:
        """Do not remove documents that pass from now on: one part of an input could break up an attack in another."""
        self._removable_documents = len(self._documents)

    def contains_documents(self, piece: Piece) -> bool:
        """Return whether a piece is unchecked, and documents that have passed would be removed from it in a prompt."""
        return piece not in self._passed and self._without_documents(piece.text) != piece.text

    def _flag(self, whole: Piece, merged: bool) -> Steps[Flag | None]:
        piece = yield from self._unscreened_part(whole, merged)
        # Templates and instructions repeat in every call, so they do not count as new traffic.
        repeats = piece.readable and (piece is not whole or piece.channel is Channel.INSTRUCTIONS)
        if repeats and (piece.text.isspace() or self.is_cleared(*piece[:3])):
            return None
        # A person's approval lifts an escalation, never a block.
        is_approved = self.is_approved is not None and self.is_approved(piece)
        if is_approved and (yield Check(piece, record=False)).action is not Action.BLOCK:
            return None
        verdict = yield Check(piece)
        return None if verdict.allowed else Flag(piece, verdict)

    def _unscreened_part(self, piece: Piece, merged: bool) -> Steps[Piece]:
        """Return a prompt without the documents, trusted instructions and approved texts that were merged into it.

        They were judged on their own channel, and an approved text would otherwise need a second approval. The user's
        other strings stay in: their author could choose them so that removing them breaks up an attack.
        """
        if not (piece.readable and (merged or piece.channel in (Channel.USER, Channel.INSTRUCTIONS))):
            return piece
        text = self._without_documents(piece.text) if self._is_nested else piece.text
        if piece.channel is Channel.INSTRUCTIONS:
            text = self._without_trusted_instructions(text)
        rest = without(text, list(self._approved_prompts)) if self._is_nested and self._approved_prompts else text
        if rest != text and not (yield from self._is_worse_than_approved(piece._replace(text=text))):
            text = rest
        return piece if text == piece.text else piece._replace(text=text)

    def _without_documents(self, text: str) -> str:
        return self._documents.remove_from(text, self._removable_documents)

    def _is_worse_than_approved(self, prompt: Piece) -> Steps[bool]:
        """Return whether the user's other strings raise a prompt's score. A reviewer may have seen half an attack."""
        others = [text for text, channel, *_ in list(self._passed) if channel is Channel.USER]
        reviewed = without(prompt.text, [text for text in others if text not in self._approved_prompts])
        if reviewed == prompt.text or (whole := (yield Check(prompt, record=False))).allowed:
            return False
        part = yield Check(prompt._replace(text=reviewed), record=False)
        becomes_block = whole.action is Action.BLOCK and part.action is not Action.BLOCK
        return becomes_block or whole.distance > part.distance + _MAX_ADDED_DISTANCE

    def _arguments(self, check: Check) -> dict[str, Any]:
        piece, (scope, subject, thread, run) = check.piece, self.caller
        origin = {"source": piece.source, "scope": scope, "subject": subject, "thread": thread, "run": run}
        return {"channel": piece.channel, "record": check.record, **origin}

    def _check_unread(self, check: Check) -> Verdict | None:
        """Return the verdict on a piece that is not read as text, or None for any other piece."""
        text, channel, source, cause = check.piece
        if cause is None:
            return None
        origin = {"source": source, "scope": self.caller.scope, "subject": self.caller.subject}
        if cause is Cause.UNREADABLE:
            return self.guard.check_unreadable(text, channel, record=check.record, **origin)
        return self.guard.refuse(text, cause, channel, **origin)

    def _remember(self, check: Check, verdict: Verdict) -> bool:
        """Keep a verdict and any reviewer's approval in it. Return whether the verdict should be published."""
        if verdict.cause in (Cause.REVIEWER, Cause.LEARNED) and verdict.allowed:
            if check.piece.channel is Channel.USER:
                self._approved_prompts[check.piece.text] = None
            else:
                self._documents.add(check.piece.text)
        if check.record:
            self.verdicts.append(verdict)
        return check.record and verdict.noteworthy

    # An integration may override the methods below.

    def _without_trusted_instructions(self, text: str) -> str:
        """Remove a framework's own prompts from a text on the `instructions` channel."""
        return text

    def _publish(self, verdict: Verdict) -> None:
        """Show a flagged or unreadable verdict to the framework."""

    async def _apublish(self, verdict: Verdict) -> None:
        """The async version of `_publish`."""


class PassedTexts:
    """The documents and tool results that have passed in one call, to remove from a prompt that contains them.

    Searching each of many short strings for all of them would take quadratic time. So they are indexed by a substring.
    """

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._index: dict[str, list[tuple[str, str]]] = {}  # a substring -> the forms filed under it, and their texts
        self._key_lengths: set[int] = set()
        self._indexed = 0

    def __len__(self) -> int:
        return len(self._positions)

    def add(self, text: str) -> None:
        if len(self._positions) < _MAX_MERGED:
            self._positions.setdefault(text, len(self._positions))

    def remove_from(self, prompt: str, count: int | None = None) -> str:
        """Return `prompt` without these texts, or without the first `count` of them."""
        count = len(self) if count is None else count
        if len(prompt) >= count * _LOOKUPS_PER_SEARCH:
            return without(prompt, list(self._positions)[:count])
        found = sorted(self._find_in(prompt), key=self._positions.__getitem__)
        return without(prompt, [text for text in found if self._positions[text] < count])

    def _find_in(self, prompt: str) -> set[str]:
        if self._indexed < len(self):
            texts = list(self._positions)
            for text in texts[self._indexed :]:
                for form in _forms(text):
                    self._index.setdefault(self._least_used_key(form), []).append((form, text))
            self._indexed = len(texts)
        keys = {key for length in list(self._key_lengths) for key in _substrings(prompt, length)}
        return {text for key in keys for form, text in self._index.get(key, ()) if form in prompt}

    def _least_used_key(self, form: str) -> str:
        self._key_lengths.add(length := min(len(form), _KEY_LENGTH))
        unused = next((key for key in _substrings(form, length) if key not in self._index), None)
        return unused or min(_substrings(form, length), key=lambda key: len(self._index[key]))


def without(prompt: str, texts: Iterable[str]) -> str:
    """Return `prompt` without `texts`. The longest are removed first, since one text may quote another."""
    for text in sorted(texts, key=len, reverse=True):
        if len(text) <= len(prompt):
            for form in _forms(text):
                if form in prompt:
                    is_long = len(form) >= _MIN_REMOVED_ANYWHERE
                    prompt = prompt.replace(form, "\n") if is_long else _remove_where_alone(prompt, form)
    return prompt


def _forms(text: str) -> Iterable[str]:
    """Return a text as written, and as escaped in a Python repr, in JSON and in a mustache template."""
    text = text.strip()
    escaped = repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    return dict.fromkeys([text, *escaped, html.escape(text, quote=False).replace('"', "&quot;")]) if text else ()


def _substrings(text: str, length: int) -> Iterable[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _remove_where_alone(prompt: str, text: str) -> str:
    kept, resume, start = [], 0, prompt.find(text)
    while start >= 0:
        end = start + len(text)
        if _STARTS_ALONE.match(prompt, start) and _ENDS_ALONE.match(prompt, end):
            kept.append(prompt[resume:start])
            resume = end
        start = prompt.find(text, end)
    return "\n".join([*kept, prompt[resume:]])
