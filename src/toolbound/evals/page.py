"""A report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator
from datetime import UTC, datetime

from toolbound.display.templates import templates_of
from toolbound.display.wording import counted, dollars, duration
from toolbound.evals.comparison import FEWEST_FOR_SIGN_TEST, compare
from toolbound.evals.findings import LABELS, Findings

_templates = templates_of("toolbound.evals")


def page(report: Findings, baseline: Findings | None = None) -> str:
    """Return the page, with the cases that regressed first and then those that failed."""
    comparison = compare(baseline, report) if baseline else None
    regressed = {shift.after.name for shift in comparison.regressed} if comparison else set()
    return _templates.get_template("report.html").render(
        report=report,
        facts=facts_of(report),
        cases=sorted(report.cases, key=lambda case: (case.name not in regressed, case.passed)),
        regressed=regressed,
        comparison=comparison,
        earlier=baseline.metrics if baseline else {},
        labels=LABELS,
        fewest_for_sign_test=FEWEST_FOR_SIGN_TEST,
    )


def facts_of(report: Findings) -> Iterator[str]:
    """Yield what heads a report: its model, its time, its cost and its real writes."""
    yield report.model
    yield f"{datetime.fromtimestamp(report.at, UTC):%Y-%m-%d %H:%M} UTC"
    yield f"{counted(len(report.trials), 'trial')} in {duration(report.seconds)}"
    if report.tokens:
        yield counted(report.tokens, "token")
    if report.cost:
        yield f"{dollars(report.cost)} ({dollars(report.cost_per_success)} per success)"
    yield f"real writes: {', '.join(report.live)}" if report.live else "no real writes"
