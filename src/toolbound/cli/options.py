"""Options that several commands share."""

import os
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from toolbound.core.errors import ConfigurationError, StoreError
from toolbound.core.principal import Principal

if TYPE_CHECKING:
    from toolbound.notify.webhook import Webhook

WEBHOOK_SECRET = "TOOLBOUND_WEBHOOK_SECRET"

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH|URL",
        help="The store. By default TOOLBOUND_STORE, else .toolbound/store.db here.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AgentArgument = Annotated[
    str, typer.Argument(metavar="MODULE:AGENT", help="As in support:agent or app/support.py:agent.")
]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="PROVIDER:NAME", help="Use this model in place of its own."),
]
ByOption = Annotated[
    str | None,
    typer.Option("--by", metavar="NAME", help="Who decides. By default, the application itself."),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The id of a run.")]
TenantOption = Annotated[
    str | None, typer.Option("--tenant", metavar="NAME", help="That person's tenant.")
]
ScopeOption = Annotated[
    list[str] | None,
    typer.Option("--scope", metavar="NAME", help="A scope that the person holds. Repeatable."),
]
NotifyOption = Annotated[
    str | None,
    typer.Option(
        "--notify", metavar="URL", help=f"Send notifications here, signed with {WEBHOOK_SECRET}."
    ),
]


def webhook(url: str | None) -> "Webhook | None":
    """Make the webhook. Its secret is no option, since other users can read a command line."""
    if url is None:
        return None
    if not (secret := os.environ.get(WEBHOOK_SECRET)):
        raise ConfigurationError(f"--notify signs what it sends: set {WEBHOOK_SECRET} to a secret")
    from toolbound.notify.webhook import Webhook

    return Webhook(url, secret)


def person(name: str | None, scopes: list[str] | None, tenant: str | None) -> Principal | None:
    if name is None and (scopes or tenant):
        raise typer.BadParameter("--scope and --tenant describe a person, so name one too")
    return None if name is None else Principal(name, scopes or (), tenant)


def existing_store(store: str | None) -> str:
    """Return where the store is, or raise. A command that only reads or decides never makes one."""
    from toolbound.store.store import locate

    location = locate(store)
    if "://" in location:
        from toolbound.store.postgres import Postgres

        with closing(Postgres(location, may_create=False)) as database:
            database.write_blocking(lambda sql: None)
    elif os.path.isdir(location):
        raise StoreError(f"{location} is a folder, and a store is a file such as store.db")
    elif os.path.isfile(location) and not os.path.getsize(location):
        raise StoreError(f"there is no store at {location}, only an empty file")
    elif not os.path.isfile(location):
        raise StoreError(
            f"there is no store at {location}; run an agent in this folder first, "
            "or name its store with --store or TOOLBOUND_STORE"
        )
    return location
