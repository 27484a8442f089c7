"""Where a model's requests go, and how each attempt is signed."""

import asyncio
import os
import re
from collections.abc import Awaitable, Mapping
from typing import TypeVar
from urllib.parse import SplitResult, parse_qsl, urlsplit

from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.models.credentials import Secret, ask, failure_of
from toolbound.models.dialect import Options
from toolbound.models.providers import Provider

T = TypeVar("T")

SIGN_IN_SECONDS = 120.0
_CREDENTIAL_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig", re.IGNORECASE)
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_EXPIRED = re.compile("expired|security token", re.IGNORECASE)
_OUR_HEADERS = {"content-type": "application/json", "user-agent": "toolbound"}


class Endpoint:
    """A provider that takes a key. Each cloud's sign-in is a subclass."""

    hides_model = False  # whether the name in a request may be a deployment's
    signs_body = False

    def __init__(
        self,
        provider: Provider,
        base_url: str | None,
        api_key: Secret | None,
        headers: Mapping[str, Secret],
    ) -> None:
        if not (api_key is None or isinstance(api_key, str) or callable(api_key)):
            kind = type(api_key).__name__
            raise ConfigurationError(f"api_key must be text or a function, not {kind}")
        self.provider = provider
        self._api_key = api_key
        named = {name.lower(): value for name, value in headers.items()}
        self._asked = {name: value for name, value in named.items() if callable(value)}
        self._headers = {
            name: _checked(name, "" if callable(value) else str(value).strip())
            for name, value in named.items()
        }
        configured = self._configured_url()
        self._base = _parse(base_url or configured or provider.base_url)
        self.host = self._base.hostname or ""
        self.is_default = not (base_url or configured)
        self._has_credential = bool(self._base.username or _CREDENTIAL_HEADERS & named.keys())
        self._may_use_environment = not self._has_credential and self._is_meant_for(configured)

    @property
    def origin(self) -> str:
        """Return the address without anything that could be secret."""
        return f"{self._base.scheme}://{self._base.netloc.rpartition('@')[2]}"

    def adapted(self, options: Options) -> Options:
        """Return the options with which a dialect writes what this service takes."""
        return options

    async def url(self, version: str, path: str, query: str = "") -> str:
        """Return where the requests go, given their dialect's address."""
        base = self._base.path.rstrip("/").removesuffix(path)
        if not base and self.provider.base_url.endswith("/v1") and self._needs_version():
            base = "/v1"
        elif version and not re.search(r"/v\d\w*(/projects/.*|/publishers/.*)?$", base):
            base += version
        return self._url_at(base + path, query)

    async def sign(
        self, method: str, url: str, body: bytes, defaults: Mapping[str, str]
    ) -> dict[str, str]:
        """Return all the headers of one attempt. The user's own win over ours."""
        headers = {**_OUR_HEADERS, **defaults, **self._headers}
        for name, function in self._asked.items():
            headers[name] = _checked(name, await signing_in(ask(function, f"the header {name!r}")))
        return await self._credentials(method, url, body, headers) | headers

    def renew(self, error: ModelError) -> bool:
        """Drop credentials that a server has refused, and tell whether new ones can be had."""
        is_refused = error.status == 401 or (error.status == 403 and _EXPIRED.search(str(error)))
        return bool(is_refused) and (
            self._discard() or callable(self._api_key) or bool(self._asked)
        )

    def secrets(self, sent: Mapping[str, str]) -> list[str]:
        """Return what must not be shown of an attempt, since servers echo keys in their errors."""
        secrets = [self._base.password or "", self._base.query]
        for name, value in (*sent.items(), *parse_qsl(self._base.query)):
            if _SECRET_NAME.search(name) or name in self._asked:
                secrets += [value, value.rpartition(" ")[2]]
        return secrets

    def advice(self, status: int | None, sent: Mapping[str, str]) -> str:
        """Return what to add to a refusal that may come from the address or a missing key."""
        if status == 404 and not (self._base.path.strip("/") or self._needs_version()):
            return " (the base URL has no path; most servers need /v1)"
        if status not in (401, 403) or self._has_credential or _CREDENTIAL_HEADERS & sent.keys():
            return ""
        if self._may_use_environment:
            return f" (no key was sent: set {self.provider.key_variables[0]} or pass api_key=)"
        return " (no key was sent: this host gets only those that are passed to Model)"

    async def _credentials(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the headers that say who makes the request."""
        if key := await self._key():
            return self._key_headers(key)
        if self.is_default and not (self.provider.self_hosted or self._has_credential):
            raise ConfigurationError(
                f"{self.provider.name} needs an API key: set "
                f"{' or '.join(self.provider.key_variables)}, or pass api_key= to Model"
            )
        return {}

    async def _key(self) -> str:
        key = self._api_key
        if key is None:
            key = setting(*self.provider.key_variables) if self._may_use_environment else ""
        elif not isinstance(key, str):
            key = await signing_in(ask(key, "api_key"))
        if _CONTROL.search(key := key.strip()):
            raise ConfigurationError("the API key holds a line break or control character")
        return key

    def _key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if self.provider.schemas == "gemini" else bearer(key)

    def _discard(self) -> bool:
        """Drop the credentials that are held, and tell whether there were any."""
        return False

    def _configured_url(self) -> str:
        url = setting(self.provider.url_variable)
        if not url and self.provider.name == "ollama" and (url := setting("OLLAMA_HOST")):
            return url if "://" in url else f"http://{url}{'' if ':' in url else ':11434'}"
        return url

    def _is_meant_for(self, configured: str) -> bool:
        """Tell whether credentials from the environment may go to this address."""
        # The scheme counts, so that a slip cannot send a provider's key in the clear.
        urls = map(urlsplit, (self.provider.base_url, configured))
        return (
            self.provider.self_hosted
            or self.host in _LOOPBACK
            or (self._base.scheme, self.host) in {(url.scheme, url.hostname) for url in urls}
        )

    def _needs_version(self) -> bool:
        # Some compatible servers answer at the root, so OpenAI's base URLs are taken literally.
        return not self.provider.name.startswith("openai")

    def _url_at(self, path: str, query: str = "") -> str:
        query = "&".join(filter(None, (self._base.query, query)))
        return self._base._replace(path=path, query=query, fragment="").geturl()


async def signing_in(work: Awaitable[T]) -> T:
    """Wait for code that fetches credentials, and let none of its errors show them."""
    try:
        async with asyncio.timeout(SIGN_IN_SECONDS):
            return await work
    except Exception as error:
        failure = failure_of(error)
    raise failure  # outside the handler, so that the first error is not its context


def setting(*variables: str) -> str:
    """Return the first of these environment variables that is set."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return value
    return ""


def bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"}


def _checked(name: str, value: str) -> str:
    if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
        raise ConfigurationError(f"the header {name!r} holds a character that HTTP forbids")
    return value


def _parse(url: str) -> SplitResult:
    try:
        parts = urlsplit(str(url).strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise ConfigurationError("a model's base URL must look like http(s)://host[:port][/path]")
