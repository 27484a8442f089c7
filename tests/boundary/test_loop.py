import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest
from pydantic import BaseModel

from tests.boundary.common import ANA, assert_valid, codes, eventually, page, recorder, scripted
from toolbound import (
    Agent,
    AsyncAgent,
    ConfigurationError,
    Context,
    ContextOverflow,
    ModelError,
    Principal,
    RunUnfinished,
    ToolSource,
    events,
    tool,
)
from toolbound.core.messages import UserMessage
from toolbound.testing import ScriptedModel, Turn, call


def test_reads_run_together_and_a_read_after_a_write_sees_it():
    together, stock = threading.Barrier(2), [0]

    @tool.read
    def count(wait: bool = False) -> int:
        if wait:
            together.wait(20)
        return stock[0]

    @tool.write
    def restock() -> None:
        stock[0] = 5

    turn = [call(count, wait=True), call(count, wait=True), call(restock), call(count)]
    agent, model = scripted([turn], [count, restock])
    agent.run("Restock.")
    assert [result.content for result in model.results] == ["0", "0", "null", "5"]


class Streaming(ScriptedModel):
    """Reports each call early, and ends the turn only once the first read has begun."""

    def __init__(self, steps):
        super().__init__(steps)
        self.began, self.before_the_end = asyncio.Event(), lambda: None

    async def complete(self, request, listener):
        turn = await super().complete(request, listener)
        for index, each in enumerate(turn.calls):
            listener.call(index, each)
        if turn.calls:
            await self.began.wait()
            await asyncio.sleep(0.05)
            self.before_the_end()
        return turn


@pytest.mark.parametrize(
    ("stop", "expected", "then"),
    [("end", [None] * 3, ["send", "read"]), ("length", ["CUT_OFF"] * 3, [])],
)
async def test_a_read_starts_while_the_model_streams_and_a_write_does_not(stop, expected, then):
    ran = []

    @tool.read
    async def look() -> None:
        ran.append("read")
        model.began.set()

    send = tool.write(lambda: ran.append("send"), name="send")
    model = Streaming([Turn(calls=(call(look), call(send), call(look)), stop=stop), "done"])
    model.before_the_end = lambda: ran.append("end")
    assert codes(await AsyncAgent(model, [look, send]).run("Go.")) == expected
    assert ran == ["read", "end", *then]


def test_a_stream_yields_typed_events_with_progress():
    @tool.read
    def bake(ctx: Context) -> int:
        ctx.progress("rising", 1, 2)
        return 1

    streamed = list(scripted([call(bake)], [bake])[0].stream("Bake."))
    assert [type(event) for event in streamed] == [
        events.RunStarted,
        events.CallStarted,
        events.CallProgress,
        events.CallFinished,
        events.TextDelta,
        events.RunFinished,
    ]
    assert (
        "".join(getattr(event, "text", "") for event in streamed)
        == streamed[-1].run.output
        == "done"
    )


async def test_runs_of_one_conversation_queue_and_share_its_history():
    async def answer(request):
        await asyncio.sleep(0.01)
        return str(len(request.history))

    agent = AsyncAgent(ScriptedModel(answer))
    runs = await asyncio.gather(
        *(agent.run("Hi.", conversation="c") for _ in range(3)),
        agent.run("Hi.", conversation="c", user=ANA),
    )
    assert [run.output for run in runs] == ["1", "3", "5", "1"]
    assert (
        await agent.run("Hi.", conversation=(await agent.run("Hi.")).conversation)
    ).output == "3"


async def test_the_blocking_agent_works_inside_a_running_loop():
    assert scripted([], [])[0].run("Hi.").output == "done"


def test_a_tool_without_its_scope_is_neither_shown_nor_suggested_nor_run():
    send, sent = recorder("send_mail", scopes={"mail"})
    agent, model = scripted([call(send), call("send_mai")], [send, page("hello")])
    run = agent.run("Send.", user=ANA)
    assert (codes(run), sent) == (["FORBIDDEN", "UNKNOWN_TOOL"], [])
    assert "send_mail" not in run.calls[1].error.message + repr(model.requests[0].tools.specs)


