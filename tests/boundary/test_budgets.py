"""Budgets on an argument, and on what a model costs."""

import multiprocessing
import os
import random
import time
from datetime import timedelta
from decimal import Decimal

import pytest

from tests.boundary.common import ANA, LEE, codes, plain_code, scripted, skip_ahead
from toolbound import (
    Agent,
    Budget,
    ConfigurationError,
    NotAllowed,
    NotFound,
    Principal,
    Records,
    ToolError,
    Usage,
    tool,
)
from toolbound.testing import ScriptedModel, Turn, call

DAILY = Budget("amount", 500, per="day", by="user")


def refunding(budget=DAILY, kind=Decimal, **options):
    """A write that ends as its argument says, and the amounts that took effect."""
    paid = []

    def refund(amount: kind, ending: str = "ok") -> bool:
        if ending == "declined":
            raise ToolError("DECLINED", "No.")
        paid.append(amount)
        if ending == "lost":
            raise ConnectionError
        return True

    return tool.write(refund, budget=budget, **{"repeatable": True} | options), paid


def code(box, amount, ending="ok", name="refund", **options):
    error = box.call(name, {"amount": amount, "ending": ending}, **options).error
    return error and error.code


def test_exactly_what_fits_is_spent(any_store):
    refund, _ = refunding(Budget("amount", 0.3), float)
    box = plain_code(refund, store=any_store)
    assert [code(box, n) for n in (0.1, 0.2, 0.01, 0)] == [None, None, "BUDGET_EXHAUSTED", None]
    assert box.budget_left("refund") == Records(any_store).budget_left(refund) == 0


@pytest.mark.parametrize(
    ("by", "left"), [("user", [100, 500, 500]), ("tenant", [100, 100, 500]), (None, [100] * 3)]
)
def test_whose_budget_it_is(by, left):
    users = [Principal(name, tenant=t) for name, t in (("a", "x"), ("b", "x"), ("a", "y"))]
    box = plain_code(refunding(Budget("amount", 500, by=by))[0])
    assert code(box, 400, user=users[0]) is None
    assert [box.budget_left("refund", user=user) for user in users] == left


