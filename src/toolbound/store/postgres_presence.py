"""The signs, apart from its heartbeat, that a worker on PostgreSQL is alive or dead.

On its own machine a lock file tells either for certain. For other machines it keeps one idle
session open under its name. That can only show that it is alive, as a live worker can lose its
session. Behind a pooler it opens none, because the name would outlast it on a server connection.
"""

import os
import selectors
import socket
import sqlite3
import stat
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

import psycopg

from toolbound.core.ids import digest
from toolbound.store.database import Presence, Sql
from toolbound.store.lock_files import LockFiles
from toolbound.store.postgres_pool import Pool, Unreachable
from toolbound.store.postgres_sql import Connection

# The server keeps the idle session, but ends it 20 s after its machine stops answering.
_SESSION_OPTIONS = (
    "-c idle_session_timeout=0 -c tcp_keepalives_idle=10 -c tcp_keepalives_interval=3 "
    "-c tcp_keepalives_count=3"
)

_all: "weakref.WeakSet[NamedSessions]" = weakref.WeakSet()


class LocalFiles:
    """Lock files in the temporary folder. Without a private place there, presence is unknown."""

    def __init__(self) -> None:
        self._files: LockFiles | None = None
        with suppress(OSError):
            # With the host's name, since a folder may be shared or copied without its locks.
            owner = f"{_user_id()}-{digest(socket.gethostname())[:8]}"
            folder = Path(tempfile.gettempdir(), f"toolbound-workers-{owner}")
            self._files = LockFiles(folder, if_missing="unknown")

    def hold(self, worker: str) -> None:
        with suppress(OSError, sqlite3.Error):
            if self._files:
                self._files.folder.mkdir(0o700, exist_ok=True)
                if _is_private(self._files.folder):
                    self._files.hold(worker)

    def presence(self, worker: str) -> Presence:
        if self._files and _is_private(self._files.folder):
            return self._files.presence(worker)
        return "unknown"

    def release(self) -> None:
        if self._files:
            self._files.release()


def _user_id() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _is_private(folder: Path) -> bool:
    """Return whether no other user can put a file there, which could pass for a worker's death."""
    try:
        found = folder.lstat()
    except OSError:
        return False
    if os.name == "nt":  # each user has a temporary folder of their own
        return True
    return stat.S_ISDIR(found.st_mode) and found.st_uid == _user_id() and not found.st_mode & 0o077


class NamedSessions:
    """Sessions that show in `pg_stat_activity` under the names of this process's workers."""

    def __init__(self, pool: Pool, url_options: str) -> None:
        self._pool, self._options = pool, f"{url_options} {_SESSION_OPTIONS}".strip()
        self.start_afresh()
        _all.add(self)

    def start_afresh(self) -> None:
        self._sessions: dict[str, Connection | None] = {}
        self._lock = threading.Lock()

    def is_open(self, worker: str) -> bool:
        """Tell with no round trip: all that the server says on an idle connection is goodbye."""
        if connection := self._sessions.get(worker):
            with suppress(psycopg.Error, OSError), selectors.DefaultSelector() as selector:
                selector.register(connection.fileno(), selectors.EVENT_READ)
                return not selector.select(0)
        return False

    def open(self, worker: str) -> None:
        """Open the worker's session if the server allows. Nothing unsafe follows from a failure."""
        with self._lock, suppress(Unreachable):
            if not self.is_open(worker):
                old = self._sessions.setdefault(worker, None)
                self._sessions[worker] = self._pool.connect(
                    application_name=_name_of(worker), options=self._options
                )
                if old:
                    old.close()

    def reopen(self) -> None:
        """Open again the sessions that have been lost, unless another thread is at it."""
        for worker in list(self._sessions):
            if not self._lock.locked():
                self.open(worker)

    def close(self) -> None:
        while self._sessions:
            if connection := self._sessions.popitem()[1]:
                connection.close()


def has_session(sql: Sql, worker: str) -> bool:
    """Return whether the server has a session under this worker's name."""
    query = "SELECT EXISTS (SELECT 1 FROM pg_stat_activity WHERE application_name = ?)"
    return bool(sql.execute(query, (_name_of(worker),)).fetchone()[0])


def _name_of(worker: str) -> str:
    return f"toolbound: {worker}"


def _leave_sessions_to_parent() -> None:
    for sessions in list(_all):
        sessions.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_sessions_to_parent)
