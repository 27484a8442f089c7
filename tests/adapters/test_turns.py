"""The order of a turn's writes, and the answers that a person gives in a framework."""

import asyncio

import pytest

from tests.adapters.apps import ANA, BlockingLangChain, LangChain, OpenAIAgents, PydanticAI
from tests.boundary.common import codes, recorder
from toolbound import OutcomeUnknown, Toolbox, ToolError, tool
from toolbound.adapters import line

TRIP = [("book", {}), ("charge", {})]
SEND = [("send", {"to": "bob"})]
with_edits = pytest.mark.parametrize("app_for", [PydanticAI, LangChain], indirect=True)


def trip(*asking, sold_out=False):
    done = []

    @tool.write(approval="always" if "book" in asking else "untrusted")
    async def book() -> str:
        await asyncio.sleep(0.02)
        if sold_out:
            raise ToolError("SOLD_OUT", "No seat is left.")
        done.append("book")
        return "Booked, in words that are not to be trusted."

    @tool.write(approval="always" if "charge" in asking else "untrusted")
    def charge(amount: int = 1) -> bool:
        done.append("charge" if amount == 1 else amount)
        return True

    return Toolbox([book, charge]), done


async def test_writes_run_in_order_and_do_not_taint_their_own_turn(app_for):
    box, done = trip()
    assert not (await app_for(box).say("Go", TRIP)).paused
    assert done == ["book", "charge"]


async def test_a_write_after_one_that_failed_is_skipped_and_not_asked_about(app_for, script):
    box, done = trip("charge", sold_out=True)
    await app_for(box).say("Go", TRIP)
    assert (script.results, done, box.pending()) == (["SOLD_OUT", "SKIPPED"], [], [])


@pytest.mark.parametrize("app_for", [LangChain, BlockingLangChain], indirect=True)
@pytest.mark.parametrize(
    ("written", "finish"), [('{"to": "b', None), ('{"to": "b', "tool_calls"), ("", None)]
)
async def test_a_streamed_call_that_breaks_off_is_not_completed(app_for, script, written, finish):
    send, sent = recorder()
    app, script.finish = app_for(Toolbox([send]), stream=True), finish
    await app.say("Go", [("send", written)], SEND)
    assert (script.results, sent) == (["CUT_OFF", "1"], ["bob"])


async def test_a_write_after_a_malformed_one_is_skipped(app_for):
    box, done = trip()
    await app_for(box).say("Go", [("book", "]"), ("charge", {})])
    assert (done, codes(box.get(box.runs()[0].id))) == ([], ["SKIPPED"])


@pytest.mark.parametrize("asking", [["book"], ["book", "charge"]])
async def test_later_writes_wait_with_one_that_is_asked_about(app_for, asking):
    box, done = trip(*asking)
    app = app_for(box, stream=len(asking) == 2)
    stop = await app.say("Go", TRIP)
    assert (done, [question.tool for question in box.pending()]) == ([], asking)
    assert not (await app.resume(stop, True)).paused
    assert (done, box.pending()) == (["book", "charge"], [])


@pytest.mark.parametrize("asking", [["book"], ["book", "charge"]])
async def test_a_rejection_is_a_denial_and_skips_the_rest(app_for, script, asking):
    box, done = trip(*asking)
    app = app_for(box)
    await app.resume(await app.say("Go", TRIP), False, True)
    assert (script.results[-1], done, box.pending()) == ("SKIPPED", [], [])
    assert "DENIED" in codes(box.get(box.runs()[0].id))


async def test_rejecting_a_later_write_leaves_the_earlier_one_alone(app_for):
    box, done = trip("book", "charge")
    app = app_for(box)
    await app.resume(await app.say("Go", TRIP), True, False)
    assert (done, box.pending()) == (["book"], [])


@pytest.mark.parametrize("app_for", [OpenAIAgents, LangChain], indirect=True)
async def test_a_yes_on_a_later_call_approves_no_other(app_for):
    box, done = trip("book", "charge")
    app = app_for(box)
    stop = await app.resume(await app.say("Go", TRIP), None, True)
    assert (done, [question.tool for question in box.pending()]) == ([], ["book"])
    await app.resume(stop, True)
    assert done == ["book", "charge"]


async def test_openai_agents_needs_no_answer_for_a_call_that_only_waits(script):
    box, done = trip("book")
    app = OpenAIAgents(script, box)
    stop = await app.resume(await app.say("Go", TRIP), None)
    assert (len(stop.paused), done) == (2, [])
    assert not (await app.resume(stop, True, None)).paused and done == ["book", "charge"]


@pytest.mark.parametrize("app_for", [OpenAIAgents, LangChain], indirect=True)
async def test_calls_that_were_approved_in_toolbound_go_on_without_another_answer(app_for):
    box, done = trip("book", "charge")
    app = app_for(box)
    stop = await app.say("Go", TRIP)
    for question in box.pending():
        box.approve(question.id)
    assert not (await app.resume(stop, None)).paused and done == ["book", "charge"]


async def test_two_runs_that_share_a_question_both_learn_that_it_was_done(app_for, script):
    box, done = trip("book")
    app = app_for(box)
    stops = [await app.say("Go", TRIP) for _ in range(2)]
    assert len(box.pending()) == 1
    await asyncio.gather(*(app.resume(stop, True) for stop in stops))
    told = str([seen.body["messages"] for seen in script.server.seen])
    assert done == ["book", "charge"] and "SKIPPED" not in told and "APPROVAL" not in told


