"""What runs is what was approved."""

import asyncio
import dataclasses
import datetime
import threading
import time
import uuid
from pathlib import Path

import pytest
from pydantic import SecretStr

from tests.boundary.common import codes, recorder, scripted
from toolbound import (
    Agent,
    ConfigurationError,
    Context,
    Decision,
    Records,
    Toolbox,
    ToolError,
    tool,
)
from toolbound.engines import serve
from toolbound.testing import ScriptedModel, call


@dataclasses.dataclass
class Account:
    number: str
    connection: object = dataclasses.field(default_factory=threading.Lock)


def charging(supply, **options):
    charged = []

    def charge(amount) -> None:
        charged.append(amount)

    return tool.write(charge, bind={"amount": supply}, approval="always", **options), charged


@pytest.mark.parametrize(
    ("seen", "later"),
    [
        (19.99, 5000.0),
        ([1], [1, 2]),
        ({"eur": 1}, {"eur": 2}),
        (datetime.date(2027, 1, 1), datetime.date(2027, 1, 2)),
        (Path("/tmp/a"), Path("/")),
        (SecretStr("one"), SecretStr("two")),
        (Account("1"), Account("2")),
        (b"a", b"b"),
        (None, object()),
    ],
)
@pytest.mark.parametrize("interface", ["agent", "toolbox"])
def test_a_bound_value_that_has_changed_asks_again_and_is_named(interface, seen, later):
    now = [seen]
    charge, charged = charging(lambda ctx: now[0])
    if interface == "agent":
        records = scripted([call(charge)], [charge])[0]
        run_id = records.run("Charge.").id
    else:
        records = Toolbox([charge])
        records.call("charge")

    def approve_and_go_on():
        records.approve(records.pending()[0].id)
        records.resume(run_id) if interface == "agent" else records.call("charge")

    now[0] = later
    approve_and_go_on()
    (again,) = records.pending()
    assert (charged, "amount" in again.reason, "volatile" in again.reason) == ([], True, True)
    approve_and_go_on()
    assert charged == [later]


@pytest.mark.parametrize(
    ("supply", "options"),
    [
        (lambda ctx: time.time(), {"volatile": {"amount"}}),
        (lambda ctx: object(), {}),
        (lambda ctx: Account("1"), {}),
        (lambda ctx: iter([1]), {}),
        (lambda ctx: f"{ctx.run_id}/{ctx.call_id}", {}),
        (lambda ctx: uuid.uuid5(uuid.NAMESPACE_URL, ctx.idempotency_key), {}),
    ],
)
def test_clients_ids_and_volatile_values_void_no_approval(supply, options):
    charge, charged = charging(supply, **options)
    box = Toolbox([charge])
    box.approve(box.call("charge").pending.id)
    box.begin("Go on.")
    assert (box.call("charge").ok, len(charged)) == (True, 1)


def test_a_value_that_is_looked_up_by_run_id_is_still_approved():
    prices = {"r": 19.99}
    charge, charged = charging(lambda ctx: prices[ctx.run_id])
    agent, _ = scripted([call(charge)], [charge])
    agent.approve(agent.run("Charge.", run_id="r").pending[0].id)
    prices["r"] = 5000.0
    assert (agent.resume("r").status, charged) == ("waiting", [])


def test_volatile_names_a_bound_argument():
    with pytest.raises(ConfigurationError, match="volatile names 'to'"):
        recorder(volatile={"to"})


def tenant_agent():
    used = []

    @tool.write(approval="always")
    def save(ctx: Context) -> None:
        used.append(ctx.deps)

    return scripted([call(save)], [save], deps="default")[0], used


@pytest.mark.parametrize("own", ["deps", "model"])
def test_a_run_goes_on_only_with_what_it_was_given(own):
    agent, used = tenant_agent()
    given = {own: "acme" if own == "deps" else ScriptedModel([call("save"), "mine"])}
    run = agent.run("Save.", **given)
    agent.approve(run.pending[0].id)
    with pytest.raises(ConfigurationError, match=f"resume\\({own}=\\)"):
        agent.resume(run.id)
    assert (used, f"own {own}" in agent.get(run.id).reason) == ([], True)
    output = agent.resume(run.id, **given).output
    assert (used, output) == ((["acme"], "done") if own == "deps" else (["default"], "mine"))
    assert agent.resume(run.id).status == "done"


