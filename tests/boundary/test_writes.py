import asyncio
import dataclasses
import threading
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.boundary.common import ANA, codes, eventually, plain_code, recorder, scripted
from toolbound import AlreadyDecided, Conflict, Context, Principal, ToolError, tool
from toolbound.testing import call


def flaky(endings, **options):
    """A write that raises these in turn and then succeeds, and the key of each attempt."""
    keys, left = [], list(endings)

    def pay(ctx: Context, order: str = "a", amount: int = 1) -> int:
        keys.append(ctx.idempotency_key)
        if left:
            raise left.pop(0)
        return len(keys)

    return tool.write(pay, trusted=True, **options), keys


def test_a_repeat_gets_the_first_result_however_it_is_spelled():
    paid = []

    @tool.write(trusted=True)
    def refund(order: str, amount: Decimal, note: str = ""):
        paid.append(amount)
        return {"refund": "R-1"}

    spellings = [
        '{"order":"a","amount":10}',
        '{"amount":"10.00","order":"a"}',
        '{"order":"a","amount":10.0,"note":""}',
    ]
    agent, model = scripted([call(refund, raw) for raw in spellings], [refund])
    assert (codes(agent.run("Refund.")), paid) == ([None, "DUPLICATE", "DUPLICATE"], [10])
    assert "R-1" in model.results[2].content
    assert codes(agent.run("Refund, in another run."))[0] is None


def test_a_repeat_after_another_write_waits_for_a_person_and_gets_a_new_key():
    pay, keys = flaky([])
    agent, _ = scripted([call(pay, order=order) for order in "abaa"], [pay])
    run = agent.run("Pay.")
    assert (run.pending[0].questions, len(keys)) == (("repeat",), 2)
    agent.approve(run.pending[0].id)
    assert (codes(agent.resume(run.id)), len(set(keys))) == ([None, None, None, "DUPLICATE"], 3)


@pytest.mark.parametrize(("option", "distinct"), [("repeatable", 4), ("idempotent", 3)])
def test_repeatable_and_idempotent_writes_run_again(option, distinct):
    pay, keys = flaky([], **{option: True})
    assert (
        codes(scripted([call(pay, order=order) for order in "aaba"], [pay])[0].run("Pay."))
        == [None] * 4
    )
    assert len(set(keys)) == distinct


@pytest.mark.parametrize("also", [{}, {"repeatable": True}, {"idempotent": True}])
@pytest.mark.parametrize("key", ["{order}", lambda order: order])
def test_a_key_means_once_for_good_within_a_tenant(key, also):
    pay, keys = flaky([], key=key, **also)
    box = plain_code(pay)

    def attempt(user, **arguments):
        return box.call("pay", arguments, user=user, conversation=f"c{len(box.runs())}")

    assert attempt(ANA).ok
    again, changed, other = attempt(ANA), attempt(ANA, amount=2), attempt(Principal("lee"))
    assert {result.error.code for result in (again, changed, other)} == {"DUPLICATE"}
    assert ["first_result" in result.content for result in (again, changed, other)] == [
        True,
        False,
        False,
    ]
    assert attempt(Principal("ana", tenant="other")).ok
    assert len(set(keys)) == len(keys) == 2


def test_a_tool_error_frees_the_key_and_only_a_retryable_one_is_retried():
    pay, keys = flaky(
        [ToolError("DECLINED", "No."), ToolError("BUSY", "Later.", True, 1)], key="{order}"
    )
    run = scripted([call(pay), call(pay)], [pay])[0].run("Pay.")
    assert (codes(run), [each.attempts for each in run.calls], len(set(keys))) == (
        ["DECLINED", None],
        [1, 2],
        2,
    )


