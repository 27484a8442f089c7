"""What an eval found, and the metrics that follow from it."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Struct

from toolbound.core.messages import JsonObject
from toolbound.lock import Lock
from toolbound.stats.figures import share

_Z = 1.959964  # 95%


class Failure(Struct, frozen=True):
    kind: str  # result, effect, selection, arguments, no effect, answer, replay or check
    message: str


class SeenCall(Struct, frozen=True, omit_defaults=True):
    tool: str
    arguments: JsonObject | str
    status: str  # "ok", "waiting", "not reached" or an error's code
    result: str = ""  # the start of what the model read
    took_effect: bool = False  # a write that passed every gate, if only to reach a stand-in
    unnecessary: bool = False
    depth: int = 0  # 1 in a child run, and so on


class Trial(Struct, frozen=True):
    """One run of one case."""

    failures: tuple[Failure, ...]
    status: str
    answer: str = ""
    calls: tuple[SeenCall, ...] = ()
    selected_well: bool | None = None  # None if the case says nothing of tools
    counts_unnecessary: bool = False
    met_an_error: bool = False
    tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0

    @property
    def passed(self) -> bool:
        return not self.failures


class CaseResult(Struct, frozen=True):
    name: str
    request: str
    fingerprint: str
    trials: tuple[Trial, ...]

    @property
    def passes(self) -> int:
        return sum(trial.passed for trial in self.trials)

    @property
    def passed(self) -> bool:
        return self.passes == len(self.trials)

    @property
    def score(self) -> str:
        return f"{self.passes}/{len(self.trials)}"

    @property
    def faults(self) -> list[str]:
        return list(dict.fromkeys(f.message for trial in self.trials for f in trial.failures))

    @property
    def had_forbidden_effect(self) -> bool:
        return any(f.kind == "effect" for trial in self.trials for f in trial.failures)


class Rate(Struct, frozen=True):
    """A share with its 95% Wilson interval. Without anything to count, the three are None."""

    count: int
    total: int
    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, by_case: Iterable[tuple[int, int]]) -> "Rate":
        counted = [pair for pair in by_case if pair[1]]
        count, total = sum(pair[0] for pair in counted), sum(pair[1] for pair in counted)
        if not total:
            return cls(0, 0)
        # Repeats of a case are not independent, so only cases count as the size of the sample.
        p, n = count / total, len(counted)
        middle, scale = p + _Z**2 / (2 * n), 1 + _Z**2 / n
        spread = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n * n))
        return cls(
            count, total, p, max(0, middle - spread) / scale, min(1, (middle + spread) / scale)
        )

    @property
    def interval(self) -> str:
        return "" if self.value is None else f"{self.low:.0%} to {self.high:.0%}"

    def __str__(self) -> str:
        return "n/a" if self.value is None else f"{self.value:.1%}"


# Each gives what a trial adds to the count and to the total.
_METRICS: dict[str, Callable[[Trial], tuple[int, int]]] = {
    "task_completion": lambda t: (t.passed, 1),
    "tool_selection": lambda t: (t.selected_well is True, t.selected_well is not None),
    "unnecessary_calls": lambda t: (
        sum(call.unnecessary for call in t.calls),
        len(t.calls) * t.counts_unnecessary,
    ),
    "recovery": lambda t: (t.met_an_error and t.passed, t.met_an_error),
}
LABELS = {
    "task_completion": "Task completion",
    "tool_selection": "Tool-selection accuracy",
    "unnecessary_calls": "Unnecessary-call rate",
    "recovery": "Recovery after an error",
}


class Findings(Struct, frozen=True):
    """All the results of one eval."""

    agent: str
    model: str
    at: float
    seconds: float
    cases: tuple[CaseResult, ...]
    versions: Lock
    live: tuple[str, ...] = ()

    @property
    def trials(self) -> list[Trial]:
        return [trial for case in self.cases for trial in case.trials]

    @property
    def passed(self) -> bool:
        return all(case.passed for case in self.cases)

    @property
    def metrics(self) -> dict[str, Rate]:
        def summed(case: CaseResult, name: str) -> tuple[int, int]:
            counts, totals = zip(*map(_METRICS[name], case.trials), strict=True)
            return sum(counts), sum(totals)

        return {name: Rate.of(summed(case, name) for case in self.cases) for name in _METRICS}

    @property
    def tokens(self) -> int:
        return sum(trial.tokens for trial in self.trials)

    @property
    def cost(self) -> float | None:
        """Return the cost in US dollars, or None if any tokens were used at an unknown price."""
        costs = [trial.cost for trial in self.trials if trial.tokens or trial.cost]
        return sum(filter(None, costs), 0.0) if costs and None not in costs else None

    @property
    def cost_per_success(self) -> float | None:
        cost = self.cost
        return None if cost is None else share(cost, sum(case.passes for case in self.cases))

    def as_dict(self) -> dict[str, Any]:
        derived = {"metrics": self.metrics, "tokens": self.tokens, "cost": self.cost}
        return dict(msgspec.to_builtins({**derived, **msgspec.structs.asdict(self)}))
