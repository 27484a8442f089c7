"""With `background=True`, a conversation goes on while a call waits."""

import asyncio
import json
from datetime import timedelta

import pytest

from tests.boundary.common import ANA, LEE, assert_valid, codes, recorder, scripted, skip_ahead
from tests.boundary.test_deferred import exporting
from toolbound import (
    Agent,
    AsyncAgent,
    Budget,
    ConfigurationError,
    Context,
    Deferred,
    Limits,
    ModelError,
    Records,
    Toolbox,
    ask_user,
    tool,
)
from toolbound.engines.worker import serve
from toolbound.testing import ScriptedModel, call


def refunding(**options):
    return recorder("refund", approval="always", background=True, **options)


def chatting(steps, tools, kind=Agent, **options):
    model = ScriptedModel([*steps, *["Noted."] * 5])
    return kind(model, tools, **options), model


def say(agent, words, **options):
    return agent.run(words, user=ANA, conversation="chat", **options)


def last_words(model):
    return model.requests[-1].history[-1].text


def withdraw(request):
    told = json.loads(request.history[2].items[0].content)
    return call("withdraw_call", id=told["under_way"]["id"])


@pytest.mark.parametrize("approved", [True, False])
def test_messages_go_on_and_the_model_is_told_of_the_end(approved, any_store):
    refund, refunded = refunding()
    agent, model = chatting([call(refund)], [refund], store=any_store)
    first = say(agent, "Refund me.")
    assert (first.status, "under_way" in model.results[0].content) == ("done", True)
    assert say(agent, "Any news?").status == "done"

    records = Records(any_store)
    (question,) = records.pending(user=LEE)
    assert (question.later_messages, records.get(first.id).pending) == (("Any news?",), [question])
    assert agent.resume(question.run_id).id == first.id  # there is nothing to do yet
    (records.approve if approved else records.deny)(question.id, LEE)

    told = agent.resume(question.run_id)
    assert (told.follows, told.prompt, told.output) == (first.id, "", "Noted.")
    assert ("DENIED" in last_words(model), len(refunded)) == (not approved, approved)
    requests = len(model.requests)
    assert (agent.resume(question.run_id).id, len(model.requests)) == (first.id, requests)
    assert_valid(model.requests[-1].history)


def test_a_call_that_does_not_wait_is_an_ordinary_one():
    send, _ = recorder(background=True)
    agent, model = chatting([call(send)], [send])
    assert (say(agent, "Send.").calls[0].result, model.results[0].content) == (1, "1")


def test_a_repeat_puts_no_second_question_and_does_not_run_after_the_end():
    refund, refunded = refunding()
    steps = [call(refund), "Under way.", call(refund), "Still.", call(refund)]
    agent, _ = chatting(steps, [refund])
    first = say(agent, "Refund me.")
    assert codes(say(agent, "Refund me, please!")) == ["DEFERRED"]
    (question,) = agent.pending()
    agent.approve(question.id)
    assert "repeat" in agent.resume(first.id).pending[0].questions
    assert len(refunded) == 1


@pytest.mark.parametrize(("approved", "then"), [(True, None), (False, "SKIPPED")])
def test_later_writes_of_the_turn_wait_with_it_and_reads_do_not(approved, then):
    (refund, _), (send, sent), (look, looked) = refunding(), recorder(), recorder("look", "read")
    agent, _ = chatting([[call(refund), call(look), call(send)]], [refund, look, send])
    first = say(agent, "Refund me.")
    assert (first.status, len(looked), sent) == ("done", 1, [])
    say(agent, "Any news?")
    (agent.approve if approved else agent.deny)(first.pending[0].id)
    agent.resume(first.id)
    assert (codes(agent.get(first.id))[2], len(sent)) == (then, approved)


@pytest.mark.parametrize("is_approved", [True, False])
def test_the_model_can_withdraw_it_until_it_starts(is_approved):
    (refund, refunded), (send, sent) = refunding(), recorder()
    agent, _ = chatting([[call(refund), call(send)], "Under way.", withdraw], [refund, send])
    first = say(agent, "Refund me.")
    if is_approved:
        agent.approve(first.pending[0].id)
    assert codes(say(agent, "Never mind.")) == [None]
    assert codes(agent.resume(first.id)) == ["DENIED", "SKIPPED"]
    assert (agent.pending(), refunded, sent) == ([], [], [])


def test_a_deferred_call_goes_on_and_cannot_be_withdrawn():
    export, jobs = exporting(background=True)
    agent, model = chatting([call(export), "Under way.", withdraw], [export])
    first = say(agent, "Export.")
    assert codes(say(agent, "Never mind.")) == ["FORBIDDEN"]
    Records().complete(jobs[0], {"rows": 5})
    assert agent.resume(first.id).follows == first.id
    assert '"rows":5' in last_words(model)


