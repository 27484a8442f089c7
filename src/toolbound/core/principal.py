"""Who is asking."""

from collections.abc import Iterable
from dataclasses import dataclass

from toolbound.core.errors import ConfigurationError
from toolbound.core.ids import digest


def names(value: str | Iterable[str]) -> frozenset[str]:
    """A set of names, where a lone string is one name and not its letters."""
    found = frozenset(
        [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    )
    if not all(isinstance(name, str) for name in found):
        raise ConfigurationError(f"scopes and names are strings, not {set(found)!r:.80}")
    return found


@dataclass(frozen=True, init=False, slots=True)
class Principal:
    """A user, as the application knows them. It never comes from a model."""

    id: str
    scopes: frozenset[str]
    tenant: str | None

    def __init__(self, id: str, scopes: Iterable[str] = (), tenant: str | None = None) -> None:
        if not isinstance(id, str) or not id:
            raise ConfigurationError(f"a Principal's id is a non-empty string, not {id!r}")
        if tenant is not None and (not isinstance(tenant, str) or not tenant):
            raise ConfigurationError(f"a tenant is a non-empty string or None, not {tenant!r}")
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "scopes", names(scopes))
        object.__setattr__(self, "tenant", tenant)

    def is_same_user(self, other: "Principal") -> bool:
        return self.id == other.id and self.tenant == other.tenant


# Stands in where no user is given. It holds no scope.
APPLICATION = Principal("(application)")


def owner_digest(user: Principal) -> str:
    """Identify a user where their name must not be kept, as beside a write's key."""
    return digest(user.tenant, user.id)
