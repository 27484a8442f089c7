"""The engine that needs nothing but the store: it asks for due runs whenever it has room."""

import asyncio
import time

from toolbound.core.errors import StoreError
from toolbound.engines.runner import Runner, log
from toolbound.store import due

POLL_SECONDS = 0.1
TAKEOVER_POLL_SECONDS = 0.5
LARGEST_CLAIM = 200


async def claim(runner: Runner, which: str, limit: int) -> list[str]:
    """Claim due runs, or none while the store is down, which a worker must outlive."""
    try:
        return await due.claim(
            runner.database, runner.agent.config.name, which, min(limit, LARGEST_CLAIM)
        )
    except StoreError as error:
        log.warning("Cannot look for runs: %s", error)
        await asyncio.sleep(1)
        return []


async def sweep(runner: Runner, *, only_interrupted: bool = False) -> None:
    """Start due runs until cancelled. Those left half done go before any queue of new ones."""
    mine: set[asyncio.Task[float | None]] = set()
    looked = float("-inf")

    async def start(which: str) -> bool:
        claims = await claim(runner, which, runner.concurrency - len(mine))
        for run_id in claims:
            mine.add(task := runner.start(run_id))
            task.add_done_callback(mine.discard)
        return bool(claims)

    while True:
        if len(mine) >= runner.concurrency:
            await asyncio.wait(mine, return_when=asyncio.FIRST_COMPLETED)
        if time.monotonic() - looked >= TAKEOVER_POLL_SECONDS:
            if await start(due.INTERRUPTED):
                continue
            looked = time.monotonic()
        if only_interrupted or not await start(due.READY):
            await _rest(mine)


async def _rest(tasks: "set[asyncio.Task[float | None]]") -> None:
    """Wait a moment, or until a run ends, which may free the next in its conversation."""
    if tasks:
        await asyncio.wait(tasks, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    else:
        await asyncio.sleep(POLL_SECONDS)
