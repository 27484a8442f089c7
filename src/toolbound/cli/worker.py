"""`toolbound worker`."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import Annotated, Any

import typer

from toolbound.cli.loading import load_agent
from toolbound.cli.options import AgentArgument, ModelOption, NotifyOption, StoreOption, webhook
from toolbound.core.errors import ConfigurationError
from toolbound.core.exit import waive_grace
from toolbound.core.visible import visible


def worker(
    target: AgentArgument,
    store: StoreOption = None,
    model: ModelOption = None,
    temporal: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Have Temporal distribute the runs.")
    ] = None,
    task_queue: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Temporal's queue. By default, one per agent and store."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Runs advanced at a time.")] = 64,
    grace: Annotated[
        float, typer.Option(min=0, help="Seconds for steps under way to end, when told to stop.")
    ] = 25,
    notify: NotifyOption = None,
) -> None:
    """Advance an agent's submitted, decided and abandoned runs. Start as many as you need.

    On SIGTERM or Ctrl-C each run ends its current step and is left for another worker. A second
    signal interrupts those steps.
    """
    from toolbound.engines import serve

    receiver = webhook(notify)
    agent = load_agent(target, store=store, model=model)
    if agent.location == ":memory:":
        raise ConfigurationError('no other process can reach the store ":memory:"; give --store')
    _log_to_stderr()
    work = serve(
        agent,
        temporal=temporal,
        task_queue=task_queue,
        concurrency=concurrency,
        grace=grace,
        notify=receiver,
    )
    asyncio.run(_until_signalled(work))


async def _until_signalled(work: Coroutine[Any, Any, None]) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
    await asyncio.wait([task])
    waive_grace()
    if not task.cancelled():
        task.result()


class _AsText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def _log_to_stderr() -> None:
    """Log to stderr, unless the agent's own module has set logging up."""
    if not logging.root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_AsText("%(asctime)s %(levelname)s %(message)s"))
        logging.root.addHandler(handler)
        logging.getLogger("toolbound.worker").setLevel(logging.INFO)
