"""When two calls are the same call, however their arguments were spelled."""

import dataclasses
import datetime
import decimal
import enum
import string
import uuid
from collections.abc import Collection, Mapping
from typing import Any

import pydantic_core
from pydantic import BaseModel

from toolbound.core.errors import ConfigurationError

_SCALARS = (str, int, float, decimal.Decimal, datetime.date, datetime.timedelta, uuid.UUID)
_formatter = string.Formatter()
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def comparable(value: Any) -> Any:
    """Return a JSON value that is equal for equal arguments, as for 10 and Decimal("10.00")."""
    if isinstance(value, enum.Enum):
        return comparable(value.value)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | float | decimal.Decimal):
        return {"number": str(decimal.Decimal(str(value)).normalize(_EXACT) or 0)}
    if isinstance(value, Mapping):
        return {str(key): comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(comparable, value), key=repr)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return comparable(_fields(value)[0])
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    if hasattr(value, "get_secret_value"):
        return comparable(value.get_secret_value())
    return pydantic_core.to_jsonable_python(value, bytes_mode="base64")


def as_given(given: Any, typed: Any) -> Any:
    """Return `comparable` of only what the model gave, since a default may be new each time."""
    if isinstance(given, dict):
        fields, defaults = _fields(typed)
        kept = {
            name: as_given(item, fields.get(name, item))
            for name, item in given.items()
            if name not in defaults or defaults[name] != fields[name]
        }
        # Two members of a union may differ in nothing but a field that was left at its default.
        return [type(typed).__name__, kept] if defaults else kept
    if isinstance(given, list):
        is_parallel = isinstance(typed, list | tuple) and len(typed) == len(given)
        items = list(map(as_given, given, typed if is_parallel else given))
        return sorted(set(map(repr, items))) if isinstance(typed, set | frozenset) else items
    return comparable(typed if isinstance(typed, _SCALARS) else given)


def _fields(typed: Any) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Return an object's values by the names that a model gives them, and their fixed defaults."""
    values: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    if isinstance(typed, BaseModel):
        declared: list[Any] = [
            (f.alias or n, n, f) for n, f in type(typed).__pydantic_fields__.items()
        ]
    elif dataclasses.is_dataclass(typed):
        declared = [(field.name, field.name, field) for field in dataclasses.fields(typed)]
    else:
        return typed if isinstance(typed, Mapping) else values, defaults
    for name, attribute, field in declared:
        values[name] = getattr(typed, attribute, None)
        is_empty = field.default_factory in (list, dict, set)
        default = field.default_factory() if is_empty else field.default
        if default is not dataclasses.MISSING and default is not pydantic_core.PydanticUndefined:
            defaults[name] = default
    return values, defaults


def check_template(template: str, arguments: Collection[str]) -> None:
    try:
        fields = [field for _, field, _, _ in _formatter.parse(template) if field is not None]
    except ValueError as error:
        raise ConfigurationError(f"the key {template!r} is not a template: {error}") from error
    for field in fields:
        if field.partition(".")[0].partition("[")[0] not in arguments:
            raise ConfigurationError(f"the key names {field!r}, which is not an argument")
