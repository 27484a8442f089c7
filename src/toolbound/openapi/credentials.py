"""What the application adds to each request, and keeping it out of what comes back."""

import base64
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.redaction import MASK
from toolbound.openapi.document import Document
from toolbound.openapi.operation import TOKEN, Field
from toolbound.schema.loose import Unusable, items, mapping, text
from toolbound.tools import callables
from toolbound.tools.context import Context

Value = Any  # a string or a SecretStr, or a function of the context, sync or async, that gives one
Values = Mapping[str, Value] | Callable[[Context], Any]

SHORTEST_SECRET = 4  # anything shorter would be found everywhere
SHORTEST_UNNAMED_SECRET = 12

_AUTHORIZATION = Field("Authorization", "header", "simple")
_NAMES_A_SECRET = re.compile(r"auth|key|token|secret|cookie|session|passw|signature|credent", re.I)
_HARMLESS = re.compile(r"accept.*|content-.*|user-agent|.*version|origin|referer|prefer", re.I)

log = logging.getLogger("toolbound")


class MissingCredential(Exception):
    pass


class Secrets:
    """Masks values however a server quotes them: as they are, or escaped for URLs, JSON or HTML."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def add(self, value: str) -> None:
        # Without its scheme, as in "Bearer ...", or as one of several cookies.
        parts = [value, value.partition(" ")[2], *re.findall(r"=([^;=]{8,})", value)]
        if value[:6].lower() == "basic ":
            with suppress(ValueError):
                user, _, password = base64.b64decode(parts[1]).decode().partition(":")
                parts.append(password if len(password) >= SHORTEST_SECRET else user)
        self._values.update(p.strip() for p in parts if len(p.strip()) >= SHORTEST_SECRET)

    def add_if_secret(self, name: str, value: Any, *, is_long_enough: bool = False) -> None:
        if isinstance(value, str) and (
            _NAMES_A_SECRET.search(name) or (is_long_enough and not _HARMLESS.fullmatch(name))
        ):
            self.add(value)

    def masked(self, words: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            # Building the pattern is slow, and nearly every answer is free of secrets.
            if max(re.findall(r"[A-Za-z0-9]*", value), key=len) in words:
                words = re.sub("".join(map(_spellings, value)), MASK, words)
        return words

    def __bool__(self) -> bool:
        return bool(self._values)


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    plus = r"|\+" if character == " " else ""
    return (
        rf"(?i:\\{{0,3}}{re.escape(character)}|{percent}|\\{{1,2}}u{ord(character):04x}"
        rf"|&#?\w{{2,6}};{plus})"
    )


class Credentials:
    def __init__(
        self, document: Document, auth: Any, headers: Values | None, query: Values | None
    ) -> None:
        self._named: dict[str, Value] = dict(auth) if isinstance(auth, Mapping) else {}
        self._sole: Value = None if isinstance(auth, Mapping) else auth
        self._fixed = {"header": headers or {}, "query": query or {}}
        self._schemes: dict[str, tuple[str, Field]] = {}
        for name, scheme in document.security_schemes().items():
            try:
                self._schemes[name] = _scheme(document.resolved(scheme))
            except Unusable as fault:
                log.warning("Skipped the security scheme %r: %s", name, fault)
        self._unused = self._named.keys() - self._schemes.keys()
        self._taken = {_key(field) for _, field in self._schemes.values()}
        for place, values in self._fixed.items():
            if isinstance(values, Mapping):
                self._taken |= {_key(_fixed_field(name, place)) for name in values}
            elif not callable(values):
                raise ConfigurationError(f"the {place} values are a mapping, or a function")
        for name, value in self._named.items():
            if value is None or value == "":
                raise ConfigurationError(f"auth has no value for {name!r}")

    def __bool__(self) -> bool:
        return bool(self._named or self._sole or any(self._fixed.values()))

    def supplies(self, field: Field) -> bool:
        if field.name in self._named and field.name not in self._schemes:
            self._unused.discard(field.name)
            return True
        return _key(field) in self._taken

    def check_all_used(self) -> None:
        if self._unused:
            raise ConfigurationError(
                f"auth names {min(self._unused)!r}, which is neither a parameter nor a security "
                f"scheme (the document has: {', '.join(self._schemes) or 'none'})"
            )

    async def values(
        self, security: Any, fields: Iterable[Field], context: Context, secrets: Secrets
    ) -> list[tuple[Field, Any]]:
        """Return everything to add to one request, and note each secret among it in `secrets`."""
        found = []
        for place, given in self._fixed.items():
            for name, source in (await _value(given, context)).items():
                value = str(await _value(source, context))
                found.append((_fixed_field(name, place), value))
                is_long = len(value) >= SHORTEST_UNNAMED_SECRET
                secrets.add_if_secret(name, value, is_long_enough=is_long)
                if any(_key(found[-1][0]) == _key(f) for _, f in self._schemes.values()):
                    secrets.add(value)
        proofs = [
            (field, str(await _value(self._named[field.name], context)))
            for field in fields
            if field.name in self._named and field.name not in self._schemes
        ]
        proofs += await self._proofs(security, context)
        for _, value in proofs:
            secrets.add(value)
        return found + proofs

    async def _proofs(self, security: Any, context: Context) -> list[tuple[Field, str]]:
        if security == []:
            return []
        ways = [list(way) for way in map(mapping, items(security)) if way]
        # Many documents declare their schemes, and forget to say where they apply.
        ways = [w for w in ways if all(n in self._schemes for n in w)] or [
            [n] for n in self._schemes
        ]
        for way in ways:
            if all(name in self._named for name in way):
                return [
                    _proof(*self._schemes[name], await _value(self._named[name], context))
                    for name in way
                ]
        if self._sole is None:
            return []
        value = await _value(self._sole, context)
        is_pair = isinstance(value, tuple)
        offered = [self._schemes[way[0]] for way in ways if len(way) == 1]
        usual = ("basic" if is_pair else "bearer", _AUTHORIZATION)
        fitting = [scheme for scheme in offered if (scheme[0] == "basic") == is_pair]
        return [_proof(*(fitting or ([] if is_pair else offered) or [usual])[0], value)]


def _key(field: Field) -> tuple[str, str]:
    return field.place, field.name.lower() if field.place == "header" else field.name


def _fixed_field(name: str, place: str) -> Field:
    if not isinstance(name, str) or (place == "header" and not TOKEN.fullmatch(name)):
        raise ConfigurationError(f"{name!r} cannot be the name of a {place}")
    return Field(name, place, "simple" if place == "header" else "form")


def _scheme(declared: dict[str, Any]) -> tuple[str, Field]:
    kind, name = text(declared.get("type")).lower(), text(declared.get("name"))
    place = text(declared.get("in")).lower()
    if kind == "apikey" and name and place in ("header", "query", "cookie"):
        if place != "query" and not TOKEN.fullmatch(name):
            raise Unusable(f"{name!r} cannot be the name of a {place}")
        return "key", Field(name, place, "simple" if place == "header" else "form")
    word = text(declared.get("scheme")).lower() if kind == "http" else kind
    if kind == "http" and word not in ("basic", "bearer") and TOKEN.fullmatch(word):
        return word, _AUTHORIZATION
    return "basic" if word == "basic" else "bearer", _AUTHORIZATION


def _proof(kind: str, field: Field, value: Any) -> tuple[Field, str]:
    if kind == "basic":
        pair = ":".join(map(revealed, value)) if isinstance(value, tuple) else str(value)
        value = base64.b64encode((pair if ":" in pair else f"{pair}:").encode()).decode()
    written = str(value).strip()
    is_whole = kind == "key" or written.lower().startswith(f"{kind} ")
    return field, written if is_whole else f"{kind.capitalize()} {written}"


def revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


async def _value(source: Value, context: Context) -> Any:
    if callable(source):
        function = source
        source = await callables.run(lambda: function(context), callables.is_async(function))
    if (value := revealed(source)) is None or value == "":
        raise MissingCredential
    return value
