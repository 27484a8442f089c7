import time
from datetime import timedelta

import pytest

from toolbound import Agent, ConfigurationError, Principal, Toolbox, ToolError, Usage, tool
from toolbound.models.pricing import price_of
from toolbound.stats import measure
from toolbound.stats.figures import percentile
from toolbound.testing import ScriptedModel, Turn, call


def test_every_kind_of_call_is_counted_per_tool_and_version(shop, any_store):
    @tool.read(retries=1)
    def flaky() -> int:
        raise ToolError("FORBIDDEN", "The other system said no.", True, 1)

    refund = call("refund", order_id="A", amount=5)
    steps = [
        [call("get_order", order_id="A"), call("get_order", order_id=[]), call("made_up")],
        [call("flaky"), call("admin", page="x"), refund, call("refund", order_id="B", amount=900)],
        [refund, call("fetch", page="x")],
        call("log_in", name="a", password="b"),
    ]
    admin = shop.fetch.with_options(name="admin", scopes={"admin"})
    agent = Agent(ScriptedModel(steps), [*shop.tools, flaky, admin], store=any_store)
    agent.run("Go")
    Toolbox([shop.get_order.with_options(version=3)], store=any_store).call(
        "get_order", {"order_id": "A"}
    )

    stats = measure(agent)
    calls, tools = stats.calls, {(row.tool, row.version): row.calls for row in stats.tools}
    assert (calls.calls, calls.ok, calls.failed, calls.retries) == (11, 4, 1, 1)
    assert (calls.invalid, calls.unknown_tool, calls.forbidden) == (1, 1, 1)
    assert (calls.refused, calls.duplicates, calls.held) == (1, 1, 1)
    assert tools["get_order", "2"].argument_validity == 0.5
    assert tools["get_order", "3"].argument_validity == 1
    assert tools["flaky", ""].failure_rate == 1
    assert tools["(no such tool)", ""].p50 is None
    assert (stats.runs.statuses, stats.runs.calls_per_task) == ({"waiting": 1}, 10)
    assert measure(agent, tool="refund").calls.calls == 3


def test_periods_tenants_and_users_are_kept_apart(shop, any_store, monkeypatch):
    agent = Agent(ScriptedModel([call("fetch", page="x"), "Done"]), shop.tools, store=any_store)
    day = time.time() // 86400 * 86400
    for at, user in [
        (day - 2 * 86400 - 0.2, Principal("ana", tenant="acme")),
        (day - 2 * 86400, Principal("ben", tenant="acme")),
        (day - 1, Principal("ana")),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda at=at: at)
            agent.run("Go", user=user)

    series = measure(agent, since=day - 4 * 86400, until=day, step=timedelta(days=1)).series
    assert [period.start for period in series] == [day - n * 86400 for n in (4, 3, 2, 1)]
    assert [(p.runs.runs, p.calls.calls) for p in series] == [(0, 0), (1, 1), (1, 1), (1, 1)]
    for selection, count in [
        ({}, 3),
        ({"tenant": "acme"}, 2),
        ({"tenant": ""}, 1),
        ({"tenant": "acme", "user_id": "ana"}, 1),
        ({"since": day - 2 * 86400}, 2),
        ({"tenant": "nobody"}, 0),
    ]:
        stats = measure(agent, **selection)
        assert (stats.runs.runs, stats.calls.calls) == (count, count)
    with pytest.raises(ConfigurationError, match="longer step"):
        measure(agent, step=1)


@pytest.mark.parametrize("tokens", [1_234, 150_000, 250_000])
def test_cost_agrees_with_each_runs_own(shop, any_store, tokens):
    def model(*steps):
        made = ScriptedModel([Turn("Hi", s, usage=Usage(tokens, 77, 1000)) for s in steps])
        made.name = "anthropic:claude-sonnet-4-5"
        made.cost = lambda usage: price_of(made.name, usage)
        return made

    child = Agent(model(()), name="child")
    agent = Agent(model((call("child", prompt="x"),), ()), [child.as_tool()], store=any_store)
    runs = [agent.run("Go"), agent.replace(model=model((call("child", prompt="x"),))).run("Go")]
    figures = measure(agent).runs
    assert (figures.statuses, figures.steps) == ({"done": 1, "failed": 1}, 5)
    assert figures.cost_per_success == pytest.approx(sum(run.cost for run in runs))


@pytest.mark.parametrize(
    "last",
    [
        Turn("Hi", usage=Usage(250_000, 5)),
        Turn("Hi", usage=Usage(900, 5, web_searches=3)),
        Turn("Hi", usage=Usage(900, 5), model="openai:gpt-4o"),
        Turn("Hi", usage=Usage(900, 5, cost=1.0)),
    ],
)
def test_a_run_of_unlike_turns_is_priced_turn_by_turn(shop, last):
    model = ScriptedModel([Turn(calls=(call("fetch", page="x"),), usage=Usage(900, 5)), last])
    model.name = "anthropic:claude-sonnet-4-5"
    model.cost = lambda usage: price_of(model.name, usage)
    run = Agent(model, shop.tools).run("Go")
    assert run.cost > 0 and measure().runs.cost == pytest.approx(run.cost)


def test_an_unknown_price_is_not_taken_for_zero():
    agent = Agent(ScriptedModel([Turn("Hi", usage=Usage(10, 1))]))
    agent.run("Go")
    runs = measure(agent).runs
    assert (runs.tokens, runs.cost, runs.unpriced, runs.cost_per_success) == (11, None, 1, None)


def test_percentiles_are_by_nearest_rank():
    assert [percentile(range(1, 201), p) for p in (50, 95, 99)] == [100, 190, 198]
    assert percentile([7], 50) == 7
