"""What a store says about its tools and runs: per tool and version, and over time."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Unpack

from toolbound.core.errors import Code, ConfigurationError
from toolbound.core.messages import Usage
from toolbound.models.pricing import Price, price_of
from toolbound.runs.content import NO_SUCH_TOOL
from toolbound.stats.figures import Alike, CallFigures, RunFigures, as_json
from toolbound.store.database import Sql
from toolbound.store.figures import MONDAY, TURN_SIZES, Figures
from toolbound.store.filters import Filter, Filters, filter_of
from toolbound.store.source import Source, store_of

MAX_PERIODS = 5000
USUAL_PERIODS = 60

_DAY = 86400
_STEPS = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, _DAY, 7 * _DAY, 28 * _DAY, 364 * _DAY)


class Selection(Filters, total=False):
    step: timedelta | float | None  # the length of one period; by default, about 60 in all


@dataclass(slots=True)
class ToolStats:
    tool: str
    version: str
    calls: CallFigures


@dataclass(slots=True)
class Period:
    start: float
    calls: CallFigures
    runs: RunFigures


@dataclass(slots=True)
class Stats:
    since: float
    until: float
    step: int
    calls: CallFigures
    runs: RunFigures
    tools: list[ToolStats]  # the most called first
    series: list[Period]  # oldest first, empty periods included

    def as_dict(self) -> dict[str, Any]:
        return dict(as_json(self))


def measure(store: Source = None, **selection: Unpack[Selection]) -> Stats:
    """Return the figures of a store, given as its location, an agent, a toolbox or `Records`."""
    from toolbound.blocking import wait_for  # here, since it brings in the whole runtime

    return wait_for(lambda: measure_async(store, **selection))


async def measure_async(store: Source = None, **selection: Unpack[Selection]) -> Stats:
    wanted, step = filter_of(selection, Selection), selection.get("step")
    return await store_of(store).database.scan(lambda sql: _Scan(sql, wanted, step).stats())


class _Scan:
    def __init__(self, sql: Sql, wanted: Filter, step: timedelta | float | None) -> None:
        self._until = time.time() if wanted.until is None else wanted.until
        if wanted.since is not None and wanted.since > self._until:
            raise ConfigurationError("the period ends before it begins")
        self._figures = Figures(sql, wanted._replace(until=self._until))
        self._since = self._figures.first_run(self._until) if wanted.since is None else wanted.since
        self._step = _step(step, self._until - self._since)

    def stats(self) -> Stats:
        by_tool: defaultdict[tuple[str, str], list[Alike]] = defaultdict(list)
        by_period: defaultdict[int, list[Alike]] = defaultdict(list)
        for (period, tool, version, status, code, attempts), seconds in self._calls().items():
            seconds.sort()  # each is sorted into three figures, and sorted runs merge quickly
            group = Alike(status, code, attempts, seconds)
            is_made_up = code == Code.UNKNOWN_TOOL and not attempts
            by_tool[NO_SUCH_TOOL if is_made_up else tool, version].append(group)
            by_period[period].append(group)
        all_runs, runs = RunFigures(), defaultdict[int, RunFigures](RunFigures)
        for period, figures in self._runs():
            all_runs.add(figures)
            runs[period].add(figures)
        tools = [ToolStats(*key, CallFigures.of(groups)) for key, groups in by_tool.items()]
        tools = [row for row in tools if row.calls.calls]
        tools.sort(key=lambda row: (-row.calls.calls, row.tool, row.version))
        first, last = (int((at - MONDAY) // self._step) for at in (self._since, self._until - 1e-3))
        series = [
            Period(n * self._step + MONDAY, CallFigures.of(by_period[n]), runs[n])
            for n in range(first, last + 1)
        ]
        calls = CallFigures.of(group for groups in by_tool.values() for group in groups)
        return Stats(self._since, self._until, self._step, calls, all_runs, tools, series)

    def _calls(self) -> dict[Any, list[float]]:
        groups: defaultdict[Any, list[float]] = defaultdict(list)
        for row in self._figures.calls(self._step):
            groups[row[:6]].append(row[6])
        return groups

    def _runs(self) -> Iterator[tuple[int, RunFigures]]:
        for period, status, model, size, uneven, cost, *sums in self._figures.runs(self._step):
            count, dry, steps, calls, *tokens = map(int, sums)
            usage = Usage(tokens[0], tokens[1], tokens[2], tokens[3])
            if uneven:
                prices = [price_of(*turn) for turn in self._figures.turns(uneven)]
                cost = None if None in prices or not prices else sum(filter(None, prices), 0.0)
            elif size is not None and usage.total_tokens and (price := _price(model, size)):
                cost = price.of(usage)
            figures = RunFigures(
                runs=count if status else 0,
                statuses={status: count} if status else {},
                dry=dry if status else 0,
                steps=steps,
                calls=calls,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cached_tokens=usage.cached_tokens,
                cost=cost,
                unpriced=count if cost is None and usage.total_tokens else 0,
            )
            yield period, figures


def _step(given: timedelta | float | None, span: float) -> int:
    if given is None:
        return next((step for step in _STEPS if span / step <= USUAL_PERIODS), _STEPS[-1])
    step = int(given.total_seconds() if isinstance(given, timedelta) else given)
    if step < 1:
        raise ConfigurationError("a step is at least one second")
    if span / step > MAX_PERIODS:
        raise ConfigurationError(
            f"that step gives {span / step:,.0f} periods and the most is {MAX_PERIODS:,}: "
            "take a longer step or a shorter time"
        )
    return step


@lru_cache(maxsize=1024)
def _price(model: str, size: int) -> Price | None:
    """Work out a model's rates for requests of this size from the prices of four of them."""
    tokens = size * TURN_SIZES + TURN_SIZES // 2
    base = price_of(model, Usage(tokens))
    if base is None:
        return None
    others = Usage(tokens, tokens), Usage(tokens, 0, tokens), Usage(tokens, 0, 0, tokens)
    with_output, cached, written = (price_of(model, usage) or 0.0 for usage in others)
    return Price(*(cost * 1e6 / tokens for cost in (base, with_output - base, cached, written)))
