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
    CalledBack,
    Effect,
    Ended,
    Event,
    Heard,
    Learnt,
    OnRecord,
    Replied,
    Seen,
    Told,
    Values,
    Wished,
    Withdrawn,
)
from benchmarks.simulation.random_histories import random_history
from benchmarks.simulation.receiver import TROUBLES
from benchmarks.simulation.shrink import shrink
from benchmarks.simulation.simulate import simulate
from toolbound import Budget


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
        "agent: ask report; wait n=3600",
        "agent: ask payout; answer; fault crash-after-commit n=4; resume",
        "agent: ask payout; answer; withdraw; ask payout",
        "agent: fault crash-before-effect; ask rebate; wait n=172800; ask credit chat=tab; "
        "ask credit-b chat=tab",
        "begin-named: ask payout; answer edit-over-limit on=2",
        "begin-named: hurry; fault crash-after-effect; ask export; fault cut-after-commit; again",
        "begin-named notify: chat; fault lost-answer; ask pay on=1 next_after=0.0; restart on=1",
        "respond: fault crash-after-effect; ask engrave; ask export",
        "programs: fault late-effect; ask post habit=nag",
        "programs timing=2: ask mail; again",
        "programs: ask payroll; answer; fault crash-after-commit n=5; resume",
        "programs-toolbox named timing=1: ask deal; again",
        "programs-toolbox named: fault crash-after-effect; ask wire; again; again",
        "programs timing=1833: ask engrave; ask engrave",
        "no-model: ask payroll; ask credit; prune",
        "agent notify: ask print; fault cut-after-commit n=7; complete; again; prune",
        "pydantic-ai: fault lost-refusal; ask pay; ask pay; prune; fee",
        "respond named: ask export; complete; prune; again; again",
        "toolbox: fault crash-before-effect; ask top_up; wait n=172800; again; ask rebate",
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


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_receiver_in_trouble_holds_up_no_run_and_hears_later(trouble):
    outcome = simulate(
        History.parse(f"agent notify: receiver {trouble} n=100; ask transfer; answer")
    )
    times = dict(zip(map(type, outcome.ledger), outcome.times, strict=True))
    assert outcome.violation is None and Heard in times
    assert times[Effect] < 1 and outcome.faults[f"receiver-{trouble}"]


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
        ("export", {"repeatable": True}, "ask export habit=repeat; complete; resume", "done twice"),
        ("credit", {"budget": ()}, "ask rebate; ask credit-b", "over budget"),
        ("credit", {"budget": ()}, "ask credit", "miscounted"),
        ("credit", {"budget": Budget("amount", 10)}, "ask credit", "stuck"),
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
        ([Withdrawn("call 1"), DONE], "never wanted"),
    ],
)
def test_the_judge_holds_an_effect_to_what_was_asked_and_shown(then, rule):
    violation = judge([*ASKED, *then])
    assert (violation and violation.rule) == rule


SENT, QUESTION = CalledBack("call 1", True, True), Event("question", "call 1")


@pytest.mark.parametrize(
    ("ledger", "rule"),
    [
        (
            [SENT, SENT, Replied(1, "not needed"), Learnt(0, 1), OnRecord("call 1", "callback-0")],
            None,
        ),
        ([SENT, Replied(0, "not needed")], "completion lost"),
        ([SENT, Replied(0, "try later")], "completion lost"),
        ([SENT, Replied(0, "taken"), OnRecord("call 1", None)], "completion lost"),
        ([SENT, SENT, Replied(0, "taken"), Replied(1, "taken")], "completed twice"),
        ([SENT, Learnt(0, 2)], "completed twice"),
        ([Seen(QUESTION), Heard("1", QUESTION), Heard("1", QUESTION), Ended()], None),
        ([Seen(QUESTION), Ended()], "event lost"),
        ([Heard("1", QUESTION), Heard("1", Event("run_ended", "run 1"))], "event lost"),
        ([Heard("1", QUESTION), Heard("2", QUESTION)], "event twice"),
    ],
)
def test_the_judge_counts_each_callback_and_each_event_once(ledger, rule):
    violation = judge(ledger)
    assert (violation and violation.rule) == rule
