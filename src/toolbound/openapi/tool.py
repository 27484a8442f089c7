"""An operation as a tool, and one call of it from the arguments to the result."""

import asyncio
import copy
import dataclasses
import functools
import logging
import math
import re
import time
import traceback
import uuid
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Unpack

from toolbound.core.errors import Code, ConfigurationError, ToolError
from toolbound.core.messages import ToolSpec
from toolbound.core.principal import names
from toolbound.models.failures import header_delay
from toolbound.openapi.abridge import abridged
from toolbound.openapi.arguments import Layout
from toolbound.openapi.credentials import Credentials, MissingCredential, Secrets, revealed
from toolbound.openapi.operation import Field, Operation
from toolbound.openapi.request import Request, build
from toolbound.schema.loose import mapping
from toolbound.tools.context import Context
from toolbound.tools.contract import Definition
from toolbound.tools.options import Effect, WriteOptions
from toolbound.tools.tool import Arguments, Tool
from toolbound.tools.validation import Invalid

if TYPE_CHECKING:
    from yarl import URL

    from toolbound.openapi.client import Answer

CONFLICT_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5, 3.0)
LATE_SECONDS = 300.0  # how long after its timeout a write's answer is still waited for

log = logging.getLogger("toolbound")

_NAMES_A_TOKEN = re.compile(r"(?:token|secret|password|api.?key)$", re.I)
_IDEMPOTENCY_HEADER = re.compile(r"(?:\w+-)*idempoten(?:cy|ce)[-_]?(?:key|token|id)", re.I)


@dataclasses.dataclass(frozen=True, repr=False)
class Settings:
    """What all the operations of one import share."""

    credentials: Credentials
    idempotency_key: str | None
    response_headers: Collection[str]
    redirect_hosts: Collection[str]
    max_response: int
    max_schema: int

    def supplies(self, field: Field, method: str) -> bool:
        return self.credentials.supplies(field) or (
            method not in ("GET", "HEAD") and self.takes_key(field)
        )

    def takes_key(self, field: Field) -> bool:
        if field.place == "header" and _IDEMPOTENCY_HEADER.fullmatch(field.name):
            return True
        return field.place != "path" and field.name.lower() == (self.idempotency_key or "").lower()


@dataclasses.dataclass(frozen=True, repr=False)
class Endpoint:
    """The function behind an imported tool."""

    operation: Operation
    layout: Layout
    server: str
    settings: Settings
    is_write: bool
    bound: Collection[str] = ()
    secret: Collection[str] = ()

    async def __call__(self, ctx: Context, /, **arguments: Any) -> Any:
        from yarl import URL

        from toolbound.openapi import client, response

        secrets, limit = Secrets(), self.settings.max_response
        request = await self._request(ctx, arguments, secrets)
        url = URL(self.server + request.target, encoded=True)
        left = min(ctx.deadline - time.time(), 86_400)
        if left <= 0:
            raise ToolError(Code.TIMEOUT, "Time ran out before the request was sent.", True)
        try:
            if self.is_write:
                answer = await self._write(ctx, url, request, left + LATE_SECONDS)
            else:
                may_go = functools.partial(self._may_go, secrets)
                answer = await client.fetch(
                    url, request, seconds=left + 1, limit=limit, may_go=may_go
                )
        except client.NoAnswer as error:
            raise response.failure_without_answer(error, self.is_write) from None
        return response.result(answer, self.is_write, secrets, self.settings.response_headers)

    async def _write(self, ctx: Context, url: "URL", request: Request, seconds: float) -> "Answer":
        """Send a write, and again while the server is still at work on an earlier attempt.

        It says so with 409, and then gives that attempt's answer under the same key.
        """
        from toolbound.openapi import client

        limit, pauses = self.settings.max_response, iter(CONFLICT_PAUSES)
        while True:
            answer = await client.send(url, request, once=True, seconds=seconds, limit=limit)
            if answer.status != 409 or not self._keys(ctx):
                return answer
            asked = header_delay(answer.headers)
            is_replay = answer.headers.get("idempotent-replayed") == "true"
            if is_replay or (asked is None and not ctx.in_doubt):
                return answer
            pause = max(next(pauses, math.inf), asked or 0)
            if time.time() + pause > ctx.deadline - 0.1:
                told = "HTTP 409: the server is still at work on a request with this key."
                raise ToolError("HTTP_409", told, True, int(min(asked or 0, 1e9) * 1000))
            await asyncio.sleep(pause)

    def _may_go(self, secrets: Secrets, url: "URL") -> bool:
        is_listed = any(fnmatchcase(url.host or "", h) for h in self.settings.redirect_hosts)
        return is_listed and secrets.masked(str(url)) == str(url)

    async def _request(self, ctx: Context, arguments: dict[str, Any], secrets: Secrets) -> Request:
        supplied = await self._credentials(ctx, secrets) + self._keys(ctx)
        for name in arguments.keys() & self.bound:
            given = arguments[name]
            value = arguments[name] = revealed(given)
            if value in (None, "", []):  # a filter left out would reach everyone's records
                raise ToolError(Code.FORBIDDEN, f"This user has no {name}.")
            if value is not given or name in self.secret or _NAMES_A_TOKEN.search(name):
                secrets.add(str(value))
            if name in self.layout.inner:
                supplied.append((Field(name, "body"), value))
            if (field := self.layout.fields.get(name)) and field.place == "cookie":
                supplied.append((field, value))
        try:
            return build(self.operation, self.layout, arguments, supplied)
        except Invalid as faults:
            raise ToolError(Code.INVALID_ARGUMENTS, secrets.masked(str(faults))) from None

    async def _credentials(self, ctx: Context, secrets: Secrets) -> list[tuple[Field, Any]]:
        try:
            return await self.settings.credentials.values(
                self.operation.security, self.layout.supplied, ctx, secrets
            )
        except ToolError:
            raise
        except MissingCredential:
            raise ToolError(Code.FORBIDDEN, "This user has no credentials for it.") from None
        except Exception as error:
            # Its text may quote a credential that is not known here, and so cannot be masked.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error(
                "Getting credentials for call %s raised\n%s%r", ctx.call_id, frames, type(error)
            )
            raise ToolError(Code.TOOL_FAILED, "The credentials could not be had.") from None

    def _keys(self, ctx: Context) -> list[tuple[Field, Any]]:
        fields = [field for field in self.layout.supplied if self.settings.takes_key(field)]
        if not fields and self.is_write and (name := self.settings.idempotency_key):
            fields = [Field(name, "header", "simple")]
        key = ctx.idempotency_key or str(uuid.uuid4())  # a POST declared a read has none
        return [(field, _fitted_key(key, mapping(field.source))) for field in fields]


