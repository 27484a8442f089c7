"""Runs one query: a job as JSON on standard input, the answer on standard output.

This is a program of its own, which uses only the standard library so that it starts quickly.
"""

import contextlib
import functools
import itertools
import json
import math
import re
import sqlite3
import sys
import time
from typing import Any

MEMORY_BYTES = 512_000_000
VALUE_BYTES = 100_000_000

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
_INTERNAL_TABLES = ("sqlite_", "pragma_", "dbstat")
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer", "optimize", "sqlite_log")
_OF_FULL_TEXT = ("data_version", "page_size")  # pragmas that its tables ask while they are read
_SCHEMA_PAGE = 1
# A name in double quotes, and everything else in which a double quote may stand.
_QUOTED = re.compile(
    r"""\"((?:[^"]|"")*+)"|'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|\Z)""", re.S
)
_OURS = "every_alphabet_"
_EQUALS_ASCII = r"(?:==?|!=|<>) \s* '[ -&(-~]*' (?!'|\s*\|\|)"
# The names that `for_every_alphabet` replaces. A comparison with ASCII text is kept as it is, since
# SQLite answers it rightly, and may have an index for it.
_BY_CASE = re.compile(
    rf"""(?P<kept> {_QUOTED.pattern}
        | \b(?:lower|upper) \s* \( [\w."\s]+ \) \s* {_EQUALS_ASCII}
        | \b collate \s+ nocase \s* {_EQUALS_ASCII}
        | (?<![<>]) {_EQUALS_ASCII} \s* collate \s+ nocase
    ) | \b(?:lower|upper)(?=\s*\() | (?P<collate>\bcollate\s+) nocase\b""",
    re.S | re.I | re.VERBOSE,
)


class Refused(Exception):
    """Its arguments are the kind of the refusal, and a message."""


