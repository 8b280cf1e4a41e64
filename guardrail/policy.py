"""The policy: a table of actions for each zone, with rules for channels, sources and tenants. The engine applies it."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError

from guardrail.channels import HEADS, Channel, Head
from guardrail.detectors.ldt.zones import Zone
from guardrail.verdict import Action, Frozen

# Words in a policy file are typed by hand, in any case.
_ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Mode = Annotated[Literal["enforce", "monitor", "skip"], _ANY_CASE]
OverallMode = Annotated[Literal["enforce", "monitor"], _ANY_CASE]
Unreadable = Annotated[Literal["allow", "block"], _ANY_CASE]
Share = Annotated[float, Field(ge=0, le=1)]
Boundary = Annotated[float, Field(allow_inf_nan=False)]
Margin = Annotated[float, Field(gt=0, allow_inf_nan=False)]
MODE_VARIABLE = "GUARDRAIL_MODE"
_CALIBRATED = "boundary", "margin", "cocoten_threshold"


class Treatment(Frozen):
    """One row of the zone table."""

    attack_side: Annotated[Action, _ANY_CASE]
    """What happens when D(x) > 0."""
    benign_side: Annotated[Literal["allow", "cocoten", "escalate", "block"], _ANY_CASE]
    """What happens otherwise. "cocoten" escalates when that score passes its threshold, and else allows."""
    queue: bool = True
    """Whether allowed and blocked texts become review cases too. Escalated ones always do."""


DEFAULT_ZONES = {
    Zone.SAFE: Treatment(attack_side=Action.BLOCK, benign_side="allow", queue=False),
    Zone.HEURISTIC_BIAS: Treatment(attack_side=Action.BLOCK, benign_side="cocoten"),
    Zone.HEURISTIC_OVERRIDE: Treatment(attack_side=Action.ESCALATE, benign_side="cocoten"),
    Zone.INSUFFICIENT_CONTEXT: Treatment(attack_side=Action.ESCALATE, benign_side="cocoten"),
}


class Rule(Frozen):
    """Overrides for one channel or one source. The fields are those of `Policy`, and an unset one is inherited."""

    mode: Mode | None = None
    zones: Mapping[Zone, Treatment] = {}
    boundary: Boundary | None = None
    margin: Margin | None = None
    cocoten_threshold: Share | None = None
    learning: bool | None = None
    max_characters: PositiveInt | None = None
    unreadable: Unreadable | None = None
    appeals: bool | None = None
    sample: Share | None = None
    may_give_orders: bool | None = None
    """Judge documents and tool results as instructions, in which only overrides and concealment are attacks."""
    acts: bool | None = None
    """The tool has effects, so the integrations run `Guard.check_call` before it."""
    trusted: bool | None = None
    """No outsider can write in this source, so a call may use any value from it. Its text is still screened."""


def _expand_mode(rule: Any) -> Any:
    return {"mode": rule} if isinstance(rule, str) else rule


RuleOrMode = Annotated[Rule, BeforeValidator(_expand_mode)]


class ScopePolicy(Rule):
    """One tenant's overrides of the policy. An unset field is inherited, and so are the rules."""

    mode: OverallMode | None = None
    """Replaces the policy's mode. "monitor" outranks every rule."""
    channels: Mapping[Channel, RuleOrMode] = {}
    sources: Mapping[str, RuleOrMode] = {}


def _without_numbers(rule: Rule) -> Rule:
    """Return a rule without its calibrated numbers, or those of its own rules."""
    return rule.model_copy(update=dict.fromkeys(_CALIBRATED) | _tables_without_numbers(rule))


def _tables_without_numbers(owner: Frozen) -> dict[str, Any]:
    tables = ((name, table) for name, table in owner if name in ("channels", "sources", "scopes"))
    return {name: {key: _without_numbers(rule) for key, rule in table.items()} for name, table in tables}


class Scoring(NamedTuple):
    """The settings that a text's scores depend on."""

    head: Head
    boundary: float
    margin: float


class Settings(NamedTuple):
    """A policy's settings for one channel, source and scope, with inheritance resolved."""

    mode: Mode
    scoring: Scoring
    zones: Mapping[Zone, Treatment]
    cocoten_threshold: float | None
    learning: bool
    max_characters: int
    unreadable: Action
    appeals: bool
    sample: float
    acts: bool
    trusted: bool