def _fitted_key(key: str, schema: dict[str, Any]) -> str:
    if schema.get("format") == "uuid":
        return str(uuid.uuid5(uuid.NAMESPACE_OID, key))
    longest = schema.get("maxLength")
    return key[-longest:] if type(longest) is int and longest > 0 else key


class OperationTool(Tool[..., Any]):
    """A tool that also tells its `method`, `path` and `tags`."""

    function: Endpoint

    def __init__(self, name: str, endpoint: Endpoint, tags: list[str]) -> None:
        operation = endpoint.operation
        definition = Definition(name, operation.description, endpoint.layout.schema())
        super().__init__(endpoint, "write" if endpoint.is_write else "read", {}, definition)
        self.method, self.path, self.tags = operation.method, operation.template, tags
        self.contract.names += endpoint.layout.inner

    def with_options(
        self, effect: Effect | None = None, **options: Unpack[WriteOptions]
    ) -> "Tool[..., Any]":
        """Return a changed copy, with a bound name filled in every place that has it."""
        layout, bind = self.function.layout, dict(options.get("bind") or {})
        if unknown := not layout.is_open and bind.keys() - set(self.contract.names):
            raise ConfigurationError(
                f"{self.name}: bind names {min(unknown)!r}, which is not an argument"
            )
        twins = {name: bind[f.name] for name, f in layout.fields.items() if f.name in bind}
        options["bind"] = bind = twins | bind
        for option in ("secret", "destinations"):
            given: Any = options.get(option)
            if given:
                options[option] = [
                    argument
                    for name in names(given)
                    for argument in (name not in bind and layout.arguments_for(name)) or [name]
                ]
        base = copy.copy(self)
        if bind and (definition := self.contract.definition):
            base.contract = copy.copy(self.contract)
            schema = layout.schema({*bind, *self.options.bind})
            base.contract.definition = definition._replace(schema=schema)
        changed = Tool.with_options(base, effect, **options)
        changed.contract.names += layout.inner
        changed.function = dataclasses.replace(
            self.function,
            is_write=changed.effect == "write",
            bound=set(changed.options.bind),
            secret=changed.options.secret,
        )
        return changed

    @functools.cached_property
    def spec(self) -> ToolSpec:
        schema = abridged(self.schema, self.function.settings.max_schema)
        return ToolSpec(self.name, self.description, schema, self.effect, self.options.version)

    def validate(self, value: Any) -> Arguments:
        """Also refuse what cannot be sent, before anyone is asked to approve it."""
        arguments = super().validate(value)
        operation, layout = self.function.operation, self.function.layout
        build(operation, layout, arguments.given)
        is_json = operation.body and operation.body.encoding == "json"
        arguments.repairs += [
            f"{name}: null read as left out"  # only JSON has a way to write it
            for name, value in arguments.given.items()
            if value is None
            and (field := layout.fields.get(name))
            and not (is_json and field.place == "body")
        ]
        return arguments
