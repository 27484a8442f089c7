"""What a listener gets: live, following from elsewhere, and from a position."""

import asyncio
import itertools
import random

import pytest
from pydantic import BaseModel

from tests.boundary.common import ANA, LEE, recorder, scripted
from toolbound import (
    Agent,
    AsyncAgent,
    Citation,
    Context,
    ModelError,
    NotFound,
    Records,
    events,
    tool,
)
from toolbound.backends import Backend, Turn
from toolbound.testing import ScriptedModel, call


class Streaming(Backend):
    """Streams each turn a few characters at a time, and awaits `pace` between them."""

    name = "own:streaming"

    def __init__(self, turns, pace=lambda: asyncio.sleep(0)):
        self.turns, self.pace = turns, pace

    async def complete(self, request, listener):
        turn = self.turns[sum(isinstance(message, Turn) for message in request.history)]
        for channel in ("reasoning", "commentary", "text"):
            await self.say(getattr(turn, channel), getattr(listener, channel))
        for index, each in enumerate(turn.calls):
            await self.say(
                each.arguments, lambda d, i=index, c=each: listener.arguments(i, c.name, d)
            )
            listener.call(index, each)
        return turn

    async def say(self, text, hear):
        for start in range(0, len(text), 4):
            hear(text[start : start + 4])
            await self.pace()


@tool.read(trusted=True)
def count(ctx: Context, shelf: str) -> int:
    for done in (1, 2):
        ctx.progress("Counting", done, 2)
    return 7


TURNS = [
    Turn(
        "One moment.", (call(count, shelf="top"),), reasoning="I should count.", commentary="Busy."
    ),
    Turn("There are seven.", citations=(Citation("https://a.example", "Stock"),)),
]


def joined(seen):
    """What a page would show: neighbouring deltas as one, less those that were discarded."""
    shown, open_turn = [], []
    for event in seen:
        if isinstance(event, events.TextDiscarded):
            open_turn = []
        elif isinstance(event, events.TextDelta | events.ReasoningDelta | events.CommentaryDelta):
            open_turn.append((type(event).__name__, getattr(event, "text", None) or event.delta))
        elif isinstance(event, events.CallFinished | events.RunFinished):
            for kind, deltas in itertools.groupby(open_turn, lambda each: each[0]):
                shown.append((kind, "".join(delta for _, delta in deltas)))
            shown, open_turn = [*shown, type(event).__name__], []
    return shown


