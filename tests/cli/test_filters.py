"""Every list and count is narrowed alike, in Python and on the command line."""

import json
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from toolbound import Agent, ConfigurationError, Deferred, Principal, Records, Toolbox, tool
from toolbound.stats import measure
from toolbound.testing import ScriptedModel, call

CASES = [  # the state is decided by `how`, so each case is in every list
    (Principal("ana", tenant="acme"), "send"),
    (Principal("ana", tenant="globex"), "wire"),
    (Principal("bo", tenant="acme"), "wire"),
    (Principal("bo"), "send"),
]


def act(case: int, how: str) -> None:
    raise Deferred() if how == "deferred" else ConnectionError()


SEND, WIRE = TOOLS = [
    tool.write(act, name=name, approval=lambda how: how == "approval") for name in ("send", "wire")
]


def agent_for(store, name, **arguments):
    """Return an agent whose child makes the call."""
    child = Agent(ScriptedModel([call(name, **arguments), "Done."]), TOOLS).as_tool("child")
    return Agent(ScriptedModel([call(child, prompt="Go."), "Done."]), [child], store=store)


@pytest.fixture
def middle(any_store):
    """Fills the store, and gives a time between the second case and the third."""
    starts = []
    for case, (user, name) in enumerate(CASES):
        starts.append(datetime.now(UTC))
        for how in ("approval", "deferred", "unknown_outcome"):
            agent_for(any_store, name, case=case, how=how).run(str(case), user=user)
    return starts[2]


def test_in_python(any_store, middle):
    readers = Records(any_store), Toolbox(TOOLS, store=any_store), agent_for(any_store, "send")
    for wanted, cases in (
        ({}, [0, 1, 2, 3]),
        ({"tenant": "acme"}, [0, 2]),
        ({"tenant": ""}, [3]),
        ({"user_id": "ana"}, [0, 1]),
        ({"user_id": "ana", "tenant": "globex"}, [1]),
        ({"tool": "wire"}, [1, 2]),
        ({"tool": SEND, "since": middle}, [3]),
        ({"until": middle.timestamp()}, [0, 1]),
        ({"until": timedelta(days=1)}, []),
    ):
        for reader in readers:
            assert [int(run.prompt) for run in reader.runs(**wanted)][::-3] == cases
            for listing in (reader.pending, reader.deferred, reader.unresolved):
                assert [each.arguments["case"] for each in listing(**wanted)] == cases
        stats = measure(any_store, **wanted)
        calls = sum(row.calls.calls for row in stats.tools if row.tool != "child")
        assert stats.runs.runs == calls == 3 * len(cases)

    # A filter narrows what a user reaches, and never widens it.
    records, ana, lee = readers[0], CASES[0][0], Principal("lee", {"approve"}, "acme")
    assert [each.user for each in records.unresolved(user=lee, user_id="ana")] == [ana]
    for listing in (records.runs, records.pending, records.deferred, records.unresolved):
        assert listing(user=ana, tenant="globex") == listing(user=ana, user_id="bo") == []


def test_on_the_command_line(any_store, middle, toolbound):
    for words, cases in (
        (["--user", "bo", "--tool", "wire"], [2]),
        (["--tenant", "acme", "--until", middle.isoformat()], [0]),
        (["--since", middle.isoformat()], [2, 3]),
    ):
        runs, waiting, stats = (
            json.loads(toolbound(command, "--json", "--store", any_store, *words))
            for command in ("runs", "pending", "stats")
        )
        assert [int(run["prompt"]) for run in runs][::-3] == cases
        assert [each["arguments"]["case"] for each in waiting] == cases * 3
        assert stats["runs"]["runs"] == 3 * len(cases)


def test_a_filter_that_makes_no_sense_is_refused():
    records = Records(":memory:")
    for wanted, fault in (
        ({"user_id": CASES[0][0]}, "user_id is a string"),
        ({"tool": ["send"]}, "tool is a string"),
        ({"since": date.fromtimestamp(time.time())}, "a time is"),
        ({"tenants": "acme"}, "no option 'tenants'"),
    ):
        for listing in (
            records.runs,
            records.unresolved,
            lambda **given: measure(records, **given),
        ):
            with pytest.raises(ConfigurationError, match=fault):
                listing(**wanted)
