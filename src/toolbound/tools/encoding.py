"""The one encoder of what tools return."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
import pydantic_core
from pydantic import BaseModel

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import Media
from toolbound.tools.iterators import finite
from toolbound.tools.tables import converter_for, with_text_keys

MAX_RESULT_CHARACTERS = 100_000_000
MAX_MEDIA_BYTES = 20_000_000
# A result is encoded outside its tool's timeout, so a slow iterator needs a limit of its own.
MAX_READING_SECONDS = 10.0
_MANY = 5_000  # rows, which take some milliseconds to encode
_MAX_DIGITS = 4000  # JSON readers refuse a much longer integer, so it is written as text
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONSTANTS = {"NaN": "null", "Infinity": '"Infinity"', "-Infinity": '"-Infinity"', "": ""}
_UP_TO_CONSTANT = re.compile(r'((?:[^"NI-]++|"(?:[^"\\]++|\\.)*+"|-(?!I))*+)(NaN|-?Infinity|\Z)')


class Encoded(str):
    """A result that is JSON text already."""


def is_large(value: Any, depth: int = 2) -> bool:
    """Tell at a glance whether a result, or one of its first parts, has very many rows."""
    kind: type = type(value)
    if kind in _SCALARS:
        return False
    if kind is dict or kind is list or kind is tuple:
        if len(value) > _MANY:
            return True
        parts = value.values() if kind is dict else value[:4]
        if not depth or _SCALARS.issuperset(map(type, parts)):
            return False
        return any(is_large(part, depth - 1) for part in islice(parts, 16))
    if converter_for(kind):
        shape = value.shape if hasattr(kind, "shape") else ()  # not a row's column of that name
        return math.prod(shape) > _MANY
    is_record = isinstance(value, BaseModel) or hasattr(kind, "__dataclass_fields__")
    return is_record and is_large(getattr(value, "__dict__", None), depth)


def encode_result(value: Any) -> tuple[str, bool, tuple[Media, ...]]:
    """Return a result's text, whether that is prose and not JSON, and its media."""
    media: tuple[Media, ...] = ()
    if type(value) is Encoded:
        return str(value), False, media
    if isinstance(value, Media):
        value = [value]
    if isinstance(value, (list, tuple)) and any(isinstance(item, Media) for item in value):
        media = tuple(item for item in value if isinstance(item, Media))
        if sum(len(item.data) for item in media) > MAX_MEDIA_BYTES:
            raise ValueError(f"its media are larger than {MAX_MEDIA_BYTES} bytes")
        value = [
            f"({item.mime_type} attached)" if isinstance(item, Media) else item for item in value
        ]
        if all(isinstance(item, str) for item in value):
            value = "\n".join(value)
    is_text = type(value) is str and bool(value.strip())
    text = _encodable(value) if is_text else encode_json(finite(value, MAX_READING_SECONDS))
    if not is_text and len(text) > _MAX_DIGITS and _may_hold_endless_number(text):
        text = encode_json(
            json.loads(text, parse_int=lambda n: n if len(n) > _MAX_DIGITS else int(n))
        )
    if len(text) > MAX_RESULT_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_RESULT_CHARACTERS} characters")
    return text, is_text, media


def _encodable(text: str) -> str:
    """Spell out a lone surrogate, such as Python gives for a stray byte in a file's name."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _may_hold_endless_number(text: str) -> bool:
    half = _MAX_DIGITS // 2  # such a number fills at least one block of this size
    return any(text[start : start + half].isdigit() for start in range(0, len(text), half))


def encode_json(value: Any) -> str:
    """Write strict JSON: NaN, which marks a gap, becomes null, and an infinity becomes text."""
    text = pydantic_core.to_json(
        value, inf_nan_mode="constants", bytes_mode="base64", fallback=_plain
    ).decode()
    if "NaN" in text or "Infinity" in text:
        return _UP_TO_CONSTANT.sub(lambda found: found[1] + _CONSTANTS[found[2]], text)
    return text


def _plain(value: Any) -> Any:
    if convert := converter_for(value.__class__):
        return finite(convert(value), MAX_READING_SECONDS)
    if isinstance(value, Mapping):  # its keys may repeat, as HTTP headers do
        return finite(with_text_keys(value), MAX_READING_SECONDS)
    if hasattr(value, "keys"):
        return finite(dict(value), MAX_READING_SECONDS)
    if hasattr(value, "tolist"):  # arrays and tensors
        return finite(value.tolist(), MAX_READING_SECONDS)
    return msgspec.to_builtins(value, enc_hook=_inside_struct)


def _inside_struct(value: Any) -> Any:
    if not converter_for(value.__class__):
        raise TypeError(f"a {type(value).__name__} has no JSON form")
    return msgspec.json.decode(encode_json(finite(value)))


def encode_arguments(arguments: Mapping[str, Any]) -> str:
    """Write arguments from code as a model would have. NaN stays, to be refused later."""
    revealed = {
        k: v.get_secret_value() if hasattr(v, "get_secret_value") else v
        for k, v in arguments.items()
    }
    try:
        return pydantic_core.to_json(
            finite(revealed, keep_keys=True),
            by_alias=True,
            inf_nan_mode="constants",
            fallback=_plain,
        ).decode()
    except ValueError as error:
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(revealed)  # a lone surrogate, which the path will refuse
        raise ConfigurationError(f"the arguments cannot be written as JSON: {error}") from error
