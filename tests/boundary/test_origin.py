"""Equal arguments do not make one call, if it comes with other deps or through another agent."""

from dataclasses import dataclass

import pytest

from tests.boundary.common import codes, plain_code, scripted
from toolbound import Context, Toolbox, tool
from toolbound.testing import call


@dataclass
class Site:
    name: str
    log: list


class Connection:
    """Deps of which nothing can be compared."""

    def __init__(self):
        self.rows = []


def deploying(done, **options):
    def deploy(ctx: Context, version: str = "1.4") -> bool:
        done.append(getattr(ctx.deps, "name", ctx.deps))
        return True

    return tool.write(deploy, **options)


def child(name, tools, **options):
    agent, _ = scripted([call(tools[0].name)], tools, **options)
    return agent.as_tool(name)


@pytest.mark.parametrize("deps", [lambda name: name, lambda name: Site(name, [])])
def test_a_repeat_with_other_deps_asks(deps):
    done = []
    box = Toolbox([deploying(done)])
    run_id = box.begin("Deploy everywhere.")
    results = [box.call("deploy", deps=deps(n), run_id=run_id) for n in ("test", "test", "prod")]
    assert [r.error and r.error.code for r in results] == [None, "DUPLICATE", "APPROVAL_REQUIRED"]
    box.approve(results[2].pending.id)
    assert box.call("deploy", deps=deps("prod"), run_id=run_id).ok
    assert done == ["test", "prod"]


def test_deps_that_a_tool_changes_are_the_same_within_a_run():
    @tool.write
    def count(ctx: Context) -> bool:
        ctx.deps["count"] += 1
        return True

    agent, _ = scripted([call(count), call(count)], [count])
    assert codes(agent.run("Count.", deps={"count": 0})) == [None, "DUPLICATE"]


def test_one_childs_write_is_not_taken_for_anothers():
    done = []
    deploy = deploying(done)
    children = [child(name, [deploy], deps=name) for name in ("test", "prod")]
    agent, _ = scripted([call(each, prompt="Go.") for each in children], children)
    run = agent.run("Deploy everywhere.")
    assert "by another agent" in run.pending[0].reason
    agent.approve(run.pending[0].id)
    assert (agent.resume(run.id).status, done) == ("done", ["test", "prod"])


def test_a_child_that_repeats_its_parents_very_write_gets_a_duplicate():
    done = []
    deploy = deploying(done)
    helper = child("helper", [deploy])
    run = scripted([call(deploy), call(helper, prompt="Go.")], [deploy, helper])[0].run("Deploy.")
    assert (codes(run.calls[1].child), len(done)) == (["DUPLICATE"], 1)


@pytest.mark.parametrize("make", [lambda name: Site(name, []), lambda name: Connection()])
def test_a_hook_is_not_asked_about_a_write_with_another_calls_deps(make):
    europe, america, paid = make("eu"), make("us"), []

    @tool.write(key="{invoice}")
    def pay(ctx: Context, invoice: str) -> bool:
        paid.append((invoice, ctx.deps))
        raise ConnectionError

    @pay.reconcile
    def _(ctx, invoice):
        if is_down:
            raise ConnectionError
        return any(each == invoice and deps is ctx.deps for each, deps in paid)

    box, is_down = Toolbox([pay]), True
    box.call("pay", {"invoice": "A"}, deps=europe)
    is_down = False
    assert box.call("pay", {"invoice": "B"}, deps=america).pending
    assert box.call("pay", {"invoice": "A"}, deps=europe).error.code == "DUPLICATE"
    assert len(paid) == 1


@pytest.mark.parametrize("deps", [lambda name: name, lambda name: Site(name, [])])
def test_one_requests_approval_does_not_serve_another_with_its_own_deps(deps):
    done = []
    box = plain_code(deploying(done, approval="always"))
    box.approve(box.call("deploy", deps=deps("test"), request_id="T1").pending.id)
    assert box.call("deploy", deps=deps("prod"), request_id="T2").pending
    assert box.call("deploy", deps=deps("test"), request_id="T1").ok
    assert done == ["test"]


def test_a_run_that_is_resumed_with_another_plain_value_asks_again():
    agent, _ = scripted([call("deploy")], [deploying([], approval="always")])
    run = agent.run("Deploy.", deps="test")
    agent.approve(run.pending[0].id)
    assert "other deps" in agent.resume(run.id, deps="prod").pending[0].reason
