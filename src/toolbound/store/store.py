"""A store: finding its journals, and the little that is shared between conversations."""

import atexit
import os
import random
import time
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from toolbound.core.call import call_id_of
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, NotFound, StoreError
from toolbound.core.exit import wait_for_writes
from toolbound.core.fact_parts import RunKind, Secret
from toolbound.core.facts import Fact
from toolbound.core.messages import ToolSpec
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunState
from toolbound.core.views import needs_in_words
from toolbound.store import reading
from toolbound.store.append import insert_conversation
from toolbound.store.cache import Journals
from toolbound.store.database import Database, Sql
from toolbound.store.indexes import encode
from toolbound.store.journal import Journal, restore
from toolbound.store.reading import PAGE, FactRow
from toolbound.store.sqlite import Sqlite
from toolbound.store.worker import IS_ALIVE, Worker

TOOLBOX_CALLS_IN_MEMORY = 1000

_CONVERSATION = "SELECT id, name, seq, erasures FROM conversations WHERE"

Location = str | os.PathLike[str] | None


class RunRow(NamedTuple):
    conversation: int
    conversation_name: str
    root: str
    owner: Principal  # without scopes
    status: str
    agent: str
    kind: RunKind
    is_due: bool = False  # a worker will come for it, now or later

    @classmethod
    def read(cls, row: Any) -> "RunRow":
        conversation, name, root, user_id, tenant, status, agent, kind, wake_at = row
        owner = Principal(user_id, tenant=tenant or None)
        return cls(conversation, name, root, owner, status, agent, kind, wake_at is not None)


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.become_new_worker()
        self._has_format_1_keys: bool | None = None
        self._closer = weakref.finalize(self, database.close)
        self._closer.atexit = False
        _all.add(self)

    def become_new_worker(self) -> None:
        self.worker = Worker(self.database)
        self._journals = Journals()

    def forget_journals(self) -> None:
        self._journals.forget()

    async def open_conversation(self, user: Principal, name: str) -> Journal:
        """Open a user's conversation by its name, made if need be. Each user has their own."""

        def find(sql: Sql) -> Any:
            query = f"{_CONVERSATION} tenant = ? AND user_id = ? AND name = ?"
            return sql.execute(query, (user.tenant or "", user.id, name)).fetchone()

        def make(sql: Sql) -> Any:
            insert_conversation(sql, _conversation_id(), user, name)
            return find(sql)

        found = await self.database.read(find)
        while found is None:
            found = await self.database.write(make)
        return await self._journal(found)

    def new_conversation(self, user: Principal, name: str) -> Journal:
        """Start a conversation under a name that nobody has. Its first commit stores it."""
        journal = Journal(self.database, self.worker, _conversation_id(), name)
        journal.owner = user
        self._journals.add(journal, keep=False)
        return journal

    async def open_default_conversation(self, user: Principal, usual: str, toolbox: str) -> Journal:
        """Open a named toolbox's default conversation: its own, or one that format 1 shared."""
        query = (
            f"{_CONVERSATION} tenant = ? AND user_id = ? "
            "AND (name = ? OR name = ? AND is_from_format_1 = 1)"
        )
        own = f"{usual} {toolbox}"
        values = (user.tenant or "", user.id, own, usual)
        found = await self.database.read(lambda sql: sql.execute(query, values).fetchone())
        return await (self._journal(found) if found else self.open_conversation(user, own))

    async def journal(self, conversation: int) -> Journal:
        """Open the conversation with this id."""
        query = f"{_CONVERSATION} id = ?"
        found = await self.database.read(lambda sql: sql.execute(query, (conversation,)).fetchone())
        if found is None:
            raise NotFound("the conversation has been deleted")
        return await self._journal(found)

    async def _journal(self, row: Any) -> Journal:
        conversation, name, length, erasures = row
        journal = self._journals.get(conversation)
        if journal is None or _is_spent(journal, length, erasures):
            # Whoever still has the old one goes on with it, as another process would.
            spent, journal = journal, Journal(self.database, self.worker, conversation, name)
            if length:
                await journal.open()
            if (rival := self._journals.get(conversation)) and rival is not spent:
                journal = rival
        self._journals.add(journal, keep=True)
        if journal.seq < length:
            await journal.refresh()
        return journal

    async def latest_conversation(
        self, user: Principal, first: str, last: str
    ) -> tuple[str, float] | None:
        """Return the user's last conversation in a range of names, and when it was last used."""
        query = (
            "SELECT name, updated FROM conversations WHERE tenant = ? AND user_id = ? "
            "AND name BETWEEN ? AND ? ORDER BY name DESC LIMIT 1"
        )
        values = (user.tenant or "", user.id, first, last)
        row = await self.database.read(lambda sql: sql.execute(query, values).fetchone())
        return (row[0], row[1]) if row else None

    async def is_being_advanced(self, conversation: int) -> bool:
        """Tell whether a live worker holds the conversation."""
        is_held = f"token IS NOT NULL AND {IS_ALIVE.format('conversations.worker')}"
        query = f"SELECT 1 FROM conversations WHERE id = ? AND {is_held}"
        found = await self.database.read(lambda sql: sql.execute(query, (conversation,)).fetchone())
        return found is not None

    async def is_overtaken(self, root: str) -> bool:
        """Tell whether a later run has begun in this one's conversation."""
        query = (
            "SELECT 1 FROM runs AS own JOIN runs AS later ON later.conversation = own.conversation "
            "AND later.seq > own.seq WHERE own.id = ? AND later.root = later.id "
            "AND later.kind = 'agent' AND later.model <> '' LIMIT 1"
        )
        found = await self.database.read(lambda sql: sql.execute(query, (root,)).fetchone())
        return found is not None

    async def has_running_runs(self) -> bool:
        query = "SELECT 1 FROM runs WHERE wake_at IS NOT NULL AND status = 'running' LIMIT 1"
        return await self.database.read(lambda sql: sql.execute(query).fetchone()) is not None

    async def find_run(self, run_id: str) -> RunRow | None:
        query = (
            "SELECT conversation, name, root, runs.user_id, runs.tenant, status, agent, kind, "
            "wake_at FROM runs JOIN conversations ON conversations.id = conversation "
            "WHERE runs.id = ?"
        )
        row = await self.database.read(lambda sql: sql.execute(query, (_an_id(run_id),)).fetchone())
        return RunRow.read(row) if row else None

    async def run_row(self, run_id: str, user: Principal | None = None) -> RunRow:
        """Another user's run is reported exactly as one that does not exist."""
        row = await self.find_run(run_id)
        if row is None or (user and not user.is_same_user(row.owner)):
            raise NotFound(f"there is no run {run_id}")
        return row

    async def run_of_call(self, call_id: str) -> RunRow:
        query = "SELECT run FROM calls WHERE id = ?"
        found = await self.database.read(
            lambda sql: sql.execute(query, (call_id_of(_an_id(call_id)),)).fetchone()
        )
        row = await self.find_run(found[0]) if found else None
        if not row:
            raise NotFound(f"there is no call {call_id}")
        return row

    async def fold_run(
        self, row: RunRow, redactor: Redactor | None = None
    ) -> tuple[Conversation, list[Fact]]:
        """Fold one run with its children, apart from the rest of its conversation, to show it.

        Its state masks the secrets of the whole conversation, which a caller may have at hand.
        """

        def read(sql: Sql) -> tuple[list[FactRow], list[Secret]]:
            rows = reading.run_facts(sql, row.root)
            return rows, reading.secrets(sql, row.conversation) if redactor is None else []

        rows, secrets = await self.database.read(read)
        state = Conversation(row.conversation_name, forgets=False)
        state.redactor = Redactor(secrets) if redactor is None else redactor
        found = restore(state, rows)
        if row.root not in state.runs:
            raise NotFound(f"there is no run {row.root}")
        return state, found

    async def load_run(
        self, run_id: str, user: Principal | None = None
    ) -> tuple[RunState, Conversation]:
        state, _ = await self.fold_run(await self.run_row(run_id, user))
        return state.runs[run_id], state

    async def has_format_1_keys(self) -> bool:
        if self._has_format_1_keys is None:
            query = "SELECT 1 FROM write_keys WHERE exact IS NULL LIMIT 1"
            found = await self.database.read(lambda sql: sql.execute(query).fetchone())
            self._has_format_1_keys = found is not None
        return self._has_format_1_keys

    async def needs_of(self, root: str) -> str:
        """Say why only its own application can resume a run. Empty if any process can."""
        submitted = (await self.load_run(root))[0].submitted
        return needs_in_words(submitted) if submitted.needs else ""

    async def roots_of(self, conversation: int) -> list[str]:
        query = (
            "SELECT id FROM runs WHERE conversation = ? AND root = id AND is_damaged = 0 "
            "ORDER BY seq"
        )
        rows = await self.database.read(lambda sql: sql.execute(query, (conversation,)).fetchall())
        return [root for (root,) in rows]

    async def toolset_of(self, run_id: str) -> str:
        """Return the digest of the definitions that a run's model was last sent."""
        query = "SELECT toolset FROM runs WHERE id = ?"
        row = await self.database.read(lambda sql: sql.execute(query, (run_id,)).fetchone())
        return row[0] if row else ""

    async def save_toolset(self, digest: str, specs: tuple[ToolSpec, ...]) -> None:
        insert, row = (
            "INSERT INTO toolsets VALUES (?, ?) ON CONFLICT DO NOTHING",
            (digest, encode(specs)),
        )
        await self.database.write(lambda sql: sql.execute(insert, row))

    async def load_toolset(self, digest: str) -> tuple[ToolSpec, ...]:
        query = "SELECT body FROM toolsets WHERE digest = ?"
        row = await self.database.read(lambda sql: sql.execute(query, (digest,)).fetchone())
        return msgspec.json.decode(row[0], type=tuple[ToolSpec, ...]) if row else ()