def test_an_exception_leaves_the_outcome_unknown_until_a_person_resolves_it():
    pay, keys = flaky([ConnectionError()])
    agent, _ = scripted([call(pay), call(pay, order="b")], [pay])
    run = agent.run("Pay.")
    assert (codes(run), run.pending[0].questions, len(keys)) == (
        ["OUTCOME_UNKNOWN", None],
        ("unknown",),
        1,
    )
    (unknown,) = agent.unresolved()
    assert unknown.idempotency_key == keys[0]
    agent.resolve(unknown.id, happened=True)
    with pytest.raises(AlreadyDecided):
        agent.resolve(unknown.id, happened=False)
    assert (agent.unresolved(), agent.get(run.id).calls[0].applied) == ([], "yes")


@pytest.mark.parametrize(("happened", "code"), [(True, "DUPLICATE"), (False, None)])
def test_an_unknown_outcome_holds_its_key_in_every_conversation(happened, code):
    pay, _ = flaky([ConnectionError()], key="{order}")
    agent, _ = scripted([call(pay)], [pay])
    agent.run("Pay.")
    assert agent.run("Pay.").status == "waiting"
    agent.resolve(agent.unresolved()[0].id, happened=happened)
    assert codes(agent.run("Pay.")) == [code]


def test_an_idempotent_write_is_tried_again_with_the_same_key():
    pay, keys = flaky([ConnectionError()], idempotent=True)
    assert plain_code(pay).call("pay").ok
    assert keys == [keys[0]] * 2


def test_a_tool_error_does_not_speak_for_an_earlier_attempt():
    pay, _ = flaky(
        [ConnectionError(), ToolError("DECLINED", "No.")], idempotent=True, key="{order}"
    )
    box = plain_code(pay)
    assert box.call("pay").error.code == "OUTCOME_UNKNOWN"
    assert box.call("pay", conversation="other").error.code == "APPROVAL_REQUIRED"


@pytest.mark.parametrize(
    ("found", "code", "attempts"),
    [(7, None, 1), (None, None, 2), (KeyError(), "OUTCOME_UNKNOWN", 1)],
)
def test_a_reconcile_hook_settles_an_unknown_outcome(found, code, attempts):
    pay, keys = flaky([ConnectionError()])

    @pay.reconcile
    def _(ctx):
        assert ctx.idempotency_key == keys[0]
        if isinstance(found, Exception):
            raise found
        return found

    assert (codes(scripted([call(pay)], [pay])[0].run("Pay.")), len(keys)) == ([code], attempts)


@pytest.mark.parametrize("is_async", [False, True])
def test_nothing_is_repeated_while_a_timed_out_write_still_runs_and_its_late_result_settles_it(
    is_async,
):
    gate, attempts = threading.Event(), []

    def slow() -> int:
        attempts.append(1)
        gate.wait(30)
        return 7

    async def slow_async() -> int:
        return await asyncio.to_thread(slow)

    pay = tool.write(slow_async if is_async else slow, name="pay", timeout=0.3, key="once")
    pay.reconcile(lambda: None)
    box = plain_code(pay)
    first = box.call("pay")
    assert first.error.code == "OUTCOME_UNKNOWN"
    box.approve(box.call("pay").pending.id)
    assert box.call("pay").error.code == "OUTCOME_UNKNOWN"
    gate.set()
    eventually(lambda: not box.unresolved())
    assert (box.result(first.id), box.call("pay").error.code, attempts) == (7, "DUPLICATE", [1])


@pytest.mark.parametrize("key", [None, "{to}"])
def test_racing_identical_calls_have_one_effect(key):
    send, sent = recorder(key=key)
    box = plain_code(send)
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(
                lambda n: box.call("send", {"to": "a"}, conversation=f"c{n if key else 0}"),
                range(8),
            )
        )
    # With no key, a caller that comes after the race is a further repeat, which needs approval.
    refusals = {"DUPLICATE"} if key else {"DUPLICATE", "APPROVAL_REQUIRED"}
    codes = [str(result.error.code) for result in results if result.error]
    assert (sent, len(codes)) == (["a"], 7)
    assert {"DUPLICATE"} <= set(codes) <= refusals


