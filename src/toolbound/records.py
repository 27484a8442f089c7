"""Reading a store and deciding on what waits in it. Agents and toolboxes can do all this too."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

from toolbound.calls import decisions
from toolbound.calls.decisions import Decision, is_visible
from toolbound.calls.session import Caller, EventSink, OnEvent, RunSession
from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, DamagedRecord
from toolbound.core.events import Event, RunFinished
from toolbound.core.facts import RunSubmitted
from toolbound.core.messages import JsonObject
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.run import RunState
from toolbound.core.views import Pending, Run, run_view
from toolbound.models.pricing import price_of
from toolbound.runs import lifecycle
from toolbound.runs.batch import cancel_all
from toolbound.runs.children import session_of
from toolbound.runs.registry import ToolRegistry
from toolbound.store import listings, retention
from toolbound.store.journal import Journal
from toolbound.store.listings import RunSummary
from toolbound.store.lookups import stored_result
from toolbound.store.store import Location, RunRow, Store, locate, open_store


class AsyncRecords:
    """With `user=`, a method reaches only what that user may.

    Without, the application is asking.
    """

    def __init__(self, store: Location = None) -> None:
        self.location = locate(store)

    @cached_property
    def store(self) -> Store:
        return open_store(self.location)

    async def get(self, run_id: str, *, user: Principal | None = None) -> Run[Any]:
        """A run as it stands, with nothing advanced."""
        return self._view(*await self.store.load_run(run_id, checked_user(user)))

    async def runs(
        self,
        *,
        user: Principal | None = None,
        status: str | None = None,
        conversation: str | None = None,
        search: str | None = None,
        before: float | None = None,
        limit: int = 50,
    ) -> list[RunSummary]:
        """Newest first. For the next page, pass the last one's `at` as `before`."""
        return await listings.list_runs(
            self.store.database,
            tenant=(user.tenant or "") if checked_user(user) and user else None,
            user_id=user.id if user else None,
            status=status,
            conversation=conversation,
            search=search,
            before=before,
            limit=limit,
        )

    async def pending(
        self,
        *,
        user: Principal | None = None,
        tool: str | None = None,
        after: Pending | None = None,
        limit: int | None = None,
    ) -> list[Pending]:
        """Calls that wait for approval, oldest first: the user's own, and those they may decide.

        For the next page, pass the last one as `after`.
        """
        may_see = partial(is_visible, checked_user(user))
        return await listings.list_questions(
            self.store.database, user, may_see, tool=tool, after=after, limit=limit
        )

    async def unresolved(
        self, *, user: Principal | None = None, limit: int | None = None
    ) -> list[Pending]:
        """Writes that may or may not have taken effect, oldest first, for a person to `resolve`."""
        may_see = partial(is_visible, checked_user(user))
        return await listings.list_unresolved(self.store.database, user, may_see, limit)

    async def approve(
        self,
        call_id: str,
        by: Principal | None = None,
        *,
        remember: bool = False,
        arguments: JsonObject | None = None,
        user: Principal | None = None,
    ) -> None:
        """Let a call run once. `arguments` replace those of the same names."""
        await self._decide(
            call_id, Decision(True, by or user, remember=remember, arguments=arguments), user
        )

    async def deny(
        self,
        call_id: str,
        by: Principal | None = None,
        *,
        reason: str = "",
        user: Principal | None = None,
    ) -> None:
        """Refuse a call. The model is told the reason."""
        await self._decide(call_id, Decision(False, by or user, reason), user)

    async def _decide(self, call_id: str, decision: Decision, user: Principal | None) -> None:
        journal, call = await decisions.find_call(
            self.store, call_id, checked_user(decision.by), checked_user(user)
        )
        session = await self._session_of(call, journal) if decision.arguments else None
        await decisions.record_decision(self.store, journal, call, call_id, decision, session)

    async def _session_of(self, call: CallState, journal: Journal) -> RunSession | None:
        """Return a session in which to check a call, if its tools are at hand."""
        root = call.run.root
        if (ours := self._tools_for(root.submitted)) is None:
            return None
        tools, caller, user = await ours[0].refresh(), ours[1], root.submitted.user
        return await session_of(call, RunSession(self.store, journal, root, tools, caller, user))

    async def resolve(
        self,
        call_id: str,
        *,
        happened: bool,
        by: Principal | None = None,
        result: Any = None,
        note: str = "",
        user: Principal | None = None,
    ) -> None:
        """Say what became of a write whose outcome is unknown.

        If it did not happen, its key is freed.
        """
        if not isinstance(happened, bool):
            raise ConfigurationError(f"happened is True or False, not {happened!r}")
        journal, call = await decisions.find_call(
            self.store, call_id, checked_user(by), checked_user(user)
        )
        session = None if result is None else await self._session_of(call, journal)
        tool = session.tools.by_name.get(call.tool) if session else None
        outcome = decisions.resolved_outcome(call, happened, result, tool)
        await decisions.resolve(self.store, journal, call, outcome, by or user, note)

    async def cancel(self, run_id: str, *, user: Principal | None = None) -> Run[Any]:
        """End a run, its children too, from any process. One that has ended stays as it is."""
        row = await self.store.run_row(run_id, checked_user(user))
        try:
            await self.store.fold_run(row)
        except DamagedRecord:
            return await self._set_aside(row, "its record is damaged")
        await lifecycle.cancel(self.store, row)
        return await self.get(run_id)

    async def _set_aside(self, row: RunRow, reason: str) -> Run[Any]:
        await retention.set_aside(self.store, row)
        (run,) = await listings.list_runs(self.store.database, run_id=row.root)
        return run.as_run(row.owner, reason)

    async def wait(
        self,
        run_id: str,
        *,
        user: Principal | None = None,
        timeout: float | None = None,
        on_event: OnEvent | None = None,
    ) -> Run[Any]:
        """Wait, without advancing it, until a run ends or needs a person. Raises `TimeoutError`."""
        sink = EventSink(on_event) if on_event else None
        async with asyncio.timeout(timeout):
            row = await self.store.run_row(run_id, checked_user(user))
            return await self._finish(await lifecycle.wait(self.store, row, sink), sink)

    def follow(self, run_id: str, *, user: Principal | None = None) -> AsyncIterator[Event]:
        """The events of a run that is advanced elsewhere."""
        return streamed(lambda emit: self.wait(run_id, user=user, on_event=emit))

    async def result(self, call_id: str, *, user: Principal | None = None) -> Any:
        """A call's whole value, however much of it the model was shown."""
        stored = await stored_result(self.store.database, call_id, checked_user(user))
        return None if stored.outcome.error else stored.value

    async def delete_conversation(self, conversation: str, *, user: Principal | None = None) -> int:
        """Erase the conversation that this user (by default, no user) has under this name."""
        owner = checked_user(user) or APPLICATION
        return await retention.delete_conversations(self.store, owner, conversation)

    async def delete_user(self, user: Principal) -> int:
        """Erase all of a user's conversations, and say how many there were."""
        return await retention.delete_conversations(self.store, user)

    async def prune(self, older_than: timedelta) -> int:
        """Erase the runs and calls that are this old and over, and count their conversations."""
        return sum(await retention.prune(self.store, time.time() - older_than.total_seconds()))

    def _tools_for(self, root: RunSubmitted) -> tuple[ToolRegistry, Caller] | None:
        """Return the tools and the usual caller of a run, if it is one of this object's."""
        return None

    def _view(self, run: RunState, state: Conversation) -> Run[Any]:
        return run_view(run, state, price=price_of)

    async def _finish(self, rested: lifecycle.Rested, sink: EventSink | None) -> Run[Any]:
        run = self._view(*rested)
        if sink:
            sink.emit(RunFinished(run))
            await sink.flush()
        return run


def checked_user(user: Principal | None) -> Principal | None:
    if user is not None and not isinstance(user, Principal):
        raise ConfigurationError(f"a user is a Principal, as in Principal({user!r})")
    return user


def checked_name(what: str, name: str | None) -> str | None:
    if name is not None and not (
        isinstance(name, str) and 0 < len(name) <= 500 and name.isprintable()
    ):
        raise ConfigurationError(
            f"{what} is a string of 1 to 500 printable characters, not {name!r:.60}"
        )
    return name


async def streamed(work: Callable[[OnEvent], Awaitable[object]]) -> AsyncIterator[Event]:
    """The events that some work emits. Leaving the stream early cancels the work."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.ensure_future(work(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield event
        await task
    finally:
        await cancel_all([task])
