"""Inputs far past what is usual get a quick refusal, and callbacks may be async."""

import asyncio
import threading

from tests.boundary.common import codes, plain_code, recorder, scripted
from tests.boundary.test_toolbox import reply
from toolbound import AsyncToolbox, Toolbox, ToolError, events, tool
from toolbound.testing import call


async def test_a_tool_that_hangs_gathers_a_bounded_number_of_threads_and_stops_no_other():
    gate, before = threading.Event(), threading.active_count()
    hang = tool.read(lambda: gate.wait(60), name="hang", timeout=0.05)
    box = AsyncToolbox([hang, recorder("look", "read")[0]])
    try:
        results = await asyncio.gather(*(box.call("hang") for _ in range(600)))
        assert threading.active_count() - before < 300
        assert {each.error.code for each in results} == {"TIMEOUT", "RATE_LIMITED"}
        assert (await box.call("look")).ok
    finally:
        gate.set()


def test_arguments_that_are_too_long_are_refused_and_not_stored(own_store):
    send, _ = recorder()
    huge = "x" * 20_000_000
    assert plain_code(send).call("send", {"to": huge}, request_id="1").error.code == (
        "INVALID_ARGUMENTS"
    )
    assert codes(scripted([call(send, to=huge)], [send])[0].run("Go.")) == ["INVALID_ARGUMENTS"]
    assert sum(path.stat().st_size for path in own_store.parent.glob("store.db*")) < 2_000_000


def test_a_reply_with_too_many_calls_runs_none():
    send, sent = recorder()
    answered = Toolbox([send]).respond(reply(*[("send", {"to": str(n)}) for n in range(10_000)]))
    assert (len(answered), sent) == (10_000, [])
    assert "1000 calls at most" in answered[-1]["content"]


def test_an_error_code_is_bounded_like_its_message():
    @tool.read
    def fail() -> str:
        raise ToolError("X" * 500_000, "y" * 500_000)

    result = Toolbox([fail]).call("fail")
    assert (len(result.content) <= 20_000, "untrusted_data" in result.content) == (True, True)


def test_an_async_callback_is_awaited_in_order_before_the_run_returns():
    heard = []

    async def on_event(event):
        await asyncio.sleep(0.02 if isinstance(event, events.RunStarted) else 0)
        heard.append(type(event).__name__)
        if isinstance(event, events.CallStarted):
            raise RuntimeError

    send, _ = recorder()
    scripted([call(send)], [send])[0].run("Go.", on_event=on_event)
    assert heard == ["RunStarted", "CallStarted", "CallFinished", "TextDelta", "RunFinished"]
    plain_code(send).call("send", on_event=on_event)
    assert heard[5:] == ["CallStarted"]
