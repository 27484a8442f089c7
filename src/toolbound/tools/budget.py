"""A cap on the sum of one argument over time, or on what a model costs."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Literal

from toolbound.core.amounts import as_amount
from toolbound.core.errors import ConfigurationError

PERIODS = {"run": None, "hour": 3600, "day": 86400, "month": 30 * 86400}


@dataclass(frozen=True, slots=True)
class Budget:
    """At most `limit` in all of `argument`, in any one `per`, for each `by`.

    Budgets with the same `name` count the same uses, whichever tool made them.
    """

    argument: str
    limit: int | float | Decimal
    _: KW_ONLY
    per: Literal["run", "hour", "day", "month"] = "day"
    by: Literal["user", "tenant"] | None = "user"
    over: Literal["refuse", "ask"] = "refuse"
    name: str | None = None

    def __post_init__(self) -> None:
        rules = {
            "argument": ("the name of an argument", _is_name(self.argument)),
            "limit": ("a number, 0 or more", as_amount(self.limit) is not None),
            "per": ('"run", "hour", "day" or "month"', self.per in [*PERIODS]),
            "by": ('"user", "tenant" or None', self.by in ("user", "tenant", None)),
            "over": ('"refuse" or "ask"', self.over in ("refuse", "ask")),
            "name": ("a non-empty string", self.name is None or _is_name(self.name)),
        }
        for option, (expected, holds) in rules.items():
            if not holds:
                given = getattr(self, option)
                raise ConfigurationError(f"a budget's {option} is {expected}, not {given!r}")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def budgets_in(given: Budget | Iterable[Budget] | None) -> tuple[Budget, ...]:
    """Read the option `budget`, which takes one or several."""
    found = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    arguments: dict[str, str] = {}
    budgets = []
    for each in found:
        if not isinstance(each, Budget):
            raise ConfigurationError(f"budget takes a Budget or a list of them, not {each!r:.60}")
        if each.name and arguments.setdefault(each.name, each.argument) != each.argument:
            raise ConfigurationError(f"the budget {each.name!r} counts two arguments of one call")
        budgets.append(each)
    return tuple(budgets)
