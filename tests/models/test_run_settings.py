"""A run's settings go over the model's."""

import pytest

from tests.models.loopback import PROVIDERS, Heard, ask, request, spec
from tests.models.replies import Say, calls, stream
from toolbound import Model
from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import Results, ToolResult


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_runs_settings_go_over_the_models_for_that_run_alone(serve, provider):
    server = await serve(stream(provider, Say("Hi")))
    model = server.model(provider, settings={"extra": {"a": 1, "b": 2}, "seed": 1})
    asked = request()
    for asked.settings in None, {"extra": {"b": 3}, "seed": None}, None:
        await model.complete(asked, Heard())
    sent = [(seen.body["extra"], seen.body.get("seed")) for seen in server.seen]
    assert sent == [({"a": 1, "b": 2}, 1), ({"a": 1, "b": 3}, None), ({"a": 1, "b": 2}, 1)]
    with pytest.raises(ConfigurationError, match="stream="):
        await ask(model, settings={"stream": False})


async def test_thinking_is_replayed_only_under_the_settings_that_it_is_bound_to(service):
    server, model = await service("anthropic", calls(("oil", {})), Say("A"), Say("B"))
    asked = request(tools=[spec("oil")])
    asked.history += [await model.complete(asked, Heard()), Results((ToolResult("ok"),))]
    for asked.settings in {"max_tokens": 99}, {"system": "Be terse."}:
        await model.complete(asked, Heard())
    firsts = [body["messages"][1]["content"][0]["type"] for body in server.accepted[1:]]
    assert firsts == ["thinking", "tool_use"]


async def test_a_runs_thinking_budget_rules_out_a_forced_choice(serve):
    server = await serve(stream("anthropic", Say("Hi")))
    model, options = server.model("anthropic:claude-haiku-4-5"), {"tools": [spec("oil")]}
    for given in {"thinking": {"type": "enabled", "budget_tokens": 2000}}, None:
        await ask(model, choice="required", settings=given, **options)
    assert [seen.body.get("tool_choice") for seen in server.seen] == [None, {"type": "any"}]


@pytest.mark.parametrize("given", [{"temperature": 0}, {"max_tokens": 0}])
async def test_the_embedded_model_ignores_no_setting_of_a_run(given):
    with pytest.raises(ConfigurationError, match="max_tokens"):
        await ask(Model("local:/no/such/folder"), settings=given)