async def test_a_rejection_ends_a_call_that_was_approved_elsewhere(app_for):
    send, sent = recorder(approval="always")
    box = Toolbox([send])
    app = app_for(box)
    stop = await app.say("Go", SEND)
    box.approve(box.pending()[0].id)
    await app.resume(stop, False)
    assert (await app.say("Mail bob", SEND)).paused and sent == []


async def test_a_question_that_comes_back_is_asked_again(app_for, script):
    price, paid = [19.99], []

    @tool.write(approval="always", bind={"amount": lambda ctx: price[0]})
    def pay(amount: float) -> None:
        paid.append(amount)

    box = Toolbox([pay])
    app = app_for(box)
    first = await app.say("Pay", [("pay", {})])
    price[0] = 5000.0
    second = await app.resume(first, True)
    if not isinstance(app, LangChain):
        await app.resume(first, True)  # the old yes, delivered once more
    assert paid == [] and "amount has changed" in box.pending()[0].reason
    await app.resume(second, True)
    assert paid == [5000.0]


@with_edits
async def test_an_edit_that_fails_waits_again_with_the_reason(app_for, script):
    box, done = trip("charge")
    app = app_for(box)
    stop = await app.resume(await app.say("Go", [("charge", {"amount": 9})]), {"amount": "12,50"})
    assert stop.paused and done == [] and "was refused" in box.pending()[0].reason
    await app.resume(stop, {"amount": 12})
    assert done == [12] and "approver changed" in script.results[-1]


async def test_override_args_drop_the_optional_arguments_that_they_leave_out(script):
    box, done = trip("charge")
    app = PydanticAI(script, box)
    await app.resume(await app.say("Go", [("charge", {"amount": 9})]), {})
    assert done == ["charge"]


async def test_override_args_count_for_a_call_that_only_waits(script):
    box, done = trip("book")
    app = PydanticAI(script, box)
    stop = await app.say("Go", TRIP)
    assert [each["id"] for each in app.output.metadata.values()] == [box.pending()[0].id, None]
    await app.resume(stop, True, {"amount": 5})
    assert done == ["book", 5]


async def test_a_prefixed_toolset_keeps_order_and_takes_answers_from_a_handler(script):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import HandleDeferredToolCalls

    from toolbound.adapters.pydantic_ai import ToolboxToolset

    def handler(ctx, requests):
        verdicts = {c.tool_call_id: c.tool_name == "t_charge" for c in requests.approvals}
        return requests.build_results(approvals=verdicts)

    box, done = trip("book")
    agent = Agent(
        PydanticAI(script, box).model,
        toolsets=[ToolboxToolset(box).prefixed("t")],
        capabilities=[HandleDeferredToolCalls(handler=handler)],
    )
    script.turns += [[("t_book", {}), ("t_charge", {})], [("t_charge", {})]]
    await agent.run("Go")
    assert (script.results[1:], done, box.pending()) == (["SKIPPED", "true"], ["charge"], [])


async def test_always_approve_counts_only_for_the_kind_of_question_it_was_given_on(script):
    from agents import Runner

    send, sent = recorder(approval="always")
    box = Toolbox([send])
    app = OpenAIAgents(script, box)
    await app.say("Go", SEND, [("send", {"to": "kim"})], SEND)
    state = app.result.to_state()
    state.approve(app.result.interruptions[0], always_approve=True)
    (asked,) = (await Runner.run(app.agent, state)).interruptions
    assert (sent, asked.call_id) == (["bob", "kim"], box.pending()[0].id)


async def test_a_write_that_other_middleware_answers_is_not_run_for_it(script, monkeypatch):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.messages import ToolMessage

    @wrap_tool_call
    async def no_booking(request, handler):
        if request.tool_call["name"] == "book":
            return ToolMessage("Not today.", tool_call_id=request.tool_call["id"])
        return await handler(request)

    monkeypatch.setattr(line, "ARRIVAL_SECONDS", 0.05)
    box, done = trip()
    app = LangChain(script, box)
    script.turns.append(TRIP)
    agent = create_agent(app.model, middleware=[no_booking, app.middleware])
    await agent.ainvoke({"messages": ["Go"]}, context=ANA)
    assert (script.results, done) == (["Not today.", "SKIPPED"], [])


async def test_a_write_after_one_that_a_guardrail_stops_is_skipped(script, monkeypatch):
    from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

    monkeypatch.setattr(line, "ARRIVAL_SECONDS", 0.05)
    box, done = trip()
    app = OpenAIAgents(script, box)
    stop = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("No."))
    app.agent.tools[0].tool_input_guardrails = [stop]
    await app.say("Go", TRIP)
    assert (script.results, done) == (["No.", "SKIPPED"], [])


@pytest.mark.parametrize("is_shared", [False, True])
async def test_a_yes_to_a_lapsed_question_holds_the_call_to_what_was_shown(app_for, is_shared):
    price, paid = [19.99], []

    @tool.write(bind={"amount": lambda ctx: price[0]}, trusted=True)
    def pay(amount: float) -> None:
        paid.append(amount)
        raise OutcomeUnknown("The line went dead.")

    box = Toolbox([pay])
    app = app_for(box)
    stop = await app.say("Pay", [("pay", {})], [("pay", {})])
    if is_shared:
        stop = await app.say("Do pay", [("pay", {})])
    box.resolve(box.unresolved()[0].id, happened=False)
    price[0] = 5000.0
    assert (await app.resume(stop, True)).paused and paid == [19.99]
