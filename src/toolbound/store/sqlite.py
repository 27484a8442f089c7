"""The store in a SQLite file.

Short transactions run right on the event loop, unsynced, which takes microseconds. All that can
take long happens in threads: syncs, checkpoints and scans.
"""

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from toolbound.core.background import in_thread, start_thread
from toolbound.core.errors import StoreError
from toolbound.store.database import Database, Presence, T, Work
from toolbound.store.lock_files import LockFiles, is_busy, make_private_file
from toolbound.store.schema import FORMAT, migrate, stored_format

LOCKED_SECONDS = 30.0
# Past this the log is checkpointed. Its file shrinks only a little, as reusing is cheaper than
# growing.
LOG_BYTES = 8_000_000
_PRAGMAS = """
    PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 7500000;
    PRAGMA secure_delete = ON"""

_open: "weakref.WeakSet[Sqlite]" = weakref.WeakSet()


class _Busy(Exception):
    pass


class Connection(sqlite3.Connection):
    def change(self, statement: str, parameters: Sequence[Any], or_else: type[Exception]) -> None:
        if not self.execute(statement, parameters).rowcount:
            raise or_else


class Sqlite(Database):
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._connection: Connection | None = None
        self._inode: int | None = None
        self._commits = 0
        self._lock = threading.Lock()
        self._side_lock = threading.Lock()  # held by a checkpoint
        self._syncing = threading.Lock()
        self._queueing = threading.Lock()
        self._next_sync: Future[None] | None = None
        # Every worker of this store keeps its file here, so one that has none has ended.
        self._lock_files = path and LockFiles(Path(f"{path}-workers"), if_missing="dead")
        _open.add(self)

    def write_blocking(self, work: Work[T]) -> T:
        for pause in self._pauses():
            with suppress(_Busy), self._lock:
                return self._attempt(work, write=True)
            time.sleep(pause)
        raise AssertionError

    async def write(self, work: Work[T]) -> T:
        return await self._on_loop(work, write=True)

    async def read(self, work: Work[T]) -> T:
        return await self._on_loop(work, write=False)

    async def _on_loop(self, work: Work[T], write: bool) -> T:
        pauses = None
        while True:
            if self._lock.acquire(timeout=0.002):
                try:
                    return self._attempt(work, write)
                except _Busy:
                    pass
                finally:
                    self._lock.release()
            pauses = pauses or self._pauses()
            await asyncio.sleep(next(pauses))

    def _pauses(self) -> Iterator[float]:
        deadline, pause = time.monotonic() + LOCKED_SECONDS, 0.0005
        while time.monotonic() < deadline:
            yield pause
            pause = min(pause * 1.5, 0.02)
        raise StoreError(f"the store {self.path} has been locked for {LOCKED_SECONDS:g} seconds")

    def _attempt(self, work: Work[T], write: bool) -> T:
        try:
            connection = self._connection or self._open()
            if not write:
                return work(connection)
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                result = work(connection)
            self._commits += 1
            if self._commits % 16 == 0 and self._log_is_long() and not self._side_lock.locked():
                start_thread(lambda: self._checkpoint("RESTART", 0.05))
            return result
        except (sqlite3.Error, OSError) as error:
            if is_busy(error):
                raise _Busy from error
            raise StoreError(f"the store {self.path} cannot be used: {error}") from error

    def _log_is_long(self) -> bool:
        try:
            return self.path is not None and os.path.getsize(f"{self.path}-wal") > LOG_BYTES
        except OSError:
            return False

    def _connect(self, timeout: float = 0) -> Connection:
        connection = sqlite3.connect(
            self.path or ":memory:",
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
        )
        connection.create_function("epoch_now", 0, time.time)
        return connection

    def _open(self) -> Connection:
        if self.path:
            make_private_file(self.path)
            self._inode = self.path.stat().st_ino
        connection = self._connect()
        try:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if tables and "store_format" not in tables:
                raise StoreError(
                    f"{self.path} is some other database; give the store a file of its own"
                )
            if tables:
                stored_format(connection)
            connection.executescript(_PRAGMAS)
            if not tables or stored_format(connection) < FORMAT:
                connection.execute("BEGIN IMMEDIATE")
                with connection:
                    migrate(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    async def scan(self, work: Work[T]) -> T:
        if not self.path:
            return await self.read(work)
        await self.read(lambda sql: None)

        def on_own_connection() -> T:
            try:
                with closing(self._connect(LOCKED_SECONDS)) as connection:
                    connection.execute("BEGIN")
                    return work(connection)
            except sqlite3.Error as error:
                raise StoreError(f"the store {self.path} cannot be read: {error}") from error

        return await in_thread(on_own_connection)

    async def flush(self) -> None:
        """Sync the log. Callers that arrive while one sync is under way share the next."""
        if self.path:
            with self._queueing:
                sync = self._next_sync = self._next_sync or start_thread(self._sync)
            await asyncio.shield(asyncio.wrap_future(sync))

    def _sync(self) -> None:
        with self._syncing:
            with self._queueing:
                self._next_sync = None
            try:
                with open(f"{self.path}-wal", "r+b", buffering=0) as log:
                    getattr(os, "fdatasync", os.fsync)(log.fileno())
            except FileNotFoundError:
                if not self.is_current():  # otherwise a close has just synced and removed the log
                    raise StoreError(f"the store {self.path} has been removed") from None
            except OSError as error:
                raise StoreError(f"the store {self.path} cannot be synced: {error}") from error

    def maintain(self, *, erase: bool = False) -> None:
        if erase:
            self._checkpoint("TRUNCATE", 2.0)

    def _checkpoint(self, mode: str, patience: float) -> None:
        with suppress(sqlite3.Error), self._side_lock:
            if self.path and self._connection and self.is_current():
                with closing(self._connect(patience)) as connection:
                    # The first pass does the bulk of the work without keeping writers out.
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
                    connection.execute(f"PRAGMA wal_checkpoint({mode})")

    async def announce(self, worker: str) -> None:
        try:
            if self._lock_files:
                self._lock_files.hold(worker)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"the store {self.path} cannot be used: {error}") from error

    async def presence(self, worker: str) -> Presence:
        return self._lock_files.presence(worker) if self._lock_files else "dead"

    def is_current(self) -> bool:
        try:
            return self.path is None or self._inode in (None, self.path.stat().st_ino)
        except OSError:
            return self._inode is None

    def close(self) -> None:
        with self._side_lock, self._lock:
            self._disconnect()
        if self._lock_files:
            self._lock_files.release()
            with suppress(OSError):
                self._lock_files.folder.rmdir()

    def before_fork(self) -> None:
        """Disconnect, and keep every other thread out until `after_fork`."""
        self._side_lock.acquire()
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()
        self._side_lock.release()
        if in_child:
            self._syncing, self._queueing = threading.Lock(), threading.Lock()
            self._next_sync = None

    def _disconnect(self) -> None:
        if self._connection and self.path:
            self._connection.close()
            self._connection = None


# A connection carried across a fork can corrupt the file, so none is open at that moment.
_forking: list[Sqlite] = []


def _before_fork() -> None:
    for database in list(_open):
        database.before_fork()
        _forking.append(database)


def _after_fork(in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
