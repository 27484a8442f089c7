"""Reading a store and deciding on what waits in it. Agents and toolboxes can do all this too."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from toolbound.calls import budgets, completion, decisions
from toolbound.calls.decisions import Decision, is_visible
from toolbound.calls.middleware import Observer
from toolbound.calls.session import Caller, EventSink, OnEvent, RunSession
from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation, Rested
from toolbound.core.errors import ConfigurationError, DamagedRecord, ToolError
from toolbound.core.events import Event, RunFinished
from toolbound.core.facts import RunSubmitted
from toolbound.core.messages import JsonObject, Media
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.run import RunState
from toolbound.core.views import Pending, Run, run_view
from toolbound.models.pricing import price_of
from toolbound.runs import lifecycle, reporting
from toolbound.runs.children import session_of
from toolbound.runs.provision import with_deps
from toolbound.runs.registry import ToolRegistry
from toolbound.runs.reporting import streamed
from toolbound.store import listings, retention, waiting
from toolbound.store.filters import Filter, Filters, filter_of
from toolbound.store.journal import Journal
from toolbound.store.listings import RunSummary
from toolbound.store.results import stored_result
from toolbound.store.store import Location, RunRow, Store, locate, open_store
from toolbound.tools.budget import Budget
from toolbound.tools.tool import AnyTool

if TYPE_CHECKING:
    from toolbound.notify.courier import Courier, Receiver
    from toolbound.runs.transcript import Transcript


class AsyncRecords:
    """With `user=`, a method reaches only what that user may.

    Without, the application is asking.
    """

    def __init__(self, store: Location = None) -> None:
        self.location = locate(store)
        self._notify: tuple[str, Receiver] | None = None

    @cached_property
    def store(self) -> Store:
        return open_store(self.location)

    @cached_property
    def courier(self) -> "Courier | None":
        """What delivers its notifications, if it was given a receiver."""
        if self._notify is None:
            return None
        from toolbound.notify.courier import Courier

        return Courier(self.store, *self._notify)

    @property
    def receiver(self) -> "Receiver | None":
        """What it was given as `notify`."""
        return self._notify[1] if self._notify else None

    def _send_to(self, sender: str, notify: "Receiver | None") -> None:
        if notify is not None and not callable(notify):
            raise ConfigurationError(
                f"notify is a function or a Webhook, not {type(notify).__name__}"
            )
        self._notify = None if notify is None else (sender, notify)

    def attend(self) -> None:
        """Start to deliver notifications, those that an earlier process has left included."""
        if self.courier:
            self.courier.attend()

    async def get(self, run_id: str, *, user: Principal | None = None) -> Run[Any]:
        """A run as it stands, with nothing advanced."""
        run, state = await self.store.load_run(run_id, checked_user(user))
        view = self._view(run, state)
        view.pending = await waiting.as_of_now(self.store.database, view.pending, state)
        return view

    async def runs(
        self,
        *,
        user: Principal | None = None,
        status: str | None = None,
        conversation: str | None = None,
        search: str | None = None,
        before: float | None = None,
        limit: int = 50,
        **filters: Unpack[Filters],
    ) -> list[RunSummary]:
        """Newest first. For the next page, pass the last one's `at` as `before`."""
        wanted = filter_of(filters)
        if user := checked_user(user):
            tenant = user.tenant or ""
            if wanted.tenant not in (None, tenant) or wanted.user_id not in (None, user.id):
                return []
            wanted = wanted._replace(tenant=tenant, user_id=user.id)
        return await listings.list_runs(
            self.store.database,
            wanted,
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
        after: Pending | None = None,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> list[Pending]:
        """Calls that wait for approval, oldest first: the user's own, and those they may decide.

        For the next page, pass the last one as `after`.
        """
        return await self._waiting("journal_questions", user, filter_of(filters), after, limit)

    async def deferred(
        self,
        *,
        user: Principal | None = None,
        after: Pending | None = None,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> list[Pending]:
        """Calls that wait for their result, oldest first. The options are those of `pending`."""
        return await self._waiting("journal_deferred", user, filter_of(filters), after, limit)

    async def _waiting(
        self,
        table: waiting.Table,
        user: Principal | None,
        wanted: Filter,
        after: Pending | None,
        limit: int | None,
    ) -> list[Pending]:
        may_see, database = partial(is_visible, checked_user(user)), self.store.database
        return await waiting.list_waiting(database, table, user, may_see, wanted, after, limit)

    async def unresolved(
        self, *, user: Principal | None = None, limit: int | None = None, **filters: Unpack[Filters]
    ) -> list[Pending]:
        """Writes that may or may not have taken effect, oldest first, for a person to `resolve`."""
        may_see, database = partial(is_visible, checked_user(user)), self.store.database
        return await waiting.list_unresolved(database, user, may_see, filter_of(filters), limit)

    async def approve(
        self,
        call_id: str,
        by: Principal | None = None,
        *,
        remember: bool | Literal["server"] = False,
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
        async with AsyncExitStack() as stack:
            session = await self.session_of(call, journal, stack) if decision.arguments else None
            await decisions.record_decision(self.store, journal, call, call_id, decision, session)

    async def session_of(
        self, call: CallState, journal: Journal, stack: AsyncExitStack
    ) -> RunSession | None:
        """Return a session in which to run a call's hooks, if its tools are at hand."""
        root = call.run.root
        if (ours := self.tools_for(root.submitted)) is None:
            return None
        tools, user = await ours[0].refresh(), root.submitted.user
        caller = await with_deps(ours[1], user, stack)
        session = RunSession(self.store, journal, root, tools, caller, user)
        return await session_of(call, session, stack)

    async def complete(
        self,
        call_id: str,
        result: Any = None,
        *,
        error: ToolError | None = None,
        by: Principal | None = None,
        user: Principal | None = None,
    ) -> None:
        """Give a deferred call its result, or the `error` that says it did not take effect.

        With `user=`, this reaches only that user's calls of external tools.
        """
        if error is not None and (result is not None or not isinstance(error, ToolError)):
            raise ConfigurationError("complete takes either a result or error=ToolError(...)")
        if isinstance(result, BaseException):
            raise ConfigurationError("give an error as error=ToolError(...), and not as the result")
        self.attend()
        store, person = self.store, checked_user(by) or checked_user(user)
        journal, call = await completion.find_completable(store, call_id, by, user)
        # Without the deps that it was made with, a result hook is left to its own caller.
        needs_tool = not call.deferral or call.deferral.rules.has_hook
        async with AsyncExitStack() as stack:
            session = None
            if needs_tool and not (call.checked and call.checked.own_deps):
                session = await self.session_of(call, journal, stack)
            await completion.complete(store, journal, call, result, error, person, session)

    async def budget_left(
        self,
        budget: Budget | AnyTool | str,
        *,
        user: Principal | None = None,
        run_id: str | None = None,
    ) -> Decimal:
        """What a user may still spend of a budget. Of a tool's several, the least.

        Give a budget, a tool, or the name of either. A budget per run needs `run_id`.
        """
        owner = checked_user(user) or APPLICATION
        run = (await self.store.load_run(run_id, user))[0] if run_id else None
        found = budgets.matching(budget, await self._budgets())
        return await budgets.least_left(self.store.database, found, owner, run)

    async def _budgets(self) -> list[tuple[Budget, str]]:
        """List this object's budgets, each with the name of its tool or its agent."""
        return []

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
        async with AsyncExitStack() as stack:
            session = None if result is None else await self.session_of(call, journal, stack)
        tool = session.tools.by_name.get(call.tool) if session else None
        outcome = decisions.resolved_outcome(call, happened, result, tool)
        await decisions.resolve(self.store, journal, call, outcome, by or user, note)

    async def cancel(self, run_id: str, *, user: Principal | None = None) -> Run[Any]:
        """End a run, its children too, from any process. One that has ended stays as it is."""
        self.attend()
        row = await self.store.run_row(run_id, checked_user(user))
        try:
            await self.store.fold_run(row)
        except DamagedRecord:
            return await self._set_aside(row, "its record is damaged")
        await lifecycle.cancel(self.store, row)
        return await self.get(run_id)

    async def _set_aside(self, row: RunRow, reason: str) -> Run[Any]:
        await retention.set_aside(self.store, row)
        (run,) = await listings.list_runs(self.store.database, Filter(), run_id=row.root)
        return run.as_run(row.owner, reason)

    async def wait(
        self,
        run_id: str,
        *,
        user: Principal | None = None,
        timeout: float | None = None,
        on_event: OnEvent | None = None,
        after: int = 0,
    ) -> Run[Any]:
        """Wait, without advancing it, until a run ends or needs a person. Raises `TimeoutError`."""
        if type(after) is not int or after < 0:
            raise ConfigurationError(f"after is an event's position, not {after!r:.60}")
        sink = EventSink(on_event) if on_event else None
        async with asyncio.timeout(timeout):
            row = await self.store.run_row(run_id, checked_user(user))
            return await self._finish(await reporting.follow(self.store, row, sink, after), sink)

    def follow(
        self, run_id: str, *, user: Principal | None = None, after: int = 0
    ) -> AsyncIterator[Event]:
        """The events of a run that is advanced elsewhere, from its start or `after` a position."""
        return streamed(lambda emit: self.wait(run_id, user=user, on_event=emit, after=after))

    async def messages(
        self,
        conversation: str,
        *,
        user: Principal | None = None,
        format: str | None = None,
        limit: int | None = None,
        before: int | None = None,
    ) -> "Transcript":
        """A user's conversation, oldest message first, typed or in a provider's `format`.

        `limit` takes only the latest runs. For those before them, pass `.earlier` as `before`.
        """
        from toolbound.runs.transcript import read_transcript

        owner, name = (
            checked_user(user) or APPLICATION,
            checked_name("a conversation", conversation),
        )
        return await read_transcript(self.store, owner, name or "", format, limit, before)

    async def attachment(self, run_id: str, digest: str, *, user: Principal | None = None) -> Media:
        """One of a run's `attachments`, with its bytes."""
        from toolbound.runs.transcript import read_attachment

        row = await self.store.run_row(run_id, checked_user(user))
        return await read_attachment(self.store, row, digest)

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

    def tools_for(self, root: RunSubmitted) -> tuple[ToolRegistry, Caller] | None:
        """Return the tools and the usual caller of a run, if it is one of this object's."""
        return None

    def _view(self, run: RunState, state: Conversation) -> Run[Any]:
        return run_view(run, state, price=price_of)

    async def _finish(self, rested: Rested, sink: EventSink | None) -> Run[Any]:
        run = self._view(*rested)
        if sink:
            sink.emit(RunFinished(run, position=sink.position))
            await sink.flush()
        return run


def default_observer() -> Observer | None:
    """Return the tracing that all runs get, without loading OpenTelemetry where nobody uses it."""
    if "opentelemetry.sdk" not in sys.modules and "toolbound.telemetry" not in sys.modules:
        return None
    from toolbound.telemetry import default_tracing

    return default_tracing()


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
