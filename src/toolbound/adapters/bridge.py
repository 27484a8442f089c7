"""What the adapters share: whose call it is, which run it joins, and what the model has read."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypedDict

from toolbound.adapters.history import Call, Item, outside_text
from toolbound.adapters.results import deferred_like
from toolbound.blocking import Toolbox
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import NotFound
from toolbound.core.facts import MessageSeen, RunAnswered
from toolbound.core.ids import digest
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.run import scope_of
from toolbound.core.values import clean
from toolbound.models.offer import wire_name
from toolbound.records import checked_user
from toolbound.runs.proposals import record_hosted_calls
from toolbound.runs.toolbox_runs import see_message
from toolbound.runs.toolsets import Toolsets
from toolbound.store.journal import Journal
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.tool import AnyTool

# One is enough to taint a conversation, so a long imported history is not copied whole.
OUTSIDE_TEXTS_AT_ONCE = 50

Place = tuple[str, str | None, str, str | None]


class Options(TypedDict, total=False):
    # These two are each a value, or a function of the framework's own context object.
    user: Principal | Callable[[Any], Principal] | None
    conversation: str | Callable[[Any], str] | None
    trusted: Collection[str]  # the framework's own tools whose results hold no outside text


class Bridge:
    def __init__(self, box: Toolbox | AsyncToolbox, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"an adapter takes user=, conversation= and trusted=, not {min(unknown)}="
            )
        self.box = box.aio if isinstance(box, Toolbox) else box
        self._user, self._conversation = options.get("user"), options.get("conversation")
        trusted = options.get("trusted", ())
        self.trusted = frozenset([trusted] if isinstance(trusted, str) else trusted)

    def user(self, context: Any) -> Principal:
        user = self._user(context) if callable(self._user) else self._user
        return checked_user(user) or APPLICATION

    def conversation(self, context: Any) -> str | None:
        return self._conversation(context) if callable(self._conversation) else self._conversation

    def is_named(self, context: Any) -> bool:
        return self.conversation(context) is not None

    def place(self, context: Any) -> Place:
        """Name where calls are recorded. Agents with the same place share taint and repeats."""
        user = self.user(context)
        return self.box.name, user.tenant, user.id, self.conversation(context)

    async def tools(self, context: Any) -> dict[str, AnyTool]:
        """Return this user's tools, under names that every provider accepts."""
        tools = await self.box.tools(user=self.user(context))
        return {wire_name(tool.name): tool for tool in tools}

    async def every_tool(self) -> list[AnyTool]:
        """List what any user may be offered, for a framework that wants its list in advance."""
        registry = await self.box.registry.refresh()
        tools = dict(registry.by_name)
        if runner := registry.program_runner:
            # Its description holds stubs, which must name no tool that some user may not see.
            user = Principal("anyone") if callable(self._user) else self.user(None)
            _, toolset = await Toolsets.of(registry, user, None).opening("")
            tools |= {
                s.name: registry.declared_as(s) for s in toolset.specs if s.name == runner.name
            }
        return list(tools.values())

    async def open_run(self, context: Any, words: str, key: str, alias: str = "") -> str:
        """Return the run of a new message from the user, opening it at first sight.

        `key` names this delivery of the message. `continue_run` finds the run by it or by `alias`.
        """
        seen_at = time.time()  # before the store, which may be slow to answer
        journal = await self._journal(context)
        run_id = await self._see(context, journal, words, key, self.is_named(context), seen_at)
        if alias:
            await self.add_key(context, run_id, alias)
        return run_id

    async def add_key(self, context: Any, run_id: str, key: str) -> None:
        """Let `continue_run` find a run by one more key."""
        journal = await self._journal(context)
        if await journal.find_run(run_id):
            await journal.append([MessageSeen(run=run_id, receipt=self._receipt(key))])

    async def note_answer(self, context: Any, run_id: str | None) -> None:
        """Record that the model has answered, so that the next message may ask anew for a write."""
        if run_id and await (journal := await self._journal(context)).find_run(run_id):
            await journal.append([RunAnswered(run=run_id)])

    async def continue_run(self, context: Any, words: str, keys: Sequence[str]) -> str:
        """Return the run of the first key that is known, or else open one under the last key.

        The user has said nothing new, so whatever waits in the conversation goes on waiting.
        """
        journal = await self._journal(context)
        known = await journal.lookups.deliveries([self._receipt(key) for key in keys])
        key = next((key for key in keys if self._receipt(key) in known), keys[-1])
        return await self._see(context, journal, words, key, is_named=False, seen_at=time.time())

    async def find_run(self, context: Any, key: str) -> str | None:
        """Return the run that has this key, if there is one."""
        receipt = self._receipt(key)
        known = await (await self._journal(context)).lookups.deliveries([receipt])
        return known[receipt].root if known else None

    async def last_message_at(self, context: Any) -> float:
        """Return when the conversation's latest run began, or 0 if it has none."""
        journal = await self._journal(context)
        run_id = await journal.lookups.latest_toolbox_run(self.box.name)
        run = await journal.find_run(run_id) if run_id else None
        return run.submitted.at if run else 0.0

    async def find_deferred(
        self, context: Any, call: Call, call_id: str | None
    ) -> CallState | None:
        """Return the conversation's call of this id, or with none an identical one that waits."""
        journal, scope = await self._journal(context), scope_of(self.box.name)
        if call_id is None:
            return await deferred_like(call, scope, journal, self.box.registry)
        found = await journal.find_call(call_id)
        return found if found and found.top.run.scope == scope else None

    async def session(self, context: Any, run_id: str | None, deps: Any = None) -> RunSession:
        """Open a run for calls. Without one, or if it was erased, they join the latest."""
        user, conversation = self.user(context), self.conversation(context)
        if self.box.caller.deps_for:  # the framework's own may only say who the user is
            deps = None
        if run_id:
            with suppress(NotFound):
                return (await self.box.session(user, conversation, run_id, deps))[0]
        return (await self.box.session(user, conversation, None, deps))[0]

    async def outside_sources(self, items: Iterable[Item]) -> list[str]:
        """Name the tools through which these items brought outside text, and record nothing."""
        found = outside_text(items, await self.box.registry.refresh(), self.trusted, False)
        return sorted({call.name for _, call in found})

    async def record_outside_text(
        self, context: Any, run_id: str | None, items: Iterable[Item]
    ) -> None:
        """Record as untrusted what these items brought to the model past the toolbox."""
        tools = self.box.registry
        items = list(items)
        if not any(outside_text(items, tools, self.trusted, is_tainted=False)):
            return
        journal = await self._journal(context)
        is_tainted = journal.state.guards.taint is not None
        found = list(outside_text(items, tools, self.trusted, is_tainted))
        calls = {
            self._receipt(digest(clean(item_id), clean(call.name), call.result)): call
            for item_id, call in found[-OUTSIDE_TEXTS_AT_ONCE:]
        }
        known = await journal.lookups.deliveries(list(calls))
        if new := [receipt for receipt in calls if receipt not in known]:
            session = await self.session(context, run_id)
            for receipt in new:
                await record_hosted_calls(session, [calls[receipt]], receipt)

    async def _journal(self, context: Any) -> Journal:
        return await self.box.journal(self.user(context), self.conversation(context))

    async def _see(
        self, context: Any, journal: Journal, words: str, key: str, is_named: bool, seen_at: float
    ) -> str:
        box, user, receipt = self.box, self.user(context), self._receipt(key)
        return await see_message(
            box.store,
            journal,
            user,
            box.name,
            words,
            is_named=is_named,
            receipt=receipt,
            seen_at=seen_at,
        )

    def _receipt(self, key: str) -> str:
        return digest("framework", self.box.name, clean(key))
