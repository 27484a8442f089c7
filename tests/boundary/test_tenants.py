"""`deps_for`, and a model for each user."""

import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar

import pytest

from tests.boundary.common import eventually, recorder, scripted
from toolbound import Agent, ConfigurationError, Context, Principal, tool
from toolbound.testing import ScriptedModel, call

ANA, BEN = Principal("ana", tenant="acme"), Principal("ben", tenant="globex")
TENANT = ContextVar("tenant")


@tool.write(approval="always")
def whose(ctx: Context) -> str:
    return ctx.deps


@pytest.mark.parametrize(
    "kind", ["function", "coroutine", "manager", "async manager", "generator", "async generator"]
)
def test_whoever_advances_a_run_makes_its_users_deps(kind):
    is_open = []

    def generator(user):
        is_open.append(user)
        token = TENANT.set(user.tenant)
        yield user.tenant
        TENANT.reset(token)
        is_open.pop()

    async def async_generator(user):
        for deps in generator(user):
            yield deps

    async def coroutine(user):
        return user.tenant

    forms = {
        "coroutine": coroutine,
        "manager": contextmanager(generator),
        "async manager": asynccontextmanager(async_generator),
        "generator": generator,
        "async generator": async_generator,
    }
    options = {"deps_for": forms.get(kind, lambda user: user.tenant)}

    def agent():
        return scripted([call(whose)], [whose], instructions=lambda ctx: ctx.deps, **options)

    for user in (ANA, BEN):
        run, (other, model) = agent()[0].run("Go.", user=user), agent()
        other.approve(run.pending[0].id)
        assert other.resume(run.id).calls[0].result == model.requests[0].instructions == user.tenant
    assert is_open == []


def test_a_client_that_the_function_keeps_is_not_closed():
    class Client(nullcontext):
        def __exit__(self, *error):
            raise AssertionError

    client = Client()
    look = tool.read(lambda ctx: ctx.deps is client, name="look", bind={"ctx": lambda ctx: ctx})
    agent, _ = scripted([call(look)], [look], deps_for=lambda user: client)
    assert agent.run("Look.").calls[0].result is True


def test_a_child_has_its_own_deps_and_a_runs_own_come_first():
    helper = scripted([call(whose)], [whose], deps_for=lambda user: user.id)[0].as_tool("helper")
    steps = [call(helper, prompt="Go."), call(whose.name + "_too")]
    tools = [helper, whose.with_options(name="whose_too")]
    agent, _ = scripted(steps, tools, deps_for=lambda user: user.tenant, on_approval=lambda _: True)
    for given, expected in (({}, "acme"), ({"deps": "mine"}, "mine")):
        run = agent.run("Go.", user=ANA, **given)
        assert (run.calls[0].child.calls[0].result, run.calls[1].result) == ("ana", expected)


def test_each_user_gets_their_own_model_also_on_resuming():
    send, _ = recorder(approval="always")
    agent = Agent(lambda user: ScriptedModel([call(send), f"From {user.tenant}."]), [send])
    for user in (ANA, BEN):
        run = agent.run("Send.", user=user)
        agent.approve(run.pending[0].id)
        assert agent.resume(run.id).output == f"From {user.tenant}."
    with pytest.raises(ConfigurationError, match="returned NoneType"):
        Agent(lambda user: None).run("Hello.")


def test_deps_stay_open_under_a_write_that_outlasts_its_timeout():
    gate, steps = threading.Event(), []

    @contextmanager
    def deps_for(user):
        yield
        steps.append("closed")

    slow = tool.write(lambda: gate.wait(10) and steps.append("wrote"), name="slow", timeout=0.05)
    run = scripted([call(slow)], [slow], deps_for=deps_for)[0].run("Go.")
    assert (run.calls[0].error.code, steps) == ("OUTCOME_UNKNOWN", [])
    gate.set()
    assert eventually(lambda: len(steps) == 2 and steps) == ["wrote", "closed"]
