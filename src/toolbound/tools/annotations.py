"""Questions about users' type annotations."""

import dataclasses
import datetime
import decimal
import enum
import sys
import types
import typing
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import typing_extensions
from pydantic import BaseModel

_WORDLESS = (
    *(int, float, decimal.Decimal, types.NoneType, enum.Enum, uuid.UUID),
    *(datetime.date, datetime.time, datetime.timedelta),
)
_CONTAINERS = (list, tuple, set, frozenset, dict, Sequence, Mapping, typing.Union, types.UnionType)
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)


def vocabulary(annotation: Any) -> frozenset[str] | None:
    """Return every string that this type can hold, or None if it has room for free text."""
    words: set[str] = set()
    seen: set[type] = set()

    def is_closed(kind: Any) -> bool:
        origin, parts = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Literal:
            words.update(part for part in parts if isinstance(part, str))
            return True
        if origin is typing.Annotated:
            return is_closed(parts[0])
        if origin:
            return (
                origin in _CONTAINERS
                and bool(parts)
                and all(is_closed(p) for p in parts if p is not ...)
            )
        if not isinstance(kind, type):
            return kind is None
        if issubclass(kind, enum.Enum):
            words.update(member.value for member in kind if isinstance(member.value, str))
        if issubclass(kind, _WORDLESS) or kind in seen:
            return True
        seen.add(kind)
        fields = _field_types(kind)
        words.update(fields)
        return bool(fields) and all(map(is_closed, fields.values()))

    return frozenset(words) if is_closed(annotation) else None


def _field_types(kind: type) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        computed = dict.fromkeys(kind.model_computed_fields, Any)
        return {name: field.annotation for name, field in kind.model_fields.items()} | computed
    if dataclasses.is_dataclass(kind) or typing_extensions.is_typeddict(kind):
        return typing.get_type_hints(kind)
    return {}


def holds_only(value: Any, words: frozenset[str]) -> bool:
    """Tell whether a value keeps the promise of its declared type, which nothing enforces."""
    if isinstance(value, _WORDLESS):
        return True
    if isinstance(value, str):
        return value in words
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    return isinstance(value, list | tuple | set | frozenset) and all(
        holds_only(item, words) for item in value
    )


def unpacked_fields(kind: Any, local_names: Mapping[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """Yield each key of a TypedDict, its type, and whether it is required."""
    plain = typing.get_origin(kind) or kind
    if not typing_extensions.is_typeddict(plain):
        raise TypeError("only a TypedDict can be unpacked")
    given = dict(zip(getattr(plain, "__parameters__", ()), typing.get_args(kind), strict=False))
    for name, hint in typing.get_type_hints(plain, None, local_names, include_extras=True).items():
        # Where annotations are postponed, the class itself has not seen Required or NotRequired.
        is_required, notes = name in plain.__required_keys__, list[Any]()
        while (origin := typing.get_origin(hint)) in _WRAPPERS:
            hint, *more = typing.get_args(hint)
            notes[:0] = more
            is_required = {typing.Required: True, typing.NotRequired: False}.get(
                origin, is_required
            )
        if typing.get_origin(hint) and (open_ := getattr(hint, "__parameters__", ())):
            hint = hint[tuple(given.get(variable, Any) for variable in open_)]
        elif isinstance(hint, typing.TypeVar):
            hint = given.get(hint, hint)
        yield name, typing.Annotated[hint, *notes] if notes else hint, is_required


def usable_by_pydantic(annotation: Any, local_names: Mapping[str, Any]) -> Any:
    """Replace `typing.TypedDict`, which pydantic refuses before Python 3.12, by its backport."""
    if sys.version_info >= (3, 12):
        return annotation
    twins: dict[type, Any] = {}

    def swapped(kind: Any) -> Any:
        if typing.is_typeddict(kind):
            return twins.get(kind) or twin_of(kind)
        origin, parts = typing.get_origin(kind), typing.get_args(kind)
        new = tuple(map(swapped, parts))
        if all(a is b for a, b in zip(parts, new, strict=True)):
            return kind
        generic: Any = typing.Union if origin is types.UnionType else origin
        return generic[new[0] if len(new) == 1 else new]

    def twin_of(kind: Any) -> Any:
        hints = typing.get_type_hints(
            kind, localns={**local_names, kind.__name__: kind}, include_extras=True
        )
        twin = twins[kind] = typing.cast(Any, typing_extensions.TypedDict)(kind.__name__, {})
        twin.__annotations__ = {name: swapped(hint) for name, hint in hints.items()}
        for attribute in ("__required_keys__", "__optional_keys__", "__total__", "__doc__"):
            setattr(twin, attribute, getattr(kind, attribute))
        return twin

    return swapped(annotation)
