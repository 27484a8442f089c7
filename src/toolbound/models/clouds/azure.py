"""Microsoft Azure: deployments of OpenAI's models, Claude and others, with a key or Entra ID."""

import dataclasses
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from msgspec.structs import replace

from toolbound.core.errors import ConfigurationError
from toolbound.models.clouds.base import Cloud, label
from toolbound.models.credentials import Renewed
from toolbound.models.dialect import Options
from toolbound.models.endpoint import bearer, setting
from toolbound.models.providers import Provider

SCOPE = "https://ai.azure.com/.default"
RENEW_SECONDS = 300  # before a token expires
_TOKEN_VARIABLE = "AZURE_OPENAI_AD_TOKEN"


class Azure(Cloud):
    extra = "azure"
    domains = tuple(
        f".{service}.azure.{country}"
        for service in ("openai", "services.ai", "cognitiveservices")
        for country in ("com", "us", "cn")
    )
    lacks = ("region", "project")
    hides_model = True

    def _routed(self, provider: Provider, model: str, base_url: str | None) -> Provider:
        given = self._account.credentials
        if given is not None and not hasattr(given, "get_token"):
            kind = type(given).__name__
            raise ConfigurationError(f"credentials for Azure come from azure-identity; got {kind}")
        self._source = given
        self._token = Renewed(self._fetch, lambda t: t.expires_on > time.time() + RENEW_SECONDS)
        self.url_variables = ("AZURE_OPENAI_ENDPOINT",)
        if "claude" in model.lower() or re.search(r"\w/anthropic\b", str(base_url)):
            self.url_variables = ("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE")
            keys = ("ANTHROPIC_FOUNDRY_API_KEY",)
            return replace(provider, dialect="anthropic", schemas="anthropic", key_variables=keys)
        if re.search("/deployments/|/chat/completions", str(base_url or self._configured_url())):
            return replace(provider, dialect="chat")
        return provider

    def _configured_url(self) -> str:
        url = setting(self.url_variables[0])
        if not url and (resource := setting(*self.url_variables[1:])):
            name = label(resource.lower(), "Foundry resource")
            return f"https://{name}.services.ai.azure.com/anthropic"
        return url

    def adapted(self, options: Options) -> Options:
        settings = {"model": self._model_id, **options.settings}
        return dataclasses.replace(super().adapted(options), settings=settings)

    async def url(self, version: str, path: str, query: str = "") -> str:
        if self.is_default:
            raise ConfigurationError(
                f"Azure needs your resource's address: set {' or '.join(self.url_variables)}, "
                "or pass base_url="
            )
        base = self._base.path.rstrip("/").removesuffix(path)
        if self.provider.dialect == "anthropic":  # a resource has it beside OpenAI's API
            base = base.removesuffix("/openai/v1")
        # Foundry's target URI for other makers' models is /models/chat/completions.
        if base.endswith("/v1") or self._base.path.rstrip("/").endswith(f"/models{path}"):
            return self._url_at(base + path)
        if self.provider.dialect == "anthropic":
            return self._url_at(f"{base.removesuffix('/anthropic')}/anthropic/v1{path}")
        is_dated = "api-version=" in self._base.query
        if not is_dated and (dated := setting("OPENAI_API_VERSION")):
            is_dated, query = True, urlencode({"api-version": dated})
        if "/deployments/" not in base:
            base = base.removesuffix("/openai") + ("/openai" if is_dated else "/openai/v1")
            if is_dated and self.provider.dialect == "chat":
                base += f"/deployments/{quote(self._model_id, safe='')}"
        return self._url_at(base + path, query)

    def advice(self, status: int | None, sent: Mapping[str, str]) -> str:
        if status == 404 and self.provider.dialect == "responses":
            return " (check the deployment's name; without the Responses API, use azure-chat:)"
        return super().advice(status, sent)

    def _key_headers(self, key: str) -> dict[str, str]:
        if callable(self._api_key) or (self._api_key is None and key == setting(_TOKEN_VARIABLE)):
            return bearer(key)
        return {"api-key": key} | (
            {"x-api-key": key} if self.provider.dialect == "anthropic" else {}
        )

    def _fetch(self) -> Any:
        if self._source is None:
            self._source = self._library("azure.identity").DefaultAzureCredential()
        return self._source.get_token(SCOPE)

    def _forget(self) -> None:
        self._source = self._account.credentials  # a credential keeps its tokens, so ours is new
        self._token.discard()

    async def _sign_in(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        return bearer((await self._token.get()).token)
