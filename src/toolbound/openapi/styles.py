"""Writing a value in each of OpenAPI's styles, so that it stays that one value."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from toolbound.openapi.operation import Field, encoding_of

Escape = Callable[[str], str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_COOKIE_VALUE = re.compile(r'("?)[!#-+\--:<-\[\]-~]*\1')


def escaped(text: str) -> str:
    return quote(text, safe="")


def in_segments(text: str) -> str:
    """Escape a value that spans several segments of a path. A colon could name another method."""
    if "" in text.split("/"):
        raise ValueError("is part of the path, and cannot begin or end with a slash, or have two")
    return quote(text, safe="/@")


def in_cookie(text: str) -> str:
    """Return the text as it is if a cookie can hold it: a server compares what it once set."""
    return text if _COOKIE_VALUE.fullmatch(text) else escaped(text)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else as_json(value)


def single(field: Field, value: Any, escape: Escape = escaped) -> str:
    """Write a value for a path or a header."""
    if field.media_type:
        return escape(_as_content(field, value))
    if field.style == "matrix":
        return "".join(f";{k}={v}" if v else f";{k}" for k, v in pairs(field, value, escape))
    start = "." if field.style == "label" else ""
    if isinstance(value, dict) and field.explode:
        words = [f"{escape(key)}={escape(as_text(item))}" for key, item in value.items()]
    else:
        words = [escape(as_text(item)) for item in _flat(value)]
    delimiter = start if start and field.explode else _delimiter(field, escape)
    return start + _joined(value, words, delimiter)


def pairs(field: Field, value: Any, escape: Escape = escaped) -> Iterator[tuple[str, str]]:
    """Yield the names and values for a query, a cookie or a form."""
    name = escape(field.name)
    if field.style == "cookie":
        escape = in_cookie
    elif field.allows_reserved and field.place != "path":
        escape = _with_reserved
    if value is None:
        return
    if field.media_type and not (
        isinstance(value, list) and encoding_of(field.media_type) == "raw"
    ):
        yield name, escape(_as_content(field, value))
    elif field.style == "deepObject":
        yield from ((escape(k), escape(v)) for k, v in _bracketed(field.name, value))
    elif isinstance(value, dict) and not field.style:
        yield name, escape(as_json(value))
    elif isinstance(value, dict) and field.explode:
        # The standard is silent on a list in here. Spring and ASP.NET read its name repeated.
        for key, member in value.items():
            listed = member if isinstance(member, list) else [member]
            yield from ((escape(key), escape(as_text(v))) for v in listed if v is not None)
    elif isinstance(value, list) and field.explode:
        yield from ((name, escape(as_text(item))) for item in value)
    else:
        words = [escape(as_text(item)) for item in _flat(value)]
        yield name, _joined(value, words, _delimiter(field, escape))


def _joined(value: Any, words: list[str], delimiter: str) -> str:
    has_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if has_texts and any(delimiter in word for word in words):
        raise ValueError(f"an item with {unquote(delimiter)!r} in it would be read as several")
    return delimiter.join(words)


def _with_reserved(text: str) -> str:
    # The other reserved characters would end the value, or change it.
    return quote(text, safe=":/?@!$'()*,")


def _as_content(field: Field, value: Any) -> str:
    return as_json(value) if encoding_of(field.media_type) == "json" else as_text(value)


def _delimiter(field: Field, escape: Escape) -> str:
    return escape(_DELIMITERS[field.style]) if field.style in _DELIMITERS else ","


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [word for pair in value.items() for word in pair]
    return value if isinstance(value, list) else [value]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Write nested names as Rails, PHP and Stripe read them. The standard stops at one level."""
    if isinstance(value, dict):
        for key, item in value.items():
            if "[" in key or "]" in key:
                raise ValueError("a key cannot hold a square bracket")
            yield from _bracketed(f"{name}[{key}]", item)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _bracketed(f"{name}[{index if isinstance(item, dict | list) else ''}]", item)
    else:
        yield name, "" if value == [] else as_text(value)