@pytest.mark.parametrize("how", ["scope", "run", "deployment"])
def test_a_withdrawn_tool_stays_declared_and_is_forbidden(how):
    send, sent = recorder(scopes={"mail"})
    agent, model = scripted(["hello", call(send)], [send, page("hello")])
    mailer = Principal("ana", {"mail"})
    agent.run("Hi.", user=mailer, conversation="c")
    if how == "deployment":
        agent = agent.replace(tools=[page("hello")])
    run = agent.run(
        "Send.",
        user=ANA if how == "scope" else mailer,
        conversation="c",
        tools=["fetch_*"] if how == "run" else None,
    )
    assert (codes(run), sent) == (["FORBIDDEN"], [])
    assert model.requests[0].tools.specs == model.requests[-1].tools.specs


def test_a_source_can_add_tools_in_mid_run():
    class Growing(ToolSource):
        def __init__(self):
            self.now = [
                tool.read(lambda: setattr(self, "now", [*self.now, page("hello")]), name="unlock")
            ]

        async def tools(self):
            return self.now

    assert codes(scripted([call("unlock"), call("fetch_page")], [Growing()])[0].run("Go.")) == [
        None,
        None,
    ]


def test_a_tool_is_forced_in_the_first_request_of_each_run_only():
    check, ran = recorder("check_oven", "read")
    model = ScriptedModel(lambda request: call(request.forced) if request.forced else "done")
    agent = Agent(model, [check])
    for count in (1, 2):
        assert agent.run("Oven?", conversation="c", tool_choice="check_oven").output == "done"
        assert (len(ran), len(model.requests)) == (count, 2 * count)
    with pytest.raises(ConfigurationError, match="tool_choice"):
        agent.run("Oven?", tool_choice="check_fridge")


def test_choice_none_holds_even_if_the_model_ignores_it():
    send, sent = recorder()
    assert (codes(scripted([call(send)], [send])[0].run("Go.", tool_choice="none")), sent) == (
        ["FORBIDDEN"],
        [],
    )


def test_instructions_can_depend_on_the_user():
    agent, model = scripted([], [], instructions=lambda ctx: f"You help {ctx.user.id}.")
    agent.run("Hi.", user=ANA)
    assert model.requests[0].instructions == "You help ana."


async def test_each_call_has_its_own_copy_of_the_callers_context_variables():
    shop = contextvars.ContextVar("shop")

    def look():
        seen = shop.get()
        shop.set("changed")
        return seen

    async def look_async():
        return look()

    steps = [[call("look"), call("look_async")] * 2, call("look"), call("look_async")]
    agent, _ = scripted(steps, [tool.read(look), tool.read(look_async)])

    async def in_shop(name, blocking):
        shop.set(name)
        run = await (asyncio.to_thread(agent.run, "Go.") if blocking else agent.aio.run("Go."))
        return {each.result for each in run.calls}

    assert await asyncio.gather(
        in_shop("east", False), in_shop("west", False), in_shop("north", True)
    ) == [{"east"}, {"west"}, {"north"}]


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
async def test_a_tool_that_cancels_itself_harms_neither_its_sibling_nor_the_run(error):
    @tool.read
    async def fizzle():
        raise error

    @tool.read
    async def slow_bake():
        await asyncio.sleep(0.05)
        return "baked"

    before = asyncio.all_tasks()
    run = await scripted([[call(fizzle), call(slow_bake)]], [fizzle, slow_bake])[0].aio.run("Bake.")
    assert (codes(run), run.calls[1].result, run.output) == (["TOOL_FAILED", None], "baked", "done")
    assert asyncio.all_tasks() == before


def test_a_hung_tool_times_out_and_lets_the_interpreter_exit():
    program = """if True:
        import threading
        from toolbound import Agent, tool
        from toolbound.testing import ScriptedModel, call
        gate = tool.read(lambda: threading.Event().wait(), name="gate", timeout=0.2)
        model = ScriptedModel([call("gate"), call("later"), "done"])
        hung, later = Agent(model, [gate, tool.read(lambda: 7, name="later")]).run("Go.").calls
        print(hung.error.code, hung.error.message, later.result)
    """
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (done.stdout.split()[0], done.stdout[-20:], done.stderr) == (
        "TIMEOUT",
        "still be running. 7\n",
        "",
    )


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize("how", ["cancel", "task", "stream"])
async def test_cancelling_leaves_a_valid_history(how, effect):
    began, ran = asyncio.Event(), []

    async def soak() -> int:
        return ran.append("soak") or 1

    async def rinse() -> int:
        ran.append("rinse")
        while (await agent.get("r")).calls[0].result != 1:  # until soak's result is recorded
            await asyncio.sleep(0.005)
        began.set()
        await asyncio.Event().wait()

    declare = getattr(tool, effect)
    blocking, model = scripted([[call("soak"), call("rinse")]], [declare(soak), declare(rinse)])
    agent = blocking.aio
    if how == "stream":
        stream = agent.stream("Wash.", run_id="r", conversation="c")
        await anext(stream)
        await began.wait()
        await stream.aclose()
    else:
        task = asyncio.create_task(agent.run("Wash.", run_id="r", conversation="c"))
        await began.wait()
        await agent.cancel("r") if how == "cancel" else task.cancel()
        await asyncio.wait([task])
    run = await agent.resume("r")
    assert (run.status, codes(run)) == ("cancelled", [None, "OUTCOME_UNKNOWN"])
    await agent.run("And now?", conversation="c")
    assert_valid(model.requests[-1].history)
    assert (ran, len(await agent.unresolved())) == (["soak", "rinse"], effect == "write")


