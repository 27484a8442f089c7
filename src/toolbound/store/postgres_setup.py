"""The first use of a PostgreSQL store: checking the server, and making or migrating the tables."""

import logging

from toolbound.core.errors import StoreError
from toolbound.store import postgres_transactions as transactions
from toolbound.store.database import Sql
from toolbound.store.postgres_sql import Connection
from toolbound.store.schema import FORMAT, migrate

log = logging.getLogger("toolbound")

MIGRATION_LOCK = int.from_bytes(b"toolbnd")

_LOGS_VALUES = """
    current_setting('log_parameter_max_length') <> '0' AND (
        current_setting('log_statement') IN ('mod', 'all')
        OR current_setting('log_min_duration_statement') <> '-1'
        OR current_setting('log_min_duration_sample') <> '-1'
        OR current_setting('log_transaction_sample_rate') <> '0')"""


def is_direct(connection: Connection) -> bool:
    """Return whether no pooler is in between. A pooler greets with a process id of its own."""
    row = transactions.read(connection, lambda s: s.execute("SELECT pg_backend_pid()").fetchone())
    return bool(row[0] == connection.info.backend_pid)


def set_up(connection: Connection, name: str, *, may_create: bool) -> None:
    """Bring the store up to date, or raise `StoreError` if this database cannot hold it."""

    def is_up_to_date(sql: Sql) -> bool:
        exists, encoding, logs_values = sql.execute(
            "SELECT to_regclass('store_format') IS NOT NULL, current_setting('server_encoding'), "
            + _LOGS_VALUES
        ).fetchone()
        if encoding != "UTF8":
            raise StoreError(f"the store {name} needs the encoding UTF8, not {encoding}")
        if not exists and not may_create:
            raise StoreError(f"there is no store at {name}; run an agent on it first")
        if logs_values:
            log.warning(
                "The server of %s logs statements with their values, secrets included. Have its "
                "administrator run: ALTER ROLE %s SET log_parameter_max_length = 0",
                *(name, connection.info.user),
            )
        query = "SELECT MAX(version) FROM store_format"
        return bool(exists and sql.execute(query).fetchone() == (FORMAT,))

    # Looking first lets a role that may not create tables use them.
    if not transactions.read(connection, is_up_to_date):
        transactions.write(connection, _migrate)


def _migrate(sql: Sql) -> None:
    sql.execute(transactions.TAKE_YOUR_TIME)
    sql.execute("SELECT pg_advisory_xact_lock(?)", (MIGRATION_LOCK,))
    migrate(sql)
