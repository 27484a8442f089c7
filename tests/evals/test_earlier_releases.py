"""What the first release wrote still opens, and the names in its manual still work."""

from importlib import import_module
from pathlib import Path

import pytest

from toolbound import Agent, tool
from toolbound.evals import Report, assert_passes, compare
from toolbound.lock import Lock, changes, snapshot
from toolbound.testing import ScriptedModel, call

FORMATS = Path(__file__).parents[1] / "formats"


@tool.read
def get_order(order_id: str) -> str:
    """Look up an order."""
    return "shipped"


def test_a_lock_file_and_a_report_still_match_their_agent():
    agent = Agent(ScriptedModel([call("get_order", order_id="A"), "Shipped."]), [get_order])
    assert changes(Lock.load(FORMATS / "first.lock"), snapshot(agent)) == []

    baseline = Report.load(FORMATS / "first-report.json")
    case = {"request": "Where is A?", "expected_tools": ["get_order"]}
    comparison = compare(baseline, assert_passes(agent, case, baseline=baseline))
    assert (comparison.shared, comparison.moves(), comparison.changes) == (1, [], [])


@pytest.mark.parametrize(
    "path",
    [
        *("stats.measure", "stats.measure_async", "lint.review"),
        *("lock.changes", "lock.snapshot", "lock.run_versions"),
        *("export.audit_trail", "export.training_examples"),
    ],
)
def test_a_name_is_still_found_under_evals(path):
    module, name = path.split(".")
    old, new = import_module(f"toolbound.evals.{module}"), import_module(f"toolbound.{module}")
    assert getattr(old, name) is getattr(new, name)
