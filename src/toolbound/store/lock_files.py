"""A locked file for each worker, which tells others on its machine whether its process lives.

The lock is SQLite's own, which is portable. The system keeps it while the process is paused, drops
it when the process dies, and does not pass it on to a forked child.
"""

import os
import sqlite3
import threading
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path

from toolbound.store.database import Presence

KEPT_SECONDS = 24 * 3600  # how long a dead worker's file stays after its last use

_all: "weakref.WeakSet[LockFiles]" = weakref.WeakSet()


class LockFiles:
    def __init__(self, folder: Path, *, if_missing: Presence) -> None:
        self.folder, self._if_missing = folder, if_missing
        self._start_afresh()
        _all.add(self)

    def _start_afresh(self) -> None:
        self._held: dict[str, sqlite3.Connection] = {}
        self._lock = threading.Lock()

    def leave_to_parent(self) -> None:
        """Let go of the files in the child of a fork."""
        for connection in self._held.values():
            connection.close()  # or SQLite would report them as locked after the parent's death
        self._start_afresh()

    def hold(self, worker: str) -> None:
        """Lock the worker's file until `release`. Raise `OSError` or `sqlite3.Error` on failure."""
        path = self.folder / worker
        with self._lock:
            if worker in self._held:
                with suppress(FileNotFoundError):
                    return os.utime(path)
                self._held.pop(worker).close()  # something has cleaned the folder
            make_private_file(path)
            try:
                self._held[worker] = _lock(path)
            except BaseException:
                path.unlink(missing_ok=True)  # unlocked, it would say that this worker is dead
                raise
        return self._remove_old_files()

    def _remove_old_files(self) -> None:
        for path in self.folder.glob("worker_*"):
            with suppress(OSError):
                is_old = path.stat().st_mtime < time.time() - KEPT_SECONDS
                if is_old and self.presence(path.name) == "dead":
                    path.unlink()

    def presence(self, worker: str) -> Presence:
        """Return "alive" if the worker's file is locked, and "dead" if it is there but unlocked."""
        path = self.folder / worker
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)) as file:
                file.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            if is_busy(error):
                return "alive"
            try:
                path.stat()
            except OSError as reason:
                return self._if_missing if isinstance(reason, FileNotFoundError) else "unknown"
            return "unknown"
        return "dead"

    def release(self) -> None:
        """Remove the files that this process holds."""
        while self._held:
            worker, connection = self._held.popitem()
            connection.close()
            with suppress(OSError):
                (self.folder / worker).unlink()


def _lock(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
    except BaseException:
        connection.close()
        raise
    return connection


def make_private_file(path: Path) -> None:
    """Make a file that only its owner can read, in a folder that git ignores if it is ours."""
    if not path.parent.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
    ignore = path.parent / ".gitignore"
    if path.parent.name == ".toolbound" and not ignore.exists():
        ignore.write_text("*\n")
    # Opening a file that exists, only to close it, would drop this process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def is_busy(error: Exception) -> bool:
    """Return whether SQLite failed because another connection holds a lock."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _leave_files_to_parent() -> None:
    for files in list(_all):
        files.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_files_to_parent)
