"""Races that the fault harness can meet by chance, each brought about on purpose."""

import asyncio
import gc
import weakref

import pytest

from tests.boundary.common import assert_valid, recorder, scripted
from toolbound import AlreadyDecided, AsyncToolbox, Toolbox, tool
from toolbound.core.facts import RunPaused
from toolbound.store.journal import Journal
from toolbound.testing import call


def test_a_yes_despite_one_doubt_does_not_cover_a_later_doubt_about_the_same_key():
    paid = []

    @tool.write(key="{order}")
    def pay(order: str) -> None:
        paid.append(order)
        raise ConnectionError

    box = Toolbox([pay])
    box.call("pay", {"order": "a"}, conversation="one")
    box.approve(box.call("pay", {"order": "b"}, conversation="one").pending.id)
    elsewhere = box.call("pay", {"order": "b"}, conversation="two")
    assert elsewhere.id in box.call("pay", {"order": "b"}, conversation="one").pending.reason
    assert paid == ["a", "b"]


def test_a_slow_approver_does_not_answer_a_question_that_was_asked_after_they_looked():
    paid = []

    @tool.write(approval="always")
    def pay(order: str) -> None:
        paid.append(order)
        raise ConnectionError

    box = Toolbox([pay])

    def attempt(order):
        return box.call("pay", {"order": order}, request_id=order).pending

    first, second = map(attempt, "ab")
    box.approve(first.id)
    box.approve(second.id)
    attempt("a")
    anew = attempt("b")
    assert (anew.questions, box.pending()) == (("declared", "unknown"), [anew])

    with pytest.raises(AlreadyDecided, match=anew.id):
        box.approve(second.id)
    assert (attempt("b"), paid) == (anew, ["a"])
    box.approve(anew.id)
    assert (attempt("b"), paid) == (None, ["a", "b"])


async def test_a_slow_worker_does_not_ask_again_what_has_just_been_approved():
    send, sent = recorder(approval="always")
    reached, go_on = asyncio.Event(), asyncio.Event()

    @send.preview
    async def slow_the_first_time():
        if not reached.is_set():
            reached.set()
            await go_on.wait()

    box = AsyncToolbox([send])
    slow = asyncio.create_task(box.call("send", request_id="1"))
    await reached.wait()
    await box.approve((await box.call("send", request_id="1")).pending.id)
    go_on.set()
    assert ((await slow).ok, sent) == (True, [""])


async def test_two_callers_of_one_child_do_not_both_take_its_turn():
    add, added = recorder(repeatable=True)
    reached, go_on = asyncio.Event(), asyncio.Event()

    async def first_turn(request):
        if not reached.is_set():
            reached.set()
            await go_on.wait()
        return call(add)

    async def second_turn(request):
        if not go_on.is_set():
            go_on.set()
            await slow
        return "done"

    clerk, model = scripted([first_turn, second_turn, second_turn], [add], name="clerk")
    box = AsyncToolbox([clerk.as_tool()])
    slow = asyncio.create_task(box.call("clerk", {"prompt": "Add one."}, request_id="1"))
    await reached.wait()
    quick = await box.call("clerk", {"prompt": "Add one."}, request_id="1")
    assert (quick.value, slow.result().value, added) == ("done", "done", [""])
    for request in model.requests:
        assert_valid(request.history)


def test_a_toolbox_child_goes_on_when_its_question_is_decided_just_as_it_pauses(monkeypatch):
    send, sent = recorder(approval="always")
    clerk, _ = scripted([call(send)], [send], name="clerk")
    box, commit = Toolbox([clerk.as_tool()]), Journal.commit

    async def approve_after_a_pause(journal, *arguments, **options):
        new = await commit(journal, *arguments, **options)
        if new and isinstance(new[-1], RunPaused):
            await box.aio.approve((await box.aio.pending())[0].id)
        return new

    monkeypatch.setattr(Journal, "commit", approve_after_a_pause)
    assert (box.call("clerk", {"prompt": "Send."}).value, sent) == ("done", [""])


async def test_an_async_write_that_has_timed_out_is_not_lost_to_the_garbage_collector():
    answers = weakref.WeakSet()  # as a stream's protocol holds its reader

    @tool.write(timeout=0.01)
    async def pay() -> None:
        answers.add(answer := asyncio.get_running_loop().create_future())
        await answer

    box = AsyncToolbox([pay])
    assert (await box.call("pay")).error.code == "OUTCOME_UNKNOWN"
    gc.collect()
    (answer,) = answers
    answer.set_result(None)
    async with asyncio.timeout(30):
        while await box.unresolved():
            await asyncio.sleep(0.01)
    assert (await box.call("pay")).error.code == "DUPLICATE"