class Guard:
    """SQLite asks it about each thing that a statement would do, while compiling the statement."""

    def __init__(self, connection: sqlite3.Connection, hides_internals: bool) -> None:
        self.refusal: Refused | None = None
        self._connection, self._hides_internals = connection, hides_internals
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM attaches too
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES)
        connection.execute("PRAGMA query_only = ON")
        # The first use of a virtual table declares it, which the guard would take for a write.
        virtual = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL %'"
        others = ["json_each", "json_tree", "pragma_table_info", "pragma_foreign_key_list"]
        for name in [*(row[0] for row in connection.execute(virtual).fetchall()), *others]:
            with contextlib.suppress(sqlite3.OperationalError):  # its extension is missing
                connection.execute("SELECT * FROM pragma_table_info(?)", [name]).fetchall()
        connection.set_authorizer(self._judge)

    def _judge(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        name, refusal = (first or "").lower(), None
        if action == sqlite3.SQLITE_READ:
            if self._hides_internals and name.startswith(_INTERNAL_TABLES):
                refusal = Refused("table", f"{name} cannot be read")
        elif action == sqlite3.SQLITE_FUNCTION:
            if second in _UNSAFE_FUNCTIONS:
                refusal = Refused("function", f"The function {second} is not allowed.")
        elif action == sqlite3.SQLITE_PRAGMA and name in _OF_FULL_TEXT and second is None:
            pass
        elif action not in _READING:
            refusal = Refused("write", "")
        self.refusal = self.refusal or refusal
        return sqlite3.SQLITE_DENY if refusal else sqlite3.SQLITE_OK

    def execute(self, sql: str) -> sqlite3.Cursor:
        try:
            return self._connection.execute(sql)
        except sqlite3.DatabaseError as error:
            raise self.refusal or error from None


def check_tables(sql: str, outline: list[str]) -> None:
    """Compile the query against a database that has nothing but the allowed tables.

    An authorizer could not tell: it is not asked about USING, and takes a WITH for a view.
    """
    empty = sqlite3.connect(":memory:", isolation_level=None)
    empty.text_factory = bytes  # the steps hold the query's literals, which need not be text
    for definition in outline:
        empty.execute(definition)
    steps = Guard(empty, hides_internals=True).execute(f"EXPLAIN {sql}")
    if any(step[1] == b"OpenRead" and step[3] == _SCHEMA_PAGE for step in steps):
        raise Refused("table", "sqlite_master cannot be read")


def check_names(sql: str, guard: Guard) -> None:
    """Refuse a name in double quotes that is no column, which SQLite would take for a string.

    Its switch for that needs Python 3.12, and would break views that rely on such strings. So the
    query is compiled once with backticks, which never make a string.
    """

    def in_backticks(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        return " `" + found[1].replace('""', '"').replace("`", "``") + "` "

    if (strict := _QUOTED.sub(in_backticks, sql)) != sql:
        try:
            guard.execute(f"EXPLAIN {strict}").close()
        except sqlite3.OperationalError as error:
            if str(error).startswith("no such column"):
                told = f"{error}. Double quotes are for names; text goes in single quotes"
                raise Refused("name", told[:2000]) from None


def for_every_alphabet(sql: str, connection: sqlite3.Connection) -> str:
    """Return the query with lower, upper, NOCASE and LIKE treating Ü as they treat U.

    SQLite's own know only ASCII, and its indexes were built with them. Ours get other names, so
    that no such index is read by another rule than the one that made it.
    """
    own = sqlite3.connect(":memory:")

    def in_case(name: str, value: Any) -> Any:
        if isinstance(value, str):
            return getattr(value, name)()
        return own.execute(f"SELECT {name}(?)", [value]).fetchone()[0]

    def like(*given: Any) -> Any:
        values = [folded(each) if type(each) is str else each for each in given]
        return own.execute(f"SELECT like({','.join('?' * len(values))})", values).fetchone()[0]

    def compare(one: str, other: str) -> int:
        one, other = folded(one), folded(other)
        return (one > other) - (one < other)

    connection.create_collation(f"{_OURS}nocase", compare)
    for name in ("lower", "upper"):
        function = functools.partial(in_case, name)
        connection.create_function(_OURS + name, 1, function, deterministic=True)
    if any(not c.isascii() and c.lower() != c.upper() for c in sql):  # ours is slow, with no index
        for count in (2, 3):
            connection.create_function("like", count, like, deterministic=True)
    return _BY_CASE.sub(renamed, sql)


def renamed(found: re.Match[str]) -> str:
    start = len(found["collate"] or "")
    return found["kept"] or found[0][:start] + _OURS + found[0][start:]


def folded(text: str) -> str:
    """Drop letter case. One letter stays one, which ß and İ would not, since `_` stands for one."""
    if text.isascii():
        return text.lower()
    return "".join(one if len(one := c.casefold()) == 1 else c.lower()[0] for c in text)


def plain(value: Any, most: int) -> Any:
    if isinstance(value, bytes):
        value = f"\\x{value[:most].hex()}"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value[:most] if isinstance(value, str) else value


def run(job: dict[str, Any]) -> dict[str, Any]:
    most, deadline = job["value_characters"], time.monotonic() + job["seconds"]
    connection = sqlite3.connect(
        job["uri"], timeout=job["seconds"] / 2, isolation_level=None, uri=True
    )
    connection.execute(f"PRAGMA hard_heap_limit = {MEMORY_BYTES}")
    # For the case that the parent, which would kill this process, has died.
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    connection.text_factory = lambda text: text[: 4 * most].decode(errors="backslashreplace")
    if job["outline"] is not None:
        check_tables(job["sql"], job["outline"])
    sql = for_every_alphabet(job["sql"], connection)
    guard = Guard(connection, hides_internals=False)
    check_names(sql, guard)
    cursor = guard.execute(sql)
    if cursor.description is None:
        raise Refused("write", "")
    rows, size = [], 0
    for row in itertools.islice(cursor, job["rows"]):
        rows.append([plain(value, most) for value in row])
        if size > job["characters"]:
            break  # this row only shows that there are more
        size += sum(len(value) if isinstance(value, str) else 1 for value in rows[-1])
    return {
        "columns": [column[0].replace(_OURS, "") for column in cursor.description],
        "rows": rows,
    }


def answer(job: dict[str, Any]) -> dict[str, Any]:
    try:
        return run(job)
    except Refused as refusal:
        kind, message = refusal.args
    except MemoryError:
        kind, message = "memory", "The query needs too much memory"
    except (sqlite3.Error, UnicodeError) as error:
        kind, message = getattr(error, "sqlite_errorname", ""), str(error)[:2000]
    return {"error": kind, "message": message.replace(_OURS, "")}


if __name__ == "__main__":
    json.dump(answer(json.load(sys.stdin.buffer)), sys.stdout)
