"""The charts of the metrics page, as shapes measured in per cent of their frame."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from toolbound.display.wording import brief, dollars, duration
from toolbound.stats import Period, Stats

GAP = 0.22  # between columns, as a share of each one's room
FEWEST_SLOTS = 12  # so that a lone column does not fill its chart


class Series(NamedTuple):
    name: str
    tone: str
    value: Callable[[Period], float | None]


class Bar(NamedTuple):
    tone: str
    top: float
    height: float


class Column(NamedTuple):
    start: float  # a time
    left: float
    bars: list[Bar]
    summary: str


@dataclass(slots=True)
class Chart:
    title: str
    series: list[Series]
    columns: list[Column]
    width: float  # of one column
    since: float  # the time at its left edge
    ticks: list[str]  # the top of the scale, and its middle


def _runs(*statuses: str) -> Callable[[Period], float]:
    return lambda period: sum(period.runs.statuses.get(status, 0) for status in statuses)


def _calls(*kinds: str) -> Callable[[Period], float]:
    return lambda period: sum(getattr(period.calls, kind) for kind in kinds)


RUNS = [
    Series("done", "good", _runs("done")),
    Series("under way", "warn", _runs("queued", "running", "waiting")),
    Series("stopped or cancelled", "faint", _runs("stopped", "cancelled")),
    Series("failed", "bad", _runs("failed")),
]
_REFUSALS = ("invalid", "unknown_tool", "forbidden", "refused", "denied", "duplicates", "limited")
CALLS = [
    Series("ok", "good", _calls("ok")),
    Series("held or running", "warn", _calls("held", "running")),
    Series("refused", "faint", _calls(*_REFUSALS)),
    Series("cancelled or dry", "faint pale", _calls("cancelled", "dry")),
    Series("failed", "bad", _calls("failed")),
]
LATENCY = [
    Series("p50", "accent", lambda period: period.calls.p50),
    Series("p95", "accent mid", lambda period: period.calls.p95),
    Series("p99", "accent pale", lambda period: period.calls.p99),
]
TOKENS = [
    Series("input", "accent mid", lambda period: period.runs.input_tokens),
    Series("output", "accent", lambda period: period.runs.output_tokens),
]
COST = [Series("US dollars", "accent", lambda period: period.runs.cost)]


def charts_of(stats: Stats) -> list[Chart]:
    return [
        _chart("Runs", stats, RUNS, brief),
        _chart("Calls", stats, CALLS, brief),
        _chart("Tool latency", stats, LATENCY, duration, is_stacked=False),
        _chart(
            "Cost, as far as it is known" if stats.runs.unpriced else "Cost", stats, COST, dollars
        )
        if stats.runs.cost
        else _chart("Tokens", stats, TOKENS, brief),
    ]


def _chart(
    title: str,
    stats: Stats,
    series: list[Series],
    label: Callable[[float], str],
    is_stacked: bool = True,
) -> Chart:
    periods, slots = stats.series, max(len(stats.series), FEWEST_SLOTS)
    values = [[one.value(period) or 0 for one in series] for period in periods]
    levels = [list(itertools.accumulate(row)) if is_stacked else row for row in values]
    top = _round_up(max((row[-1] for row in levels), default=0))
    room = 100 / slots
    columns = []
    for position, (period, row, tops) in enumerate(zip(periods, values, levels, strict=True)):
        bars = [
            Bar(one.tone, round(100 - 100 * high / top, 2), round(100 * (high - low) / top, 2))
            for one, (low, high) in zip(series, itertools.pairwise([0, *tops]), strict=True)
            if high > low
        ]
        parts = [
            f"{one.name} {label(value)}" for one, value in zip(series, row, strict=True) if value
        ]
        left = 100 - room * (len(periods) - position - GAP / 2)
        columns.append(Column(period.start, round(left, 2), bars, ", ".join(parts)))
    since = periods[-1].start if periods else stats.until
    since -= stats.step * (slots - 1)
    return Chart(
        title, series, columns, round(room * (1 - GAP), 2), since, [label(top), label(top / 2)]
    )


def _round_up(value: float) -> float:
    """Round up to a figure that reads well, and whose half does too."""
    if value <= 0:
        return 2
    scale: float = 10 ** math.floor(math.log10(value))
    steps = (2, 4, 6, 8, 10) if scale == 1 else (1.2, 1.6, 2, 3, 4, 6, 8, 10)
    return next(step * scale for step in steps if step * scale >= value)
