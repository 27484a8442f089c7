"""Finding the store that a reader was given: by its location, or through what holds it."""

from functools import cached_property
from typing import Any, Protocol

from toolbound.store.store import Location, Store, locate, open_store


class HoldsStore(Protocol):
    """An async agent, toolbox or `Records`."""

    @cached_property  # pyright does not take one for a plain property
    def store(self) -> Store: ...


class HasAsyncTwin(Protocol):
    """A blocking agent, toolbox or `Records`."""

    @property
    def aio(self) -> HoldsStore: ...


Source = Location | Store | HoldsStore | HasAsyncTwin


def store_of(source: Source) -> Store:
    given: Any = getattr(source, "aio", source)
    given = getattr(given, "store", given)
    return given if isinstance(given, Store) else open_store(locate(given))
