"""What the two kinds of database share: which tables are allowed, and the shape of results."""

import functools
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple

from toolbound.core.errors import Code, ToolError
from toolbound.core.results import to_json
from toolbound.store import schema as store

MAX_QUERY_CHARACTERS = 100_000
MAX_VALUE_CHARACTERS = 10_000
MAX_RESULT_CHARACTERS = 2_000_000
DETAILED_TABLES = 40  # past this many, the schema tool gives names until it is asked for some
MAX_OUTLINE_CHARACTERS = 2_000

_OUTLINE_SECONDS = 2.0
_NAME = r'(\w{1,63}|"\w{1,63}")'
_PLAIN_NAMES = re.compile(rf"({_NAME}((\.|, ){_NAME})*)?")
_TYPE = r"[\w.]{1,30}(\(\d+(, ?\d+)?\)|\[]| (precision|varying|with|without|time|zone))*"
_LABELS = r"\(('\w{1,30}'(, )?)+\)"  # of an enum
_PLAIN_COLUMN = re.compile(rf"{_NAME}( {_TYPE})?( {_LABELS})?( NOT NULL)?", re.IGNORECASE)

ONLY_SELECT = "This tool is read-only: it runs one SELECT statement, and nothing else."

_STORE_MARK = "store_format"
_STORE_TABLES = {_STORE_MARK, *re.findall(r"CREATE TABLE (\w+)", repr(store.MIGRATIONS))}

log = logging.getLogger("toolbound")


class Query(NamedTuple):
    sql: str
    max_rows: int
    seconds: float
    settings: dict[str, Any]


class Reference(NamedTuple):
    columns: str
    table: str
    target: str


@dataclass(slots=True)
class Table:
    name: str  # as a query would write it
    schema: str
    bare_name: str
    is_view: bool
    is_on_path: bool = True  # whether the bare name leads to it
    comment: str = ""
    columns: list[str] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)

    def spellings(self) -> list[str]:
        qualified = [self.name, f"{self.schema}.{self.bare_name}"]
        return [*qualified, self.bare_name] if self.is_on_path else qualified


class Database(ABC):
    kind: str

    def __init__(self, patterns: frozenset[str] | None) -> None:
        self.patterns = patterns
        self._unmatched: set[str] = set()

    @abstractmethod
    def query(self, query: Query) -> dict[str, Any]:
        """The result of a model's query. Raises `ToolError` with what the model should know."""

    @abstractmethod
    def tables(self, seconds: float) -> list[Table]:
        """The tables that may be read, with their columns and keys."""

    def allowed(self, tables: Sequence[Table]) -> list[Table]:
        """A journal that shares the database holds every user's runs, so it is left out."""
        journals = {table.schema for table in tables if table.bare_name == _STORE_MARK}
        open_ = [t for t in tables if not (t.schema in journals and t.bare_name in _STORE_TABLES)]
        chosen = set()
        for pattern in ["*"] if self.patterns is None else self.patterns:
            # Letter case counts only where it tells two tables apart.
            fitting = [t for t in tables if pattern in t.spellings()] or [
                t
                for t in open_
                if any(fnmatchcase(s.lower(), pattern.lower()) for s in t.spellings())
            ]
            if not fitting and self.patterns and pattern not in self._unmatched:
                self._unmatched.add(pattern)
                log.warning("tables names %r, which matches nothing that can be read", pattern)
            chosen |= {table.name for table in fitting}
        return [table for table in tables if table.name in chosen]

    @functools.cached_property
    def outline(self) -> str:
        """The whole schema, a table to a line, or "" if a description should not hold it.

        A description is trusted. So a schema with free text in it, such as comments, stays behind
        the schema tool, whose results are not.
        """
        try:
            tables = self.tables(_OUTLINE_SECONDS)
        except ToolError:
            return ""  # the log has the cause
        known = {table.name for table in tables}
        lines = [
            f"{table.name}({', '.join(table.columns)})"
            + "".join(f"; {each}" for each in _shown(table, known).get("references", ()))
            for table in tables
        ]
        is_plain = all(
            not table.comment
            and all(map(_PLAIN_NAMES.fullmatch, chain([table.name], *table.references)))
            and all(map(_PLAIN_COLUMN.fullmatch, table.columns))
            for table in tables
        )
        text = "\n".join(lines)
        return text if is_plain and len(text) <= MAX_OUTLINE_CHARACTERS else ""

    def describe(self, wanted: list[str], seconds: float) -> dict[str, Any]:
        tables = self.tables(seconds)
        known = {table.name for table in tables}
        if not wanted and len(tables) > DETAILED_TABLES:
            note = "Ask again with `tables` for the columns of some."
            return {"tables": [table.name for table in tables], "note": note}
        asked = {name.lower() for name in wanted}
        spelled = [(table, {name.lower() for name in table.spellings()}) for table in tables]
        if unknown := asked.difference(*(spellings for _, spellings in spelled)):
            raise ToolError(
                Code.INVALID_ARGUMENTS, f"no such table: {min(unknown)}. {told(tables)}"
            )
        return {"tables": [_shown(t, known) for t, names in spelled if not asked or asked & names]}


def _shown(table: Table, known: set[str]) -> dict[str, Any]:
    fields = {
        "name": table.name,
        "view": table.is_view,
        "comment": table.comment,
        "columns": table.columns,
        "primary_key": table.key,
        "references": [
            f"{each.columns} -> {each.table}" + (each.target and f"({each.target})")
            for each in table.references
            if each.table in known
        ],
    }
    return {name: value for name, value in fields.items() if value}


def told(tables: Sequence[Table]) -> str:
    listed = ", ".join(table.name for table in tables[:DETAILED_TABLES]) or "none"
    return f"The tables that can be read: {listed}{', and more' * (len(tables) > DETAILED_TABLES)}."


def statement(sql: str) -> str:
    """The text without its closing semicolon."""
    if "\0" in sql:
        raise ToolError(Code.INVALID_ARGUMENTS, "A query cannot hold a NUL character.")
    body, semicolon, rest = sql.rpartition(";")
    if semicolon and re.fullmatch(r"(?:\s|--[^\n'\"$]*+|/\*[^*'\"$]*+\*/)*+", rest):
        sql = body.rstrip("; \t\r\n")
    if not sql.strip():
        raise ToolError(Code.INVALID_ARGUMENTS, "The query is empty.")
    return sql


def timed_out(seconds: float) -> ToolError:
    message = f"The query was stopped after {seconds:.2g} seconds. Make it simpler or narrower."
    return ToolError(Code.TIMEOUT, message)


def unavailable(error: object) -> ToolError:
    """The cause may name a host or a path, so it goes to the log alone."""
    log.warning("The database of a SQL tool cannot be read: %s", error)
    return ToolError("UNAVAILABLE", "The database cannot be reached now.", retryable=True)


def result(columns: list[str], rows: Iterable[list[Any]], max_rows: int) -> dict[str, Any]:
    """Takes one row past the limit, and values one character past theirs, to tell of a cut."""
    kept: list[list[Any]] = []
    room = MAX_RESULT_CHARACTERS
    for row in rows:
        if len(kept) == max_rows or room < 0:
            note = f"There are more rows than these {len(kept)}. Filter, aggregate or use OFFSET."
            return {"columns": columns, "rows": kept, "truncated": note}
        kept.append([_bounded(value) for value in row])
        room -= len(to_json(kept[-1]))
    return {"columns": columns, "rows": kept}


def _bounded(value: Any) -> Any:
    if isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS:
        return f"{value[:MAX_VALUE_CHARACTERS]} [cut: use substr for the rest]"
    return value
