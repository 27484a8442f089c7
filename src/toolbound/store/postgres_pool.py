"""A process's connections to PostgreSQL: a psycopg pool that is replaced after an outage.

psycopg's pool connects in the background, where it keeps the reason for a failure to itself and
waits longer after each one. So a pool is opened only once a plain connection has succeeded, and is
dropped at the first sign that the server has gone.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from toolbound.store.postgres_sql import Connection

_all: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class Unreachable(Exception):
    """A connection could not be made, or was lost."""


class Exhausted(Exception):
    """Every connection is in use."""


class _PsycopgPool(ConnectionPool[Connection]):
    def __del__(self) -> None:
        """Do nothing. psycopg would wait for threads that cannot run at exit or after a fork."""


class Pool:
    def __init__(self, options: dict[str, Any], size: int) -> None:
        self._options: dict[str, Any] = options | {"autocommit": True, "prepare_threshold": None}
        self._size = size
        self.start_afresh()
        _all.add(self)

    def start_afresh(self) -> None:
        self._pool: _PsycopgPool | None = None
        self._lock = threading.RLock()  # `close` may be called by the garbage collector

    def connect(self, **options: Any) -> Connection:
        """Open a connection outside the pool, or raise `Unreachable`."""
        try:
            connection = psycopg.connect(**self._options | options)
        except psycopg.Error as error:
            raise Unreachable(str(error)) from None
        _connections.add(connection)
        return connection

    @contextmanager
    def connection(self, prepare: Callable[[Connection], None]) -> Iterator[Connection]:
        """Lend a connection. `prepare` is called on a plain one before a pool is opened."""
        pool = self._pool or self._open(prepare)
        try:
            connection = pool.getconn()
        except PoolClosed:
            raise Unreachable("the connection was lost") from None
        except PoolTimeout:
            if not pool.pop_stats().get("connections_errors"):
                raise Exhausted from None
            self._drop(pool)
            raise Unreachable("no connection could be made") from None
        try:
            with _noticing_loss(connection):
                yield connection
        finally:
            if connection.closed:
                self._drop(pool)  # its other connections have most likely gone too
            pool.putconn(connection)

    def _open(self, prepare: Callable[[Connection], None]) -> _PsycopgPool:
        with closing(self.connect()) as connection, _noticing_loss(connection):
            prepare(connection)
        with self._lock:
            pool = self._pool = self._pool or _PsycopgPool(
                kwargs=self._options,
                configure=_connections.add,
                name="toolbound",
                min_size=1,
                max_size=self._size,
                num_workers=1,
                timeout=1,
                open=True,
            )
        return pool

    def _drop(self, pool: _PsycopgPool) -> None:
        with self._lock:
            if self._pool is not pool:
                return
            self._pool = None
        with suppress(RuntimeError):  # the garbage collector has called us on the pool's own thread
            pool.close(timeout=1)

    def close(self) -> None:
        """Close all connections. The next use opens them again."""
        if pool := self._pool:
            self._drop(pool)


@contextmanager
def _noticing_loss(connection: Connection) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if connection.closed:
            raise Unreachable(str(error)) from None
        raise


_inherited: list[Connection] = []


def _leave_connections_to_parent() -> None:
    """Close only the sockets. To say goodbye on them would end the parent's sessions."""
    for connection in list(_connections):
        _inherited.append(connection)
        with suppress(psycopg.Error, OSError):
            os.close(connection.fileno())
    _connections.clear()
    for pool in list(_all):
        pool.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_connections_to_parent)
