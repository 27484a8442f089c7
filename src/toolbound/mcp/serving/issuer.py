"""Checking the access tokens of an authorization server, for our own HTTP server."""

import logging
import ssl
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt
import truststore
from mcp.client.auth.utils import build_oauth_authorization_server_metadata_discovery_urls
from mcp.server.auth.middleware.bearer_auth import RequireAuthMiddleware
from mcp.server.auth.routes import build_resource_metadata_url
from pydantic import AnyHttpUrl
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import Principal
from toolbound.mcp.policy import IssuerSettings, checked_url

# Signatures with a public key only: with HS256, whoever can check a token could make one.
ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
ALGORITHMS += ["EdDSA"]
LEEWAY_SECONDS = 5
FETCH_SECONDS = 10
PAUSE_SECONDS = 5  # after the issuer could not be reached

log = logging.getLogger("toolbound.mcp")


class Issuer:
    def __init__(self, settings: IssuerSettings, taken: frozenset[str]) -> None:
        """Take the ids of the users who sign in another way, and whom no token may name."""
        self._settings, self._taken = settings, taken
        self._keys: jwt.PyJWKClient | None = None
        self._lock, self._paused_until = threading.Lock(), 0.0

    def around(self, app: ASGIApp) -> ASGIApp:
        """Require a user, and tell a client that has none where to sign in (RFC 9728)."""
        settings = self._settings
        where = build_resource_metadata_url(AnyHttpUrl(settings.resource))
        guarded = RequireAuthMiddleware(app, settings.required_scopes, where)
        # Not the SDK's model, which would add a slash to an issuer that clients compare exactly.
        metadata: dict[str, Any] = {
            "resource": settings.resource,
            "authorization_servers": [settings.issuer],
            "bearer_methods_supported": ["header"],
        }
        if scopes := [*dict.fromkeys([*settings.required_scopes, *settings.scopes])]:
            metadata["scopes_supported"] = scopes
        published = JSONResponse(metadata, headers={"access-control-allow-origin": "*"})
        paths = (where.path, "/.well-known/oauth-protected-resource")

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            is_metadata = scope["method"] == "GET" and scope["path"] in paths
            await (published if is_metadata else guarded)(scope, receive, send)

        return route

    def user_of(self, token: str) -> Principal | None:
        """Return the user of a valid token. This may wait for the issuer's keys."""
        settings = self._settings
        try:
            if (key := self._key(jwt.get_unverified_header(token).get("kid"))) is None:
                return None
            claims = jwt.decode(
                token,
                key.key,
                ALGORITHMS,
                {"require": ["exp", "iss", "aud", "sub"]},
                audience=settings.audience or settings.resource,
                issuer=settings.issuer,
                leeway=LEEWAY_SECONDS,
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            log.info("A token was refused: %.200s", error)
            return None
        tenant = claims.get(settings.tenant_claim) if settings.tenant_claim else None
        if settings.tenant_claim and not (tenant and isinstance(tenant, str)):
            return None
        if not claims["sub"] or claims["sub"] in self._taken:
            return None
        return Principal(claims["sub"], _scopes(claims.get("scope", claims.get("scp"))), tenant)

    def _key(self, key_id: str | None) -> jwt.PyJWK | None:
        with self._lock:
            if time.monotonic() < self._paused_until:
                return None
            try:
                keys = self._keys = self._keys or self._key_client()
                known = keys.get_signing_keys()
            except (jwt.PyJWTError, httpx2.HTTPError, ValueError, ConfigurationError) as error:
                log.warning("Cannot get the keys of %s: %s", self._settings.issuer, error)
                self._paused_until = time.monotonic() + PAUSE_SECONDS
                return None
        return (
            known[0] if key_id is None and len(known) == 1 else keys.get_signing_key(key_id or "")
        )

    def _key_client(self) -> jwt.PyJWKClient:
        url = self._settings.jwks_url or self._published_keys_url()
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return jwt.PyJWKClient(url, timeout=FETCH_SECONDS, ssl_context=context)

    def _published_keys_url(self) -> str:
        issuer = self._settings.issuer
        for url in build_oauth_authorization_server_metadata_discovery_urls(issuer, issuer):
            response = httpx2.get(url, timeout=FETCH_SECONDS)
            match response.is_success and response.json():
                case {"issuer": str(named), "jwks_uri": str(keys)}:
                    if named != issuer:
                        raise ValueError(f"it calls itself {named!r:.200}; write that as issuer")
                    return checked_url("jwks_uri", keys)
        raise ValueError(f"{urlsplit(issuer).netloc} publishes no jwks_uri; set jwks_url")


def _scopes(given: Any) -> list[str]:
    if isinstance(given, str):
        return given.split()
    return [scope for scope in given if isinstance(scope, str)] if isinstance(given, list) else []
