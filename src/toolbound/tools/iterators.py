"""Preparing a result for the encoder, which would read an iterator for ever.

It would also take pandas' times for Python's own, and write different keys alike.
"""

import copy
import dataclasses
import gc
import inspect
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from functools import lru_cache, partial
from itertools import chain
from sys import getsizeof
from types import FunctionType, ModuleType
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from pydantic import BaseModel

from toolbound.tools.tables import converter_for, with_text_keys

# Both limits are for all the iterators of one result together.
MAX_ITEMS = 1_000_000
MAX_BYTES = 200_000_000  # of memory that their items take

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_TEXT, _WHOLE, _DICT = frozenset({str}), frozenset({int}), frozenset({dict})
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_LAZY_ANNOTATION = re.compile("Iterable|Iterator|Generator|Any")


class ResultTooLarge(ValueError):
    """An iterator gave more than a result may hold, or went on for too long."""


def listed(items: Iterator[Any], seconds: float | None = None) -> list[Any]:
    """Read an iterator, and those in its items, to the end. Raise `ResultTooLarge` at a limit."""
    return _Reading(seconds).listed(items)


def finite(value: Any, seconds: float | None = None, *, keep_keys: bool = False) -> Any:
    """Return the value with each iterator in it read to its end, or raise `ResultTooLarge`.

    An iterator is replaced by one over the items that it gave, in a copy of whatever held it. A
    value that needs no change is returned as it is. Keys that would be written alike are told
    apart, unless `keep_keys` is set.
    """
    if type(value) in _SCALARS or _is_flat(value) or not _needs_change(value):
        return value
    return _Reading(seconds, keep_keys).replaced(value)


def _is_flat(value: Any) -> bool:
    """Tell quickly of the commonest results, a plain row or a list of them."""
    if type(value) is dict:
        return _SCALARS.issuperset(map(type, value.values())) and _has_plain_keys(value)
    return (
        type(value) is list
        and _DICT.issuperset(map(type, value))
        and _SCALARS.issuperset(map(type, chain.from_iterable(map(dict.values, value))))
        and _TEXT.issuperset(map(type, set().union(*value)))
    )


def _has_plain_keys(keys: Iterable[Any]) -> bool:
    return _TEXT.issuperset(map(type, keys)) or _WHOLE.issuperset(map(type, keys))


def _needs_change(value: Any) -> bool:
    # Going level by level keeps the work for each string and number out of Python.
    level, seen = [value], set[int]()
    while kinds := set(map(type, level)) - _SCALARS:
        below: list[Any] = []
        for kind in kinds:
            if _is_lazy(kind) or _time_converter(kind):
                return True
            if parts := _parts_of(kind):
                holders: dict[int, Any] = {
                    id(v): v for v in level if type(v) is kind and id(v) not in seen
                }
                seen.update(holders)
                if parts is dict.values and not all(map(_has_plain_keys, holders.values())):
                    return True
                below += chain.from_iterable(map(parts, holders.values()))
        level = below
    return False


@lru_cache(maxsize=1024)
def _is_lazy(kind: Any) -> bool:
    return issubclass(kind, Iterator) or bool(_lazy_properties(kind))


@lru_cache(maxsize=1024)
def _time_converter(kind: Any) -> Callable[[Any], Any] | None:
    return converter_for(kind) if issubclass(kind, date | timedelta) else None


@lru_cache(maxsize=1024)
def _parts_of(kind: Any) -> Callable[[Any], Iterable[Any]] | None:
    """Return the function that gives what an encoder would write of such a value, if any."""
    if issubclass(kind, dict):
        return dict.values
    if issubclass(kind, _COLLECTIONS):
        return iter
    if issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
        return partial(_field_values, _field_names(kind))
    return None


@lru_cache(maxsize=1024)
def _field_names(kind: Any) -> tuple[str, ...]:
    if issubclass(kind, BaseModel):
        names = [name for name, field in kind.model_fields.items() if not field.exclude]
        has_extra = kind.model_config.get("extra") == "allow"
        return (*names, "__pydantic_extra__") if has_extra else tuple(names)
    return tuple(field.name for field in dataclasses.fields(kind))


def _field_values(names: tuple[str, ...], holder: Any) -> list[Any]:
    return [getattr(holder, name, None) for name in names]


@lru_cache(maxsize=1024)
def _lazy_properties(kind: type) -> dict[str, str]:
    """Return the computed fields that may give an iterator, each with its name in JSON."""
    found = {}
    for name, field in kind.model_computed_fields.items() if issubclass(kind, BaseModel) else ():
        wrapped: Any = field.wrapped_property
        function = getattr(wrapped, "fget", None) or wrapped.func
        declared = f"{field.return_type} {function.__annotations__.get('return')}"
        if inspect.isgeneratorfunction(function) or _LAZY_ANNOTATION.search(declared):
            found[name] = field.alias or name
    return found


