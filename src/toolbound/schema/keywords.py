"""The keywords of one schema that hold no further schema, mended for JSON Schema 2020-12.

What a document's author plainly meant is kept. What no validator could apply is left out, and
noted in `lost`.
"""

import json
import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs

from toolbound.core.messages import JsonObject
from toolbound.core.values import clean, map_scalars
from toolbound.schema.loose import (
    Numeral,
    Word,
    is_true,
    items,
    shortened,
    strings,
    text,
    without_spelling,
)
from toolbound.schema.walk import JSON_TYPES

MAX_DESCRIPTION = 1000
VALUE_KEYWORDS = ("enum", "const", "default")

_TYPES = {name: name for name in JSON_TYPES.values()} | {
    **dict.fromkeys(["int", "int32", "int64", "long"], "integer"),
    **dict.fromkeys(["float", "double", "decimal"], "number"),
    **dict.fromkeys(["file", "str", "text", "date", "datetime", "date-time", "uuid"], "string"),
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    *("minContains", "maxContains"),
)
_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_LIMITS = {*_COUNTS, *_BOUNDS, *_BOUNDS.values(), "multipleOf"}
_JAVASCRIPT_LITERAL = re.compile(r"/(\^.*|.*\$)/([a-z]*)", re.S)


def plain_keywords(source: JsonObject, lost: list[str]) -> JsonObject:
    types = types_of(source)
    if not types and source.get("type") not in (None, "any"):
        lost.append(lost_keyword("type", source["type"]))
    mended: JsonObject = {"type": types[0] if len(types) == 1 else types} if types else {}
    if description := text(source.get("description")):
        mended["description"] = shortened(description, MAX_DESCRIPTION)
    if _is_file(source):
        return mended | {"format": "binary"}
    if form := text(source.get("format")):
        mended["format"] = form
    if pattern := usable_pattern(text(source.get("pattern"))):
        mended["pattern"] = pattern
    elif source.get("pattern"):
        lost.append(lost_keyword("pattern", source["pattern"]))
    mended |= {key: True for key in ("uniqueItems", "deprecated") if is_true(source.get(key))}
    return mended | _limits(source, lost) | _values(source, types, lost)


def lost_keyword(keyword: str, value: Any) -> str:
    return f"{keyword}: {value!r:.100}"


def types_of(source: JsonObject) -> list[str]:
    declared = source.get("type")
    names = [name.lower() for name in strings(declared)] + ["null"] * (None in items(declared))
    if not all(name in _TYPES for name in names):
        return []
    return list(dict.fromkeys(_TYPES[name] for name in names))


def _is_file(source: JsonObject) -> bool:
    if "file" in (source.get("type"), source.get("format")) or source.get("format") == "binary":
        return True
    if "contentEncoding" in source:
        return bool(source["contentEncoding"] == "binary")
    return "contentMediaType" in source and "json" not in text(source["contentMediaType"])


@lru_cache(maxsize=1024)
def usable_pattern(pattern: str) -> str | None:
    if literal := _JAVASCRIPT_LITERAL.fullmatch(pattern):
        pattern = "" if "i" in literal[2] else literal[1]
    with suppress(ValueError):
        if pattern and jsonschema_rs.validator_for({"pattern": pattern}):
            return pattern
    return None


def _limits(source: JsonObject, lost: list[str]) -> JsonObject:
    limits: JsonObject = {}
    for key in sorted(_LIMITS.intersection(source)):
        value = source[key]
        if _number(value) is None and value not in (None, True, False, "true", "false"):
            lost.append(lost_keyword(key, value))
    for key in _COUNTS:
        if (count := _number(source.get(key))) is not None and 0 <= count < 2**31 - 1:
            limits[key] = int(count)
    for inclusive, exclusive in _BOUNDS.items():
        if (bound := _number(source.get(inclusive))) is not None:
            limits[exclusive if is_true(source.get(exclusive)) else inclusive] = bound
        if (bound := _number(source.get(exclusive))) is not None:
            limits[exclusive] = bound
    if (step := _number(source.get("multipleOf", source.get("divisibleBy")))) and step > 0:
        limits["multipleOf"] = step
    return limits


def _number(value: Any) -> float | None:
    if value is None:
        return None
    number = _parsed(value) if isinstance(value, str) else value
    return number if type(number) in (int, float) and abs(number) < 1e308 else None


def _parsed(value: str) -> Any:
    if isinstance(value, Numeral):
        return value.number
    try:
        return json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return value


def _values(source: JsonObject, types: list[str], lost: list[str]) -> JsonObject:
    found: JsonObject = {}
    source = source | _read_words(source, types)
    if options := {repr(v): v for each in items(source.get("enum")) for v in _fitted(each, types)}:
        found["enum"] = list(options.values())
    elif source.get("enum") and not (types == ["array"] and "items" in source):
        lost.append(lost_keyword("enum", source["enum"]))
    for key in ("const", "default"):
        if key in source and (fitted := _fitted(source[key], types)):
            found[key] = fitted[0]
    if "const" in source and "const" not in found:
        lost.append(lost_keyword("const", source["const"]))
    return found


def _read_words(source: JsonObject, types: list[str]) -> JsonObject:
    """Read each `Word` among a schema's values as text if that is meant, or else as YAML does."""
    options = items(source.get("enum"))
    is_text = "string" in types if types else any(type(each) is str for each in options)

    def read(value: Any) -> Any:
        if not isinstance(value, Word):
            return value
        is_left_open = value.value is None and value not in options  # as in `default: NULL`
        is_meant = is_left_open or JSON_TYPES[type(value.value)] in types or not is_text
        return value.value if is_meant else str(value)

    return {key: map_scalars(source[key], read) for key in source.keys() & VALUE_KEYWORDS}


def _fitted(value: Any, types: list[str]) -> list[Any]:
    """Return the value in a list, as the declared type has it, or nothing if it cannot."""
    if isinstance(value, Numeral):
        value = value.as_one_of(types)
    spellings = [value]
    if isinstance(value, str):
        spellings = [clean(value), _parsed(value)] if "string" not in types else [clean(value)]
    elif isinstance(value, int | float):
        if isinstance(value, float) and not math.isfinite(value):
            return []
        spellings += [int(value)] if value == int(value) and type(value) is float else []
        spellings.append(json.dumps(value))
    admitted = {*types, "integer"} if "number" in types else types
    fitting = [v for v in spellings if not types or JSON_TYPES.get(type(v)) in admitted][:1]
    if fitting and isinstance(fitting[0], dict | list | float):
        try:
            json.dumps(fitting, allow_nan=False, ensure_ascii=False).encode()
            return [without_spelling(fitting[0])]
        except (ValueError, RecursionError):
            return []
    return fitting
