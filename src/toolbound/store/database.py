"""What the store needs of a database. The SQL itself is written once, for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol, TypeVar

T = TypeVar("T")

Presence = Literal["alive", "dead", "unknown"]


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Sql(Protocol):
    """A connection. Statements use `?`, and `epoch_now()` for the database's own clock."""

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Cursor: ...
    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def change(self, statement: str, parameters: Sequence[Any], or_else: type[Exception]) -> None:
        """Execute a statement, and undo the transaction with `or_else` if it changes no row.

        That may be raised as late as the commit, so that nothing has to wait for the count.
        """


Work = Callable[[Sql], T]


class Database(ABC):
    """Work may be run more than once, so it must change nothing but the database.

    The schema is made on first use, and a failure is raised as `StoreError`.
    """

    last_outage = float("-inf")  # when it last could not be reached, by `time.monotonic`

    @abstractmethod
    def write_blocking(self, work: Work[T]) -> T:
        """One transaction, for a caller on a thread of its own or with long work."""

    @abstractmethod
    async def write(self, work: Work[T]) -> T:
        """One short transaction. It is on disk once `flush` has also returned."""

    @abstractmethod
    async def flush(self) -> None: ...

    @abstractmethod
    async def read(self, work: Work[T]) -> T:
        """A short look-up."""

    @abstractmethod
    async def scan(self, work: Work[T]) -> T:
        """A long read, which must not hold up the event loop or any writer."""

    @abstractmethod
    async def announce(self, worker: str) -> None:
        """Let others tell whether this worker's process lives. Call it before each claim."""

    @abstractmethod
    async def presence(self, worker: str) -> Presence:
        """Return what is certain about the process of a worker that has announced itself.

        A paused process is alive. A lost connection proves nothing, so it gives "unknown".
        """

    @abstractmethod
    def maintain(self, *, erase: bool = False) -> None:
        """Blocking upkeep, twice a second while busy. `erase` leaves no trace of deleted rows."""

    @abstractmethod
    def close(self) -> None:
        """Let go of all connections. The next use opens them again."""

    def is_current(self) -> bool:
        """False once the database has been removed from under this object."""
        return True
