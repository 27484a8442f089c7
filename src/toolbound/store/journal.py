"""One conversation's journal, and its state as of the last fact read."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from copy import copy
from functools import partial

from toolbound.core.background import start_task
from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.errors import NotFound, StoreError
from toolbound.core.facts import CallBase, CallProposed, Fact, RunSubmitted
from toolbound.core.history import History
from toolbound.core.ids import new_id
from toolbound.core.live import Piece
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor, secrets_revealed_by
from toolbound.core.run import RunState
from toolbound.core.trust import Ledger
from toolbound.store import attachments, reading, relay
from toolbound.store import worker as leasing
from toolbound.store.append import Batch, Outrun, insert_conversation
from toolbound.store.database import Database, Sql
from toolbound.store.lookups import Lookups
from toolbound.store.reading import PAGE, FactRow, Head, naming_damage, read_fact
from toolbound.store.worker import Lease, Worker

# Each is told of every fact that this process appends, just after the state has taken it in.
observers: list[Callable[[Conversation, Fact], None]] = []


def pauses(longest: float = 0.1) -> Iterator[float]:
    """Yield how long to wait between looks at what another process is doing."""
    pause = 0.002
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.5, longest)


async def keep_trying(action: Callable[[], Awaitable[object]]) -> None:
    """Do what must reach the store however long it is down: results, and releases of leases."""
    for pause in pauses(1.0):
        try:
            await action()
        except StoreError:
            await asyncio.sleep(pause)
        else:
            return


def restore(state: Conversation, rows: Sequence[FactRow]) -> list[Fact]:
    """Fold stored facts into their runs and calls, and return them."""
    found = [read_fact(row.body, row.root) for row in rows]
    for row, fact in zip(rows, found, strict=True):
        with naming_damage(row.root):
            state.restore(row.seq, fact)
    return found


class Journal:
    """State changes only by facts that the database has accepted. It belongs to one event loop.

    It starts at the conversation's end. Of what came before, it reads an agent's history at once,
    and everything else when it is asked for.
    """

    def __init__(self, database: Database, worker: Worker, conversation: int, name: str) -> None:
        self.id = conversation
        self.state = Conversation(name)
        self.lookups = Lookups(database, conversation)
        self.seq = 0
        self.erasures = 0
        self.is_outdated = False  # its state may hold facts that have been pruned since
        self.owner: Principal | None = None  # of one that is not stored yet
        self.watchers: tuple[Callable[[int, Fact], None], ...] = ()
        self.listeners: tuple[Callable[[Piece], None], ...] = ()
        # The pieces so far of each turn and each call that is under way here, by its id.
        self.under_way: dict[str, Sequence[Piece]] = {}
        self.lease: Lease | None = None  # while it is advanced through this very object
        self._database = database
        self._worker = worker
        self._unread_sources = 0  # the position up to which the ledger lacks them
        self._has_unread_secrets = False
        self._appending = asyncio.Lock()
        self._queue = asyncio.Lock()

    async def open(self) -> None:
        """Take up a conversation that has facts already."""
        head = await self._database.read(lambda sql: reading.head(sql, self.id))
        self._take_guards(head)
        self.state.skip_to(head.pruned_until)
        while head.has_history:
            page = partial(
                reading.history_facts, conversation=self.id, after=self.seq, until=head.seq
            )
            restore(self.state, rows := await self._database.read(page))
            if len(rows) < PAGE:
                break
            self.seq = rows[-1].seq
            await asyncio.sleep(0)
        self.seq = self._unread_sources = head.seq

    def _take_guards(self, head: Head) -> None:
        guards = self.state.guards
        guards.taint, guards.has_earlier_writes = head.taint, head.has_writes
        guards.has_questions, guards.is_from_format_1 = head.has_questions, head.is_from_format_1
        guards.scopes_with_notices.update(head.scopes_with_notices)
        guards.remembered.update(head.remembered)
        self.erasures, self._has_unread_secrets = head.erasures, head.has_secrets

    async def redactor(self) -> Redactor:
        """Return the state's redactor, once it knows all of the conversation's secrets."""
        if self._has_unread_secrets:
            found = await self._database.read(lambda sql: reading.secrets(sql, self.id))
            self.state.redactor.add(found)
            self._has_unread_secrets = False
        return self.state.redactor

    async def ledger(self) -> Ledger:
        """Return the state's ledger, once it has all the sources that may vouch for a value."""
        if until := self._unread_sources:
            found = await self._database.read(lambda sql: reading.sources(sql, self.id, until))
            if self._unread_sources:
                self.state.ledger.add_earlier(found)
                self._unread_sources = 0
        return self.state.ledger

    async def load_attachments(self, history: History) -> None:
        """Give a history the bytes of its attachments, which only a model needs."""
        digests = history.unloaded_digests()
        history.load(await self._database.read(lambda sql: attachments.load(sql, self.id, digests)))

    async def find_run(self, run_id: str) -> RunState | None:
        """Return a Toolbox run of this conversation, without its calls."""
        if run_id not in self.state.runs:
            async with self._appending:
                await self._catch_up()
                await self._restore_unit(run_id, "")
        return self.state.runs.get(run_id)

    async def find_call(self, call_id: str, root: str = "") -> CallState | None:
        """Return a call of this conversation. Give its `root` if it may be only proposed so far.

        None means that it has been pruned, or that it ended in an earlier run of an agent.
        """
        if call_id not in self.state.calls:
            lookup = partial(reading.unit_of_call, call_id=call_id)
            unit = (root, call_id) if root else await self._database.read(lookup)
            async with self._appending:
                await self._catch_up()
                if unit and unit[1]:
                    await self._restore_unit(*unit)
        return self.state.calls.get(call_id)

    async def _restore_unit(self, root: str, top_call: str) -> None:
        if root not in self.state.runs:
            lookup = partial(reading.unit_facts, root=root, top_call="", until=self.seq)
            restore(self.state, await self._database.read(lookup))
        if top_call and top_call not in self.state.calls:
            lookup = partial(reading.unit_facts, root=root, top_call=top_call, until=self.seq)
            restore(self.state, await self._database.read(lookup))

    async def refresh(self) -> None:
        async with self._appending:
            await self._catch_up()

    async def _catch_up(self) -> None:
        while True:
            page = partial(reading.facts_after, conversation=self.id, seq=self.seq)
            length, erasures, rows = await self._database.read(page)
            if erasures != self.erasures:  # some of the facts that it lacks may be gone
                self._take_guards(await self._database.read(lambda sql: reading.head(sql, self.id)))
                self.is_outdated = True
            for row in rows:
                await self._take_in(row)
            if len(rows) < PAGE:
                self.seq = max(self.seq, length)
                return
            await asyncio.sleep(0)

    async def _take_in(self, row: FactRow) -> None:
        fact = read_fact(row.body, row.root)
        if isinstance(fact, CallProposed) and fact.call == row.top_call:
            await self._restore_unit(row.root, "")
        elif row.top_call or not isinstance(fact, RunSubmitted | CallBase):
            await self._restore_unit(row.root, row.top_call)
        with naming_damage(row.root):
            call = self.state.calls[fact.call] if isinstance(fact, CallBase) else None
            self.state.redactor.add(secrets_revealed_by(fact, call))
            self._apply(row.seq, fact)
        if call and call.has_secret_result and call.outcome and call.outcome.size:
            self._has_unread_secrets = True  # only the index has those in the rest of the value

    def _apply(self, position: int, fact: Fact) -> None:
        self.state.apply(position, fact)
        self.seq = position
        for watch in self.watchers:
            watch(position, fact)

    def tell(self, piece: Piece) -> None:
        for hear in self.listeners:
            hear(piece)

    def pieces_so_far(self) -> list[Piece]:
        return [piece for pieces in self.under_way.values() for piece in copy(pieces)]

    async def commit(
        self,
        propose: Callable[[], Sequence[Fact]],
        lease: Lease | None = None,
        *,
        durable: bool = False,
        release: bool = False,
        are_allowed: bool = False,
    ) -> Sequence[Fact]:
        """Append what `propose` makes of the latest state, all or nothing, and return it.

        If another process got in first, its facts are read and `propose` is asked again.
        """
        async with self._appending:
            while (new := propose()) and (are_allowed or self._allows(new)):
                batch = Batch(self.id, self.seq, self.state, new)
                if self.is_outdated:
                    await self._refuse_if_pruned(new[0], batch)
                if await self._write(batch, lease, release):
                    self.owner = None
                    break
                await self._catch_up()
            else:
                return ()
            if lease and release:
                lease.is_released = True
            self.state.redactor.add(batch.secrets)
            for fact in batch.facts:
                self._apply(self.seq + 1, fact)
                for observe in observers:
                    observe(self.state, fact)
        if batch.has_notifications:
            for wake in list(self._worker.couriers.values()):
                wake()
        if durable:
            await self._database.flush()
        return new

    async def _write(self, batch: Batch, lease: Lease | None, release: bool) -> bool:
        """Append a batch, unless another process has got in first."""

        def append(sql: Sql) -> None:
            if self.owner and lease:
                holder = self._worker.id, lease.token
                insert_conversation(sql, self.id, self.owner, self.state.name, holder)
            batch.append(sql, lease, release)

        try:
            await self._database.write(append)
        except Outrun:
            return await self._database.read(partial(batch.was_appended, lease=lease))
        return True

    async def _refuse_if_pruned(self, fact: Fact, batch: Batch) -> None:
        """Keep a fact from being appended to a run or a call whose earlier facts are gone."""
        _, _, root, top_call, _ = batch.rows[0]
        top_call = top_call if top_call in self.state.calls else ""
        lookup = partial(reading.unit_facts, root=root, top_call=top_call, until=self.seq)
        if not isinstance(fact, RunSubmitted) and not await self._database.read(lookup):
            raise NotFound(f"run {root} has been pruned")

    def _allows(self, new: Sequence[Fact]) -> bool:
        submitted = {fact.run for fact in new if isinstance(fact, RunSubmitted)}
        return all(
            self.state.allows(fact)
            or (fact.run in submitted and not isinstance(fact, RunSubmitted | CallBase))
            for fact in new
        )

    async def append(self, new: Sequence[Fact], lease: Lease | None = None) -> Sequence[Fact]:
        """Append those of these facts that can still happen."""
        return await self.commit(
            lambda: list(filter(self.state.allows, new)), lease, are_allowed=True
        )

    @asynccontextmanager
    async def leased(
        self, still_wanted: Callable[[], bool] = lambda: True
    ) -> AsyncIterator[Lease | None]:
        """Hold the conversation, waiting in line for it. Gives None once it is no longer wanted."""
        lease = Lease(self.id, new_id("lease"), asyncio.get_running_loop())
        lease.on_followed = partial(relay.start, self, self._database, lease)
        async with self._queue:
            try:
                self.lease = lease if await self._take(lease, still_wanted) else None
                yield self.lease
            finally:
                self.lease = lease.on_followed = lease.on_cancel_request = None
                await self._release(lease)

    async def _take(self, lease: Lease, still_wanted: Callable[[], bool]) -> bool:
        for pause in pauses():
            if not still_wanted():
                break
            self._worker.leases.add(lease)
            await self._worker.wake()
            if self.owner:  # its first commit stores it, with this lease
                return True
            length = await self._database.write(lambda sql: self._take_if_there(sql, lease))
            if length != self.seq:
                await self.refresh()
            if length is not None:
                return still_wanted()
            await asyncio.sleep(pause)
        return False

    def _take_if_there(self, sql: Sql, lease: Lease) -> int | None:
        length = leasing.take(sql, lease, self._worker.id)
        if (
            length is None
            and not sql.execute("SELECT 1 FROM conversations WHERE id = ?", (self.id,)).fetchone()
        ):
            raise NotFound("the conversation has been deleted")
        return length

    async def _release(self, lease: Lease) -> None:
        async def release() -> None:
            await self._database.write(lambda sql: leasing.release(sql, lease))

        try:
            if lease in self._worker.leases and not lease.is_released:
                await asyncio.wait_for(release(), 1)
        except BaseException as error:
            # This worker's heartbeat would keep the lease alive for good.
            start_task(keep_trying(release))
            if not isinstance(error, StoreError | TimeoutError):
                raise
        finally:
            self._worker.leases.discard(lease)
