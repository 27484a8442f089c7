"""`Model`: any provider's model, by name."""

import dataclasses
import logging
import time
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import HostedTool, Media, Turn, Usage
from toolbound.models.base import Backend, Listener, Request
from toolbound.models.credentials import Account, Secret
from toolbound.models.dialect import Options
from toolbound.models.endpoint import Endpoint
from toolbound.models.failures import OUT_OF_CREDIT
from toolbound.models.ollama import Ollama
from toolbound.models.pricing import Price, price_of
from toolbound.models.providers import find_provider
from toolbound.models.remote import Remote
from toolbound.models.settings import checked_settings

# For this long after an outage a model gets one attempt, so its fallback is not kept waiting.
OUTAGE_SECONDS = 30.0

log = logging.getLogger("toolbound")


class Model(Backend):
    """A model named "provider:name". Nothing is loaded or contacted until the first request.

    Args:
        base_url: Another server that speaks the provider's dialect.
        api_key: Text, or a function that is asked for it on each request, and may be async.
            By default, from the provider's usual environment variable.
        stream: Whether replies are streamed.
        headers: Added to every request. A function as a value is asked on each request.
        settings: The provider's own request fields. None as a value removes a field.
        retries: How often a request is repeated after a passing failure.
        timeout: The longest wait, in seconds, for more of a reply. Keep-alives do not count.
        strict: Whether to use the provider's strict mode where a schema allows it.
        max_tokens: The most that one reply may hold.
        context_window: In tokens, for a model that the bundled data does not know.
        fallback: The model, or the models in order, that take over in an outage.
        price: US dollars for a million tokens, as `(input, output)` or a `Price`.
        credentials: For a cloud, an object of botocore, google-auth or azure-identity.
        region: Of Bedrock or Vertex AI.
        project: Of Vertex AI.
        deployment: What a cloud calls your deployment of the model, such as an ARN.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: Secret | None = None,
        stream: bool = True,
        headers: Mapping[str, Secret] | None = None,
        settings: Mapping[str, Any] | None = None,
        retries: int = 2,
        timeout: float = 600.0,
        strict: bool = True,
        max_tokens: int | None = None,
        context_window: int | None = None,
        fallback: str | Backend | Sequence[str | Backend] | None = None,
        price: Price | Sequence[float] | Mapping[str, float] | None = None,
        credentials: Any = None,
        region: str | None = None,
        project: str | None = None,
        deployment: str | None = None,
    ) -> None:
        prefix, _, model = name.strip().partition(":")
        _check_numbers(
            retries, timeout=timeout, max_tokens=max_tokens, context_window=context_window
        )
        self._retries = retries
        self._context_window = context_window
        self._price = _as_price(price)
        self._fallbacks = _as_backends(fallback)
        self._down_until = 0.0
        self._backend: Backend | Remote
        account = Account(credentials, region, project, deployment)
        if prefix.lower() == "local":
            _refuse_account(account)
            if base_url:
                raise ConfigurationError("a local: model runs in this process and has no base_url")
            limit = {} if max_tokens is None else {"max_tokens": max_tokens}
            local = import_module("toolbound.models.local").LocalModel
            self._backend = local(model, **{**limit, **(settings or {})})
        elif not model:
            raise ConfigurationError(
                f"a model is named 'provider:name', as in 'anthropic:claude-sonnet-5-6' "
                f"or 'ollama:qwen3'; got {name!r}"
            )
        else:
            endpoint = _endpoint(prefix, model, base_url, api_key, headers or {}, account)
            options = Options(
                endpoint.provider,
                model,
                endpoint.host,
                stream,
                strict,
                max_tokens,
                checked_settings(settings),
            )
            remote = Ollama if endpoint.provider.name == "ollama" else Remote
            self._backend = remote(options, endpoint, timeout)
        self.name = self._backend.name

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    async def complete(self, request: Request, listener: Listener) -> Turn:
        try:
            turn = await self._ask(request, listener)
        except ModelError as error:
            if not (self._fallbacks and _is_outage(error)):
                raise
            self._down_until = time.monotonic() + OUTAGE_SECONDS
            return await self._fall_back(request, listener, error)
        if self._price is None:
            return turn
        cost = self._price.of(turn.usage, self.name)
        return replace(turn, usage=replace(turn.usage, cost=cost))

    async def _ask(self, request: Request, listener: Listener) -> Turn:
        if isinstance(self._backend, Backend):
            return await self._backend.complete(request, listener)
        retries = self._retries if time.monotonic() >= self._down_until else 0
        turn = await self._backend.complete(request, listener, retries)
        self._down_until = 0.0
        return turn

    async def _fall_back(self, request: Request, listener: Listener, outage: ModelError) -> Turn:
        for backend in self._fallbacks:
            log.warning("%s; asking %s instead", outage, backend.name)
            listener.restart()
            # A run's settings are its provider's own fields, which another would refuse.
            is_alike = backend.name.partition(":")[0] == self.name.partition(":")[0]
            given = request if is_alike else dataclasses.replace(request, settings=None)
            try:
                return await backend.complete(given, listener)
            except ModelError as error:
                if not _is_outage(error):
                    raise
                outage = error
        raise outage

    def check_attachment(self, media: Media) -> None:
        self._backend.check_attachment(media)

    def check_hosted(self, tool: HostedTool) -> None:
        self._backend.check_hosted(tool)

    @property
    def fallbacks(self) -> Sequence[Backend]:
        return [each for backend in self._fallbacks for each in (backend, *backend.fallbacks)]

    def cost(self, usage: Usage) -> float | None:
        if self._price and usage.cost is None:
            return self._price.of(usage, self.name)
        if isinstance(self._backend, Backend):
            return self._backend.cost(usage)
        return price_of(self.name, usage)

    @property
    def context_window(self) -> int | None:
        if isinstance(self._backend, Backend):
            return self._context_window or self._backend.context_window
        return self._backend.context_window(self._context_window)


def _endpoint(
    prefix: str,
    model: str,
    base_url: str | None,
    api_key: Secret | None,
    headers: Mapping[str, Secret],
    account: Account,
) -> Endpoint:
    provider = find_provider(prefix)
    if not provider.cloud:
        _refuse_account(account)
        return Endpoint(provider, base_url, api_key, headers)
    module = import_module(f"toolbound.models.clouds.{provider.cloud}")
    cloud: Endpoint = getattr(module, provider.cloud.title())(
        provider, model, base_url, api_key, headers, account
    )
    return cloud


def _refuse_account(account: Account) -> None:
    for name, value in msgspec.structs.asdict(account).items():
        if value is not None:
            raise ConfigurationError(f"{name}= is only for bedrock:, vertex: and azure: models")


def _is_outage(error: ModelError) -> bool:
    return error.retryable or error.code in OUT_OF_CREDIT or (error.status or 0) >= 500


def _check_numbers(retries: int, **positive: float | None) -> None:
    if not isinstance(retries, int) or retries < 0:
        raise ConfigurationError(f"retries must be a whole number, 0 or more; got {retries!r}")
    for name, value in positive.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise ConfigurationError(f"{name} must be a number above 0; got {value!r}")


def _as_price(price: Price | Sequence[float] | Mapping[str, float] | None) -> Price | None:
    if price is None or isinstance(price, Price):
        return price
    try:
        given = Price(**price) if isinstance(price, Mapping) else Price(*price)
        return msgspec.convert(msgspec.structs.asdict(given), Price)
    except (TypeError, ValueError):
        raise ConfigurationError(
            f"price is (input, output) in US dollars for a million tokens; got {price!r}"
        ) from None


def _as_backends(given: str | Backend | Sequence[str | Backend] | None) -> list[Backend]:
    models = [given] if isinstance(given, str | Backend) else given or ()
    return [model if isinstance(model, Backend) else Model(model) for model in models]
