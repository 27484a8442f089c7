"""The store in PostgreSQL.

Work runs in threads, on pooled connections, and is tried again through a restart of the server.
Nothing is kept in a session, so a pooler in transaction mode may sit in between.
"""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from toolbound.core.background import in_thread, start_thread
from toolbound.core.errors import MissingExtra, StoreError
from toolbound.store.database import Database, Presence, Sql, T, Work

try:
    import psycopg
    import psycopg_pool  # noqa: F401
    from psycopg.conninfo import conninfo_to_dict
except ImportError as error:
    raise MissingExtra("A PostgreSQL store", "postgres") from error

from toolbound.store import postgres_transactions as transactions
from toolbound.store.postgres_pool import Exhausted, Pool, Unreachable
from toolbound.store.postgres_presence import LocalFiles, NamedSessions, has_session
from toolbound.store.postgres_setup import is_direct, set_up
from toolbound.store.postgres_sql import Connection

Transaction = Callable[[Connection, Work[T]], T]

CONNECTIONS = 8  # for short work, on each event loop
SCANS = 2
OUTAGE_SECONDS = 30.0

# So that a dead network shows as an error, and not as silence. The URL may say otherwise.
_DEFAULTS = {
    "application_name": "toolbound",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


class _Passing(Exception):
    """A failure that another attempt may not meet."""


class _Waiting(Exception):
    """A lock or a connection is in use. Waiting for it has no time limit."""


class _Job:
    """Work whose caller may be cancelled. It then commits before the caller goes on, or never."""

    is_abandoned = False
    is_committing = False

    def guard(self, work: Work[T]) -> Work[T]:
        """Return the work with a last check, before its commit, that its caller still waits."""

        def guarded(sql: Sql) -> T:
            result = work(sql)
            self.is_committing = True
            if self.is_abandoned:
                raise StoreError("the caller has been cancelled")
            return result

        return guarded


class _Turns(threading.local):
    loop: asyncio.AbstractEventLoop | None = None
    short: asyncio.Semaphore
    long: asyncio.Semaphore

    def on_this_loop(self) -> "_Turns":
        if self.loop is not asyncio.get_running_loop():
            self.loop = asyncio.get_running_loop()
            self.short, self.long = asyncio.Semaphore(CONNECTIONS), asyncio.Semaphore(SCANS)
        return self


class Postgres(Database):
    def __init__(self, url: str, *, may_create: bool = True) -> None:
        options, self.may_create = read_url(url), may_create
        self.name = "postgresql://{host}:{port}/{dbname}".format_map(
            {"host": "", "port": 5432, "dbname": ""} | options
        )
        self._is_set_up = self._is_direct = False
        self._turns = _Turns()
        self._pool = Pool(options, CONNECTIONS + SCANS + 1)  # one more for the heartbeat
        self._files = LocalFiles()
        self._sessions = NamedSessions(self._pool, options.get("options", ""))
        weakref.finalize(self, self._pool.close).atexit = False

    def write_blocking(self, work: Work[T]) -> T:
        pauses = self._pauses()
        while True:
            try:
                return self._attempt(transactions.write, work)
            except _Waiting:
                pauses = self._pauses()
            except _Passing as failure:
                time.sleep(self._next_pause(pauses, failure))

    async def write(self, work: Work[T]) -> T:
        job = _Job()
        return await self._run(transactions.write, job.guard(work), job)

    async def flush(self) -> None:
        pass  # every commit is synced

    async def read(self, work: Work[T]) -> T:
        return await self._run(transactions.read, work, _Job())

    async def scan(self, work: Work[T]) -> T:
        return await self._run(transactions.scan, work, _Job())

    async def _run(self, transaction: Transaction[T], work: Work[T], job: _Job) -> T:
        turns, pauses = self._turns.on_this_loop(), self._pauses()
        while True:
            try:
                async with turns.long if transaction is transactions.scan else turns.short:
                    return await _to_its_end(lambda: self._attempt(transaction, work), job)
            except _Waiting:
                pauses = self._pauses()
            except _Passing as failure:
                await asyncio.sleep(self._next_pause(pauses, failure))

    def _pauses(self) -> Iterator[float]:
        # A server that was never reached is more likely a wrong URL than a restart.
        patience = OUTAGE_SECONDS if self._is_set_up else 0
        deadline, pause = time.monotonic() + patience, 0.005
        while time.monotonic() < deadline:
            yield pause
            pause = min(pause * 2, 0.5)

    def _next_pause(self, pauses: Iterator[float], failure: _Passing) -> float:
        pause = next(pauses, None)
        if pause is None:
            raise StoreError(str(failure)) from None
        return pause

    def _attempt(self, transaction: Transaction[T], work: Work[T]) -> T:
        try:
            with self._pool.connection(self._prepare) as connection:
                return transaction(connection, work)
        except (Exhausted, psycopg.errors.LockNotAvailable):
            raise _Waiting from None
        except Unreachable as error:
            self.last_outage = time.monotonic()
            raise _Passing(self._describe(error)) from None
        except (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure) as error:
            raise _Passing(self._describe(error)) from None
        except psycopg.Error as error:
            raise StoreError(self._describe(error)) from None

    def _describe(self, error: Exception) -> str:
        return f"the store {self.name} cannot be used: {' '.join(str(error).split())}"

    def _prepare(self, connection: Connection) -> None:
        self._is_direct = is_direct(connection)
        if not self._is_set_up:
            set_up(connection, self.name, may_create=self.may_create)
            self._is_set_up = True

    async def announce(self, worker: str) -> None:
        self._files.hold(worker)
        if not self._is_set_up:
            await self.read(lambda sql: None)  # to learn whether a pooler is in between
        if self._is_direct and not self._sessions.is_open(worker):
            await in_thread(lambda: self._sessions.open(worker))

    async def presence(self, worker: str) -> Presence:
        found = self._files.presence(worker)
        if found == "unknown" and await self.read(lambda sql: has_session(sql, worker)):
            return "alive"
        return found

    def maintain(self, *, erase: bool = False) -> None:
        if self._is_direct:
            self._sessions.reopen()

    def close(self) -> None:
        self._pool.close()
        self._sessions.close()
        self._files.release()


def read_url(url: str) -> dict[str, Any]:
    """Neither the URL nor libpq's complaint about it is ever shown: both may hold the password."""
    authority = url.partition("://")[2].partition("?")[0]
    with suppress(psycopg.Error, UnicodeError):
        options: dict[str, Any] = conninfo_to_dict(url)
        # With a bare @, / or ? in a password, the rest of it would pass for a host or a port.
        ports = unquote(options.get("port", "")).replace(",", "")
        is_sound = authority.count("@") <= 1 and "/" not in authority.rpartition("@")[0]
        if is_sound and (not ports or ports.isdigit()):
            return _DEFAULTS | options | {"client_encoding": "UTF8"}
    raise StoreError(
        "the store's URL is not of the form postgresql://user:password@host:port/database, "
        "with special characters percent-encoded and only options that libpq knows"
    )


async def _to_its_end(attempt: Callable[[], T], job: _Job) -> T:
    running = start_thread(attempt)
    try:
        return await asyncio.wrap_future(running)
    except asyncio.CancelledError:
        job.is_abandoned = True
        while job.is_committing and not running.done():
            await asyncio.sleep(0.001)
        raise
