"""SQLite. A model's query runs in a process of its own: only that bounds its memory and time."""

import json
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from toolbound.core.errors import Code, ConfigurationError, ToolError
from toolbound.sql.database import (
    MAX_RESULT_CHARACTERS,
    MAX_VALUE_CHARACTERS,
    ONLY_SELECT,
    Database,
    Query,
    Reference,
    Table,
    log,
    result,
    statement,
    timed_out,
    told,
    unavailable,
)

_PROGRAM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sqlite_process.py"))]
_TABLES = r"""
    SELECT name, type = 'view', sql FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""
_COLUMNS = 'SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?) WHERE hidden != 1'
_REFERENCES = """
    SELECT group_concat("from", ', '), m.name, coalesce(group_concat("to", ', '), '')
    FROM pragma_foreign_key_list(?) f JOIN sqlite_master m
    ON m.type = 'table' AND m.name = f."table" COLLATE NOCASE GROUP BY f.id
"""


class Sqlite(Database):
    kind = "SQLite"

    def __init__(self, path: str, tables: frozenset[str] | None) -> None:
        super().__init__(tables)
        file = Path(path).expanduser().resolve()
        if not file.is_file():
            # A mistyped URL may hold a password.
            shown = "the path given" if "@" in path or "=" in path else path
            raise ConfigurationError(f"there is no SQLite file at {shown}")
        self._uri = f"{file.as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(self._uri, uri=True)) as connection:
                self.allowed(_listed(connection)[0])
        except sqlite3.Error as error:
            raise ConfigurationError(f"{path} cannot be read as SQLite: {error}") from error

    @contextmanager
    def _connection(self, seconds: float) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._uri, timeout=seconds / 2, uri=True)) as connection:
                yield connection
        except sqlite3.Error as error:
            raise unavailable(error) from error

    def tables(self, seconds: float) -> list[Table]:
        with self._connection(seconds) as connection:
            tables = self.allowed(_listed(connection)[0])
            for table in tables:
                columns = _columns(connection, table.name)
                table.columns = [
                    f"{_as_written(name)} {kind}".strip() + " NOT NULL" * required
                    for name, kind, required, _ in columns
                ]
                table.key = [c[0] for c in sorted(columns, key=lambda c: c[3]) if c[3]]
                found = connection.execute(_REFERENCES, [table.name])
                table.references = [Reference(*row) for row in found]
        return [table for table in tables if table.columns]

    def query(self, query: Query) -> dict[str, Any]:
        with self._connection(query.seconds) as connection:
            every, definitions = _listed(connection)
            tables = self.allowed(every)
            is_open = self.patterns is None and len(tables) == len(every)
            outline = None if is_open else _outline(connection, tables, definitions)
        job = {
            "uri": self._uri,
            "sql": statement(query.sql),
            "outline": outline,
            "seconds": query.seconds,
            "rows": query.max_rows + 1,
            "value_characters": MAX_VALUE_CHARACTERS + 1,
            "characters": MAX_RESULT_CHARACTERS,
        }
        answer = _run(job, query.seconds)
        if "error" in answer:
            raise _refusal(answer["error"], answer["message"], tables, query.seconds)
        return result(answer["columns"], answer["rows"], query.max_rows)


def _as_written(name: str) -> str:
    """Quote a name such as `Order Date`, as a query must."""
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _listed(connection: sqlite3.Connection) -> tuple[list[Table], dict[str, str]]:
    rows = connection.execute(_TABLES).fetchall()
    tables = [Table(name, "main", name, bool(is_view)) for name, is_view, _ in rows]
    return tables, {name: definition for name, _, definition in rows}


def _columns(connection: sqlite3.Connection, table: str) -> list[Any]:
    try:
        return connection.execute(_COLUMNS, [table]).fetchall()
    except sqlite3.OperationalError as error:  # a broken view, or a table of a missing extension
        log.warning("Left out %r, which cannot be read: %s", table, error)
        return []


def _outline(
    connection: sqlite3.Connection, tables: list[Table], definitions: dict[str, str]
) -> list[str]:
    """Return statements that make an empty database of the allowed tables and views."""
    virtual, plain = [], []
    for table in tables:
        columns = ", ".join(_quoted(column[0]) for column in _columns(connection, table.name))
        if columns and definitions[table.name].startswith("CREATE VIRTUAL"):
            virtual.append(definitions[table.name])
        elif columns:
            plain.append(f"CREATE TABLE IF NOT EXISTS {_quoted(table.name)} ({columns})")
    return virtual + plain  # a virtual table makes plain ones of its own


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _run(job: dict[str, Any], seconds: float) -> Any:
    try:
        done = subprocess.run(
            _PROGRAM, input=json.dumps(job).encode(), capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise timed_out(seconds) from None
    if done.returncode:
        raise RuntimeError(f"the query's process ended with {done.returncode}: {done.stderr!r}")
    return json.loads(done.stdout)


def _refusal(kind: str, message: str, tables: list[Table], seconds: float) -> ToolError:
    if kind == "write":
        return ToolError(Code.FORBIDDEN, ONLY_SELECT)
    if kind == "table":
        return ToolError(Code.FORBIDDEN, f"{message}. {told(tables)}")
    if kind == "function":
        return ToolError(Code.FORBIDDEN, message)
    if kind == "SQLITE_INTERRUPT":
        return timed_out(seconds)
    if kind.startswith(("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_CORRUPT")):
        return unavailable(message)
    hint = f" {told(tables)}" if message.startswith("no such table") else ""
    return ToolError(Code.INVALID_ARGUMENTS, f"{message.rstrip('.')}.{hint}")
