"""Where a model's requests go, and which credential goes with them."""

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, urlsplit

from toolbound.core.errors import ConfigurationError
from toolbound.models.providers import Provider

_CREDENTIAL_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig", re.IGNORECASE)
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class Endpoint:
    def __init__(
        self,
        provider: Provider,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str],
    ) -> None:
        if not isinstance(api_key, str | None):
            raise ConfigurationError(f"api_key must be text, not {type(api_key).__name__}")
        self._provider = provider
        self._api_key = api_key
        self._headers = {name.lower(): str(value).strip() for name, value in headers.items()}
        for name, value in self._headers.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
                raise ConfigurationError(f"the header {name!r} holds a character that HTTP forbids")
        configured = _configured_url(provider)
        self._base = _parse(base_url or configured or provider.base_url)
        self.host = self._base.hostname or ""
        self.is_default = not (base_url or configured)
        # The scheme counts, so that a slip cannot send a provider's key in the clear.
        meant_for = {
            (url.scheme, url.hostname) for url in map(urlsplit, (provider.base_url, configured))
        }
        self._may_use_environment = (
            provider.self_hosted
            or self.host in _LOOPBACK
            or (self._base.scheme, self.host) in meant_for
        )

    @property
    def origin(self) -> str:
        """The address without anything that could be secret."""
        return f"{self._base.scheme}://{self._base.netloc.rpartition('@')[2]}"

    def url(self, version: str, path: str, query: str = "") -> str:
        base = self._base.path.rstrip("/").removesuffix(path)
        if not base and self._provider.base_url.endswith("/v1") and self._needs_version():
            base = "/v1"
        elif version and not re.search(r"/v\d\w*(/projects/.*|/publishers/.*)?$", base):
            base += version
        query = "&".join(filter(None, (self._base.query, query)))
        return self._base._replace(path=base + path, query=query, fragment="").geturl()

    def _needs_version(self) -> bool:
        # Some compatible servers answer at the root, so OpenAI's base URLs are taken literally.
        return not self._provider.name.startswith("openai")

    def headers(self, defaults: Mapping[str, str]) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "toolbound", **defaults}
        if key := self._key():
            if _CONTROL.search(key):
                raise ConfigurationError("the API key holds a line break or control character")
            if self._provider.schemas == "gemini":
                headers["x-goog-api-key"] = key
            else:
                headers["authorization"] = f"Bearer {key}"
        elif self.is_default and not (self._provider.self_hosted or self._has_credential()):
            raise ConfigurationError(
                f"{self._provider.name} needs an API key: set "
                f"{' or '.join(self._provider.key_variables)}, or pass api_key= to Model"
            )
        return headers | self._headers

    def _has_credential(self) -> bool:
        return bool(self._base.username or _CREDENTIAL_HEADERS & self._headers.keys())

    def _key(self) -> str:
        if self._api_key is not None:
            return self._api_key.strip()
        if self._may_use_environment and not self._has_credential():
            for variable in self._provider.key_variables:
                if key := os.environ.get(variable, "").strip():
                    return key
        return ""

    def advice(self, status: int | None) -> str:
        """What to add to a refusal that may come from the address or a missing key."""
        if status == 404 and not (self._base.path.strip("/") or self._needs_version()):
            return " (the base URL has no path; most servers need /v1)"
        if status not in (401, 403) or self._key() or self._has_credential():
            return ""
        if self._may_use_environment:
            return f" (no key was sent: set {self._provider.key_variables[0]} or pass api_key=)"
        return " (no key was sent: this host gets one only through api_key= or headers=)"

    def redact(self, text: str) -> str:
        """Servers echo keys in their errors."""
        secrets = [self._key(), self._base.password or "", self._base.query]
        for name, value in (*self._headers.items(), *parse_qsl(self._base.query)):
            if _SECRET_NAME.search(name):
                secrets.append(value.rpartition(" ")[2])
        for secret in secrets:
            if len(secret) >= 6:  # shorter ones are placeholders, and occur in ordinary words
                text = text.replace(secret, "[redacted]")
        return text


def _configured_url(provider: Provider) -> str:
    url = os.environ.get(provider.url_variable, "").strip()
    if not url and provider.name == "ollama" and (url := os.environ.get("OLLAMA_HOST", "").strip()):
        return url if "://" in url else f"http://{url}{'' if ':' in url else ':11434'}"
    return url


def _parse(url: str) -> SplitResult:
    try:
        parts = urlsplit(str(url).strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise ConfigurationError("a model's base URL must look like http(s)://host[:port][/path]")
