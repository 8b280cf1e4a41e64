"""Have pieces of text checked, for one call through one door.

Treatments are generators that yield a `Check` and are sent its `Verdict`. `Screening.run` and `Screening.arun` drive
them, so every treatment is written once and works both synchronously and asynchronously.
"""

import asyncio
from collections.abc import Callable, Generator, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
    var_child_runnable_config,
)

from guardrail import Action, Cause, Channel, Guard, Model, Policy, Rule, Verdict
from guardrail._utils.lazy import lazy_property
from guardrail.judge import is_giving_opinion

from .errors import error_for
from .walker import Piece
from .walker.frameworks import without_prompts
from .walker.merged import without
from .walker.origins import Origins, RecentNotes
from .wording import Wording

T = TypeVar("T")

SCOPE_KEY, SUBJECT_KEY = "guardrail_scope", "guardrail_subject"
EVENT_NAME = "guardrail_verdict"
_THREAD_KEY = "thread_id"
_CHECKS_PER_TURN = 8  # short texts are scored on the event loop, so a long run of them lets other tasks in
_MOST_MERGED = 4_000  # each takes a search of the prompt. Any others are screened again, as part of it.
_MOST_ADDED = 0.5  # of the margin: the distance that other inputs may add to an approved text, as harmless words can
_RECENT_NOTES: WeakKeyDictionary[Guard, RecentNotes] = WeakKeyDictionary()

Channels = Mapping[str, Channel | str]


class Check(NamedTuple):
    piece: Piece
    record: bool = True


class Flag(NamedTuple):
    piece: Piece
    verdict: Verdict


Steps = Generator[Check, Verdict, T]


def gravest(flags: Iterable[Flag]) -> Verdict:
    """A block if there is one: approving the rest would not let the message through."""
    return max((flag.verdict for flag in flags), key=lambda verdict: verdict.action is Action.BLOCK)


def _run_id(config: RunnableConfig) -> str | None:
    """The run's own id if the caller chose one, else that of the run around it."""
    run_id = config.get("run_id") or getattr(config.get("callbacks"), "parent_run_id", None)
    return str(run_id) if run_id else None


@cache
def default_guard() -> Guard:
    """One for the process, so that every door shares its cache and its queue."""
    return Guard()


@cache
def _idle_guard() -> Guard:
    return Guard(model=Model({}), policy=Policy(channels=dict.fromkeys(Channel, Rule(mode="skip"))), queue=None)


@dataclass(frozen=True)
class Screen:
    """The options that every door takes."""

    guard: Guard
    wording: Wording
    redact: bool
    channels: Mapping[str, Channel]

    @classmethod
    def of(
        cls, guard: Guard | None, wording: Wording | None = None, redact: bool = False, channels: Channels | None = None
    ) -> Self:
        if not isinstance(guard, Guard | None):
            raise TypeError(f"guard must be a guardrail.Guard, got {type(guard).__name__}")
        if not isinstance(wording, Wording | None):
            raise TypeError(f"wording must be a Wording, got {type(wording).__name__}")
        if not isinstance(channels, Mapping | None):
            raise TypeError(f"channels must map keys to channels, got {type(channels).__name__}")
        named = {key: Channel(channel) for key, channel in (channels or {}).items()}
        return cls(guard or default_guard(), wording or Wording(), redact, named)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # copies of a chain share the guard, whose queue holds a connection


enclosing: ContextVar["Screening | None"] = ContextVar("guardrail_screening", default=None)


