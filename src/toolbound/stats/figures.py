"""The figures that `stats` gives, and how calls and runs add up to them."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolbound.core.errors import Code
from toolbound.core.tally import CANCELLED, DRY, kind_of


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """Return a percentile by nearest rank, so that it is always a value that was measured."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None


class Alike(NamedTuple):
    """Calls that ended in the same way, with the seconds that each took."""

    status: str
    code: str | None
    attempts: int
    seconds: list[float]


@dataclass(slots=True)
class CallFigures:
    calls: int = 0  # the sum of the thirteen counts that follow
    ok: int = 0
    failed: int = 0
    invalid: int = 0
    unknown_tool: int = 0
    forbidden: int = 0
    refused: int = 0  # by a check or another hook
    denied: int = 0
    duplicates: int = 0
    limited: int = 0
    held: int = 0
    running: int = 0
    cancelled: int = 0  # cut short by the end of their run
    dry: int = 0  # writes that a dry run only previewed
    retries: int = 0
    errors: dict[str, int] = field(default_factory=dict)  # by code
    p50: float | None = None  # seconds
    p95: float | None = None
    p99: float | None = None

    @classmethod
    def of(cls, groups: Iterable[Alike]) -> "CallFigures":
        figures, durations = cls(), list[float]()
        for group in groups:
            count, kind = len(group.seconds), kind_of(*group[:3])
            if kind == "redelivered":
                continue
            figures.calls += count
            setattr(figures, kind, getattr(figures, kind) + count)
            if group.code and group.code not in (CANCELLED, DRY):
                figures.errors[group.code] = figures.errors.get(group.code, 0) + count
            if group.attempts:
                figures.retries += (group.attempts - 1) * count
                durations += filter(None, group.seconds)  # zero: cut short, or the provider's
        durations.sort()
        figures.p50, figures.p95, figures.p99 = (percentile(durations, p) for p in (50, 95, 99))
        return figures

    @property
    def argument_validity(self) -> float | None:
        # These calls are turned away before anything looks at their arguments.
        unseen = self.unknown_tool + self.forbidden + self.errors.get(Code.BUDGET_EXHAUSTED, 0)
        seen = max(self.calls - unseen, self.invalid)
        return share(seen - self.invalid, seen)

    @property
    def rejection_rate(self) -> float | None:
        return share(self.forbidden, self.calls)

    @property
    def failure_rate(self) -> float | None:
        return share(self.failed, self.ok + self.failed)


@dataclass(slots=True)
class RunFigures:
    runs: int = 0  # of agents; a child run adds to its root's steps, calls, tokens and cost
    statuses: dict[str, int] = field(default_factory=dict)
    steps: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # US dollars; None if no run has a known price
    unpriced: int = 0  # runs, children too, that used tokens at an unknown price
    dry: int = 0  # how many of `runs` were dry runs

    def add(self, other: "RunFigures") -> None:
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for status, count in other.statuses.items():
            self.statuses[status] = self.statuses.get(status, 0) + count
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost

    @property
    def done(self) -> int:
        return self.statuses.get("done", 0)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def calls_per_task(self) -> float | None:
        # A run's counts are written when it pauses or ends.
        under_way = self.statuses.get("queued", 0) + self.statuses.get("running", 0)
        return share(self.calls, self.runs - under_way)

    @property
    def cost_per_success(self) -> float | None:
        return None if self.cost is None or self.unpriced else share(self.cost, self.done)


_COUNTS = [each.name for each in dataclasses.fields(RunFigures) if each.type is int]


def as_json(value: Any) -> Any:
    """Turn dataclasses into plain values, with what their properties work out."""
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    names = [f.name for f in dataclasses.fields(value)]
    names += [name for name, member in vars(type(value)).items() if isinstance(member, property)]
    return {name: as_json(getattr(value, name)) for name in names}
