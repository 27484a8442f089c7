"""Defaults that are made anew each time, such as an id or today's date."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from toolbound.tools.iterators import finite


def with_made_defaults(given: Any, value: Any) -> Any:
    """Return JSON arguments with what each `default_factory` has made for their typed `value`."""
    if isinstance(given, list) and isinstance(value, list | tuple) and len(given) == len(value):
        return list(map(with_made_defaults, given, value))
    if not isinstance(given, dict):
        return given
    if isinstance(value, Mapping) and len(given) == len(value):
        return {name: with_made_defaults(item, value.get(name)) for name, item in given.items()}
    filled = dict(given)
    for name, attribute, has_factory in _fields(value):
        if name in given:
            filled[name] = with_made_defaults(given[name], getattr(value, attribute))
        elif has_factory:
            made = finite(getattr(value, attribute), keep_keys=True)
            filled[name] = to_jsonable_python(made, by_alias=True, serialize_unknown=True)
    return filled


def _fields(value: Any) -> Iterator[tuple[str, str, bool]]:
    """Yield each field's name in JSON, its attribute, and whether a factory fills it."""
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            is_secret = hasattr(getattr(value, name), "get_secret_value")  # it has no JSON form
            yield field.alias or name, name, field.default_factory is not None and not is_secret
    elif dataclasses.is_dataclass(value):
        for each in dataclasses.fields(value):
            yield (
                each.name,
                each.name,
                each.init and each.default_factory is not dataclasses.MISSING,
            )
