"""What the three clouds have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar

from toolbound.core.errors import ConfigurationError, MissingExtra
from toolbound.models.credentials import Account, Secret
from toolbound.models.dialect import Options
from toolbound.models.endpoint import Endpoint, setting, signing_in
from toolbound.models.providers import Provider


class Cloud(Endpoint, ABC):
    """Takes a key like any provider, and without one signs in through the cloud's own library."""

    extra: ClassVar[str]
    domains: ClassVar[tuple[str, ...]]  # whose hosts may get credentials from the environment
    lacks: ClassVar[tuple[str, ...]] = ()  # options that mean nothing here
    url_variables: tuple[str, ...] = ()

    def __init__(
        self,
        provider: Provider,
        model: str,
        base_url: str | None,
        api_key: Secret | None,
        headers: Mapping[str, Secret],
        account: Account,
    ) -> None:
        for name in self.lacks:
            if getattr(account, name) is not None:
                raise ConfigurationError(f"a {provider.name}: model has no {name}=")
        if api_key is not None and account.credentials is not None:
            raise ConfigurationError("give api_key= or credentials=, not both")
        if not isinstance(account.deployment, str | None):
            raise ConfigurationError(f"deployment must be text; got {account.deployment!r}")
        self._account = account
        self._model_id = account.deployment or model  # what the cloud is asked for
        if re.search(r"(^|/)\.\.?(/|$)", self._model_id):
            raise ConfigurationError(f"{self._model_id!r} is no model's name")
        self._signs_in = False
        super().__init__(self._routed(provider, model, base_url), base_url, api_key, headers)

    @abstractmethod
    def _routed(self, provider: Provider, model: str, base_url: str | None) -> Provider:
        """Return the provider with this model's dialect and key variables."""

    @abstractmethod
    async def _sign_in(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the headers that the cloud's credentials give this attempt."""

    @abstractmethod
    def _forget(self) -> None:
        """Have the next attempt fetch its credentials anew."""

    def adapted(self, options: Options) -> Options:
        # One host serves several dialects, and none can replay what another has stored.
        return replace(options, host=f"{self.provider.dialect}/{self.host}")

    async def _credentials(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        if self._account.credentials is None:
            if key := await self._key():
                return self._key_headers(key)
            if not self._may_use_environment:
                return {}
        self._signs_in = True
        return await signing_in(self._sign_in(method, url, body, headers))

    def _discard(self) -> bool:
        self._forget()
        return self._signs_in

    def _configured_url(self) -> str:
        return setting(*self.url_variables)

    def _is_meant_for(self, configured: str) -> bool:
        is_own = self._base.scheme == "https" and self.host.endswith(self.domains)
        return is_own or super()._is_meant_for(configured)

    def _library(self, name: str) -> Any:
        try:
            return import_module(name)
        except ImportError:
            raise MissingExtra(f"Signing in to {self.extra.title()}", self.extra) from None


def label(value: str, what: str, pattern: str = r"[a-z0-9][a-z0-9-]*") -> str:
    """Return a part of an address, checked so that it cannot lead to another host or path."""
    if not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise ConfigurationError(f"{value!r} is not the name of a {what}")
    return value
