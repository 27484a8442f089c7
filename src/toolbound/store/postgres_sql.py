"""The store's SQL on a PostgreSQL connection, in as few round trips as the work allows.

Statements wait until a result is asked for, and then travel together through libpq's pipeline,
with their values as bound parameters. psycopg's own pipeline writes each statement to the socket
by itself. libpq writes a batch of up to 8 kB at once, so a pause cannot split it.
"""

import functools
import math
import re
import selectors
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

Connection = psycopg.Connection[Any]

_DIALECT = {
    "epoch_now()": "date_part('epoch', statement_timestamp())",
    "BLOB": "BYTEA",
    "WITHOUT ROWID": "",
    "?": "\0",
}
# Quoted text is matched to be skipped.
_WORDS = re.compile(r"'[^']*'|epoch_now\(\)|\bBLOB\b|WITHOUT ROWID|\?")
_BYTEA, _INT8, _INT4, _TEXT, _FLOAT8 = (
    psycopg.postgres.types[name].oid for name in ("bytea", "int8", "int4", "text", "float8")
)
# Only an error keeps the server from a COMMIT in the same batch, and plain SQL cannot raise one
# but by a cast that fails. The text explains itself in the server's log.
_MUST_CHANGE = (
    "WITH changed AS ({} RETURNING 1) SELECT ('toolbound found the store changed, and will look "
    "again ' || count(*))::int FROM changed HAVING count(*) = 0"
)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Bound(NamedTuple):
    text: bytes
    types: list[int]
    values: list[bytes]


class Result:
    def __init__(self, statements: "Statements") -> None:
        self._statements = statements
        self.count = 0
        self.rows: list[Any] = []
        self.or_else: type[Exception] | None = None  # of a statement that must change a row
        self._taken = 0

    @property
    def rowcount(self) -> int:
        self._statements.send()
        return self.count

    def fetchall(self) -> list[Any]:
        self._statements.send()
        rest, self._taken = self.rows[self._taken :], len(self.rows)
        return rest

    def fetchone(self) -> Any:
        self._statements.send()
        self._taken += 1
        return self.rows[self._taken - 1] if self._taken <= len(self.rows) else None


class Statements:
    def __init__(self, connection: Connection, *, before_each_batch: str | None = None) -> None:
        self._connection, self._before_each_batch = connection, before_each_batch
        self._unsent: list[tuple[_Bound, Result]] = []

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Result:
        if self._before_each_batch and not self._unsent:
            self._unsent.append((_bind(self._before_each_batch, ()), Result(self)))
        result = Result(self)
        self._unsent.append((_bind(statement, parameters), result))
        return result

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> None:
        for row in rows:
            self.execute(statement, row)

    def change(self, statement: str, parameters: Sequence[Any], or_else: type[Exception]) -> None:
        self.execute(_MUST_CHANGE.format(statement), parameters).or_else = or_else

    def send(self) -> None:
        """Run the waiting statements in one round trip, and raise the first one's error."""
        unsent, self._unsent = self._unsent, []
        if not unsent:
            return
        try:
            answers = _exchange(self._connection.pgconn, [bound for bound, _ in unsent])
        except BaseException:
            self._connection.close()  # it is somewhere in the middle of a batch
            raise
        loader = Transformer(self._connection)
        for (_, result), answer in zip(unsent, answers, strict=True):
            if answer.status == ExecStatus.FATAL_ERROR:
                error = _error(answer)
                is_unchanged = isinstance(error, psycopg.errors.InvalidTextRepresentation)
                raise result.or_else if result.or_else and is_unchanged else error
            result.count = answer.command_tuples or 0
            if answer.ntuples:
                loader.set_pgresult(answer)
                result.rows = loader.load_rows(0, answer.ntuples, tuple)


@functools.lru_cache(512)
def _translate(statement: str) -> list[str]:
    """Return the statement in PostgreSQL's dialect, split at its parameters."""
    return _WORDS.sub(lambda word: _DIALECT.get(word[0], word[0]), statement).split("\0")


def _bind(statement: str, parameters: Sequence[Any]) -> _Bound:
    first, *rest = _translate(statement)
    if len(rest) != len(parameters):
        raise psycopg.ProgrammingError(f"{len(parameters)} values for {len(rest)} parameters")
    text, types, values = [first], [], []
    for value, following in zip(parameters, rest, strict=True):
        # A null parameter needs a type, which `? IS NULL` does not give. The keyword needs none.
        if value is None or (isinstance(value, float) and math.isnan(value)):
            text += "NULL", following
        else:
            kind, data = _encode(value)
            types.append(kind)
            values.append(data)
            text += f"${len(values)}", following
    return _Bound("".join(text).encode(), types, values)


def _encode(value: object) -> tuple[int, bytes]:
    """Return a value's type and binary form. As on SQLite, a bool is the integer 0 or 1.

    Text is declared as text, because the server quotes a value that it fails to convert.
    """
    if isinstance(value, str):
        return _TEXT, value.encode()
    if isinstance(value, int):
        kind, size = (_INT4, 4) if abs(value) < 2**31 else (_INT8, 8)
        return kind, value.to_bytes(size, signed=True)
    if isinstance(value, float):
        return _FLOAT8, struct.pack("!d", value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _BYTEA, bytes(value)
    raise psycopg.ProgrammingError(f"a value of type {type(value).__name__} cannot be stored")


def _exchange(connection: PGconn, batch: list[_Bound]) -> list[PGresult]:
    """Send a batch, and return an answer for each statement."""
    connection.enter_pipeline_mode()
    for text, types, values in batch:
        formats = [Format.BINARY] * len(values)
        connection.send_query_params(text, values, types, formats, Format.BINARY)
    connection.pipeline_sync()
    answers: list[PGresult] = []
    with _Selector() as selector:
        selector.register(connection.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while connection.flush():
            selector.select()
            connection.consume_input()  # the server may be unable to read until we do
        selector.modify(connection.socket, selectors.EVENT_READ)
        while True:
            while connection.is_busy():
                selector.select()
                connection.consume_input()
            answer = connection.get_result()
            if answer is not None and answer.status == ExecStatus.PIPELINE_SYNC:
                break
            if answer is not None:
                answers.append(answer)
                if answer.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
                    raise _error(answer)
            if connection.status == psycopg.pq.ConnStatus.BAD:
                raise psycopg.OperationalError("the connection was lost")
    connection.exit_pipeline_mode()
    if len(answers) > len(batch):  # the commit that ends a batch outside a transaction has failed
        raise _error(answers[-1])
    return answers


def _error(answer: PGresult) -> psycopg.Error:
    """Return the server's error without its details, which may quote a row."""
    message = answer.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"the connection was lost"
    try:
        kind = psycopg.errors.lookup((answer.error_field(DiagnosticField.SQLSTATE) or b"").decode())
    except KeyError:
        kind = psycopg.DatabaseError
    return kind(message.decode(errors="replace"))
