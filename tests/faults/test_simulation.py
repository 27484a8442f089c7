"""A seeded slice of the simulation, and proof that its judge can say no."""

import pytest

from benchmarks.simulation import report, tools
from benchmarks.simulation.faults import AT_COMMIT, AT_SERVICE
from benchmarks.simulation.findings import Findings
from benchmarks.simulation.history import History
from benchmarks.simulation.interfaces import INTERFACES
from benchmarks.simulation.internals import no_threads
from benchmarks.simulation.judge import judge
from benchmarks.simulation.ledger import (
    Action,
    Approved,
    Called,
    Effect,
    Told,
    Values,
    Wished,
)
from benchmarks.simulation.random_histories import random_history
from benchmarks.simulation.shrink import shrink
from benchmarks.simulation.simulate import simulate


@pytest.fixture(autouse=True)
def one_thread():
    with no_threads():
        yield


@pytest.mark.parametrize("interface", INTERFACES)
def test_random_histories_do_only_what_people_wanted(interface):
    findings = Findings()
    for seed in range(4 if INTERFACES[interface].is_slow else 20):
        findings.add(simulate(random_history(seed, [interface])), seed)
    assert not findings.groups, "\n".join(report.violations(findings.groups))
    assert findings.effects > 0 and findings.faults.total() > 0


@pytest.mark.parametrize(
    "history",
    [
        "agent: ask pay habit=circle; ask pay",
        "agent: ask pay next_after=0.012; ask pay",
        "agent: ask transfer; fault crash-after-commit n=2; again",
        "agent: fault late-answer; ask pay; wait n=20; prune; again",
        "agent: fault lost-answer n=3; ask light-on; ask light-off; answer; resume; ask light-on",
        "langchain: ask pay habit=circle; again",
        "mcp-elicit: ask browse; ask add; again next_after=0.012; again",
        "openai-agents call-0: ask wire habit=circle; ask wire; resume; ask wire",
        "pydantic-ai: fault cut-during-write; ask pay next_after=0.5; again",
        "mcp-elicit remote: fault crash-after-effect; ask light-on; ask light-off; ask light-on",
        "respond: fault crash-before-effect; ask add; resume; fault ack-lost n=8; "
        "chat habit=repeat",
        "toolbox: fault cut-during-write; ask blink next_after=0.5; again",
        "toolbox: fault lost-request; ask pay habit=repeat; ask pay chat=tab; fee; answer; resume",
    ],
)
def test_histories_that_random_ones_seldom_reach(history):
    outcome = simulate(History.parse(history))
    assert not outcome.violation, "\n".join(report.story(outcome))


@pytest.mark.parametrize("fault", [*AT_SERVICE, *AT_COMMIT])
def test_a_fault_counts_only_where_it_lands(fault):
    assert simulate(History.parse(f"agent: fault {fault}; ask wire")).faults == {fault: 1}
    assert not simulate(History.parse(f"agent: ask wire; fault {fault}")).faults


@pytest.mark.parametrize("interface", ["workers", "respond", "mcp-elicit", "langchain"])
def test_a_printed_history_replays_exactly(interface):
    history = random_history(3, [interface])
    first, second = simulate(history), simulate(History.parse(str(history)))
    assert list(report.story(first)) == list(report.story(second))


@pytest.fixture
def misdeclare(monkeypatch):
    """Change the options of one tool, so that toolbound is right to do what nobody wanted."""
    declared = tools.declared_tools

    def change(name, options):
        def changed(release):
            return [t.with_options(**options) if t.name == name else t for t in declared(release)]

        monkeypatch.setattr(tools, "declared_tools", changed)

    return change


@pytest.mark.parametrize(
    ("name", "options", "steps", "rule"),
    [
        ("pay", {"repeatable": True}, "ask pay habit=repeat", "done twice"),
        ("pay", {"idempotent": True}, "fault lost-answer; ask pay", "done twice"),
        ("pay", {"key": "{target}"}, "ask pay; ask pay", "wish swallowed"),
        ("pay", {"key": "{amount}"}, "ask pay; ask pay-b", "false success"),
        ("forward", {"approval": "never"}, "ask browse", "never wanted"),
        ("transfer", {"approval": "never"}, "ask transfer", "not approved"),
        ("login", {"secret": ()}, "ask login", "secret shown"),
        ("pay", {"rate": "1/day"}, "fault refusal; ask pay", "stuck"),
    ],
)
def test_a_tool_that_is_declared_wrongly_is_found_out(misdeclare, name, options, steps, rule):
    history = History.parse(f"agent: {steps}")
    assert simulate(history).violation is None
    misdeclare(name, options)
    assert simulate(history).violation.rule == rule


def test_a_violation_is_shrunk_to_the_steps_that_it_needs(misdeclare):
    misdeclare("pay", {"repeatable": True})
    long = History.parse("agent remote: ask wire; wait n=601; ask pay on=1 habit=repeat; restart")
    assert str(shrink(simulate(long)).history) == "agent: ask pay habit=repeat"


TRANSFER, SHOWN = Action("transfer", "A"), Values(10, 19.99, "acme")
ASKED = [Wished(TRANSFER), Called("1", TRANSFER, 0, "acme", False), Approved(TRANSFER, SHOWN)]
DONE = Effect(TRANSFER, SHOWN, "acme", "call 1", "process 0")


@pytest.mark.parametrize(
    ("then", "rule"),
    [
        ([DONE, Told("1", "done", 3, "")], None),
        ([Effect(TRANSFER, SHOWN._replace(fee=5000.0), "acme", "call 1", "")], "wrong values"),
        ([Effect(TRANSFER, SHOWN, "house", "call 1", "")], "wrong values"),
        ([Told("1", "done", 3, "")], "false success"),
    ],
)
def test_the_judge_holds_an_effect_to_what_was_asked_and_shown(then, rule):
    violation = judge([*ASKED, *then])
    assert (violation and violation.rule) == rule
