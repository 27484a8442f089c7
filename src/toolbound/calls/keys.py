"""A write's key: its canonical text, and the earlier writes that have used it."""

import decimal
import enum
import string
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolbound.calls.hooks import guarded, run_hook
from toolbound.calls.results import Refused, refusal
from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.errors import Code
from toolbound.core.fact_parts import KeyEntry
from toolbound.core.ids import digest
from toolbound.core.precedents import KeyUse
from toolbound.core.principal import owner_digest
from toolbound.core.results import to_json
from toolbound.tools.identity import comparable

_formatter = string.Formatter()


class WriteKey(NamedTuple):
    """Where a key is recorded: under the tool's name and each of its earlier names."""

    entries: tuple[KeyEntry, ...]
    format_1: tuple[str, ...] = ()  # the digests that it could have had there
    near_format_1: tuple[str, ...] = ()  # in another letter case, or by an earlier template


class KeyUses(NamedTuple):
    """The other writes under a key, leaving out those that did not happen."""

    entries: tuple[KeyEntry, ...]  # numbered for the next use
    same: tuple[KeyUse, ...]
    similar: tuple[KeyUse, ...]  # their keys differ only in letter case or outer spaces
    freed: tuple[KeyUse, ...]  # they took effect, and another write has undone them


class _Parts(NamedTuple):
    values: list[Any]
    names: list[str]  # of each value, for an error
    literals: list[str] | None = None  # of a template: what stands before each value, and last


async def key_of(call: ValidatedCall, session: RunSession) -> WriteKey:
    """Work out a write's own key. Raises `Refused` if a part of it is missing."""
    tool = call.tool
    assert tool.options.key
    names = (tool.name, *sorted(tool.options.renamed_from))
    return await _key(call, session, tool.options.key, "key", names)


def superseded_by(own: KeyUses) -> set[tuple[str, str]]:
    """Return what a new use of a key frees: its earlier uses, and the key of what freed those."""
    found = {(key, use.freed_by or "") for use in own.freed for key in use.then_frees}
    earlier = [use.call for use in own.same if use.status == "yes"]
    return found | {(entry.digest, call) for entry in own.entries for call in earlier}


async def undone_by(call: ValidatedCall, session: RunSession) -> set[tuple[str, str]]:
    """Return the uses of keys that a write's `frees` names, by digest and call."""
    found: set[tuple[str, str]] = set()
    for name, declared in call.tool.options.frees.items():
        other = session.tools.by_name.get(name)
        names = (name, *sorted(other.options.renamed_from if other else ()))
        key = await _key(call, session, declared, f"frees {name}", names)
        uses = await uses_of(key, call, session)
        digests = [*(entry.digest for entry in key.entries), *key.format_1]
        found |= {(each, use.call) for use in uses.same if use.status == "yes" for each in digests}
    return found


async def _key(
    call: ValidatedCall, session: RunSession, template: object, hook: str, names: Sequence[str]
) -> WriteKey:
    if isinstance(template, str):
        parts = await guarded("key", _fill(template, call.arguments.values), call, session)
    else:
        parts = _from_function(await run_hook(hook, call, session), call, hook)
    if missing := [n for n, v in zip(parts.names, parts.values, strict=True) if _is_missing(v)]:
        message = (
            f"{', '.join(dict.fromkeys(missing))}: required, because this write is recognised by "
            "it. The call was not run."
        )
        raise Refused(refusal(Code.INVALID_ARGUMENTS, message), call.checked)
    tenant = call.context.user.tenant
    texts = [_canonical(value) for value in parts.values] or [_filled_in(parts)]
    entries = [_entry(tenant, name, texts) for name in names]
    if parts.literals and [_filled_in(parts)] != texts:
        # So that "refund-{order}" and lambda order: f"refund-{order}" are one key too.
        entries += [_entry(tenant, name, [_filled_in(parts)], is_alias=True) for name in names]
    key = WriteKey(tuple({entry.digest: entry for entry in entries}.values()))
    if not await session.store.has_format_1_keys():
        return key

    def digests(each: _Parts) -> set[str]:
        forms = list(_format_1_forms(each))
        return {digest(tenant, name, comparable(form)) for name in names for form in forms}

    owner, near = owner_digest(call.context.user), set[str]()
    for name in names:
        lookups = session.journal.lookups
        near.update(await lookups.format_1_keys(name, owner, call.arguments.fingerprint()))
    for change in (str.lower, str.upper, str.strip):
        values = [change(value) if isinstance(value, str) else value for value in parts.values]
        near |= digests(parts._replace(values=values))
    same = digests(parts)
    return key._replace(format_1=tuple(same), near_format_1=tuple(near - same))