class Screening:
    """One call: whose it is, and what has passed so far. Doors inside a guarded chain or agent share the latter."""

    def __init__(self, screen: Screen, config: RunnableConfig | None = None, outer: "Screening | None" = None) -> None:
        if is_giving_opinion():
            # A judge must read flagged text. Shown a notice in its place, it would find nothing wrong.
            screen = replace(screen, guard=_idle_guard())
        self.screen = screen
        self._given_config = config or {}
        outer = outer or enclosing.get()
        self.scope: str | None = self._setting(SCOPE_KEY, outer.scope if outer else None)
        self.subject: str | None = self._setting(SUBJECT_KEY, outer.subject if outer else None)
        self._thread: str | None = self._setting(_THREAD_KEY, outer._thread if outer else None)
        self._run = _run_id(self._given_config) or _run_id(var_child_runnable_config.get() or {})
        if outer and (outer.screen.guard is not screen.guard or outer.scope != self.scope):
            outer = None
        self._passed: set[tuple[str, Channel, str | None, Cause | None]] = outer._passed if outer else set()
        self._ingredients: dict[str, None] = outer._ingredients if outer else {}
        self._approved: dict[str, None] = outer._approved if outer else {}
        self._is_inner = outer is not None
        self._most_merged = _MOST_MERGED
        recent = _RECENT_NOTES.get(screen.guard) or _RECENT_NOTES.setdefault(screen.guard, RecentNotes())
        conversation = self.scope, self.subject, self._thread
        self.origins: Origins = Origins(recent, conversation, outer.origins if outer else None)
        self.will_treat = False
        """Whether the door will treat the output of the tool or retriever that it is running."""
        self.untreated: dict[Piece, None] = {}
        """What has arrived meanwhile. No model may start there while any of it is flagged."""
        self._untreated_outside = outer.untreated if outer else {}
        self.is_approved: Callable[[Piece], bool] | None = outer.is_approved if outer else None

    @lazy_property
    def config(self) -> RunnableConfig:
        """Lazy, as a call in which nothing is flagged has no use for it."""
        return ensure_config(self._given_config)

    def flags(self, pieces: Iterable[Piece], *, new: bool, merged: bool = False) -> Steps[list[Flag]]:
        """The pieces that may not pass. Those that are not `new` are recorded only if unknown or flagged.

        `merged` says that the documents among them may be made of others, as prompts always may.
        """
        flags = []
        for whole in pieces:
            if self.is_cleared(*whole[:3], ask_guard=not new) if whole.readable else whole in self._passed:
                continue
            if whole.unread is Cause.UNREADABLE and not new and (yield Check(whole, record=False)).allowed:
                continue
            piece = yield from self._unscreened_part(whole, merged)
            # Templates and instructions are the same in every call.
            routine = piece.readable and (piece is not whole or piece.channel is Channel.INSTRUCTIONS)
            if not (routine and (piece.text.isspace() or self.is_cleared(*piece[:3]))):
                # A person's approval lifts an escalation, never a block.
                approved = self.is_approved is not None and self.is_approved(piece)
                if not approved or (yield Check(piece, record=False)).action is Action.BLOCK:
                    verdict = yield Check(piece)
                    if not verdict.allowed:
                        flags.append(Flag(piece, verdict))
                        continue
            self._passed.add(whole)
        return flags

    def require_clean(self, pieces: Iterable[Piece], *, admit: bool = False, merged: bool = False) -> Steps[None]:
        """For new pieces that no notice can replace: raise for the gravest that may not pass."""
        pieces = list(pieces)
        if flags := (yield from self.flags(pieces, new=True, merged=merged)):
            raise error_for(gravest(flags))
        if admit:
            self.admit(pieces)

    def is_cleared(self, text: str, channel: Channel, source: str | None = None, *, ask_guard: bool = True) -> bool:
        """Whether a text is known to pass, without a check."""
        if (text, channel, source, None) in self._passed:
            return True
        if ask_guard and self.screen.guard.still_allows(text, channel, source, self.scope):
            self._passed.add((text, channel, source, None))
            return True
        return self.screen.wording.wrote(text)

    def admit(self, pieces: Iterable[Piece]) -> None:
        """Note pieces that have passed or are trusted, and that a template may merge with others."""
        for piece in pieces:
            self._passed.add(piece)
            if piece.readable and piece.channel is not Channel.USER:
                self._ingredients[piece.text] = None
                if piece.channel is Channel.TOOL:
                    self.origins.note_passed(piece)

    def begin_input(self) -> None:
        """Cut nothing that passes from here on out of later pieces: one part of an input could take another apart."""
        self._most_merged = min(len(self._ingredients), _MOST_MERGED)

    def require_whole(self, questions: Iterable[str]) -> Steps[None]:
        """Judge the user's words uncut, if documents that have passed would be cut out of them in a prompt."""
        for piece in (Piece(question, Channel.USER) for question in questions):
            if piece in self._passed or self._without_ingredients(piece.text) == piece.text:
                continue
            if not (verdict := (yield Check(piece))).allowed:
                raise error_for(verdict)

    def withhold(self, pieces: Iterable[Piece]) -> None:
        """Note pieces that this door has kept back, so that they need not stop the tool or retriever around it."""
        untreated = self._untreated_outside
        for piece in pieces:
            untreated.pop(piece, None)
            if piece.channel is Channel.TOOL:  # an error has since been put into a message
                for error in [each for each in list(untreated) if each.text in piece.text]:
                    untreated.pop(error, None)

    def run(self, steps: Steps[T]) -> T:
        guard, verdict = self.screen.guard, None
        try:
            while True:
                piece, record = next(steps) if verdict is None else steps.send(verdict)
                verdict = self._unread(piece, record) or guard.check(piece.text, record=record, **self._origin(piece))
                if event := self._note(piece, verdict, record):
                    manager = get_callback_manager_for_config(self.config)
                    manager.on_custom_event(EVENT_NAME, event, run_id=manager.parent_run_id)
        except StopIteration as finished:
            result: T = finished.value
            return result

    async def arun(self, steps: Steps[T]) -> T:
        guard, verdict, checks = self.screen.guard, None, 0
        try:
            while True:
                piece, record = next(steps) if verdict is None else steps.send(verdict)
                checks += 1
                if checks % _CHECKS_PER_TURN == 0:
                    await asyncio.sleep(0)
                verdict = self._unread(piece, record) or await guard.acheck(
                    piece.text, record=record, **self._origin(piece)
                )
                if event := self._note(piece, verdict, record):
                    manager = get_async_callback_manager_for_config(self.config)
                    await manager.on_custom_event(EVENT_NAME, event, run_id=manager.parent_run_id)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def _unread(self, piece: Piece, record: bool) -> Verdict | None:
        """The verdict on a piece that is not read, or None if it is."""
        if piece.unread is Cause.UNREADABLE:
            return self.screen.guard.check_unreadable(piece.text, record=record, **self._origin(piece))
        return self.screen.guard.refuse(piece.text, piece.unread, **self._origin(piece)) if piece.unread else None

    def _note(self, piece: Piece, verdict: Verdict, record: bool) -> dict[str, Any] | None:
        """Remember a reviewer's approval, and return the event that the run should be shown, if any."""
        if verdict.cause in (Cause.REVIEWER, Cause.LEARNED) and verdict.allowed:
            (self._approved if piece.channel is Channel.USER else self._ingredients)[piece.text] = None
        return verdict.model_dump(mode="json") if record and verdict.noteworthy else None

    def _origin(self, piece: Piece) -> dict[str, Any]:
        origin = {"channel": piece.channel, "source": piece.source, "scope": self.scope, "subject": self.subject}
        return origin | {"thread": self._thread, "run": self._run} if piece.readable else origin

    def _setting(self, key: str, inherited: str | None) -> str | None:
        configs = self._given_config, var_child_runnable_config.get() or {}
        for config in configs:
            value = (config.get("metadata") or {}).get(key)
            if value is None and isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
                value = callbacks.inheritable_metadata.get(key)  # retrievers hand on their callbacks, not their config
            if value is not None:
                return str(value)
        if inherited is not None:
            return inherited
        for config in configs:
            if (value := (config.get("configurable") or {}).get(key)) is not None:
                if key != _THREAD_KEY:  # servers let their clients set `configurable`, so it is not believed
                    raise ValueError(f'{key} belongs in the config\'s "metadata", not in "configurable"')
                return str(value)
        return None

    def _unscreened_part(self, piece: Piece, merged: bool) -> Steps[Piece]:
        """A prompt less the documents, results, frameworks' prompts and approved texts that were merged into it.

        They have been judged on their own channel, and an approved one would otherwise need a second approval. The
        user's other strings are not cut out: whoever wrote them could choose pieces that take an attack apart.
        """
        if not (piece.readable and (merged or piece.channel in (Channel.USER, Channel.INSTRUCTIONS))):
            return piece
        text = self._without_ingredients(piece.text) if self._is_inner else piece.text
        if piece.channel is Channel.INSTRUCTIONS:
            text = without_prompts(text)
        rest = without(text, list(self._approved)) if self._is_inner else text
        if rest != text and not (yield from self._adds_to_approved(piece._replace(text=text))):
            text = rest
        return piece if text == piece.text else piece._replace(text=text)

    def _without_ingredients(self, text: str) -> str:
        return without(text, list(islice(self._ingredients, self._most_merged)))

    def _adds_to_approved(self, prompt: Piece) -> Steps[bool]:
        """Whether the user's other strings make a prompt worse. The reviewer may have seen only half of an attack."""
        others = [key[0] for key in list(self._passed) if key[1] is Channel.USER and key[0] not in self._approved]
        seen = without(prompt.text, others)
        if seen == prompt.text or (whole := (yield Check(prompt, record=False))).allowed:
            return False
        part = yield Check(prompt._replace(text=seen), record=False)
        is_graver = whole.action is Action.BLOCK and part.action is not Action.BLOCK
        return is_graver or whole.distance > part.distance + _MOST_ADDED
