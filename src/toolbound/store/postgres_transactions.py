"""How work runs on PostgreSQL: the settings that each kind of transaction starts with.

Every setting ends with its transaction. Behind a pooler, the next transaction on the same server
connection may be the application's own.
"""

import functools
from contextlib import suppress

import psycopg

from toolbound.store.database import T, Work
from toolbound.store.postgres_sql import Connection, Statements

# A paused process loses its row locks before its lease runs out, so nothing bars a takeover.
STALLED_SECONDS = 3
_SHORT_WRITE = "toolbound: short write"


def _set(name: str, value: str, *, when: str | None = None) -> str:
    change = f"set_config('{name}', '{value}', true)"
    return f"CASE WHEN {when} THEN {change} END" if when else change


_WRITE_SETTINGS = ", ".join(
    [
        _set("idle_in_transaction_session_timeout", f"{STALLED_SECONDS}s"),
        # These two let `end_stalled_writes` find a write, and say when to look.
        _set("application_name", _SHORT_WRITE),
        _set("lock_timeout", "1s"),
        # A journal in memory must never be ahead of what a crash leaves behind.
        _set("synchronous_commit", "on", when="current_setting('synchronous_commit') = 'off'"),
    ]
)
_NO_IDLE_TIMEOUT = _set("idle_in_transaction_session_timeout", "0")

# Long work, such as a migration, runs this first in its write.
TAKE_YOUR_TIME = (
    f"SELECT {_NO_IDLE_TIMEOUT}, {_set('statement_timeout', '0')}, "
    f"{_set('application_name', 'toolbound: long write')}"
)


@functools.cache
def _keep_values_out_of_log(server_version: int) -> str:
    """Return a statement that hides parameters and quoted rows, as far as the role may."""

    def if_allowed(name: str, value: str) -> str:
        if server_version < 150000:
            return _set(name, value, when="current_setting('is_superuser') = 'on'")
        return _set(name, value, when=f"has_parameter_privilege('{name}', 'SET')")

    return (
        f"SELECT {_set('log_parameter_max_length_on_error', '0')}, "
        f"{if_allowed('log_parameter_max_length', '0')}, "
        f"{if_allowed('log_error_verbosity', 'terse')}"
    )


def read(connection: Connection, work: Work[T]) -> T:
    """Run work with no transaction around it. The server makes one of each batch."""
    settings = _keep_values_out_of_log(connection.info.server_version)
    sql = Statements(connection, before_each_batch=settings)
    result = work(sql)
    sql.send()
    return result


def write(connection: Connection, work: Work[T]) -> T:
    """Run work in one transaction, which is on disk when this returns."""
    return _transact(connection, "READ COMMITTED", _WRITE_SETTINGS, work)


def scan(connection: Connection, work: Work[T]) -> T:
    """Run work on one snapshot, for as long as it takes."""
    return _transact(connection, "REPEATABLE READ READ ONLY", _NO_IDLE_TIMEOUT, work)


def _transact(connection: Connection, isolation: str, settings: str, work: Work[T]) -> T:
    sql = Statements(connection)
    try:
        sql.execute(f"BEGIN ISOLATION LEVEL {isolation}")
        sql.execute(f"{_keep_values_out_of_log(connection.info.server_version)}, {settings}")
        result = work(sql)
        sql.execute("COMMIT")
        sql.send()
    except BaseException as error:
        with suppress(psycopg.Error):
            connection.rollback()  # sends nothing unless a transaction is open
            if isinstance(error, psycopg.errors.LockNotAvailable):
                end_stalled_writes(connection)
        raise
    return result


def end_stalled_writes(connection: Connection) -> None:
    """End this role's short writes whose process has stopped in the middle of a batch.

    The server's idle timeout runs only between batches. A process that is paused or cut off while
    it sends a long batch, or receives a long answer, would otherwise keep its locks for ever.
    """
    query = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ? "
        "AND datname = current_database() AND usename = session_user "
        "AND wait_event IN ('ClientRead', 'ClientWrite') "
        f"AND state_change < clock_timestamp() - interval '{STALLED_SECONDS} seconds'"
    )
    read(connection, lambda sql: sql.execute(query, (_SHORT_WRITE,)))