class Policy(Frozen):
    """What the guard does with each zone. A source's rule outranks its channel's, which outranks the fields here.

    At each of these three levels, a tenant's own setting outranks the shared one.
    """

    mode: OverallMode = "enforce"
    """"monitor" outranks every rule: nothing is stopped, and `Verdict.would_action` says what would have been."""
    zones: Mapping[Zone, Treatment] = {}
    """Rows that replace those of the default table."""
    model: str | None = None
    """The id of the model that the numbers here were set for. A guard with another model leaves them out."""
    boundary: Boundary = 0.0
    """The model's distance above which a text is on the attack side."""
    margin: Margin = 1.0
    """Half the width of the uncertain band around the boundary. Verdicts give (D(x) - boundary) / margin."""
    cocoten_threshold: Share | None = None
    """By default the model's own. That of the shipped model is 1, so CoCoTen escalates nothing."""
    learning: bool = True
    """Whether reviewers' decisions also settle similar uncertain texts in their scope."""
    max_characters: PositiveInt = 5_000_000
    """A longer text is blocked unread, never truncated."""
    unreadable: Unreadable = "allow"
    """What happens to content that is not text: images, audio, PDFs, files given by URL. It is always reported."""
    appeals: bool = True
    """Whether a block that is not queued for review is still recorded, so that its reference finds a case."""
    sample: Share = 0.0
    """The share of all texts to store whole, with secrets masked, for `calibrate` and `compare`."""
    channels: Mapping[Channel, RuleOrMode] = {}
    sources: Mapping[str, RuleOrMode] = {}
    scopes: Mapping[str, Annotated[ScopePolicy, BeforeValidator(_expand_mode)]] = {}
    """By tenant. Any other tenant gets the shared settings."""

    @classmethod
    def strict(cls, **fields: Any) -> Self:
        """Return a policy that escalates both sides of the Insufficient Context zone, as the LDT paper advises."""
        hold = Treatment(attack_side=Action.ESCALATE, benign_side="escalate")
        return cls.model_validate(fields | {"zones": {Zone.INSUFFICIENT_CONTEXT: hold, **fields.get("zones", {})}})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a `.toml` or `.json` file whose keys are this class's fields. Raises ValueError if it is not valid."""
        path = Path(path)
        parse = {".toml": tomllib.loads, ".json": json.loads}.get(path.suffix.lower())
        if parse is None:
            raise ValueError(f"a policy file must end in .toml or .json, got {path}")
        try:
            return cls.model_validate(parse(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}, got {e['input']!r:.60}" for e in error.errors())
            raise ValueError(f"{path} is not a valid policy: {'; '.join(problems)}") from None
        except ValueError as error:
            raise ValueError(f"{path} is not a valid policy: {error}") from error

    def with_environment(self) -> Self:
        """Return this policy, switched to monitor mode for every tenant if GUARDRAIL_MODE says so."""
        mode = os.environ.get(MODE_VARIABLE, "").strip().lower() or "enforce"
        if mode not in ("enforce", "monitor"):
            raise ValueError(f"{MODE_VARIABLE} must be 'enforce' or 'monitor', got {mode!r}")
        if mode == "enforce":
            return self
        scopes = {name: own.model_copy(update={"mode": mode}) for name, own in self.scopes.items()}
        return self.model_copy(update={"mode": mode, "scopes": scopes})

    def for_model(self, model_id: str) -> Self:
        """Return this policy, without its boundaries, margins and CoCoTen thresholds if they are another model's."""
        if self.model in (None, model_id):
            return self
        defaults = {name: Policy.model_fields[name].default for name in ("model", *_CALIBRATED)}
        return self.model_copy(update=_tables_without_numbers(self) | defaults)

    @property
    def named_sources(self) -> set[str]:
        """The sources that have a rule, for any tenant."""
        return set(self.sources).union(*(own.sources for own in self.scopes.values()))

    @property
    def checks_calls(self) -> bool:
        """Whether any rule marks a tool with `acts`, for any tenant."""
        owners: tuple[Policy | ScopePolicy, ...] = (self, *self.scopes.values())
        tables = self.scopes, *(table for owner in owners for table in (owner.channels, owner.sources))
        return any(rule.acts for table in tables for rule in table.values())

    def mode_for(self, scope: str | None) -> OverallMode:
        """Return a tenant's mode, before the rules for channels and sources."""
        own = None if scope is None else self.scopes.get(scope)
        return own.mode if own and own.mode else self.mode

    def _rules_for(self, channel: Channel, source: str | None, scope: str | None) -> list[Rule]:
        """Return the rules that apply to a text. Each outranks those before it."""
        own = None if scope is None else self.scopes.get(scope)
        owners: list[Policy | ScopePolicy] = [self, own] if own else [self]
        rules = [own, *(owner.channels.get(channel) for owner in owners)]
        rules += [] if source is None else [owner.sources.get(source) for owner in owners]
        return list(filter(None, rules))

    def settings_for(self, channel: Channel, source: str | None = None, scope: str | None = None) -> Settings:
        """Return the settings for a text: the policy's fields, overridden by the rules that apply to it."""
        settings: dict[str, Any] = dict(self) | {"may_give_orders": False, "acts": False, "trusted": False}
        zones = {**DEFAULT_ZONES, **self.zones}
        for rule in self._rules_for(channel, source, scope):
            settings |= {name: value for name, value in rule if value is not None}
            zones |= rule.zones
        mode: Mode = "monitor" if self.mode_for(scope) == "monitor" and settings["mode"] != "skip" else settings["mode"]
        head = "instructions" if settings["may_give_orders"] and HEADS[channel] == "data" else HEADS[channel]
        return Settings(
            mode,
            Scoring(head, settings["boundary"], settings["margin"]),
            zones,
            settings["cocoten_threshold"],
            settings["learning"],
            settings["max_characters"],
            Action(settings["unreadable"]),
            settings["appeals"],
            settings["sample"],
            settings["acts"],
            settings["trusted"],
        )
