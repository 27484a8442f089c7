"""The deps and the model of one user, made by whichever process works on that user's run."""

import asyncio
import contextvars
import dataclasses
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import lru_cache, partial
from typing import Any

from toolbound.calls.session import Caller, RunSession
from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import Turn
from toolbound.core.principal import Principal
from toolbound.models.base import Backend, Listener, Request
from toolbound.models.model import Model
from toolbound.runs.turn import AgentConfig
from toolbound.tools import callables

ModelChoice = str | Backend | Callable[[Principal], Any]

_named = lru_cache(maxsize=64)(Model)
_closing: set[asyncio.Task[None]] = set()  # a loop holds its tasks weakly


class PerUser(Backend):
    """Stands for the model that a function chooses once the user is known."""

    name = "(per user)"

    def __init__(self, choose: Callable[[Principal], Any]) -> None:
        self.choose = choose

    async def complete(self, request: Request, listener: Listener) -> Turn:
        raise ModelError("this model is chosen for each user, so it answers only in a run")


def backend_of(model: ModelChoice) -> Backend:
    if isinstance(model, str | Backend):
        return Model(model) if isinstance(model, str) else model
    if not callable(model):
        raise ConfigurationError(
            f'a model is a Model, a string like "provider:name", or a function of the user that '
            f"returns one, not {model!r:.60}"
        )
    return PerUser(model)


async def with_model(config: AgentConfig, user: Principal) -> AgentConfig:
    """Return an agent's configuration with the model that it has for this user."""
    if not isinstance(config.model, PerUser):
        return config
    choose = config.model.choose
    model = await callables.run(partial(choose, user), callables.is_async(choose))
    if not isinstance(model, str | Backend):
        raise ConfigurationError(
            f"the function that chooses a model returned {type(model).__name__}, and not a Model "
            "or a string"
        )
    chosen = _named(model) if isinstance(model, str) else model
    return dataclasses.replace(config, model=chosen, window=None)


async def with_deps(caller: Caller, user: Principal, stack: AsyncExitStack) -> Caller:
    """Return a caller with this user's deps. A context manager is left when `stack` closes."""
    if (make := caller.deps_for) is None:
        return caller
    deps = await callables.run(partial(make, user), callables.is_async(make))
    if inspect.isgenerator(made := deps):  # a function that yields, as FastAPI's dependencies do
        deps = contextmanager(lambda: made)()
    elif inspect.isasyncgen(made):
        deps = asynccontextmanager(lambda: made)()
    own = AsyncExitStack()
    # A client that the function keeps may be a context manager too, and must stay open.
    is_made_to_enter = isinstance(make, type) or type(deps).__module__ == "contextlib"
    if is_made_to_enter and isinstance(deps, AbstractAsyncContextManager):
        deps = await own.enter_async_context(deps)
    elif is_made_to_enter and isinstance(manager := deps, AbstractContextManager):
        context = contextvars.copy_context()  # a variable can be reset only where it was set
        deps = await in_thread(lambda: context.run(manager.__enter__))  # it may connect

        async def leave(*error: Any) -> None:
            await in_thread(lambda: context.run(manager.__exit__, *error))

        own.push_async_exit(leave)
    stack.push_async_exit(partial(_close_after_writes, own, caller))
    return dataclasses.replace(caller, deps=deps, deps_for=None)


@asynccontextmanager
async def provided(session: RunSession) -> AsyncIterator[RunSession]:
    """Give a Toolbox's session its user's deps, for as long as the block lasts."""
    if session.caller.deps_for is None:
        yield session
        return
    async with AsyncExitStack() as stack:
        caller = await with_deps(session.caller, session.user, stack)
        yield dataclasses.replace(session, caller=caller)


async def _close_after_writes(own: AsyncExitStack, caller: Caller, *error: Any) -> None:
    """Close a run's deps, but not under a write that has outlasted its timeout or its run."""

    async def close_later() -> None:
        while caller.running_writes:
            await asyncio.sleep(0.05)
        await own.aclose()

    if caller.running_writes:
        _closing.add(task := asyncio.create_task(close_later()))
        task.add_done_callback(_closing.discard)
    else:
        await own.__aexit__(*error)
