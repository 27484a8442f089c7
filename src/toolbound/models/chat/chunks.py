"""The shape of a Chat reply, or of one chunk of it, and the fields that servers add to that."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from toolbound.core.messages import JsonObject


class _Part(Struct, gc=False, forbid_unknown_fields=True, kw_only=True):
    others: JsonObject | None = field(default=None, name="(others)")  # the fields not named here


class Function(_Part):
    name: str | None = None
    arguments: Any = None


class Fragment(_Part):
    index: int | None = None
    id: str | None = None
    type: Any = None
    function: Function | None = None


class Delta(_Part):
    role: Any = None
    content: Any = None
    tool_calls: list[Fragment] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[JsonObject] | None = None


class Choice(_Part):
    index: int | None = None
    delta: Delta | None = None
    message: Delta | None = None
    messages: list[Delta] | None = None  # Mistral's, when its own tools took part
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    logprobs: Any = None
    error: Any = None


class Chunk(_Part):
    id: Any = None
    model: Any = None
    choices: list[Choice] | None = None
    usage: JsonObject | None = None
    x_groq: JsonObject | None = None
    error: Any = None
    message: Any = None  # only on a flat error
    object: Any = None
    created: Any = None
    system_fingerprint: Any = None
    service_tier: Any = None
    obfuscation: Any = None
    provider: Any = None


_INNER: dict[type[_Part], dict[str, type[_Part]]] = {
    Chunk: {"choices": Choice},
    Choice: {"delta": Delta, "message": Delta, "messages": Delta},
    Delta: {"tool_calls": Fragment},
    Fragment: {"function": Function},
}

# Fractions stay as they were written, so that 4.10 reaches a Decimal with its digits.
decode_usual = msgspec.json.Decoder(Chunk, float_hook=Raw).decode


def with_others(fields: Any) -> Chunk:
    """Read a chunk that `decode_usual` refuses, as it has fields of the server's own."""
    return msgspec.convert(_sorted_out(fields, Chunk), Chunk)


def _sorted_out(value: Any, kind: type[_Part]) -> Any:
    if isinstance(value, list):
        return [_sorted_out(item, kind) for item in value]
    if not isinstance(value, dict):
        return value
    others = {name: value.pop(name) for name in [*value] if name not in kind.__match_args__}
    for name, inner in _INNER.get(kind, {}).items():
        if value.get(name):
            value[name] = _sorted_out(value[name], inner)
    return value | {"(others)": others or None}
