"""The options of a tool, checked once, when it is declared."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict

from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import names
from toolbound.tools.budget import Budget, budgets_in
from toolbound.tools.context import Context

Effect = Literal["read", "write"]
Approval = Literal["always", "never", "untrusted"] | Callable[..., Any]

_RATE = re.compile(r"(\d+) *(?:/|per) *([\d.]*) *([a-z]+?)( *(?:/|per) *user)?")
_PERIOD = re.compile(r"\d+\.?\d*|\.\d+")
# One letter takes no plural, so that "ms" cannot be read as minutes.
_UNITS = {
    **dict.fromkeys(("s", "se", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "mi", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "ho", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "da", "day", "days"), 86400),
}


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `calls` in any `seconds`, for the whole tool or for each user."""

    calls: int
    seconds: float
    per_user: bool = False

    def __post_init__(self) -> None:
        if self.calls < 1 or not self.seconds > 0:
            raise ConfigurationError("a rate needs at least one call and a positive period")

    @classmethod
    def parse(cls, text: object) -> "Rate":
        match = _RATE.fullmatch(text.strip().lower()) if isinstance(text, str) else None
        if not match:
            raise ConfigurationError(
                f'a rate reads like "10/minute" or "3/hour per user", not {text!r}'
            )
        calls, period, unit, per_user = match.groups()
        if unit not in _UNITS:
            raise ConfigurationError(
                f"the rate {text!r} has the unit {unit!r}; use second, minute, hour or day"
            )
        if period and not _PERIOD.fullmatch(period):
            raise ConfigurationError(f"the rate {text!r} has {period!r}, which is not a number")
        return cls(int(calls), float(period or 1) * _UNITS[unit], bool(per_user))


class ReadOptions(TypedDict, total=False):
    name: str
    description: str
    version: str | int
    scopes: Iterable[str]
    approval: Approval
    approvers: Iterable[str]
    trusted: bool
    timeout: float
    retries: int
    rate: str | Rate | Iterable[str | Rate]
    concurrency: int
    max_result: int
    bind: Mapping[str, Callable[[Context], Any]]
    volatile: Iterable[str]
    secret: Iterable[str]
    secret_result: bool
    references: Iterable[str]
    deferred: bool
    background: bool


class WriteOptions(ReadOptions, total=False):
    key: str | Callable[..., Any]
    renamed_from: str | Iterable[str]
    idempotent: bool
    repeatable: bool
    destinations: Iterable[str]
    program_destinations: Iterable[str]
    titles: Iterable[str]
    budget: Budget | Iterable[Budget]
    frees: Mapping[str, str | Callable[..., Any]]


@dataclass(frozen=True, slots=True)
class Options:
    name: str | None = None
    description: str | None = None
    version: str = ""
    scopes: frozenset[str] = frozenset()
    approval: Approval = "untrusted"
    approvers: frozenset[str] = frozenset()
    trusted: bool | None = None  # None: as the declared type of the result says
    timeout: float = 30.0
    retries: int = 2
    rate: tuple[Rate, ...] = ()
    concurrency: int | None = None
    max_result: int = 20_000
    bind: Mapping[str, Callable[[Context], Any]] = field(default_factory=dict)
    volatile: frozenset[str] = frozenset()
    secret: frozenset[str] = frozenset()
    secret_result: bool = False
    deferred: bool = False
    background: bool = False
    key: str | Callable[..., Any] | None = None
    renamed_from: frozenset[str] = frozenset()
    idempotent: bool = False
    repeatable: bool = False
    destinations: frozenset[str] = frozenset()
    # These three count only in a clean program.
    references: frozenset[str] = frozenset()
    program_destinations: frozenset[str] = frozenset()
    titles: frozenset[str] = frozenset()
    budget: tuple[Budget, ...] = ()
    frees: Mapping[str, str | Callable[..., Any]] = field(default_factory=dict)

    @property
    def seconds_for_all_attempts(self) -> float:
        return self.timeout * (self.retries + 1)


def _number(least: float, *kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds and least <= value < float("inf")


def _is_key(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and bool(value))


_FLAG = ("True or False", lambda value: isinstance(value, bool))
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "name": ("a non-empty string", lambda value: isinstance(value, str) and bool(value.strip())),
    "description": ("a string", lambda value: isinstance(value, str)),
    "approval": (
        '"always", "never", "untrusted" or a predicate',
        lambda value: callable(value) or value in ("always", "never", "untrusted"),
    ),
    "timeout": ("a positive number of seconds", _number(1e-6, int, float)),
    "retries": ("a whole number, 0 or more", _number(0, int)),
    "concurrency": ("a whole number, 1 or more", _number(1, int)),
    "max_result": ("a positive number of characters", _number(1, int)),
    "key": ("a template or a function", _is_key),
    "frees": (
        "a mapping of tools' names to their keys",
        lambda value: (
            isinstance(value, Mapping)
            and all(isinstance(name, str) and _is_key(key) for name, key in value.items())
        ),
    ),
    "bind": (
        "a mapping of arguments to functions of the context",
        lambda value: isinstance(value, Mapping) and all(map(callable, value.values())),
    ),
    **dict.fromkeys(["trusted", "idempotent", "repeatable", "secret_result"], _FLAG),
    **dict.fromkeys(["deferred", "background"], _FLAG),
}
_SETS_OF_NAMES = {"scopes", "approvers", "secret", "destinations", "volatile", "renamed_from"}
_SETS_OF_NAMES |= {"references", "program_destinations", "titles"}
_KNOWN = [option.name for option in fields(Options)]


def checked_options(effect: str, given: Mapping[str, Any]) -> Options:
    if effect not in ("read", "write"):
        raise ConfigurationError(f'effect is "read" or "write", not {effect!r}')
    values = {option: value for option, value in given.items() if value is not None}
    for option, value in values.items():
        if option not in _KNOWN:
            near = "".join(
                f"; did you mean {n}?" for n in difflib.get_close_matches(option, _KNOWN, 1)
            )
            raise ConfigurationError(f"there is no option {option!r}{near}")
        if effect == "read" and option not in ReadOptions.__annotations__:
            raise ConfigurationError(f"{option} is an option of writes, and this is a read")
        if option in _RULES and not _RULES[option][1](value):
            raise ConfigurationError(f"{option} must be {_RULES[option][0]}, not {value!r}")
    for option in values.keys() & _SETS_OF_NAMES:
        values[option] = names(values[option])
    if "version" in values:
        values["version"] = str(values["version"])
    if "budget" in values:
        values["budget"] = budgets_in(values["budget"])
    if "rate" in values:
        rates = (
            values["rate"] if isinstance(values["rate"], list | tuple | set) else [values["rate"]]
        )
        values["rate"] = tuple(r if isinstance(r, Rate) else Rate.parse(r) for r in rates)
    if values.get("idempotent") and values.get("repeatable"):
        raise ConfigurationError("a write is idempotent or repeatable, not both")
    if unbound := values.get("volatile", set()) - values.get("bind", {}).keys():
        raise ConfigurationError(f"volatile names {min(unbound)!r}, which is not in bind")
    if values.get("approvers") and not callable(values.get("approval")):
        if values.get("approval") == "never":
            raise ConfigurationError('approvers and approval="never" contradict each other')
        values["approval"] = "always"
    return Options(**values)