def test_the_window_slides(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    dice, box = random.Random(7), plain_code(refunding(Budget("amount", 500, per="hour"))[0])
    spent = []
    for _ in range(300):
        now[0] += dice.choice([0, 1, 400, 1700])
        amount, ending = Decimal(dice.randrange(20000)) / 100, dice.choice(["ok", "ok", "declined"])
        fits = amount + sum(each for at, each in spent if at > now[0] - 3600) <= 500
        assert (code(box, amount, ending) != "BUDGET_EXHAUSTED") == fits
        if fits and ending == "ok":
            spent.append((now[0], amount))


def test_an_unknown_outcome_counts_until_it_is_known_not_to_have_happened(any_store):
    budget = Budget("amount", 500, name="refunds")
    box = plain_code(refunding(budget)[0], refunding(budget, name="credit")[0], store=any_store)
    assert (code(box, 300, "lost"), code(box, 150, name="credit")) == ("OUTCOME_UNKNOWN", None)
    assert box.budget_left("refunds") == 50
    box.resolve(lost := box.unresolved()[0].id, happened=False)
    assert box.budget_left(budget) == 350
    box.complete(lost, True)
    assert box.budget_left(budget) == 50


def test_a_duplicate_a_dry_run_and_a_question_spend_nothing():
    refund, _ = refunding(repeatable=False, approval=lambda amount: amount > 400)
    steps = [call(refund, amount=n) for n in (50, 50, 450)]
    agent, _ = scripted(steps, [refund])
    agent.run("Refund.", dry_run=True)
    assert codes(agent.run("Refund.")) == [None, "DUPLICATE", None]
    assert agent.budget_left(DAILY) == 450


@pytest.mark.parametrize("amount", [-1, "-0.01", "1e40"])
def test_an_amount_that_is_negative_or_absurd_is_refused(amount):
    refund, paid = refunding()
    assert (code(plain_code(refund), amount), paid) == ("INVALID_ARGUMENTS", [])


def test_an_edit_is_what_is_counted_and_the_approver_sees_what_is_left_now():
    refund, paid = refunding(approval=lambda amount: amount > 100)
    agent, _ = scripted([call(refund, amount=300)], [refund])
    runs = [agent.run("Refund.") for _ in range(2)]
    agent.approve(runs[0].pending[0].id, arguments={"amount": 450})
    agent.resume(runs[0].id)
    (budget,) = agent.pending()[0].budgets
    assert (budget.left, budget.limit, budget.amount) == (50, 500, 300)
    agent.approve(runs[1].pending[0].id)
    assert (codes(agent.resume(runs[1].id)), paid) == (["BUDGET_EXHAUSTED"], [450])


def test_passing_a_budget_takes_someone_other_than_the_user_each_time():
    refund, paid = refunding(Budget("amount", 500, over="ask"))
    agent, _ = scripted([call(refund, amount=n) for n in (400, 200, 1)], [refund])
    run = agent.run("Refund.", user=ANA, conversation="chat")
    assert "100 is left of 500 per day" in run.pending[0].reason
    with pytest.raises(NotAllowed, match="over a budget"):
        agent.approve(run.pending[0].id, ANA)
    agent.approve(run.pending[0].id, LEE, remember=True)
    assert (agent.resume(run.id).pending[0].questions, paid) == (("budget",), [400, 200])


def test_the_users_yes_does_not_pass_a_budget_that_has_run_out_since():
    refund, paid = refunding(Budget("amount", 500, over="ask"), approval="always")
    agent, _ = scripted([call(refund, amount=300)], [refund])
    runs = [agent.run("Refund.", user=ANA) for _ in range(2)]
    for run in runs:
        agent.approve(run.pending[0].id, ANA)
    assert [agent.resume(run.id).status for run in runs] == ["done", "waiting"]
    assert paid == [300]


def test_a_child_spends_of_its_roots_budget_per_run():
    refund, _ = refunding([Budget("amount", 100, per="run"), Budget("amount", 150, per="month")])
    helper = scripted([call(refund, amount=60)], [refund])[0].as_tool("helper")
    agent, _ = scripted([call(refund, amount=60), call(helper, prompt="Go.")], [refund, helper])
    run = agent.run("Refund.")
    assert codes(run.calls[1].child) == ["BUDGET_EXHAUSTED"]
    assert agent.budget_left("refund", run_id=run.id) == 40
    assert [codes(agent.run("Refund."))[0] for _ in range(2)] == [None, "BUDGET_EXHAUSTED"]


def test_uses_outlast_deletion():
    box = plain_code(refunding()[0])
    code(box, 400, user=ANA)
    box.prune(timedelta(0))
    box.delete_user(ANA)
    assert box.budget_left("refund", user=ANA) == 100


def test_declarations_are_checked():
    for make in (
        lambda: refunding(Budget("ending", 5)),
        lambda: refunding(Budget("sum", 5)),
        lambda: refunding(5),
        lambda: Budget("amount", -1),
        lambda: Budget("amount", "5"),
        lambda: Budget("amount", 5, per="week"),
        lambda: tool.read(lambda amount=1: 1, name="look", budget=DAILY),
        lambda: Agent(ScriptedModel([]), budget=DAILY),
    ):
        with pytest.raises(ConfigurationError):
            make()
    with pytest.raises(NotFound, match=r"refund\.amount"):
        plain_code(refunding()[0]).budget_left("refnud")


def spend(store, seed, gate):
    refund, paid = refunding(Budget("amount", 500, by=None))
    box, dice = plain_code(refund, store=store), random.Random(seed)
    gate.wait()
    for n in range(25):
        ending = dice.choice(["ok", "ok", "declined"])
        code(box, Decimal(dice.randrange(1, 1500)) / 100, ending, conversation=f"{seed} {n}")
    return sum(paid)


def test_eight_processes_spend_no_more_than_fits_and_lose_nothing(any_store):
    context = multiprocessing.get_context("spawn")
    Records(any_store).runs()
    with context.Manager() as manager, context.Pool(8) as pool:
        gate = manager.Barrier(8)
        total = sum(pool.starmap(spend, [(any_store, n, gate) for n in range(8)], chunksize=1))
    left = Records(any_store).budget_left(refunding(Budget("amount", 500, by=None))[0])
    assert (total + left, left < 15) == (500, True)


class Priced(ScriptedModel):
    def cost(self, usage):
        return usage.total_tokens / 100


def test_a_cost_budget_stops_runs_and_counts_children():
    def priced(*steps):
        return Priced([Turn(*step, usage=Usage(10, 0)) for step in steps])

    helper = Agent(priced(["Done."]), name="helper").as_tool()
    model = priced(["", (call(helper, prompt="Go."),)], ["Done."])
    agent = Agent(model, [helper], budget=Budget("cost", 0.5, by="user"))
    runs = [agent.run("Go.", user=user) for user in (ANA, ANA, ANA, LEE)]
    assert [(run.status, run.steps) for run in runs] == [
        ("done", 3),
        ("stopped", 2),
        ("stopped", 0),
        ("done", 3),
    ]
    assert "$0.5 per day" in runs[1].reason
    assert agent.budget_left("agent", user=LEE) == Decimal("0.2")
    with pytest.raises(ConfigurationError, match="needs a price"):
        Agent(ScriptedModel(["Done."]), budget=Budget("cost", 1)).run("Go.")


def test_budgets_of_one_name_must_be_counted_alike():
    tools = [
        refunding(Budget("amount", 1, by=by, name="x"), name=by)[0] for by in ("user", "tenant")
    ]
    with pytest.raises(ConfigurationError, match="share the budget"):
        plain_code(*tools)


def test_the_retry_of_an_idempotent_write_in_doubt_is_counted_once():
    answers = iter([False, True])

    @tool.write(idempotent=True, retries=0, budget=Budget("amount", 100))
    def refund(amount: int, ending: str) -> bool:
        return next(answers) or 1 / 0

    box = plain_code(refund)
    assert [code(box, 60), code(box, 60)] == ["OUTCOME_UNKNOWN", "APPROVAL_REQUIRED"]
    box.approve(box.pending()[0].id)
    assert (code(box, 60), box.budget_left(refund), box.unresolved()) == (None, 40, [])


def test_an_edit_that_does_not_fit_leaves_the_call_waiting():
    refund, paid = refunding(approval="always", repeatable=False)
    box = plain_code(refund)
    assert code(box, 20) == "APPROVAL_REQUIRED"
    Records().approve(box.pending()[0].id, arguments={"amount": 501})
    assert code(box, 20) == "APPROVAL_REQUIRED"
    (question,) = box.pending()
    assert "over its budget" in question.reason
    box.approve(question.id)
    assert (code(box, 20), paid) == (None, [20])


def dying(dies):
    @tool.write(idempotent=True, budget=Budget("amount", 100))
    def refund(amount: int, ending: str) -> bool:
        return os._exit(0) if dies else True

    return refund


def die_in_a_refund(store):
    code(plain_code(dying(True), store=store), 60)


def crash(store):
    process = multiprocessing.get_context("spawn").Process(target=die_in_a_refund, args=[store])
    process.start()
    process.join()


def test_a_write_that_is_taken_over_is_counted_once(any_store):
    crash(any_store)
    box = plain_code(refund := dying(False), store=any_store)
    assert (code(box, 60), box.budget_left(refund)) == (None, 40)


@pytest.mark.parametrize(
    ("since", "answer", "left"), [(30, None, 10), (50, "APPROVAL_REQUIRED", 50)]
)
def test_a_write_that_is_taken_over_days_later_must_fit_that_day(
    since, answer, left, own_store, monkeypatch
):
    crash(own_store)
    skip_ahead(monkeypatch, 2 * 86400)
    box = plain_code(refund := dying(False))
    assert code(box, since, conversation="other") is None
    assert (code(box, 60), box.budget_left(refund)) == (answer, left)


def test_the_retry_of_a_write_that_has_left_the_window_must_fit(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    box = plain_code(refunding(idempotent=True, repeatable=False, retries=0)[0])
    assert [code(box, 300, "lost") for _ in range(2)] == ["OUTCOME_UNKNOWN", "APPROVAL_REQUIRED"]
    box.approve(box.pending()[0].id)
    now[0] += 2 * 86400
    assert (code(box, 400, conversation="other"), code(box, 300, "lost")) == (
        None,
        "BUDGET_EXHAUSTED",
    )


def asking_for_more(any_store=None):
    helper = Agent(Priced([Turn("Done.", usage=Usage(10, 0))]), name="helper").as_tool()
    turns = [Turn(calls=(call(helper, prompt="Go."),), usage=Usage(10, 0)), Turn("Done.")]
    budget = Budget("cost", 0.1, over="ask")
    return Agent(Priced(turns), [helper], budget=budget, store=any_store)


def test_a_cost_budget_can_ask_once_for_a_run_and_its_children(any_store):
    agent = asking_for_more(any_store)
    for _ in range(2):  # spent in the middle of the first run, and before the second
        run = agent.run("Go.", user=ANA)
        (question,) = agent.pending(user=LEE)
        assert (run.status, question.questions, question.budgets[0].left) == (
            "waiting",
            ("budget",),
            0,
        )
        with pytest.raises(NotAllowed):
            agent.approve(question.id, user=ANA)
        assert agent.resume(run.id).status == "waiting"
        agent.approve(question.id, by=LEE)
        assert agent.resume(run.id).output == "Done."


@pytest.mark.parametrize("ending", ["deny", "cancel", "message"])
def test_a_run_that_may_not_spend_more_ends_and_leaves_no_question(ending):
    agent = asking_for_more()
    agent.deny(agent.run("Go.", user=ANA).pending[0].id)
    run = agent.run("Go.", user=ANA, conversation="chat")
    if ending == "deny":
        agent.deny(run.pending[0].id)
    elif ending == "cancel":
        agent.cancel(run.id)
    else:
        agent.run("Well?", user=ANA, conversation="chat")
    assert agent.resume(run.id).status == ("stopped" if ending == "deny" else "cancelled")
    assert run.id not in [question.run_id for question in agent.pending()]
