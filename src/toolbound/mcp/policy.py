"""The policy of a server or a gateway: which tools, under which rules, for whom."""

import difflib
import hashlib
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import msgspec

from toolbound.core.errors import Code, ConfigurationError, ToolError
from toolbound.core.principal import Principal, names
from toolbound.core.programs import Programs
from toolbound.files import read_data
from toolbound.mcp.conditions import ACTIONS, read_conditions
from toolbound.mcp.settings import MAX_FILE_BYTES, expanded, naming
from toolbound.schema.loose import Numeral, without_spelling
from toolbound.tools.budget import Budget
from toolbound.tools.context import Context
from toolbound.tools.options import checked_options

if TYPE_CHECKING:
    from toolbound.notify.webhook import Webhook

T = TypeVar("T", bound=msgspec.Struct)

MIN_TOKEN_CHARACTERS = 16

_PERIOD = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+?)s?")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
# Taken as absent, these would open the server up.
_NEVER_BLANK = ("include", "token", "lock", "oauth", "by", "tenant_claim", "required_scopes")
_KEYWORDS = ("approval", "approvals", "effect", "per", "by", "over")
_NUMBERS = ("timeout", "retries", "concurrency", "max_result", "limit")
_LISTS = ("scopes", "approvers", "secret", "destinations", "rate")


class _User(msgspec.Struct):
    token: str | None = None
    scopes: list[str] | str = []
    tenant: str | None = None


class _Budget(msgspec.Struct):
    argument: str
    limit: int | float
    per: Literal["hour", "day", "month"] = "day"  # a gateway has no runs to count by
    by: Literal["user", "tenant", "all"] = "user"
    over: Literal["refuse", "ask"] = "refuse"
    name: str | None = None


class _Programs(msgspec.Struct):
    seconds: float | None = None
    timeout: float | None = None
    memory: int | None = None
    calls: int | None = None
    output: int | None = None


class _Notify(msgspec.Struct):
    url: str
    secret: str = "${TOOLBOUND_WEBHOOK_SECRET}"


class IssuerSettings(msgspec.Struct):
    issuer: str
    resource: str  # this server's URL, as clients know it
    audience: str | None = None  # by default, that URL
    jwks_url: str | None = None
    scopes: list[str] = []  # for clients to ask for
    required_scopes: list[str] = []
    tenant_claim: str | None = None


class _File(msgspec.Struct):
    include: list[str] | str | None = None
    exclude: list[str] | str = []
    rules: dict[str, Any] = {}
    clean_failures: list[str] | str = []
    users: dict[str, Any] = {}
    approvals: Literal["elicit", "pending"] = "elicit"
    forget_after: str = "never"
    mark_untrusted: bool = False
    origins: list[str] | str = []
    hosts: list[str] | str = []
    notify: dict[str, Any] | str | None = None
    programs: dict[str, Any] | bool = False
    lock: str | None = None
    oauth: dict[str, Any] | None = None


class Policy:
    """A policy from a dict, or with `Policy.read` from a YAML or JSON file."""

    def __init__(self, settings: Mapping[str, Any] | None = None, folder: str = ".") -> None:
        """Check the settings, all but their patterns. Relative paths start at `folder`."""
        given, folder = _converted(settings, _File), os.path.abspath(folder)
        lock = given.lock and os.path.expanduser(expanded(given.lock))
        self.lock = lock and os.path.join(folder, lock)
        with naming("programs"):
            self.programs = _programs(given.programs)
        with naming("oauth"):
            self.issuer = None if given.oauth is None else _issuer(given.oauth)
        notify = {"url": given.notify} if isinstance(given.notify, str) else given.notify
        with naming("notify"):
            self._notify = None if notify is None else _converted(notify, _Notify)
        self.include = None if given.include is None else names(given.include)
        self.exclude, self.clean_failures = names(given.exclude), names(given.clean_failures)
        self.origins = [origin.rstrip("/") for origin in names(given.origins)]
        self.hosts = names(given.hosts)
        self.elicits, self.mark_untrusted = given.approvals == "elicit", given.mark_untrusted
        self.forget_after = _seconds(given.forget_after)
        self.rules = {pattern: _rule(pattern, r, folder) for pattern, r in given.rules.items()}
        users = {name: _user(name, entry) for name, entry in given.users.items()}
        self.users = {name: Principal(name, u.scopes, u.tenant) for name, u in users.items()}
        self._tokens = {name: user.token for name, user in users.items() if user.token is not None}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        settings = read_data(path, max_bytes=MAX_FILE_BYTES, keep_spelling=True)
        with naming(os.fspath(path)):
            if settings is None:  # more likely a failed copy than a wish for no rules
                raise ConfigurationError("it is empty; for no rules, give no policy")
            return cls(settings, os.path.dirname(os.path.expanduser(path)))

    def webhook(self) -> "Webhook | None":
        """Return the receiver that `notify` names. Only a running server needs its secret."""
        if not (given := self._notify):
            return None
        from toolbound.notify.webhook import Webhook

        with naming("notify"):
            return Webhook(expanded(given.url), expanded(given.secret))

    def bearers(self) -> dict[bytes, Principal]:
        """Return users by the digests of their tokens, which only a server on HTTP needs."""
        found: dict[bytes, Principal] = {}
        for name, written in self._tokens.items():
            token = expanded(written).strip()
            if len(token) < MIN_TOKEN_CHARACTERS or not token.isascii() or not token.isprintable():
                raise ConfigurationError(
                    f"the token of {name} needs {MIN_TOKEN_CHARACTERS} or more ASCII characters"
                )
            other = found.setdefault(token_digest(token), self.users[name])
            if other.id != name:
                raise ConfigurationError(f"{other.id} and {name} have the same token")
        return found