async def test_a_worker_leaves_a_run_that_has_its_own_deps_and_says_why(caplog):
    blocking, used = tenant_agent()
    agent = blocking.aio
    run = await agent.run("Save.", deps="acme")
    await agent.approve(run.pending[0].id)
    worker = asyncio.create_task(serve(agent))
    while "its own deps" not in caplog.text:
        await asyncio.sleep(0.01)
    worker.cancel()
    await asyncio.wait([worker])
    assert (used, (await agent.get(run.id)).status) == ([], "waiting")


def test_a_toolbox_call_that_was_approved_with_its_own_deps_does_not_run_with_the_usual():
    send, sent = recorder(approval="always")
    box = Toolbox([send], deps="default")
    box.approve(box.call("send", deps="acme").pending.id)
    assert ("other deps" in box.call("send").pending.reason, sent) == (True, [])


def refunding():
    refunded = []

    @tool.write(approval="always")
    def refund(amount: int) -> None:
        refunded.append(amount)

    @refund.check
    def _(amount):
        if amount > 500:
            raise ToolError("TOO_MUCH", "At most 500.")

    return refund, refunded


def asked(route, refund):
    """Something with a refund waiting in it, and how to go on."""
    if route == "toolbox":
        box = Toolbox([refund])
        box.call("refund", {"amount": 10})
        return box, lambda: box.call("refund", {"amount": 10})
    agent = scripted([call(refund, amount=10)], [refund], name="clerk")[0]
    if route == "child":
        agent = scripted([call("clerk", prompt="Refund.")], [agent.as_tool()])[0]
    run = agent.run("Refund.")
    return agent, lambda: agent.resume(run.id)


@pytest.mark.parametrize("route", ["agent", "child", "toolbox"])
@pytest.mark.parametrize(("amount", "why"), [("12,50", "must be an integer"), (900, "At most 500")])
def test_a_faulty_edit_loses_no_call(route, amount, why):
    refund, refunded = refunding()
    holder, go_on = asked(route, refund)
    (question,) = holder.pending()
    with pytest.raises(ConfigurationError, match=why):
        holder.approve(question.id, arguments={"amount": amount})
    assert holder.pending() == [question]

    Records().approve(question.id, arguments={"amount": amount})  # it has no tool to ask
    go_on()
    (again,) = holder.pending()
    assert (again.arguments, why in again.reason, refunded) == ({"amount": 10}, True, [])
    holder.approve(again.id, arguments={"amount": 20})
    go_on()
    assert (refunded, holder.pending()) == ([20], [])


def test_a_faulty_edit_from_a_callback_leaves_the_call_waiting():
    refund, refunded = refunding()
    agent, _ = scripted([call(refund, amount=10)], [refund])
    run = agent.run("Refund.", on_approval=lambda _: Decision(True, arguments={"amount": 900}))
    assert (run.status, refunded) == ("waiting", [])


@pytest.mark.parametrize("interface", ["agent", "toolbox"])
def test_an_edit_survives_a_second_question(interface):
    send, sent = recorder(approval="always", version="1")
    newer, sent = recorder(approval="always", version="2")
    if interface == "agent":
        old, new = (scripted([call("send", to="a")], [each])[0] for each in (send, newer))
        run = old.run("Send.")
    else:
        old, new = Toolbox([send]), Toolbox([newer])
        old.call("send", {"to": "a"})
    for edit in ({"to": "kim"}, None):
        old.approve(old.pending()[0].id, arguments=edit)
        new.resume(run.id) if interface == "agent" else new.call("send", {"to": "a"})
    assert sent == ["kim"]


async def test_a_check_sees_what_the_calls_ahead_of_it_in_line_have_done():
    refunded = []

    @tool.write(concurrency=1)
    async def refund(amount: int) -> None:
        await asyncio.sleep(0.01)
        refunded.append(amount)

    refund.check(lambda amount: sum(refunded) + amount <= 500)
    agent = Agent(ScriptedModel([call(refund, amount=400), "done"]), [refund]).aio
    runs = await asyncio.gather(*(agent.run("Refund.") for _ in range(4)))
    assert (refunded, sorted(str(*codes(run)) for run in runs)) == (
        [400],
        ["FORBIDDEN"] * 3 + ["None"],
    )
