"""A read-only query tool and a schema tool over a SQLite or PostgreSQL database."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from msgspec import structs
from pydantic import Field

from toolbound.core.errors import Code, ConfigurationError, ToolError
from toolbound.core.messages import ToolSpec
from toolbound.core.principal import names
from toolbound.sql.database import MAX_QUERY_CHARACTERS, Database, Query
from toolbound.tools.context import Context
from toolbound.tools.declare import configure_local
from toolbound.tools.tool import AnyTool, Tool

__all__ = ["load"]

_SHARE_OF_TIMEOUT = 0.9  # the database gives up first, so that nothing is left running
_LONGEST_SECONDS = 86_400.0
_CONNECTIONS = 4
_LOOK_FIRST = "Look at the schema first, and filter and aggregate in SQL."


def load(
    database: str | os.PathLike[str],
    *,
    tables: str | Iterable[str] | None = None,
    max_rows: int = 200,
    timeout: float = 10.0,
    name: str = "sql",
    about: str = "",
    functions: str | Iterable[str] = (),
    settings: Mapping[str, Callable[[Context], Any]] | None = None,
    rules: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[AnyTool]:
    """The tools `sql_query` and `sql_schema`, for a SQLite file or a PostgreSQL URL.

    `tables` holds names or globs of the tables and views that may be read. For PostgreSQL,
    `functions` names more that may be called, and `settings` are set for each query from its
    context, for row security policies to read.
    """
    if type(max_rows) is not int or max_rows < 1:
        raise ConfigurationError(f"max_rows must be a whole number, 1 or more, not {max_rows!r}")
    supplies = dict(settings or {})
    if not all(map(callable, supplies.values())):
        raise ConfigurationError("settings maps each name to a function of the context")
    allowed = None if tables is None else names(tables)
    source = _open(os.fspath(database), allowed, names(functions), bool(supplies))

    def query(
        ctx: Context,
        sql: Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS, description="One SELECT.")],
    ) -> dict[str, Any]:
        values = {setting: supply(ctx) for setting, supply in supplies.items()}
        for setting, value in values.items():
            if value is None or value == "":  # policies often read an empty one as "no filter"
                raise ToolError(Code.FORBIDDEN, f"This user has no {setting}.")
        return source.query(Query(sql, max_rows, _seconds_left(ctx), values))

    def schema(
        ctx: Context,
        tables: Annotated[list[str] | None, Field(description="Only these tables.")] = None,
    ) -> dict[str, Any]:
        return source.describe(tables or [], _seconds_left(ctx))

    def options(suffix: str, description: str) -> dict[str, Any]:
        limits = {"timeout": timeout, "concurrency": _CONNECTIONS}
        return {"name": f"{name}_{suffix}", "description": description.strip(), **limits}

    querying = (
        f"Run one read-only SELECT on a {source.kind} database, giving at most {max_rows} rows. "
        f"{_LOOK_FIRST} {about}"
    )
    listing = f"List the tables of the {source.kind} database, with columns and keys. {about}"
    query_tool = _QueryTool(query, "read", options("query", querying))
    query_tool.database = source
    return configure_local([query_tool, Tool(schema, "read", options("schema", listing))], rules)


class _QueryTool(Tool[..., Any]):
    """Its description holds the schema, if that is small, which spares the model a turn."""

    database: Database

    @property
    def description(self) -> str:
        given = super().description
        if _LOOK_FIRST not in given or not (outline := self.database.outline):
            return given
        return f"{given.replace(_LOOK_FIRST, 'Filter and aggregate in SQL.')}\nTables:\n{outline}"

    @functools.cached_property
    def spec(self) -> ToolSpec:
        # A new column is no change of the tool, so locks and approvals leave the schema out.
        return structs.replace(super().spec, baseline_description=super().description)


def _open(
    location: str, tables: frozenset[str] | None, functions: frozenset[str], has_settings: bool
) -> Database:
    scheme, is_url, rest = location.partition("://")
    kind = scheme.lower().partition("+")[0] if is_url else "sqlite"
    if kind in ("postgres", "postgresql"):
        from toolbound.sql.postgres import Postgres

        return Postgres(f"postgresql://{rest}", tables, functions)
    if kind != "sqlite":
        raise ConfigurationError("a database is the path of a SQLite file, or a postgresql:// URL")
    if functions or has_settings:
        raise ConfigurationError("functions and settings are options for PostgreSQL")
    from toolbound.sql.sqlite import Sqlite

    return Sqlite(rest.removeprefix("/") if is_url else location, tables)


def _seconds_left(ctx: Context) -> float:
    return min(max(ctx.deadline - time.time(), 0.01) * _SHARE_OF_TIMEOUT, _LONGEST_SECONDS)
