"""Each engine, in this process."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from tests.boundary.common import codes, recorder
from toolbound import AsyncAgent, tool
from toolbound.calls import approvals
from toolbound.core.errors import ConfigurationError
from toolbound.engines import serve
from toolbound.store import due
from toolbound.testing import ScriptedModel, call


def scripted(store, steps=(), tools=(), **options):
    return AsyncAgent(ScriptedModel([*steps, "done"]), tools, store=store, **options)


@asynccontextmanager
async def working(agent, temporal, **options):
    task = asyncio.create_task(serve(agent, temporal=temporal, **options))
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_a_decision_made_with_no_worker_up_is_acted_on(setup):
    store, temporal = setup
    send, sent = recorder(approval="always")
    agent = scripted(store, [call(send)], [send])
    run_id = await agent.submit("go")
    async with working(agent, temporal):
        run = await agent.wait(run_id)
    await agent.approve(run.pending[0].id)
    assert sent == []
    async with working(agent, temporal):
        assert (await agent.wait(run_id)).output == "done"
    assert len(sent) == 1


async def test_a_wake_up_that_was_claimed_and_lost_comes_again(setup, monkeypatch):
    store, temporal = setup
    send, sent = recorder(approval="always")
    agent = scripted(store, [call(send)], [send])
    run = await agent.run("go")
    await agent.approve(run.pending[0].id)
    monkeypatch.setattr(due, "CLAIM_SECONDS", 0.3)
    assert await due.claim(agent.store.database, "agent", due.READY, 1)
    async with working(agent, temporal):
        assert (await agent.wait(run.id)).output == "done"
    assert len(sent) == 1


async def test_a_question_that_nobody_answers_is_denied_in_time(setup, monkeypatch):
    store, temporal = setup
    monkeypatch.setattr(approvals, "APPROVAL_SECONDS", 0.3)
    send, _ = recorder(approval="always")
    agent = scripted(store, [call(send)], [send])
    run = await agent.run("go")
    async with working(agent, temporal):
        while (run := await agent.get(run.id)).status != "done":
            await asyncio.sleep(0.02)
    assert codes(run) == ["DENIED"]


async def test_an_old_approval_does_not_run_a_changed_tool(setup):
    store, temporal = setup
    old, _ = recorder(approval="always", version=1)
    new, sent = recorder(approval="always", version=2)
    before, after = scripted(store, [call(old)], [old]), scripted(store, [call(new)], [new])
    run = await before.run("go")
    await before.approve(run.pending[0].id)
    async with working(after, temporal):
        run = await after.wait(run.id)
        assert (run.status, sent) == ("waiting", [])
        await after.approve(run.pending[0].id)
        assert (await after.wait(run.id)).output == "done"
    assert len(sent) == 1


async def test_no_more_runs_are_advanced_at_once_than_allowed(setup):
    store, temporal = setup
    inside, counts, is_full = [], [], asyncio.Event()

    @tool.read
    async def linger() -> int:
        inside.append(None)
        counts.append(len(inside))
        if len(inside) == 3:
            is_full.set()
        await is_full.wait()
        await asyncio.sleep(0.05)
        return len([inside.pop()])

    agent = scripted(store, [call(linger)], [linger])
    runs = [await agent.submit("go") for _ in range(9)]
    foreign = await scripted(store, name="other").submit("go")
    async with working(agent, temporal, concurrency=3):
        assert {(await agent.wait(run)).output for run in runs} == {"done"}
    assert max(counts) == 3
    assert (await agent.get(foreign)).status == "queued"


async def test_the_runs_of_a_conversation_keep_their_order(setup):
    store, temporal = setup
    model = ScriptedModel(lambda request: request.history[-1].text)
    agent = AsyncAgent(model, store=store)
    runs = [await agent.submit(prompt, conversation="chat") for prompt in "abcd"]
    async with working(agent, temporal):
        await agent.wait(runs[-1])
    assert "".join(message.text for message in model.requests[-1].history) == "aabbccd"


async def test_a_run_that_keeps_failing_is_tried_ever_less_often(setup, monkeypatch):
    store, temporal = setup
    monkeypatch.setattr(due, "CLAIM_SECONDS", 0.2)
    tries = []

    def scopes(user):
        tries.append(time.monotonic())
        if len(tries) < 4:
            raise ConnectionError("the directory is down")
        return ()

    run_id = await scripted(store).submit("go")
    agent = scripted(store, current_scopes=scopes)
    async with working(agent, temporal):
        assert (await agent.wait(run_id)).output == "done"
    assert tries[3] - tries[0] >= 0.75 * (0.2 + 0.4 + 0.8)  # the most that jitter takes off


@pytest.mark.parametrize("in_child", [False, True])
async def test_draining_ends_the_step_and_leaves_the_rest(setup, in_child):
    store, temporal = setup
    began, may_end = asyncio.Event(), asyncio.Event()

    @tool.write
    async def slow() -> bool:
        began.set()
        return await may_end.wait()

    send, sent = recorder()
    agent = scripted(store, [call(slow), call(send)], [slow, send], name="inner")
    if in_child:
        agent = scripted(store, [call("inner", prompt="go")], [agent.as_tool()])
    run_id = await agent.submit("go")
    async with working(agent, temporal) as task:
        await began.wait()
        task.cancel()
        await until(lambda: agent.store.worker.is_draining)
        may_end.set()
        await asyncio.wait([task])
    assert ((await agent.get(run_id)).status, sent) == ("running", [])
    async with working(agent, temporal):
        run = await agent.wait(run_id)
    calls = run.calls[0].child.calls if in_child else run.calls
    assert (run.output, [each.applied for each in calls]) == ("done", ["yes", "yes"])


async def test_a_step_that_outlasts_the_grace_is_not_a_cancelled_run(setup):
    store, temporal = setup
    tries = []

    @tool.read
    async def hang_once() -> int:
        tries.append(None)
        await asyncio.sleep(100 if len(tries) == 1 else 0)
        return len(tries)

    agent = scripted(store, [call(hang_once)], [hang_once])
    run_id = await agent.submit("go")
    async with working(agent, temporal, grace=0):
        await until(lambda: tries)
    async with working(agent, temporal):
        run = await agent.wait(run_id)
    assert (run.output, run.calls[0].result) == ("done", 2)


async def test_a_long_backlog_is_not_poured_into_temporal(own_store, temporal_address, monkeypatch):
    began, may_end, has_paused, claim = asyncio.Event(), asyncio.Event(), asyncio.Event(), due.claim

    async def watched(database, agent, which, limit):
        if which == due.READY and limit <= 0 and began.is_set():
            has_paused.set()
        return await claim(database, agent, which, limit)

    monkeypatch.setattr(due, "claim", watched)

    @tool.read
    async def hold() -> bool:
        began.set()
        return await may_end.wait()

    agent = scripted(own_store, [call(hold)], [hold])
    for _ in range(100):
        await agent.submit("go")
    async with working(agent, temporal_address, concurrency=1, grace=0):
        await has_paused.wait()
        assert len(await due.claim(agent.store.database, "agent", due.READY, 100)) > 50


async def test_a_run_that_temporal_gave_to_a_silent_worker_is_taken_by_another(
    own_store, temporal_address, monkeypatch
):
    from temporalio import activity
    from temporalio.client import Client
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    from toolbound.engines.temporal import ADVANCE, RunWorkflow

    given = asyncio.Event()

    @activity.defn(name=ADVANCE)
    async def do_nothing(run_id: str) -> None:
        given.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(due, "CLAIM_SECONDS", 0.3)
    send, sent = recorder()
    agent = scripted(own_store, [call(send)], [send])
    queue = run_id = await agent.submit("go")
    client = await Client.connect(temporal_address)
    async with Worker(
        client,
        task_queue=queue,
        workflows=[RunWorkflow],
        activities=[do_nothing],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=1,
    ):
        handle = await client.start_workflow(
            RunWorkflow.run, run_id, id=f"{queue}/{run_id}", task_queue=queue
        )
        await given.wait()
        async with working(agent, temporal_address, task_queue=queue):
            assert (await agent.wait(run_id)).output == "done"
        (held,) = (await handle.describe()).raw_description.pending_activities
        await handle.terminate()
    assert (held.attempt, len(sent)) == (1, 1)  # Temporal had not yet missed a heartbeat


async def test_temporal_is_told_run_ids_and_nothing_else(postgres_url, temporal_address):
    from temporalio.client import Client

    send, _ = recorder()
    agent = scripted(postgres_url, [call(send, to="hush")], [send])
    run_id, queue = await agent.submit("hush"), postgres_url.rpartition("/")[2]
    long_id = await agent.submit("hush", run_id="😀" * 500)
    async with working(agent, temporal_address, task_queue=queue):
        handle = (await Client.connect(temporal_address)).get_workflow_handle(f"{queue}/{run_id}")
        assert {(await agent.wait(each)).output for each in (run_id, long_id)} == {"done"}
        await handle.result()
    history = b"".join(e.SerializeToString() for e in (await handle.fetch_history()).events)
    assert run_id.encode() in history
    assert b"hush" not in history


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"concurrency": 0}, "concurrency"),
        ({"grace": -1}, "grace"),
        ({"task_queue": "shop"}, "address"),
        ({"temporal": "127.0.0.1:1"}, "cannot be reached at 127.0.0.1:1"),
    ],
)
async def test_a_worker_that_cannot_work_says_why(options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        await serve(scripted(None), **options)