def of(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


def test_reasoning_commentary_and_arguments_stream_apart_from_the_answer():
    seen = list(Agent(Streaming(TURNS), [count]).stream("How many?"))
    run = seen[-1].run
    assert joined(seen) == [
        ("ReasoningDelta", "I should count."),
        ("CommentaryDelta", "Busy."),
        ("TextDelta", "One moment."),
        "CallFinished",
        ("TextDelta", "There are seven."),
        "RunFinished",
    ]
    deltas = of(events.ArgumentsDelta, seen)
    assert "".join(each.delta for each in deltas) == '{"shelf":"top"}'
    assert {each.id for each in deltas} == {run.calls[0].id}
    assert of(events.Cited, seen)[0].citations == run.citations == TURNS[1].citations


def test_a_follower_who_comes_afterwards_gets_the_same_progress_included(any_store):
    live = list(Agent(Streaming(TURNS), [count], store=any_store).stream("How many?", user=ANA))
    late = list(Records(any_store).follow(live[0].run_id, user=ANA))
    steady = events.RunStarted | events.CallStarted | events.CallProgress | events.Cited
    assert (joined(late), of(steady, late)) == (joined(live), of(steady, live))
    assert [each.done for each in of(events.CallProgress, late)] == [1, 2]
    with pytest.raises(NotFound):
        list(Records(any_store).follow(live[0].run_id, user=LEE))


def test_going_on_from_any_position_shows_everything_once():
    agent = Agent(Streaming(TURNS), [count])
    live = list(agent.stream("How many?"))
    for seen in (live, list(agent.follow(live[0].run_id))):
        assert [each.position for each in seen] == sorted(each.position for each in seen)
        assert len(seen) > 1
        for cut in range(1, len(seen)):
            rest = list(agent.follow(live[0].run_id, after=seen[cut - 1].position))
            assert joined([*seen[:cut], *rest]) == joined(live)


@pytest.mark.parametrize("is_elsewhere", [False, True])
async def test_a_follower_who_joins_in_mid_turn_gets_each_piece_as_it_comes(
    any_store, is_elsewhere
):
    has_heard = {"text": asyncio.Event(), "progress": asyncio.Event()}

    @tool.read(name="count")
    async def slow_count(ctx: Context, shelf: str) -> int:
        ctx.progress("Counting")
        await has_heard["progress"].wait()
        return 7

    turns = [Turn("One moment.", TURNS[0].calls), TURNS[1]]
    agent = AsyncAgent(Streaming(turns, has_heard["text"].wait), [slow_count], store=any_store)
    run_id, seen, loop = await agent.submit("How many?"), [], asyncio.get_running_loop()
    working = asyncio.create_task(agent.resume(run_id))

    def hear(event):
        seen.append(event)
        name = {events.TextDelta: "text", events.CallProgress: "progress"}.get(type(event))
        if name:
            loop.call_soon_threadsafe(has_heard[name].set)

    if is_elsewhere:  # another event loop shares nothing but the store
        await asyncio.to_thread(Records(any_store).wait, run_id, on_event=hear)
    else:
        await agent.wait(run_id, on_event=hear)
    await working
    assert of(events.TextDelta, seen)[0].text == "One "
    assert (
        "".join(each.text for each in of(events.TextDelta, seen)) == "One moment.There are seven."
    )
    assert len(of(events.CallStarted, seen)) == len(of(events.CallProgress, seen)) == 1


@pytest.mark.parametrize("seed", range(5))
async def test_followers_who_join_at_any_moment_all_see_the_same(seed):
    chance = random.Random(seed)

    async def pace():
        if chance.random() < 0.5:
            followers.append(asyncio.create_task(follow()))
        await asyncio.sleep(chance.choice([0, 0.002]))

    async def follow():
        return joined([event async for event in agent.follow("r")])

    followers, agent = [], AsyncAgent(Streaming(TURNS, pace), [count])
    live = joined([event async for event in agent.stream("How many?", run_id="r")])
    assert followers and all(seen == live for seen in await asyncio.gather(*followers))


def test_a_childs_words_come_under_its_parents_call_and_not_as_the_answer():
    child = Agent(Streaming(TURNS), [count], name="clerk")
    agent, _ = scripted([call("clerk", prompt="Count.")], [child.as_tool()])
    live = list(agent.stream("How many?"))
    (asked,) = live[-1].run.calls
    for seen in (live, list(agent.follow(live[0].run_id))):
        assert [each.text for each in of(events.TextDelta, seen)] == ["done"]
        words = [each.event for each in of(events.ChildOutput, seen) if each.id == asked.id]
        assert "".join(e.text for e in of(events.TextDelta, words)) == "One moment.There are seven."
        assert [(e.tool, e.parent) for e in of(events.CallStarted, seen)] == [
            ("clerk", None),
            ("count", asked.id),
        ]


def test_no_piece_shows_a_secret():
    log_in = tool.read(lambda password: True, name="log_in", secret={"password"})
    turns = [
        Turn(calls=(call(log_in, password="swordfish"), call(count, shelf="swordfish"))),
        Turn(calls=(call(count, shelf="swordfish"),), reasoning="It is swordfish, I think."),
        Turn("Done."),
    ]
    seen = list(Agent(Streaming(turns), [log_in, count]).stream("Log in."))
    assert of(events.ArgumentsDelta, seen) == []
    assert of(events.ReasoningDelta, seen) == [events.ReasoningDelta("It is [secret], I think.")]


def test_resuming_streams_and_a_replay_leaves_out_the_answered_question():
    send, _ = recorder(approval="always")
    agent, _ = scripted([call(send)], [send])
    first = list(agent.stream("Send."))
    run = first[-1].run
    assert of(events.ApprovalNeeded, agent.follow(run.id)) == of(events.ApprovalNeeded, first) != []

    agent.approve(run.pending[0].id)
    rest = list(agent.stream_resume(run.id))
    kinds = ["RunStarted", "CallStarted", "CallFinished", "TextDelta", "RunFinished"]
    for seen in (rest, agent.follow(run.id), agent.follow(run.id, after=first[-1].position)):
        assert [type(event).__name__ for event in seen] == kinds


def test_an_answer_that_is_sent_back_to_the_model_is_discarded():
    class Count(BaseModel):
        value: int

    seen = list(Agent(ScriptedModel(["seven", '{"value": 7}']), output=Count).stream("How many?"))
    assert joined(seen) == [("TextDelta", '{"value": 7}'), "RunFinished"]


def test_only_the_latest_reports_of_a_busy_tool_are_kept():
    @tool.read
    def busy(ctx: Context) -> int:
        for done in range(1000):
            ctx.progress("", done)
        return 1

    agent, _ = scripted([call(busy)], [busy])
    live = list(agent.stream("Go."))
    assert of(events.CallProgress, live)[-1].done == 999
    late = of(events.CallProgress, agent.follow(live[0].run_id))
    assert [each.done for each in late] == list(range(900, 1000))


def test_a_run_is_followed_on_from_where_it_stood():
    pay = tool.write(lambda: 1, name="pay", description="Pay.", approval="always")
    agent = Agent(ScriptedModel([Turn("Paying.", (call("pay"),)), "Paid."]), [pay])
    waiting = agent.get(agent.run("Pay.").id)
    agent.approve(waiting.pending[0].id)
    agent.resume(waiting.id)
    rest = agent.follow(waiting.id, after=waiting.position)
    assert [event.text for event in rest if isinstance(event, events.TextDelta)] == ["Paid."]


def test_the_half_turn_of_a_failed_run_is_discarded_before_it_is_taken_again():
    async def pace():
        if outages:
            raise outages.pop()

    outages = [ModelError("down")]
    agent = Agent(Streaming([Turn("Hello there.")], pace))
    first = list(agent.stream("Hi.", run_id="r"))
    assert (first[1], first[-1].run.status) == (events.TextDelta("Hell"), "failed")
    assert joined([*first[:2], *agent.follow("r", after=first[1].position)]) == ["RunFinished"]
    whole = joined([*first, *agent.stream_resume("r")])
    assert whole == ["RunFinished", ("TextDelta", "Hello there."), "RunFinished"]
