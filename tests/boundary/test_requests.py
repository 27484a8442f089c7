"""One request's question, denial or result is not taken for another's."""

import uuid
from datetime import timedelta

import pytest
from pydantic import BaseModel, Field

from tests.boundary.common import codes, plain_code, recorder, scripted, skip_ahead
from tests.boundary.test_toolbox import reply
from toolbound import Agent, ModelError, Toolbox, ToolError, tool
from toolbound.testing import ScriptedModel, call


def losing(done, **options):
    """A write whose first answer is lost."""

    def pay(order: str = "A", amount: int = 1) -> bool:
        done.append(amount)
        if len(done) == 1:
            raise ConnectionError
        return True

    return tool.write(pay, **options)


def test_two_requests_with_other_bound_values_each_get_a_question():
    cart = {}
    send, sent = recorder(approval="always", bind={"to": lambda ctx: cart["to"]})
    box = plain_code(send)

    def poll(request):
        cart["to"] = request
        return box.call("send", request_id=request)

    for question in [poll(request).pending for request in "AB"]:
        box.approve(question.id)
    assert (poll("B").ok, sent) == (True, ["B"])
    box.approve(poll("A").pending.id)  # it now repeats B but for a bound value
    assert (poll("A").ok, sent) == (True, ["B", "A"])


@pytest.mark.parametrize("is_answered", [True, False])
def test_an_old_denial_does_not_answer_a_new_request(is_answered, monkeypatch):
    send, _ = recorder(approval="always")
    code, chat = plain_code(send), Toolbox([send])
    for question in (code.call("send", request_id="T1").pending, chat.call("send").pending):
        if is_answered:
            code.deny(question.id, reason="There is a freeze.")
    skip_ahead(monkeypatch, 30 * 86400)
    assert code.call("send", request_id="T2").pending
    assert code.call("send", request_id="T1").error.code == "DENIED"
    assert chat.call("send", run_id=chat.begin("The freeze is over.")).pending


def test_a_new_request_runs_once_the_application_has_heard_of_a_settlement():
    done = []
    box = plain_code(losing(done))
    box.resolve(box.call("pay", request_id="T1").id, happened=True)
    assert box.call("pay", request_id="T1").ok
    assert (box.call("pay", request_id="T2").ok, len(done)) == (True, 2)


def test_a_request_that_met_a_key_in_doubt_goes_on_once_that_is_free():
    done = []
    box = plain_code(losing(done, key="{order}"))
    lost = box.call("pay", {"amount": 10})
    assert box.call("pay", {"amount": 20}, request_id="T2").error.code == "DUPLICATE"
    box.resolve(lost.id, happened=False)
    assert (box.call("pay", {"amount": 20}, request_id="T2").ok, done) == (True, [10, 20])


@pytest.mark.parametrize("options", [{}, {"idempotent": True}])
def test_values_that_an_approver_took_away_do_not_come_back_unasked(options):
    asked = iter([True, False])
    send, sent = recorder(approval=lambda to: to == "all" and next(asked), **options)
    agent, _ = scripted([call(send, to="all")] * 2, [send])
    run = agent.run("Send it.")
    agent.approve(run.pending[0].id, arguments={"to": "lee"})
    assert "before an approver changed it" in agent.resume(run.id).pending[0].reason
    assert sent == ["lee"]


def test_a_reply_delivered_again_does_not_redo_what_the_model_has_made_anew():
    order, _ = recorder("order", approval="always")
    credit, credited = recorder("credit", repeatable=True)
    box, turn = Toolbox([order, credit]), [("order", {}), ("credit", {}), ("credit", {})]
    box.respond(reply(*turn))
    box.approve(box.pending()[0].id)
    box.respond(reply(*turn, id="r2"))
    box.respond(reply(*turn))
    assert len(credited) == 2


class Payment(BaseModel):
    amount: int
    reference: str = Field(default_factory=lambda: uuid.uuid4().hex)


def test_a_call_runs_with_the_defaults_that_its_approver_saw():
    @tool.write(approval="always")
    def pay(payments: list[Payment]) -> str:
        return payments[0].reference

    pay.preview(lambda payments: payments[0].reference)
    agent, _ = scripted([call(pay, payments=[{"amount": 5}])], [pay])
    run = agent.run("Pay.")
    agent.approve(run.pending[0].id)
    assert agent.resume(run.id).calls[0].result == run.pending[0].preview


def test_a_retry_asks_if_the_child_that_wrote_then_failed():
    book, booked = recorder("book")
    booker = Agent(ScriptedModel([call(book), ModelError("503")]), [book]).as_tool("booker")
    agent, _ = scripted([call(booker, prompt="Book."), "It failed."] * 2, [booker])
    agent.run("Book it.", conversation="trip")
    assert agent.run("Book it.", conversation="trip").pending[0].questions == ("repeat",)
    assert len(booked) == 1


@pytest.mark.parametrize(("hotels", "then"), [(["full"], "SKIPPED"), (["full", "free"], None)])
def test_a_write_is_skipped_after_a_child_whose_own_write_failed(hotels, then):
    @tool.write
    def book(hotel: str) -> bool:
        if hotel == "full":
            raise ToolError("FULL", "No rooms.")
        return True

    booker = scripted([call(book, hotel=each) for each in hotels], [book])[0].as_tool("booker")
    charge, _ = recorder("charge")
    agent, _ = scripted([[call(booker, prompt="Book."), call(charge)]], [booker, charge])
    assert codes(agent.run("Book it.")) == [None, then]


def test_a_settlement_that_was_pruned_before_it_was_told_still_guards(monkeypatch):
    done = []
    agent, _ = scripted([call("pay")], [losing(done)])
    agent.resolve(agent.run("Pay.", conversation="chat").calls[0].id, happened=True)
    skip_ahead(monkeypatch, 100)
    assert agent.prune(timedelta(seconds=50)) == 1
    assert agent.run("Try again.", conversation="chat").pending[0].questions == ("repeat",)


def test_the_id_of_a_pruned_run_starts_a_new_request(monkeypatch):
    send, sent = recorder()
    agent, _ = scripted([call(send)], [send])
    agent.run("Pay for March.", conversation="rent", run_id="monthly")
    skip_ahead(monkeypatch, 100)
    agent.prune(timedelta(seconds=50))
    assert codes(agent.run("Pay for April.", conversation="rent", run_id="monthly")) == [None]
    assert len(sent) == 2
