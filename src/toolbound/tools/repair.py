"""Lossless repairs that a schema directs, such as "5" where it wants an integer."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

from toolbound.schema.places import Place
from toolbound.schema.walk import JSON_TYPES

MAX_DEPTH = 64

Path = tuple[str | int, ...]

_TIMES = frozenset({"datetime", "time", "timedelta"})
_BELOW_A_MICROSECOND = re.compile(r"[.,]\d{6}0*[1-9]")
_EVERY_TYPE = frozenset(JSON_TYPES.values())
_SCALARS = {kind: name for kind, name in JSON_TYPES.items() if kind not in (list, dict)}


class TooDeep(Exception):
    pass


def number_or_text(text: str) -> float | str:
    """Read a JSON number, as text if a float would lose digits: they may be money."""
    number = float(text)
    is_short = len(text) < 16 and 1e-300 < abs(number) < 1e300
    return number if is_short or Decimal(text) == Decimal(repr(number)) else text


def _exact_number(text: str) -> float | Decimal:
    if isinstance(number := number_or_text(text), float):
        return number
    if math.isinf(float(text)):
        raise ValueError("a number is out of range")
    return Decimal(text)


_decode = msgspec.json.Decoder(float_hook=_exact_number).decode
_encode = msgspec.json.Encoder().encode


def decode(text: str) -> Any:
    """Read JSON. Raise `ValueError` also for a key with two values, of which one would be lost."""
    value = _decode(text)
    # A lost key takes its colon along, which is far quicker to see than the key itself.
    if (colons := text.count(":")) > 1 and (
        colons != _encode(value).count(b":") or "\\u003" in text
    ):
        json.loads(text, object_pairs_hook=_without_repeats, parse_float=Decimal)
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if fields.setdefault(name, value) != value:
            raise ValueError(f"the key {name[:80]!r} has two different values")
    return fields


def repaired(value: Any, place: Place, path: Path, notes: list[str]) -> Any:
    """Return the value as the schema wants it, and add each change to `notes`."""
    if len(path) > MAX_DEPTH:
        raise TooDeep
    kind = JSON_TYPES.get(type(value), "number")
    if type(value) is Decimal and "number" not in place.types:
        is_whole = value == value.to_integral_value()
        notes.append(f"{path_text(path)}: number read as {'integer' if is_whole else 'string'}")
        return int(value) if is_whole else str(value)
    if kind not in place.types:
        mended = _converted(value, place.types)
        if mended is not None:
            new_kind = JSON_TYPES.get(type(mended), "number")
            notes.append(f"{path_text(path)}: {kind} read as {new_kind}")
            value, kind = mended, new_kind
    if kind == "array":
        return [repaired(item, place.item(i), (*path, i), notes) for i, item in enumerate(value)]
    if kind == "object":
        return _repaired_object(value, place, path, notes)
    if type(value) is Decimal or _would_round(value, place):
        return _long_number(Decimal(value), place, path, notes)
    if kind == "string" and _TIMES & place.python_types and _BELOW_A_MICROSECOND.search(value):
        notes.append(f"{path_text(path)}: time rounded to microseconds")
    return value


def _would_round(value: Any, place: Place) -> bool:
    """Tell whether an integer is given to a `float` that cannot hold it."""
    if type(value) is not int or "float" not in place.python_types:
        return False
    takes_integers = any(part.get("type") == "integer" for part in place.parts)
    return not takes_integers and abs(value) < 1e308 and float(value) != value


def _long_number(value: Decimal, place: Place, path: Path, notes: list[str]) -> str | float:
    """Return a number that no float holds as text, where that is admitted, or else rounded."""
    if not {"string", "number"} <= place.types < _EVERY_TYPE:
        notes.append(f"{path_text(path)}: number rounded to the nearest float")
        return float(value)
    if "decimal" not in place.python_types:
        notes.append(f"{path_text(path)}: number read as string")
    return str(value)


def _repaired_object(
    fields: dict[str, Any], place: Place, path: Path, notes: list[str]
) -> dict[str, Any]:
    mended, properties = {}, place.properties
    for name, value in fields.items():
        inner = properties.get(name)
        if inner and _SCALARS.get(type(value)) in inner.types and not inner.python_types:
            mended[name] = value
        elif value is None and inner and name not in place.always_required:
            # Strict modes make a model write null for an optional property that it leaves out.
            notes.append(f"{path_text((*path, name))}: null read as left out")
        else:
            mended[name] = repaired(value, inner or place.other_properties, (*path, name), notes)
    return mended


def _converted(value: Any, admitted: frozenset[str]) -> Any:
    if isinstance(value, str):
        try:
            value = decode(value)
        except ValueError:
            return None
        if isinstance(value, Decimal):
            return None
    if isinstance(value, float) and "number" not in admitted and value.is_integer():
        value = int(Decimal(repr(value)))  # as it was written: 1e23 has no exact float
    return value if JSON_TYPES.get(type(value)) in admitted else None


def path_text(path: Path | list[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path)
    return "".join(steps).removeprefix(".") or "(arguments)"


def is_shallow(value: Any, room: int = MAX_DEPTH) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room >= 0 and all(is_shallow(item, room - 1) for item in items)
