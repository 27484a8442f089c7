"""Running cases against an agent, and judging its calls."""

from toolbound.evals.cases import Case, load_cases
from toolbound.evals.comparison import Comparison, compare
from toolbound.evals.findings import Trial
from toolbound.evals.recording import case_from_run
from toolbound.evals.report import Report
from toolbound.evals.runner import assert_passes, evaluate, evaluate_async

__all__ = [
    "Case",
    "Comparison",
    "Report",
    "Trial",
    "assert_passes",
    "case_from_run",
    "compare",
    "evaluate",
    "evaluate_async",
    "load_cases",
]
