"""Walking JSON values."""

import base64
from collections.abc import Iterator
from typing import Any

_NESTED = frozenset({dict, list})


def leaves(value: Any) -> Iterator[str]:
    """Each string and number in a JSON value, as text."""
    if isinstance(value, dict):
        for item in value.values():
            yield from leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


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
    if isinstance(value, dict):
        return {key: comparable_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable_json(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