def test_an_end_does_not_overtake_a_run_that_waits():
    (refund, refunded), (send, _) = refunding(), recorder(approval="always")
    agent, model = chatting([call(refund), "Under way.", call(send)], [refund, send])
    first, second = say(agent, "Refund me."), say(agent, "And send it.")
    agent.approve(first.pending[0].id)
    assert (agent.resume(first.id).id, len(refunded)) == (first.id, 1)
    agent.approve(second.pending[0].id)
    assert agent.resume(second.id).status == "done"
    assert "refund" in json.loads(model.results[-1].content)["notice"]


def test_cancel_ends_it_and_prune_does_not():
    refund, refunded = refunding()
    agent, _ = chatting([call(refund)], [refund])
    first = say(agent, "Refund me.")
    say(agent, "Wait, do not.")
    agent.prune(timedelta(0))
    assert agent.pending()[0].later_messages == ("Wait, do not.",)
    assert (codes(agent.cancel(first.id)), agent.pending()) == (["DENIED"], [])
    assert (agent.resume(first.id).id, refunded) == (first.id, [])


def test_its_question_expires(monkeypatch):
    refund, _ = refunding()
    agent, model = chatting([call(refund)], [refund])
    first = say(agent, "Refund me.")
    skip_ahead(monkeypatch, 8 * 86400)
    assert agent.resume(first.id).follows and "expired" in last_words(model)


def test_it_needs_its_runs_own_deps():
    refund, refunded = refunding()
    agent, _ = chatting([call(refund)], [refund])
    first = say(agent, "Refund me.", deps="acme")
    agent.approve(first.pending[0].id)
    with pytest.raises(ConfigurationError, match="deps="):
        agent.resume(first.id)
    assert (agent.resume(first.id, deps="acme").follows, len(refunded)) == (first.id, 1)


@pytest.mark.parametrize("where", ["call", "agent"])
def test_it_works_through_a_child(where):
    refund, refunded = recorder("refund", approval="always", background=where == "call")
    helper = chatting([call(refund)], [refund])[0].as_tool("helper", background=where == "agent")
    agent, _ = chatting([call(helper, prompt="Refund.")], [helper])
    first = say(agent, "Refund me.")
    say(agent, "Any news?")
    agent.approve(first.pending[0].id)
    assert (agent.resume(first.id).follows, len(refunded)) == (first.id, 1)


def test_a_toolboxs_question_outlasts_a_new_message():
    refund, _ = refunding()
    box = Toolbox([refund])
    box.begin("Refund me.", conversation="chat")
    question = box.call("refund", conversation="chat").pending
    box.begin("Any news?", conversation="chat")
    assert box.pending()[0].later_messages == ("Any news?",)
    box.approve(question.id)
    assert box.call("refund", conversation="chat").ok


async def test_a_worker_finishes_it_once_and_then_rests(any_store, caplog):
    refund, refunded = refunding()
    agent, model = chatting([call(refund)], [refund], AsyncAgent, store=any_store)
    first = await say(agent, "Refund me.")
    await say(agent, "Any news?")
    worker = asyncio.create_task(serve(agent))
    try:
        await agent.approve(first.pending[0].id)
        async with asyncio.timeout(20):
            while len(await agent.runs(status="done")) < 3:
                await asyncio.sleep(0.05)
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
    assert (len(refunded), "has ended" in last_words(model)) == (1, True)
    assert not (await agent.store.run_row(first.id)).is_due


@pytest.mark.parametrize(("calls", "paid"), [(2, 2), (50, 3)])
def test_a_chain_of_runs_shares_the_first_ones_limits_and_budget(calls, paid):
    jobs = []

    @tool.write(background=True, repeatable=True, budget=Budget("amount", 3, per="run"))
    def pay(ctx: Context, amount: int = 1) -> bool:
        jobs.append(ctx.call_id)
        raise Deferred

    agent, _ = chatting([call(pay), "Under way."] * 5, [pay], limits=Limits(calls=calls))
    run = say(agent, "Pay them all.")
    while run.deferred:
        agent.complete(run.deferred[0].id, True)
        run = agent.resume(run.id)
    assert len(jobs) == paid


def test_resuming_the_first_run_takes_up_a_follow_up_that_was_interrupted():
    refund, refunded = refunding()
    replies = iter([ModelError("It is down."), "You are refunded."])
    agent, _ = chatting([call(refund), "Wait.", lambda request: next(replies)], [refund])
    first = say(agent, "Refund me.")
    agent.approve(first.pending[0].id)
    assert agent.resume(first.id).status == "failed"
    told = agent.resume(first.id)
    assert (told.output, told.follows, len(refunded)) == ("You are refunded.", first.id, 1)


def test_the_approver_also_sees_what_the_user_has_answered_since(any_store):
    send, _ = recorder(approval="always", background=True)
    steps = [call(send), call(ask_user, question="That order?")]
    agent, _ = scripted(steps, [send, ask_user], store=any_store)
    run = agent.run("Send it.", user=ANA)
    agent.complete(run.deferred[0].id, "No, wrong order!", user=ANA)
    agent.resume(run.id)
    assert agent.pending()[0].later_messages == ("No, wrong order!",)