async def uses_of(key: WriteKey, call: ValidatedCall, session: RunSession) -> KeyUses:
    ours = {entry.digest: entry for entry in key.entries}
    uses = await session.journal.lookups.key_uses([*ours, *key.format_1, *key.near_format_1])
    same: dict[str, KeyUse] = {}
    similar: dict[str, KeyUse] = {}
    # A use is recorded under several digests, and whoever freed it may have known only some.
    freed = {use.call: use for use in uses if use.freed_by}
    for use in uses:
        entry = ours.get(use.digest)
        if (
            use.status == "no"
            or use.call == call.state.id
            or use.call in freed
            or (entry and entry.is_alias and use.is_alias)
        ):
            continue
        is_same = entry.exact == use.exact if entry else use.digest in key.format_1
        (same if is_same else similar)[use.call] = use
    counts = {use.digest: use.number for use in uses}
    entries = tuple(replace(e, number=counts.get(e.digest, 0) + 1) for e in key.entries)
    return KeyUses(entries, tuple(same.values()), tuple(similar.values()), tuple(freed.values()))


async def _fill(template: str, values: Mapping[str, Any]) -> _Parts:
    found, names, literals = [], [], [""]
    for literal, field, spec, _ in _formatter.parse(template):
        literals[-1] += literal
        if field is not None:
            value = _field(field, values)
            found.append(format(value, spec) if spec and value is not None else value)
            names.append(field)
            literals.append("")
    return _Parts(found, names, literals)


def _field(field: str, values: Mapping[str, Any]) -> Any:
    try:
        return _formatter.get_field(field, (), values)[0]
    except (LookupError, AttributeError, TypeError):  # it, or what holds it, was left out
        return None


def _from_function(key: Any, call: ValidatedCall, hook: str) -> _Parts:
    given = call.arguments.values
    asked = call.tool.hooks[hook].arguments or call.tool.contract.names
    absent = [name for name in asked if _is_missing(given.get(name))]
    values = list(key) if isinstance(key, tuple | list) and key else [key]
    if any(given.get(name) is None for name in absent):  # an f-string makes text of it
        values = [None if isinstance(v, str) and "None" in v else v for v in values]
    return _Parts(values, [", ".join(absent) or "its key"] * len(values))


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, tuple | list) and not value)


def _canonical(value: Any) -> str:
    """Return a value's text, in which 1, 1.0 and "1" are alike."""
    if isinstance(value, enum.Enum):
        return _canonical(value.value)
    if isinstance(value, Mapping):
        return to_json(sorted((str(name), _canonical(item)) for name, item in value.items()))
    if isinstance(value, list | tuple):
        return to_json(list(map(_canonical, value)))
    plain = comparable(value)
    if isinstance(value, int | float | decimal.Decimal) and not isinstance(value, bool):
        number = decimal.Decimal(plain["number"])
        return f"{number:f}" if number.is_finite() and abs(number.adjusted()) < 100 else str(number)
    if isinstance(plain, dict | list):
        return _canonical(plain)
    return plain if isinstance(plain, str) else to_json(plain)


def _filled_in(parts: _Parts) -> str:
    assert parts.literals
    return "".join(map("{}{}".format, parts.literals, [*parts.values, ""]))


def _entry(tenant: str | None, tool: str, texts: Sequence[str], is_alias: bool = False) -> KeyEntry:
    loose = [unicodedata.normalize("NFKC", text).casefold().strip() for text in texts]
    return KeyEntry(digest("key", tenant, tool, loose), digest(tenant, tool, texts), is_alias)


def _format_1_forms(parts: _Parts) -> Iterator[Any]:
    """Yield what this key was in format 1, which told 1 from "1" and a template from a function."""
    texts = list(map(_canonical, parts.values))
    numbers = [int(t) if t.isdecimal() and len(t) < 100 and t == str(int(t)) else t for t in texts]
    if parts.literals:
        yield _filled_in(parts)
    else:
        yield texts  # a template with no field in it
    for values in (parts.values, texts, numbers) if parts.values else ():
        yield from (values, values[0]) if len(values) == 1 else (values,)
        usual = [["", *[joint] * (len(values) - 1), ""] for joint in "-:/_ "]
        for literals in [parts.literals, *usual] if parts.literals else usual:
            form = [part for pair in zip(literals, values, strict=False) for part in pair]
            yield [*form, literals[-1]] if literals[-1] else form
    if not parts.values:
        yield parts.literals
