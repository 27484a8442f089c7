"""What the readers share: finding a store, choosing a period, and writing a file."""

import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from toolbound.store.store import Location, Store, locate, open_store

if TYPE_CHECKING:
    from toolbound.blocking import Records
    from toolbound.records import AsyncRecords

T = TypeVar("T")

Source: TypeAlias = "Location | Store | Records | AsyncRecords"


def store_of(source: Source) -> Store:
    given: Any = getattr(source, "aio", source)
    given = getattr(given, "store", given)
    return given if isinstance(given, Store) else open_store(locate(given))


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)


def blocking(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    from toolbound.blocking import wait_for  # brings in the whole runtime

    return wait_for(work)