def _conversation_id() -> int:
    """Make an id that is never reused, so that a journal in memory is never a namesake's."""
    return time.time_ns() // 1000 << 10 | random.getrandbits(10)


def _is_spent(journal: Journal, length: int, erasures: int) -> bool:
    """Tell whether to open a conversation afresh, rather than go on with this state of it."""
    state = journal.state
    is_far_behind = length - journal.seq > PAGE and not state.current
    is_outdated = journal.is_outdated or journal.erasures != erasures
    return is_outdated or is_far_behind or state.toolbox_facts > TOOLBOX_CALLS_IN_MEMORY


def _an_id(value: object) -> str:
    if not isinstance(value, str):
        raise ConfigurationError(f"an id is a string, not {type(value).__name__}; pass its .id")
    return value if value.isprintable() else ""


def locate(location: Location) -> str:
    """Where a store is, as a URL, an absolute path or ":memory:"."""
    text = os.fspath(location or os.environ.get("TOOLBOUND_STORE") or ".toolbound/store.db")
    if text == ":memory:" or text.startswith(("postgresql://", "postgres://")):
        return text
    if "://" in text:
        raise StoreError(
            f'a store is a path, ":memory:" or a postgresql:// URL, not {text.split("://")[0]}://'
        )
    return str(Path(text).expanduser().resolve())


_all: "weakref.WeakSet[Store]" = weakref.WeakSet()
_by_location: "weakref.WeakValueDictionary[str, Store]" = weakref.WeakValueDictionary()


def open_store(location: str) -> Store:
    """The process's one store for this location. Nothing is touched until its first use."""
    if location == ":memory:":
        return Store(Sqlite(None))
    store = _by_location.get(location)
    if store is None or not store.database.is_current():
        if "://" in location:
            from toolbound.store.postgres import Postgres

            store = Store(Postgres(location))
        else:
            store = Store(Sqlite(Path(location)))
        _by_location[location] = store
    return store


def running_writes() -> int:
    """Count the writes that this process has started and whose outcomes are not yet recorded."""
    return sum(len(store.worker.attempts) for store in list(_all))


@atexit.register
def _close_all() -> None:
    wait_for_writes(running_writes)
    for store in list(_all):
        if not store.worker.attempts:  # a write still running must stay visible to the very end
            store.database.close()


def _become_new_workers() -> None:
    for store in list(_all):
        store.become_new_worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_new_workers)