def token_digest(token: str) -> bytes:
    """Return what a token is looked up by, so that the time taken tells nothing about it."""
    return hashlib.sha256(token.encode()).digest()


def checked_url(setting: str, url: str) -> str:
    """Refuse an address from which anyone on the way could hand out keys or collect tokens."""
    local = r"http://(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?"
    if not re.fullmatch(rf'(?:https://[\w.:\[\]-]+|{local})(?:/[^\s"#]*)?', url, re.ASCII):
        raise ConfigurationError(f"{setting} is an https:// URL, or http:// on this machine")
    return url


def _rule(pattern: str, given: Any, folder: str) -> dict[str, Any]:
    with naming(f"rules, {pattern!r}"):
        if not isinstance(given, Mapping) or not given:
            raise ConfigurationError("a rule holds options, as in {approval: always}")
        rule = {name: _option(name, _as_meant(name, v), folder) for name, v in given.items()}
        options = {k: value for k, value in rule.items() if k not in ("effect", *ACTIONS)}
        checked_options(rule.get("effect", "write"), options)
    return rule


def _option(name: str, value: Any, folder: str) -> Any:
    """Turn one option of a rule into what a tool takes."""
    if value is None:
        raise ConfigurationError(f"{name} has no value")
    items = value if isinstance(value, list | tuple | set) else [value]
    if name in _LISTS and not all(isinstance(item, str) for item in items):
        raise ConfigurationError(f"{name} is text, or a list of texts")
    if name == "bind" and isinstance(value, Mapping):
        return {argument: _binding(source) for argument, source in value.items()}
    if name == "budget":
        with naming("budget"):
            return [_budget(item) for item in items]
    return read_conditions({name: value}, folder) if name in ACTIONS else value


def _user(name: str, given: Any) -> _User:
    with naming(f"users, {name!r}"):
        return _converted(given, _User)


def _issuer(given: Mapping[str, Any]) -> IssuerSettings:
    filled = {k: expanded(v) if isinstance(v, str) else v for k, v in given.items()}
    for name in ("scopes", "required_scopes"):
        if isinstance(filled.get(name), str):
            filled[name] = filled[name].split()
    settings = _converted(filled, IssuerSettings)
    for name in ("issuer", "resource", "jwks_url"):
        if (url := getattr(settings, name)) is not None:
            checked_url(name, url)
    return settings


def _programs(given: Mapping[str, Any] | bool) -> Programs | bool:
    if isinstance(given, bool):
        return given
    limits = msgspec.structs.asdict(_converted(given, _Programs))
    return Programs(**{name: limit for name, limit in limits.items() if limit is not None})


def _budget(given: Any) -> Budget:
    if isinstance(given, Budget):
        return given
    read = _converted(given, _Budget)
    by = None if read.by == "all" else read.by
    return Budget(read.argument, read.limit, per=read.per, by=by, over=read.over, name=read.name)


def _converted(given: Any, kind: type[T]) -> T:
    known = kind.__struct_fields__
    if given is not None and not isinstance(given, Mapping):
        raise ConfigurationError(f"expected settings such as {', '.join(known[:3])}")
    for key, value in (given or {}).items():
        if key not in known:
            near = difflib.get_close_matches(str(key).lower(), known, 1)
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(known)}"
            raise ConfigurationError(f"there is no setting {key!r}; {hint}")
        if value in (None, "") and key in _NEVER_BLANK:
            raise ConfigurationError(f"{key} has no value")
    try:
        return msgspec.convert(
            {k: _as_meant(k, v) for k, v in (given or {}).items() if v is not None}, kind
        )
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigurationError(str(error).replace("`$.", "`")) from None


def _as_meant(option: str, value: Any) -> Any:
    """Read a keyword in any letter case, and a number in quotes."""
    if isinstance(value, Numeral):
        return str(value) if option in ("version", "tenant") else value.number
    if isinstance(value, str) and option in _KEYWORDS:
        return value.strip().lower()
    if isinstance(value, str) and option in _NUMBERS and re.fullmatch(r"[0-9]{1,9}", value):
        return int(value)
    return value


def _binding(given: Any) -> Any:
    if callable(given):
        return given
    if isinstance(given, Mapping) and given.keys() == {"value"}:
        written = given["value"]  # a numeral is read later, by the type of its argument
        value = written if isinstance(written, Numeral) else without_spelling(written)
        return lambda ctx: value
    if given == "user.id":
        return lambda ctx: ctx.user.id
    if given == "user.tenant":
        return _tenant
    raise ConfigurationError("an argument is bound to user.id, user.tenant or {value: ...}")


def _tenant(ctx: Context) -> str:
    if not ctx.user.tenant:  # a server may read null as "every tenant"
        raise ToolError(Code.FORBIDDEN, "This user has no tenant.")
    return ctx.user.tenant


def _seconds(period: str) -> float | None:
    text = period.strip().lower()
    if text == "never":
        return None
    match = _PERIOD.fullmatch(text)
    unit = match and next((s for name, s in _UNITS.items() if name.startswith(match[2])), None)
    if not match or not unit or not float(match[1]) or text.endswith("ms"):
        raise ConfigurationError(f'forget_after reads like "8h" or "never", not {period!r}')
    return float(match[1]) * unit
