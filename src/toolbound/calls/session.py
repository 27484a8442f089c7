"""What a call can reach while this process works on its run."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from toolbound.calls.middleware import Middleware, Observer, observer_among
from toolbound.core.events import Event
from toolbound.core.principal import Principal
from toolbound.core.run import RunState
from toolbound.models.base import Backend
from toolbound.store.journal import Journal
from toolbound.store.store import Store
from toolbound.store.worker import Lease
from toolbound.tools import callables
from toolbound.tools.budget import Budget

if TYPE_CHECKING:
    from toolbound.runs.registry import ToolRegistry

T = TypeVar("T")
OnEvent = Callable[[Event], object]
CurrentScopes = Callable[
    [Principal], Iterable[str] | Principal | Awaitable[Iterable[str] | Principal]
]

log = logging.getLogger("toolbound")


class EventSink:
    """Gives events to the application's callback. An async one is awaited, in order."""

    def __init__(self, callback: OnEvent) -> None:
        self.position = 0  # that the run had come to, when it was last let go
        self._callback = callback
        self._queue: deque[Awaitable[object]] = deque()
        self._draining: asyncio.Task[None] | None = None

    def emit(self, event: Event) -> None:
        try:
            result = self._callback(event)
        except Exception:
            log.exception("on_event raised; the run goes on")
            return
        if result is not None and inspect.isawaitable(result):
            self._queue.append(result)
            if self._draining is None or self._draining.done():
                self._draining = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._queue:
            try:
                await self._queue.popleft()
            except Exception:
                log.exception("on_event raised; the run goes on")

    async def flush(self) -> None:
        """Wait until the callback has dealt with every event so far."""
        if self._draining:
            await self._draining


@dataclass(slots=True)
class Caller:
    """What the application lends to a run while it works. None of it is stored."""

    deps: Any = None
    has_own_deps: bool = False  # given for this run or call, in place of the usual ones
    events: EventSink | None = None
    on_approval: Callable[..., Any] | None = None
    current_scopes: CurrentScopes | None = None
    user: Principal | None = None  # as the application knows them now, if it said
    model_in_loop: bool = True
    can_ask: bool = False  # the user is at hand, as through an MCP client that shows questions
    repeats_harmlessly: Callable[[Any], bool] | None = None  # of a tool, by its server's hint
    marks_in_history: Collection[str] = ()  # of the calls whose results a framework's model has
    deps_for: Callable[[Principal], Any] | None = None  # until it has given the deps
    cost_budgets: tuple[tuple[Budget, str], ...] = ()  # each with the name of its agent
    notifies: bool = False
    middleware: tuple[Middleware, ...] = ()  # in a child run, its parents' come first
    observer: Observer | None = None
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)  # one question at a time
    claimed_writes: set[str] = field(default_factory=set)  # by this caller, and not by a rival
    running_writes: set[str] = field(default_factory=set)  # they may outlast the run
    asked: set[str] = field(default_factory=set)  # each only once

    def lending(
        self,
        user: Principal | None,
        deps: Any,
        on_event: OnEvent | None,
        observer: Observer | None,
    ) -> "Caller":
        """Return the caller of one run or call, with these defaults where it gives nothing."""
        return Caller(
            self.deps if deps is None else deps,
            deps is not None,
            EventSink(on_event) if on_event else None,
            self.on_approval,
            self.current_scopes,
            user,
            self.model_in_loop,
            deps_for=self.deps_for if deps is None else None,
            cost_budgets=self.cost_budgets,
            notifies=self.notifies,
            middleware=self.middleware,
            observer=(observer_among(self.middleware) if self.middleware else None) or observer,
        )

    def delegating(self, own: "Caller") -> "Caller":
        """Return this caller as it serves another agent, which has `own` for its defaults."""

        async def scopes_for_both(user: Principal) -> frozenset[str]:
            return (await self.current(user)).scopes & (await own.current(user)).scopes

        is_provided = own.deps is not None or own.deps_for is not None
        asks_too = own.current_scopes not in (None, self.current_scopes)
        return replace(
            self,
            current_scopes=scopes_for_both if asks_too else self.current_scopes,
            deps=self.deps if own.deps is None else own.deps,
            has_own_deps=self.has_own_deps and not is_provided,
            deps_for=own.deps_for if is_provided else self.deps_for,
            middleware=tuple(_joined(self.middleware, own.middleware)),
            cost_budgets=tuple(_joined(self.cost_budgets, own.cost_budgets)),
            observer=self.observer or observer_among(own.middleware),
            on_approval=self.on_approval or own.on_approval,
            model_in_loop=True,
        )

    async def current(self, user: Principal) -> Principal:
        """Return the user with the scopes that they hold at this moment."""
        if self.current_scopes:
            supply = self.current_scopes
            found = await callables.run(lambda: supply(user), inspect.iscoroutinefunction(supply))
            return Principal(
                user.id, found.scopes if isinstance(found, Principal) else found or (), user.tenant
            )
        if self.user and self.user is not user:
            return Principal(user.id, user.scopes & self.user.scopes, user.tenant)
        return user


def _joined(first: tuple[T, ...], second: tuple[T, ...]) -> list[T]:
    return [*first, *(each for each in second if each not in first)]


@dataclass(frozen=True, slots=True)
class RunSession:
    store: Store
    journal: Journal
    run: RunState
    tools: "ToolRegistry"
    caller: Caller
    user: Principal
    lease: Lease | None = None  # a Toolbox holds none, so many processes may call at once
    model: Backend | None = None  # for the reader of a program