def test_a_run_is_cancelled_from_another_process():
    began = threading.Event()

    async def hang(request):
        began.set()
        await asyncio.Event().wait()

    agent, runs = Agent(ScriptedModel(hang)), []
    threading.Thread(target=lambda: runs.append(agent.run("Go.", run_id="r"))).start()
    began.wait(20)
    subprocess.run(
        [sys.executable, "-c", "import toolbound; toolbound.Records().cancel('r')"], check=True
    )
    assert eventually(lambda: runs)[0].status == "cancelled"


def test_a_run_whose_model_failed_says_why_and_can_be_resumed():
    outages = [ModelError("the provider is down")]
    send, sent = recorder()
    agent = Agent(
        ScriptedModel([call(send), lambda request: outages.pop() if outages else "done"]), [send]
    )
    run = agent.run("Send.")
    with pytest.raises(RunUnfinished, match=r"failed.*the provider is down"):
        _ = run.output
    assert (agent.resume(run.id).output, len(sent)) == ("done", 1)


@pytest.mark.parametrize(
    ("stop", "status"),
    [("length", "stopped"), ("refusal", "failed"), ("pause", "done"), ("malformed", "done")],
)
def test_a_turn_that_ends_badly_is_no_answer(stop, status):
    assert scripted([Turn("Half an", stop=stop)], [])[0].run("Go.").status == status


class Trip(BaseModel):
    city: str
    nights: int = 1


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (Trip, '```json\n{"city": "Oslo", "nights": null}\n```', Trip(city="Oslo")),
        (list[int], '{"value": [1]}', [1]),
        (int, "7", 7),
    ],
)
def test_a_typed_answer_is_validated_and_faults_are_fed_back(kind, answer, value):
    model = ScriptedModel(['{"nights": true}', answer])
    assert Agent(model, output=kind).run("Plan.").output == value
    assert "does not fit" in model.requests[1].history[-1].text
    assert (
        Agent(ScriptedModel(lambda request: "never JSON"), output=kind).run("Plan.").status
        == "stopped"
    )


@pytest.mark.parametrize("size", range(1, 7))
def test_a_trimmed_history_keeps_calls_with_their_results_and_the_last_words(size):
    def answer(request):
        return (
            [call("fetch_page"), call("fetch_page")]
            if isinstance(request.history[-1], UserMessage)
            else "done"
        )

    model = ScriptedModel(answer)
    agent = Agent(model, [page("hello")], max_history=size)
    for prompt in ("First.", "Second."):
        model.requests.clear()
        agent.run(prompt, conversation="c")
        for request in model.requests:
            assert_valid(request.history)
            assert isinstance(request.history[0], UserMessage)
            assert UserMessage(prompt) in request.history
    agent.replace(max_history=None).run("Third.", conversation="c")
    assert len(model.requests[-1].history) == 11


@pytest.mark.parametrize("knows_its_window", [True, False])
def test_old_results_give_way_to_references_near_the_context_limit(knows_its_window):
    class Small(ScriptedModel):
        context_window = 10_000 if knows_its_window else None

        async def complete(self, request, listener):
            if len(repr(request.history)) > 32_000:
                assert not knows_its_window
                raise ContextOverflow("too long")
            return await super().complete(request, listener)

    model = Small(
        [
            *[call("fetch_page")] * 12,
            lambda request: call(
                "read_result", id=model.results[0].content.split("with id ")[1].split(",")[0]
            ),
            "done",
        ]
    )
    run = Agent(model, [page("word " * 1000)]).run("Read.")
    assert run.output == "done"
    assert run.calls[0].result == run.calls[-1].result["text"] == "word " * 1000
    assert_valid(model.requests[-1].history)
