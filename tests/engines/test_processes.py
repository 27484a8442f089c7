"""`toolbound worker` in processes of its own, with this one submitting, following and deciding."""

import asyncio
import gc
import signal

import pytest

from benchmarks.cluster import shop
from benchmarks.cluster.chaos import Chaos
from benchmarks.cluster.harness import Workers, until
from tests.engines.test_serve import working
from toolbound import AsyncRecords
from toolbound.store.cache import RECENT
from toolbound.store.journal import Journal


async def test_a_run_is_followed_decided_and_awaited_from_outside(setup, tmp_path):
    store, temporal = setup
    records = AsyncRecords(store)
    with Workers(tmp_path, store, temporal) as workers:
        worker = workers.start(CLUSTER_DELAY="0.02")
        run_id = await shop.build(tmp_path, store).submit("order")
        events = [event async for event in records.follow(run_id)]
        assert [type(event).__name__ for event in events] == [
            *("RunStarted", *("CallStarted", "CallFinished") * 2, "ApprovalNeeded", "RunFinished")
        ]
        await records.approve(events[-2].pending.id)
        assert (await records.wait(run_id)).output == "Done."
        worker.send_signal(signal.SIGTERM)
        assert worker.wait() == 0
    assert shop.effects(tmp_path) == {"restock order": 1, "refund order": 1}


async def test_sigterm_lets_a_write_finish(any_store, tmp_path):
    agent = shop.build(tmp_path, any_store, asks=False)
    with Workers(tmp_path, any_store) as workers:
        worker = workers.start(CLUSTER_DELAY="0.3")
        run_id = await agent.submit("order")
        until(lambda: shop.effects(tmp_path))
        worker.terminate()
        assert worker.wait() == 0
    assert [call.applied for call in (await agent.resume(run_id)).calls[1:]] == ["yes", "yes"]
    assert shop.effects(tmp_path) == {"restock order": 1, "refund order": 1}


async def test_waiting_runs_leave_only_the_cache_in_memory(own_store, tmp_path):
    agent, count = shop.build(tmp_path), 3 * RECENT
    for number in range(count):
        await agent.submit(f"order-{number}")
    tasks = len(asyncio.all_tasks())
    async with working(agent, None):
        while len(await agent.runs(status="waiting", limit=count)) < count:
            await asyncio.sleep(0.1)
        while len(asyncio.all_tasks()) > tasks + 2:  # the worker and its sweep
            await asyncio.sleep(0.01)
        gc.collect()
        journals = [each for each in gc.get_objects() if type(each) is Journal]
        assert sum(j._database is agent.store.database for j in journals) <= RECENT


@pytest.mark.timeout(300)
def test_no_write_is_repeated_and_no_run_lost_amid_faults(own_servers, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBOUND_LEASE_SECONDS", "1.5")
    faults = ["kill", "pause_and_postgres", "temporal"]
    report = Chaos(tmp_path, own_servers).play(45, faults, outage=0)
    assert (report["broken"], report["runs"]) == ([], {"done": 45})