def test_a_callers_run_id_starts_one_run():
    send, sent = recorder()
    agent, model = scripted([call(send)], [send])
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: agent.run("Send.", user=ANA, run_id="order-7"), range(4)))
    assert ({(run.id, run.output) for run in runs}, len(sent), len(model.requests)) == (
        {("order-7", "done")},
        1,
        2,
    )
    for prompt, user in (("Send.", Principal("lee")), ("Something else.", ANA)):
        with pytest.raises(Conflict):
            agent.run(prompt, user=user, run_id="order-7")


@dataclasses.dataclass
class Payment:
    amount: Decimal
    reference: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


def test_a_default_made_anew_hides_no_repeat_and_voids_no_approval():
    @tool.write(approval="always")
    def pay(payment: Payment, tags: Iterable[str]) -> int:
        return len(list(tags))

    steps = [call(pay, payment={"amount": amount}, tags=["a", "b"]) for amount in (5, "5.0")]
    run = scripted(steps, [pay], on_approval=lambda pending: True)[0].run("Pay.")
    assert (codes(run), run.calls[0].result) == ([None, "DUPLICATE"], 2)


def test_what_a_body_does_to_its_arguments_reaches_neither_the_record_nor_a_retry():
    @tool.write(idempotent=True)
    def ship(order: dict) -> int:
        order["ids"].pop()
        order["client"] = object()
        if not tried:
            tried.append(1)
            raise ConnectionError
        return len(order["ids"])

    tried = []
    (shipped,) = scripted([call(ship, order={"ids": [1, 2, 3]})], [ship])[0].run("Ship.").calls
    assert (shipped.result, shipped.arguments) == (2, {"order": {"ids": [1, 2, 3]}})


@pytest.mark.parametrize(("happened", "code"), [(True, "DUPLICATE"), (False, None)])
@pytest.mark.parametrize("key", [None, "{order}"])
def test_a_call_that_waits_on_an_unknown_outcome_goes_on_once_it_is_resolved(key, happened, code):
    pay, _ = flaky([ConnectionError()], key=key)
    agent, _ = scripted([call(pay), call(pay)], [pay], store=":memory:")
    run = agent.run("Pay.")
    agent.resolve(run.calls[0].id, happened=happened)
    assert (codes(agent.resume(run.id)), agent.pending()) == (["OUTCOME_UNKNOWN", code], [])

    box = plain_code(flaky([ConnectionError()], key=key)[0])
    first, second = box.call("pay"), box.call("pay")
    assert second.pending
    box.resolve(first.id, happened=happened)
    error = box.call("pay").error
    assert (error and error.code) == code


def test_a_bound_account_is_part_of_the_call_and_a_volatile_token_is_not():
    bind = {
        "account": lambda ctx: ctx.deps,
        "token": lambda ctx: uuid.uuid4().hex,
        "key": lambda ctx: ctx.idempotency_key,
    }

    @tool.write(bind=bind, volatile={"token"})
    def pay(ctx: Context, account, token, key) -> bool:
        return key == ctx.idempotency_key

    box = plain_code(pay)
    assert box.call("pay", deps="A").value is True
    assert [box.call("pay", deps=d).error.code for d in "AB"] == ["DUPLICATE", "APPROVAL_REQUIRED"]

    agent, _ = scripted([call(pay)], [pay.with_options(approval="always")])
    for deps, status in (("A", "done"), ("B", "waiting")):
        run = agent.run("Pay.", deps="A")
        agent.approve(run.pending[0].id)
        assert agent.resume(run.id, deps=deps).status == status


def test_an_empty_find_is_not_taken_for_a_result():
    pay, _ = flaky([ConnectionError()])
    pay.reconcile(list)
    assert plain_code(pay).call("pay").error.code == "OUTCOME_UNKNOWN"


def test_a_run_id_does_not_join_a_conversation_of_that_name():
    agent, _ = scripted([call("send")], [recorder(approval="always")[0]])
    waiting = agent.run("Send.", conversation="t7")
    agent.run("Send.", run_id="t7")
    assert agent.get(waiting.id).status == "waiting"
