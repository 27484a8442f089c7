"""Who may reach the server over HTTP, and as whom."""

import ipaddress
from collections.abc import Awaitable, Callable, Iterable

from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import InstanceOf
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import APPLICATION, Principal
from toolbound.mcp.policy import Policy, token_digest
from toolbound.mcp.serving.issuer import Issuer
from toolbound.tools import callables

Authenticate = Callable[[str], Principal | Awaitable[Principal | None] | None]

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class UserToken(AccessToken):
    user: InstanceOf[Principal]


class AccessControl:
    """The SDK's `TokenVerifier`. With no tokens, it admits only this machine, as one user."""

    def __init__(self, policy: Policy, local: Principal, authenticate: Authenticate | None) -> None:
        self._bearers, self._authenticate, self._local = policy.bearers(), authenticate, local
        self._has_tokens = bool(self._bearers or authenticate or policy.issuer)
        others = frozenset(user.id for user in (local, APPLICATION, *self._bearers.values()))
        self._issuer = policy.issuer and Issuer(policy.issuer, others)
        if policy.hosts and not self._has_tokens:
            raise ConfigurationError("a server with hosts beyond loopback needs users with tokens")
        origins = _on_any_port(f"{s}://{host}" for s in ("http", "https") for host in _LOOPBACK)
        self.security = TransportSecuritySettings(
            allowed_hosts=_on_any_port([*_LOOPBACK, *policy.hosts]),
            allowed_origins=[*origins, *policy.origins],
        )

    def around(self, app: ASGIApp) -> ASGIApp:
        """Return the application behind the check of who is calling."""
        if self._issuer:
            return AuthenticationMiddleware(self._issuer.around(app), BearerAuthBackend(self))
        if self._has_tokens:
            return AuthenticationMiddleware(RequireAuthMiddleware(app, []), BearerAuthBackend(self))

        async def for_this_machine(scope: Scope, receive: Receive, send: Send) -> None:
            if (peer := scope.get("client")) and not is_loopback(peer[0]):
                body = {"error": "invalid_token", "error_description": "A token is needed."}
                await JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
            else:
                await app({**scope, "user": None}, receive, send)

        return for_this_machine

    def user_of(self, scope: Scope) -> Principal:
        """Return the user of a request that has been let in."""
        return scope["user"].access_token.user if self._has_tokens else self._local

    async def verify_token(self, token: str) -> UserToken | None:
        token = token.strip()
        user = self._bearers.get(token_digest(token))
        if user is None and (issuer := self._issuer):
            user = await in_thread(lambda: issuer.user_of(token))
        if user is None and token and (ask := self._authenticate):
            user = await callables.run(lambda: ask(token), callables.is_async(ask))
        if not isinstance(user, Principal):
            return None
        # The SDK gives a session only to the client and subject that opened it.
        return UserToken(
            token=token,
            client_id=user.tenant or "",
            subject=user.id,
            scopes=sorted(user.scopes),
            user=user,
        )


def _on_any_port(names: Iterable[str]) -> list[str]:
    return [form for name in names for form in (name, f"{name}:*")]


def is_loopback(host: str) -> bool:
    try:
        return host in _LOOPBACK or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