class _Reading:
    """Reads the iterators of one result, and counts what they give against the limits."""

    def __init__(self, seconds: float | None, keeps_keys: bool = False) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        self._items = self._bytes = 0
        self._open_iterators = 0
        self._keeps_keys = keeps_keys

    def listed(self, items: Iterator[Any]) -> list[Any]:
        read: list[Any] = []
        self._open_iterators += 1
        try:
            for item in items:
                read.append(self.replaced(item))
                self._items += 1
                if self._items > MAX_ITEMS:
                    raise ResultTooLarge(f"its iterators give more than {MAX_ITEMS} items")
                if self._bytes > MAX_BYTES:
                    raise ResultTooLarge(f"its iterators give more than {MAX_BYTES} bytes")
                if time.monotonic() > self._deadline:
                    raise ResultTooLarge(f"its iterators take more than {self._seconds} seconds")
        except ResultTooLarge:
            read.clear()  # the traceback would keep the items alive
            if inspect.isgenerator(items):
                items.close()
            raise
        self._open_iterators -= 1
        return read

    def replaced(self, value: Any) -> Any:
        kind: type = type(value)
        if self._open_iterators:
            self._bytes += getsizeof(value)
        if kind in _SCALARS:
            return value
        if _is_lazy(kind):
            if isinstance(value, BaseModel):
                return self._with_computed_fields(value)
            return iter(self.listed(value))
        if convert := _time_converter(kind):
            return convert(value)
        parts_of = _parts_of(kind)
        if parts_of is None:
            if self._open_iterators:
                self._bytes += _size_of_contents(value, depth=3)
            return value
        if self._open_iterators and isinstance(value, dict):
            self._bytes += sum(len(key) for key in value if type(key) is str)
        elif self._open_iterators and isinstance(value, BaseModel):
            self._bytes += getsizeof(vars(value)) + getsizeof(value.model_fields_set)
        if isinstance(value, dict) and not (self._keeps_keys or _has_plain_keys(value)):
            value = with_text_keys(value)
        kept_keys = self._keeps_keys
        # A model's serializers expect keys of the types that it declares.
        self._keeps_keys |= hasattr(kind, "__pydantic_serializer__")
        value = self._with_parts_replaced(value, list(parts_of(value)))
        self._keeps_keys = kept_keys
        return value

    def _with_parts_replaced(self, holder: Any, parts: list[Any]) -> Any:
        if _SCALARS.issuperset(map(type, parts)):
            if self._open_iterators:
                self._bytes += sum(map(getsizeof, parts))
            return holder
        new = list(map(self.replaced, parts))
        if all(one is other for one, other in zip(parts, new, strict=True)):
            return holder
        return _rebuilt(holder, new)

    def _with_computed_fields(self, model: BaseModel) -> Any:
        """Write a model out if a computed field has an iterator, which an encoder would remake."""
        lazy = _lazy_properties(type(model))
        computed = {alias: getattr(model, name) for name, alias in lazy.items()}
        replaced = self.replaced(computed)
        model = self._with_parts_replaced(model, _field_values(_field_names(type(model)), model))
        if replaced is computed:
            return model
        fields = model.model_dump(mode="json", by_alias=True, exclude=set(lazy))
        return fields | replaced


def _rebuilt(holder: Any, parts: list[Any]) -> Any:
    if isinstance(holder, dict):
        return dict(zip(dict.keys(holder), parts, strict=True))
    if isinstance(holder, tuple) and hasattr(holder, "_make"):
        return holder._make(parts)
    if isinstance(holder, _COLLECTIONS):
        return next(kind for kind in _COLLECTIONS if isinstance(holder, kind))(parts)
    twin = copy.copy(holder)
    for name, part in zip(_field_names(holder.__class__), parts, strict=True):
        object.__setattr__(twin, name, part)  # it may be frozen
    return twin


def _size_of_contents(value: Any, depth: int) -> int:
    """Estimate the memory that an object of an unknown type holds, such as a database row."""
    shared = (type, ModuleType, FunctionType)
    parts = astuple(value) if isinstance(value, Struct) else gc.get_referents(value)
    held = [part for part in parts[:100] if not isinstance(part, shared)]
    deeper = sum(_size_of_contents(part, depth - 1) for part in held) if depth > 1 else 0
    return sum(map(getsizeof, held)) + deeper
