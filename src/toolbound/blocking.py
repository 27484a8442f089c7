"""The blocking interfaces. They run the async ones on a shared loop, and add nothing."""

import asyncio
import copy
import functools
import queue
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack

from typing_extensions import TypeForm

from toolbound.agent import AgentOptions, AsyncAgent, Deps, Output, ResumeOptions, RunOptions
from toolbound.calls.session import OnEvent
from toolbound.core.background import shared_loop, start_task
from toolbound.core.errors import ConfigurationError
from toolbound.core.events import Event
from toolbound.core.principal import Principal
from toolbound.core.views import Run
from toolbound.records import AsyncRecords
from toolbound.runs.prompts import Prompt
from toolbound.runs.provision import ModelChoice
from toolbound.store.store import Location
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.sources import NO_TOOLS, Tools, ToolsFor
from toolbound.tools.tool import AnyTool

P = ParamSpec("P")
T = TypeVar("T")

WIND_UP_SECONDS = 5.0
# An endless wait would miss a Ctrl-C that comes just before it, or that another thread gets.
WAIT_SECONDS = 0.25


@contextmanager
def _running(work: Callable[[], Coroutine[Any, Any, T]]) -> Iterator[Future[T]]:
    """Leaving early, as on Ctrl-C, cancels the work and lets it record that."""
    if asyncio._get_running_loop() is shared_loop():
        raise ConfigurationError(
            "a blocking method would block the loop that runs this async code; await its .aio twin"
        )
    is_over = threading.Event()

    async def watched() -> T:
        try:
            return await work()
        finally:
            is_over.set()

    future = start_task(watched())
    try:
        yield future
    finally:
        if future.cancel():
            is_over.wait(WIND_UP_SECONDS)


def wait_for(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    with _running(work) as future:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(WAIT_SECONDS)
        return future.result()


def _events(work: Callable[[OnEvent], Coroutine[Any, Any, object]]) -> Iterator[Event]:
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    with _running(lambda: work(events.put)) as future:
        future.add_done_callback(lambda _: events.put(None))
        yield from iter(lambda: _next(events), None)
        future.result()


def _next(events: queue.SimpleQueue[T]) -> T:
    while True:
        with suppress(queue.Empty):
            return events.get(timeout=WAIT_SECONDS)


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wait_for(lambda: method(self.aio, *args, **kwargs))

    return blocking


class Records:
    """`AsyncRecords`, blocking. That is at hand as `.aio`."""

    def __init__(self, store: Location = None) -> None:
        self.aio = AsyncRecords(store)

    get = _blocking(AsyncRecords.get)
    runs = _blocking(AsyncRecords.runs)
    pending = _blocking(AsyncRecords.pending)
    deferred = _blocking(AsyncRecords.deferred)
    complete = _blocking(AsyncRecords.complete)
    budget_left = _blocking(AsyncRecords.budget_left)
    unresolved = _blocking(AsyncRecords.unresolved)
    approve = _blocking(AsyncRecords.approve)
    deny = _blocking(AsyncRecords.deny)
    resolve = _blocking(AsyncRecords.resolve)
    cancel = _blocking(AsyncRecords.cancel)
    wait = _blocking(AsyncRecords.wait)
    messages = _blocking(AsyncRecords.messages)
    attachment = _blocking(AsyncRecords.attachment)
    result = _blocking(AsyncRecords.result)
    delete_conversation = _blocking(AsyncRecords.delete_conversation)
    delete_user = _blocking(AsyncRecords.delete_user)
    prune = _blocking(AsyncRecords.prune)

    def follow(
        self, run_id: str, *, user: Principal | None = None, after: int = 0
    ) -> Iterator[Event]:
        return _events(lambda emit: self.aio.wait(run_id, user=user, on_event=emit, after=after))


class Agent(Records, Generic[Output, Deps]):
    """`AsyncAgent`, blocking. That is at hand as `.aio`."""

    aio: AsyncAgent[Output, Deps]

    def __init__(
        self,
        model: ModelChoice,
        tools: ToolsFor[Deps] = NO_TOOLS,
        *,
        output: TypeForm[Output] = str,  # type: ignore[assignment]
        **options: Unpack[AgentOptions[Deps]],
    ) -> None:
        self.aio = AsyncAgent(model, tools, output=output, **options)

    def run(
        self,
        prompt: Prompt,
        *,
        on_event: OnEvent | None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Run[Output]:
        return wait_for(lambda: self.aio.run(prompt, on_event=on_event, **options))

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> Iterator[Event]:
        return _events(lambda emit: self.aio.run(prompt, on_event=emit, **options))

    def stream_resume(self, run_id: str, **options: Unpack[ResumeOptions[Deps]]) -> Iterator[Event]:
        return _events(lambda emit: self.aio.resume(run_id, on_event=emit, **options))

    def resume(
        self,
        run_id: str,
        *,
        on_event: OnEvent | None = None,
        **options: Unpack[ResumeOptions[Deps]],
    ) -> Run[Output]:
        return wait_for(lambda: self.aio.resume(run_id, on_event=on_event, **options))

    def submit(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> str:
        return wait_for(lambda: self.aio.submit(prompt, **options))

    tools = _blocking(AsyncAgent.tools)

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Any
    ) -> AnyTool:
        return self.aio.as_tool(name, description, **options)

    def replace(self, **changes: Any) -> "Agent[Any]":
        changed = copy.copy(self)
        changed.aio = self.aio.replace(**changes)
        return changed


class Toolbox(Records):
    """`AsyncToolbox`, blocking, with the same options. That is at hand as `.aio`."""

    aio: AsyncToolbox

    def __init__(self, tools: Tools, *, store: Location = None, **options: Any) -> None:
        self.aio = AsyncToolbox(tools, store=store, **options)

    tools = _blocking(AsyncToolbox.tools)
    schemas = _blocking(AsyncToolbox.schemas)
    search = _blocking(AsyncToolbox.search)
    begin = _blocking(AsyncToolbox.begin)
    call = _blocking(AsyncToolbox.call)
    ask = _blocking(AsyncToolbox.ask)
    respond = _blocking(AsyncToolbox.respond)
