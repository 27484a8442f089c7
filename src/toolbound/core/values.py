"""Walking JSON values."""

import base64
from collections.abc import Callable, Iterator
from typing import Any

_NESTED = frozenset({dict, list})


def nodes(value: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a JSON value and all that it holds, in order, each with the nearest key above it."""
    yield label, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from nodes(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from nodes(item, label)


def scalars(value: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each string, number and boolean in a JSON value, with the nearest key above it."""
    return (pair for pair in nodes(value, label) if not isinstance(pair[1], dict | list | None))


def leaves(value: Any) -> Iterator[str]:
    """Yield each string and number in a JSON value, as text."""
    return (str(item) for _, item in scalars(value) if not isinstance(item, bool))


def map_scalars(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a JSON value with `change` applied to all but its lists and objects."""
    if isinstance(value, dict):
        return {key: map_scalars(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(item, change) for item in value]
    return change(value)


def copied(value: Any) -> Any:
    """A tool may change what it is given; the record must stay as it was."""
    if type(value) is dict:
        if _NESTED.isdisjoint(map(type, value.values())):
            return value.copy()
        return {k: copied(item) if type(item) in _NESTED else item for k, item in value.items()}
    return list(map(copied, value)) if type(value) is list else value


def clean(text: str) -> str:
    """Text that can be encoded: a lone surrogate becomes a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def from_base64(text: str) -> bytes:
    """Decode base64 in either alphabet, wrapped or unpadded. Raise `ValueError` for all else."""
    bare = "".join(text.split()).replace("-", "+").replace("_", "/")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), validate=True)


def comparable_json(value: Any) -> Any:
    """Return a JSON value in a form that is equal for equal values: 10 and 10.0 are one."""
    return map_scalars(value, lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)
