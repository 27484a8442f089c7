"""PostgreSQL. Each query gets a connection and a read-only transaction, and neither is kept."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from toolbound.core.errors import Code, ConfigurationError, MissingExtra, StoreError, ToolError
from toolbound.sql.database import (
    MAX_VALUE_CHARACTERS,
    ONLY_SELECT,
    Database,
    Query,
    Reference,
    Table,
    result,
    statement,
    timed_out,
    told,
    unavailable,
)
from toolbound.tools.repair import number_or_text

try:
    import psycopg
except ImportError as error:
    raise MissingExtra("SQL on PostgreSQL", "sql") from error

from toolbound.sql.postgres_check import Connection, inspect, refused_functions
from toolbound.store.postgres import read_url

_TABLES = """
    SELECT c.oid, c.oid::regclass::text, n.nspname, c.relname, c.relkind IN ('v', 'm'),
        pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 2
"""
_COMMENTS = "SELECT id, obj_description(id, 'pg_class') FROM unnest(%s::oid[]) id"
_COLUMNS = """
    SELECT attrelid, concat(
        quote_ident(attname), ' ', format_type(atttypid, atttypmod),
        (SELECT ' (' || string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) || ')'
            FROM pg_enum WHERE enumtypid = atttypid),
        CASE WHEN attnotnull THEN ' NOT NULL' END, ' -- ' || col_description(attrelid, attnum))
    FROM pg_attribute
    WHERE attrelid = ANY(%s::oid[]) AND attnum > 0 AND NOT attisdropped
        AND has_column_privilege(attrelid, attnum, 'SELECT')
    ORDER BY attrelid, attnum
"""
_NAMES = """ARRAY(SELECT quote_ident(attname) FROM unnest({}) WITH ORDINALITY k(number, place)
    JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY place)"""
_KEYS = f"""
    SELECT conrelid, {_NAMES.format("conkey", "conrelid")}, confrelid::regclass::text,
        {_NAMES.format("confkey", "confrelid")}
    FROM pg_constraint WHERE conrelid = ANY(%s::oid[]) AND contype IN ('p', 'f') ORDER BY conname
"""
# As JSON, so that every type has a form, and cut before it leaves the server.
_VALUE = f"""CASE WHEN length(to_json(c)::text) > {MAX_VALUE_CHARACTERS}
    THEN to_json(left(to_json(c) #>> '{{}}', {MAX_VALUE_CHARACTERS + 1}))
    ELSE to_json(c) END::text"""


class Postgres(Database):
    kind = "PostgreSQL"

    def __init__(self, url: str, tables: frozenset[str] | None, functions: frozenset[str]) -> None:
        super().__init__(tables)
        self._functions = functions
        try:
            self._options = read_url(url)
        except StoreError:
            raise ConfigurationError(
                "the database's URL cannot be read as postgresql://user:password@host:port/name; "
                "percent-encode special characters"
            ) from None

    @contextmanager
    def _transaction(self, seconds: float, settings: dict[str, Any]) -> Iterator[Connection]:
        options: dict[str, Any] = self._options | {"connect_timeout": math.ceil(seconds / 4)}
        try:
            connection = psycopg.connect(prepare_threshold=None, **options)
        except psycopg.Error as error:
            raise unavailable(error) from None
        with closing(connection):  # never committed
            connection.read_only = True
            try:
                limit = {"statement_timeout": math.ceil(seconds * 1000)}
                for name, value in (settings | limit).items():
                    connection.execute("SELECT set_config(%s, %s, true)", [name, str(value)])
                yield connection
            except psycopg.errors.QueryCanceled:
                raise timed_out(seconds) from None
            except psycopg.Error as error:
                raise unavailable(error) from None

    def _allowed_by_id(self, connection: Connection) -> dict[int, Table]:
        every = {row[0]: Table(*row[1:]) for row in connection.execute(_TABLES)}
        names = {table.name for table in self.allowed(list(every.values()))}
        return {number: table for number, table in every.items() if table.name in names}

    def tables(self, seconds: float) -> list[Table]:
        with self._transaction(seconds, {}) as connection:
            tables = self._allowed_by_id(connection)
            ids = [list(tables)]
            for number, comment in connection.execute(_COMMENTS, ids):
                tables[number].comment = comment or ""
            for number, column in connection.execute(_COLUMNS, ids):
                tables[number].columns.append(column)
            for number, own, other, target in connection.execute(_KEYS, ids):
                if target:
                    tables[number].references += [
                        Reference(", ".join(own), other, ", ".join(target))
                    ]
                else:
                    tables[number].key = own
        return list(tables.values())

    def query(self, query: Query) -> dict[str, Any]:
        sql = statement(query.sql)
        with self._transaction(query.seconds, query.settings) as connection:
            tables = self._allowed_by_id(connection)
            try:
                columns = self._check(connection, sql, tables)
                bounded = _bounded(sql, len(columns), query.max_rows + 1)
                rows: Any = connection.cursor().stream(bounded.encode())
                with closing(rows):  # which stops the server, if not all were taken
                    values = ([_value(text) for text in row] for row in rows)
                    return result(columns, values, query.max_rows)
            except psycopg.Error as error:
                # These are about the server or the time, and not about the query.
                if (error.sqlstate or "08").startswith(("08", "57", "58")):
                    raise
                raise _refusal(error, sql, list(tables.values())) from None

    def _check(self, connection: Connection, sql: str, tables: dict[int, Table]) -> list[str]:
        """Return the names of the result's columns, if the query keeps to what is allowed."""
        found = inspect(connection, sql)
        if not found.is_select:
            raise ToolError(Code.FORBIDDEN, ONLY_SELECT)
        if found.relations - tables.keys():
            message = f"The query reads a table that is not allowed. {told(list(tables.values()))}"
            raise ToolError(Code.FORBIDDEN, message)
        if refused := refused_functions(connection, found, self._functions):
            raise ToolError(Code.FORBIDDEN, f"These functions are not allowed: {refused}.")
        return found.columns


def _bounded(sql: str, columns: int, rows: int) -> str:
    """Wrap a query in limits. It was parsed as one statement, so it cannot leave the brackets."""
    names = [f"c{number}" for number in range(columns)]
    values = ", ".join(_VALUE.replace("(c)", f"({name})") for name in names)
    aliases = f"({', '.join(names)})" if names else ""
    return f"SELECT {values} FROM (SELECT * FROM (\n{sql}\n) given LIMIT {rows}) q{aliases}"


def _value(text: str | None) -> Any:
    return None if text is None else json.loads(text, parse_float=number_or_text, parse_int=_whole)


def _whole(text: str) -> int | str:
    return int(text) if len(text) <= 40 else text


def _refusal(error: psycopg.Error, sql: str, tables: list[Table]) -> ToolError:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return ToolError(Code.FORBIDDEN, ONLY_SELECT)
    report = error.diag
    parts = [report.message_primary, report.message_detail, report.message_hint]
    at = int(report.statement_position or 0)
    if at and (near := re.sub(r"\s+", " ", sql[at - 1 : at + 39])):
        parts.append(f"At: {near}")
    if isinstance(error, psycopg.errors.UndefinedTable):
        parts.append(told(tables))
    is_denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
    message = " ".join(f"{part[:2000].rstrip('.')}." for part in parts if part)
    return ToolError(Code.FORBIDDEN if is_denied else Code.INVALID_ARGUMENTS, message)
