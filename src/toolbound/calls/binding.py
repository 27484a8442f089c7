"""Filling in bound arguments, and telling whether they are what they were for an earlier call."""

import dataclasses
import inspect
import itertools
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel

from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.fact_parts import Secret
from toolbound.core.ids import digest
from toolbound.core.redaction import as_secrets, hashed, texts_in
from toolbound.schema.loose import Numeral
from toolbound.tools.context import Context
from toolbound.tools.identity import comparable

_IDS = frozenset({"run_id", "call_id", "idempotency_key"})
_DIFFERS_EACH_CALL = frozenset({"idempotency_key", "deadline"})
_NO_JSON_FORM = {"opaque": None}
_MOST_FORMAT_1_VALUES = 10


class _WatchedContext(Context):
    """A context that notes which of the call's own ids a bind function reads."""

    __slots__ = ("read",)
    read: set[str]

    def __getattribute__(self, name: str) -> Any:
        if name in _IDS or name in _DIFFERS_EACH_CALL:
            self.read.add(name)
        return super().__getattribute__(name)


async def _bound_value(call: ValidatedCall, name: str, context: Context) -> tuple[Any, set[str]]:
    """Work out one bound value. Also return the ids that it was made from."""
    fields = (getattr(context, field.name) for field in dataclasses.fields(context))
    watched = _WatchedContext(*fields)
    watched.read = set()
    value = call.tool.options.bind[name](watched)
    value = await value if inspect.isawaitable(value) else value
    if type(value) is Numeral:  # from a policy file, where 1.10 may be a version or an amount
        value = value.as_one_of(call.tool.contract.types_of_bound(name))
    return (context, {"idempotency_key"}) if value is watched else (value, watched.read)


async def bind(call: ValidatedCall, session: RunSession) -> ValidatedCall:
    """Return the call with its bound values, and a digest of each for the journal."""
    options, context = call.tool.options, call.context
    values, digests, to_key = {}, {}, []
    for name in options.bind:
        values[name], read = await _bound_value(call, name, context)
        if "idempotency_key" in read:
            to_key.append(name)
        if (
            _may_be_asked_about(call)
            and name not in options.volatile
            and not read & _DIFFERS_EACH_CALL
        ):
            # A value that is made from an id can be compared only under that same id.
            ids = digest([getattr(context, each) for each in sorted(read)]) if read else ""
            digests[name] = f"{ids}:{digest(_json_form(values[name]))}"
    secrets = tuple(_secrets_among(values, options.secret))
    session.journal.state.redactor.add(secrets)
    return replace(
        call,
        arguments=dataclasses.replace(call.arguments, values=call.arguments.values | values),
        checked=replace(call.checked, bindings=digests, bound_secrets=secrets),
        bound_to_key=tuple(to_key),
    )


def _may_be_asked_about(call: ValidatedCall) -> bool:
    return call.is_write or call.tool.options.approval != "never"


async def with_idempotency_key(call: ValidatedCall, key: str) -> ValidatedCall:
    """Return the call under this key, which is known only once it is about to start."""
    context = dataclasses.replace(call.context, idempotency_key=key)
    again = {name: (await _bound_value(call, name, context))[0] for name in call.bound_to_key}
    arguments = dataclasses.replace(call.arguments, values=call.arguments.values | again)
    return replace(call, context=context, arguments=arguments)


def _secrets_among(values: Mapping[str, Any], declared: Iterable[str]) -> Iterator[Secret]:
    for name, value in values.items():
        if name in declared or hasattr(type(value), "get_secret_value"):
            texts = [str(value)] if isinstance(value, int) else texts_in(_json_form(value))
            yield from map(hashed, as_secrets(texts, lambda _: True))


def _json_form(value: Any) -> Any:
    try:
        return _json_parts(value)
    except RecursionError:
        return _NO_JSON_FORM


def _json_parts(value: Any) -> Any:
    """Return all of a value that has a JSON form. A client or a connection in it has none."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif hasattr(type(value), "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _json_parts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_parts, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_json_parts, value), key=repr)
    if not isinstance(value, Iterator):  # reading it would use it up
        with suppress(ValueError, TypeError):
            return comparable(value)
    return _NO_JSON_FORM


def changed_bindings(earlier: Mapping[str, str], call: ValidatedCall) -> list[str]:
    """Name the bound values of a call that are not what these digests say they were."""
    now = call.checked.bindings
    if "" in earlier:
        return [] if _fits_format_1(earlier[""], call) else sorted(now)
    return [
        name
        for name in sorted(now.keys() & earlier.keys())
        if now[name] != earlier[name]
        and now[name].partition(":")[0] == earlier[name].partition(":")[0]
    ]


def _fits_format_1(stored: str, call: ValidatedCall) -> bool:
    """Format 1 kept one digest of the plain values that seemed stable, and not which those were."""
    values = call.arguments.values
    plain = [
        (name, comparable(values[name]))
        for name in call.tool.options.bind
        if isinstance(values[name], str | int | Decimal | uuid.UUID | None)
    ]
    least = 0 if len(plain) <= _MOST_FORMAT_1_VALUES else len(plain) - 2
    return any(
        digest(dict(some)) == stored
        for size in range(len(plain), least - 1, -1)
        for some in itertools.combinations(plain, size)
    )
