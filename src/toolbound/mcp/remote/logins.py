"""Signing in to remote servers with OAuth, and sending the saved tokens. The SDK renews them."""

import os
import re
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    ServerSettingsLookup,
    UserAuth,
    authorize_in_browser,
)

from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import APPLICATION, Principal, owner_digest
from toolbound.mcp.remote.address import OAuth
from toolbound.mcp.remote.upstream import UserHeaders
from toolbound.mcp.settings import own_folder
from toolbound.tools import callables
from toolbound.tools.context import Context

# Tells a user's own connection whose tokens to send. It never leaves this process.
_WHOSE = "x-toolbound-login"
# A server names the scopes that it lacks, and they go into a command that a person may paste.
_PLAIN_SCOPE = re.compile(r"\w[\w.:/@+-]{0,199}", re.ASCII)
MAX_SCOPES = 20


class Login(httpx2.Auth):
    """One server's saved tokens. Each user has their own, and the `owner`'s are used for lists."""

    def __init__(self, url: str, oauth: OAuth | None, fill: Callable[[str], str]) -> None:
        self.name, self.owner = "SERVER", Principal("local")
        self._url, self._folder = url, own_folder() / "oauth"
        self._is_required = oauth is not None  # then nothing is sent without a token
        self._oauth = oauth = oauth or OAuth()
        self._client = fill(oauth.client_id), fill(oauth.client_secret) or None
        self._issuer = fill(oauth.issuer) or None
        self._found: dict[str, bool] = {}  # by user, whether they had tokens when last looked for

    async def sign_in(self, more_scopes: Sequence[str] = ()) -> None:
        """Take the owner through the authorization server's pages, in this machine's browser."""
        try:
            await self._authorize(more_scopes)
        except PreRegistrationRequiredError as error:
            raise ConfigurationError(
                f"{error.issuer} does not register clients by itself; register one, and give the "
                'server "oauth": {"clientId": ..., "callbackPort": ...}'
            ) from None
        except (OAuthError, ValueError) as error:
            raise ConfigurationError(f"could not sign in to {self.name}: {error}") from None

    async def _authorize(self, more_scopes: Sequence[str]) -> None:
        if self._client[0] and not self._issuer:
            self._issuer = await self._discovered_issuer()
        auth = self._auth(owner_digest(self.owner))
        lacking = {"error": "insufficient_scope", "scope": " ".join(more_scopes)}
        challenge = Challenge(server_url=auth.server_url, params=lacking) if more_scopes else None
        await authorize_in_browser(auth, challenge)

    async def sign_out(self) -> bool:
        """Delete the owner's tokens, and have them revoked. Return False if there were none."""
        if had_tokens := await self._has_tokens(whose := owner_digest(self.owner)):
            await self._auth(whose).delete_tokens()
        return had_tokens

    async def headers_of(self, ctx: Context, given: UserHeaders | None) -> Mapping[str, str]:
        """Give another user a connection of their own, so that none acts with another's tokens."""
        own = await callables.run(lambda: given(ctx), callables.is_async(given)) if given else {}
        if ctx.user.is_same_user(self.owner) or ctx.user.is_same_user(APPLICATION):
            return dict(own)
        whose, owner = owner_digest(ctx.user), owner_digest(self.owner)
        is_shared = not (await self._has_tokens(owner) or await self._has_tokens(whose))
        return dict(own) if is_shared else {**own, _WHOSE: whose}

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:

        other = request.headers.pop(_WHOSE, None)
        if "authorization" in request.headers and not self._is_required:  # from `user_headers`
            yield request
            return
        whose = other or owner_digest(self.owner)
        command = f"toolbound mcp login {self.name}{' --user ID' if other else ''}"
        needed = AuthorizationRequiredError(f"nobody is signed in to it; run '{command}'")
        if whose not in self._found:
            await self._has_tokens(whose)
        if not self._found[whose]:
            if not self._is_required and not _asks_for_a_token((yield request)):
                return
            if not await self._has_tokens(whose):  # they may have signed in meanwhile
                raise needed
        try:
            async with aclosing(self._auth(whose).async_auth_flow(request)) as flow:
                response = yield await anext(flow)
                while True:
                    response = yield await flow.asend(response)
        except StopAsyncIteration:
            return
        except AuthorizationRequiredError as error:
            if (challenge := error.challenge) and challenge.insufficient_scope:
                scopes = filter(_PLAIN_SCOPE.fullmatch, challenge.scopes[:MAX_SCOPES])
                command += "".join(f" --scope {scope}" for scope in scopes)
                raise AuthorizationRequiredError(f"it needs more scopes; run '{command}'") from None
            self._found[whose] = False
            raise AuthorizationRequiredError(f"its sign-in has run out; run '{command}'") from None

    async def _has_tokens(self, whose: str) -> bool:
        if not self._found.get(whose):
            is_saved = os.path.isdir(self._folder) and await self._saved_issuer(whose)
            self._found[whose] = bool(is_saved)
        return self._found[whose]

    async def _saved_issuer(self, whose: str) -> str | None:
        tokens = await self._app(None).auth(self._url, user_id=whose).get_tokens()
        return tokens.authorization_server.issuer if tokens else None

    async def _discovered_issuer(self) -> str:
        found = await self._app(None).auth(self._url, user_id="discovery").discover()
        return found.authorization_server.issuer

    def _auth(self, whose: str) -> UserAuth:
        return self._configured.auth(self._url, user_id=whose)

    @cached_property
    def _configured(self) -> OAuthApp:
        return self._app(self._settings)

    def _app(self, settings: ServerSettingsLookup | None) -> OAuthApp:

        store = FileOAuthStore(self._folder, encryption_key=None)  # only its owner can read it
        document = self._oauth.client_metadata_url or None
        return OAuthApp(
            "toolbound", store=store, server_settings=settings, client_metadata_url=document
        )

    async def _settings(self, context: AuthContext) -> ServerSettings:

        oauth, (client_id, secret), client = self._oauth, self._client, None
        # A client's secret goes only to the issuer at which its user signed in.
        if client_id and (issuer := self._issuer or await self._saved_issuer(context.user_id)):
            client = RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret)
        scopes = oauth.scope if oauth.scopes is None else oauth.scopes
        port = oauth.callback_port
        redirect = oauth.redirect_uri or (f"http://localhost:{port}/callback" if port else None)
        return ServerSettings(
            client=client,
            issuer=self._issuer,
            scopes=scopes.split() if isinstance(scopes, str) else scopes,
            redirect_uri=redirect,
            allow_fixed_redirect_uri=bool(redirect),
        )


def _asks_for_a_token(response: httpx2.Response) -> bool:
    challenge = response.headers.get("www-authenticate", "")
    return response.status_code == 401 and "bearer" in challenge.lower()
