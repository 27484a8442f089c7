"""The fault harness, briefly."""

import pytest

from benchmarks.faults import harness
from benchmarks.faults.checks import CHECKS
from benchmarks.faults.shop import SABOTAGE

CAUGHT_BY = {
    "false idempotence": "applied_twice",
    "fresh keys": "retried_under_a_new_key",
    "stale keys": "dropped_under_an_old_key",
    "no approval": "applied_unapproved",
    "false failure": "missing_from_journal",
    "no resume": "stuck_runs",
    "dropped result": "invalid_histories",
    "dropped callback": "completed_other_than_once",
    "no budget": "budgets_miscounted",
    "no webhook": "events_undelivered",
}


async def test_the_promises_hold_while_workers_are_killed_paused_and_cut_off(any_store):
    report = await harness.run(any_store, faults=25, least_jobs=40, seed=1)
    assert not any(report.violations.values()), report.violations
    assert sum(report.faults.values()) >= 25
    assert report.figures["orders paid"] > report.figures["orders"] / 2
    for figure in (
        "callbacks",
        "answered BUDGET_EXHAUSTED",
        "events heard",
        "programs that failed",
    ):
        assert report.figures[figure]


# These have nothing to do with each other, so one storm shows all three.
TOGETHER = ("dropped callback", "no budget", "no webhook")


@pytest.mark.parametrize(
    "sabotage", [*((s,) for s in SABOTAGE if s not in TOGETHER), TOGETHER], ids=", ".join
)
async def test_a_promise_that_is_broken_on_purpose_fails_its_check(tmp_path, sabotage):
    # Lost answers bring the retries that the first two need. They would leave few known outcomes.
    unreliability = 0.5 if sabotage[0] in ("false idempotence", "fresh keys") else 0
    report = await harness.run(
        str(tmp_path / "store.db"),
        faults=0,
        least_jobs=40,
        sabotage=sabotage,
        unreliability=unreliability,
    )
    assert all(report.violations[CAUGHT_BY[each]] for each in sabotage)


def test_each_check_of_a_promise_has_a_sabotage():
    assert {check.__name__ for check in CHECKS} == {*CAUGHT_BY.values(), "unexpected_errors"}
