"""Who is looking, and what they may reach."""

import hmac
import secrets
from dataclasses import dataclass
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from toolbound.calls.decisions import may_see, objection_to
from toolbound.core.errors import ConfigurationError
from toolbound.core.ids import digest
from toolbound.core.principal import Principal
from toolbound.core.views import Pending
from toolbound.display.waiting import is_over_budget, kind_of
from toolbound.records import checked_user
from toolbound.store.inbox import Reach
from toolbound.web import Login, ask_login

SHORTEST_TOKEN = 16


@dataclass(frozen=True, slots=True)
class Viewer:
    person: Principal | None  # in whose name decisions are made; None is the application
    user: Principal | None = None  # whose reach limits the view; None reaches the whole store
    audits: bool = False  # may also read the runs of others in the same tenant

    @property
    def tenant(self) -> str | None:
        """Return the tenant as listings take it: None for all, and "" for users with none."""
        return (self.user.tenant or "") if self.user else None

    @property
    def user_id(self) -> str | None:
        return self.user.id if self.user and not self.audits else None

    @property
    def reach(self) -> Reach:
        someone_else = Principal(f"not {self.user and self.user.id}", tenant=self.tenant or None)
        return Reach(self.user, partial(may_see, self.user, someone_else), self.audits)

    def may_read(self, owner: Principal) -> bool:
        return self.tenant in (None, owner.tenant or "") and self.user_id in (None, owner.id)

    def may_steer(self, owner: Principal) -> bool:
        return self.user is None or self.user.is_same_user(owner)

    def objection(self, call: Pending) -> str:
        """Return why the runtime would refuse a decision, so that no form is offered in vain."""
        is_own = self.person is not None and self.person.is_same_user(call.user)
        if kind_of(call) == "deferred" and (is_own or self.person is None):
            may = call.is_external or not is_own
            return "" if may else "its result comes from elsewhere, not from the user who asked"
        if is_own and is_over_budget(call):
            return "it is over a budget, so it needs someone other than the one who asked"
        return objection_to(self.person, call.user, call.approvers).replace(" (by=)", "")


class LoginGate:
    """Leaves it to the application to say who is there."""

    def __init__(self, login: Login, auditors: frozenset[str], login_url: str | None) -> None:
        self._login, self._auditors, self._login_url = login, auditors, login_url

    async def admit(self, request: Request) -> Viewer | Response:
        user = checked_user(await ask_login(self._login, request))
        if user:
            return Viewer(user, user, bool(self._auditors) and self._auditors <= user.scopes)
        if self._login_url and request.headers.get("sec-fetch-mode", "navigate") == "navigate":
            return RedirectResponse(self._login_url, 303)
        raise HTTPException(401, "Sign in to the application first.")


class TokenGate:
    """Whoever holds the token reaches the whole store, as they would at the command line."""

    def __init__(self, token: str | None, by: Principal | None) -> None:
        if token is not None and len(token) < SHORTEST_TOKEN:
            raise ConfigurationError(f"a console's token has at least {SHORTEST_TOKEN} characters")
        self.token = token or secrets.token_urlsafe(24)
        self._viewer = Viewer(checked_user(by))
        self._pass = digest("pass", self.token)
        # Cookies ignore ports, so two consoles on one machine need two names.
        self._cookie = f"toolbound-{digest('name', self.token)[:8]}"

    async def admit(self, request: Request) -> Viewer | Response:
        if request.method == "GET" and _same(request.query_params.get("token", ""), self.token):
            return self._trade_for_cookie(request)
        if _same(request.cookies.get(self._cookie, ""), self._pass):
            return self._viewer
        raise HTTPException(401, "Open the address that was printed at the start, with its token.")

    def _trade_for_cookie(self, request: Request) -> Response:
        """Set the cookie, and redirect to take the token out of the address bar."""
        url = request.url.remove_query_params("token")
        response = RedirectResponse(url.path + (url.query and f"?{url.query}"), 303)
        response.set_cookie(
            self._cookie,
            self._pass,
            path=request.scope.get("root_path") or "/",
            secure=url.scheme == "https",
            httponly=True,
        )
        return response


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
