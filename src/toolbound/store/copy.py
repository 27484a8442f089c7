"""Copying a whole store from SQLite to PostgreSQL."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolbound.core.errors import ConfigurationError, Conflict, StoreError
from toolbound.store.database import Cursor, Sql
from toolbound.store.retention import AT_REST
from toolbound.store.store import Location, locate, open_store

# These describe the database itself, or the processes that use it.
NOT_COPIED = ("store_format", "settings", "workers", "journal_followers", "journal_pieces")
BATCH_ROWS = 500
BATCH_BYTES = 1_000_000


def copy_store(source: Location, target: str) -> dict[str, int]:
    """Copy everything or nothing into an empty store. Gives the number of rows of each table."""
    path, url = locate(source), locate(target)
    if "://" in path or "://" not in url:
        raise ConfigurationError("a store is copied from a SQLite file to a postgresql:// URL")
    if not Path(path).is_file():
        raise StoreError(f"there is no store at {path}")
    old, new = open_store(path), open_store(url)
    # As a write, so that nothing can change in the source meanwhile.
    return old.database.write_blocking(
        lambda source: new.database.write_blocking(lambda target: _copy(source, target))
    )


def _copy(source: Sql, target: Sql) -> dict[str, int]:
    # Imported here, once opening the target has said so if the extra is missing.
    from toolbound.store.postgres_transactions import TAKE_YOUR_TIME

    if busy := source.execute(f"SELECT name FROM conversations WHERE NOT ({AT_REST})").fetchone():
        raise Conflict(f"conversation {busy[0]} is at work; stop all that uses the store first")
    names = source.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    tables = [n for (n,) in names if n not in NOT_COPIED and not n.startswith("sqlite_")]
    target.execute(TAKE_YOUR_TIME)
    target.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
    in_use = "SELECT EXISTS (SELECT 1 FROM conversations) OR EXISTS (SELECT 1 FROM write_keys)"
    if target.execute(in_use).fetchone()[0]:
        raise Conflict("the target store is not empty; copy into a new database")
    counts = dict.fromkeys(tables, 0)
    for table in tables:
        for rows in _batches(source.execute(f"SELECT * FROM {table}")):
            marks = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
            insert = f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO NOTHING"
            counts[table] += target.execute(insert, [v for row in rows for v in row]).rowcount
        target.execute(f"ANALYZE {table}")
    return counts


def _batches(cursor: Cursor) -> Iterator[list[Any]]:
    rows, size = [], 0
    while row := cursor.fetchone():
        rows.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(rows) == BATCH_ROWS or size > BATCH_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
