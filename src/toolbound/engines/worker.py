"""A worker's life: start an engine, work until told to stop, and drain."""

import asyncio
from typing import Any

from toolbound.agent import AsyncAgent
from toolbound.blocking import Agent
from toolbound.core.errors import ConfigurationError
from toolbound.engines.local import sweep
from toolbound.engines.runner import Runner, log
from toolbound.notify.courier import Receiver
from toolbound.runs.batch import cancel_all


async def serve(
    agent: AsyncAgent[Any] | Agent[Any],
    *,
    temporal: str | None = None,
    task_queue: str | None = None,
    concurrency: int = 64,
    grace: float = 25.0,
    notify: Receiver | None = None,
) -> None:
    """Advance this agent's submitted, decided and abandoned runs, until cancelled.

    Then each run gets `grace` seconds to end its current step, and is left for another worker.
    """
    if type(concurrency) is not int or concurrency < 1:
        raise ConfigurationError(f"concurrency is a whole number, 1 or more, not {concurrency!r}")
    if not grace >= 0:
        raise ConfigurationError(f"grace is a number of seconds, not {grace!r}")
    if task_queue and not temporal:
        raise ConfigurationError("a task queue is Temporal's, so give Temporal's address too")
    own = agent.aio if isinstance(agent, Agent) else agent
    runner = Runner(own.replace(notify=notify) if notify else own, concurrency)
    await runner.database.read(lambda sql: None)  # a wrong URL fails now
    engine = None
    if temporal:
        from toolbound.engines.temporal import Temporal

        engine = await Temporal.connect(runner, temporal, task_queue)
    # Temporal would retry an interrupted run too, but behind all else in its queue.
    sources = [asyncio.create_task(sweep(runner, only_interrupted=bool(engine)))]
    sources += [asyncio.create_task(engine.relay())] if engine else []
    if courier := runner.agent.courier:
        sources.append(asyncio.create_task(courier.keep_looking()))
    where = f"Temporal's task queue {engine.queue}" if engine else "the store"
    log.info(
        "Taking runs of %r from %s, %d at a time", runner.agent.config.name, where, concurrency
    )
    try:
        watched = [*sources, engine.polling] if engine else sources
        for ended in (await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    finally:
        log.info("Draining, for at most %g s", grace)
        async with runner.draining(grace):
            if engine:
                engine.stop_polling()
            await cancel_all(sources)
        if engine:
            await engine.close()
