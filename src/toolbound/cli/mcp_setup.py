"""toolbound mcp init, login and logout: setting a gateway up."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from toolbound.blocking import wait_for
from toolbound.cli.options import TenantOption
from toolbound.cli.terminal import one_line, say
from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import Principal
from toolbound.display.wording import counted
from toolbound.mcp.config.discovery import known_files, server_lists_in
from toolbound.mcp.config.entries import read_entry
from toolbound.mcp.config.gateways import files_of_servers
from toolbound.mcp.config.servers import read_servers
from toolbound.mcp.config.starter import starter_policy
from toolbound.mcp.config.wrapping import Wrapping, apply, plan_wrapping, write_privately
from toolbound.mcp.remote.logins import Login
from toolbound.mcp.settings import own_folder

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
ServerArgument = Annotated[
    str, typer.Argument(metavar="SERVER", help="A server's name in a file of servers, or its URL.")
]
ConfigOption = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="The file of servers. By default, init's."),
]
UserOption = Annotated[
    str, typer.Option("--user", metavar="ID", help="The gateway's user whose tokens these are.")
]


def agrees(question: str) -> bool:
    say(f"{question} [y/N] ", end="")
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        say()
        return False


def init(
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="A client's file. By default, all that are found."),
    ] = None,
    yes: YesOption = False,
) -> None:
    """Find the servers of Claude Code, Claude Desktop, Cursor and VS Code, and offer to put a
    gateway in front of them. A client's file changes only on a yes, and a backup is kept."""
    files = {Path(os.path.abspath(os.path.expanduser(file))): ""} if file else known_files()
    is_found = has_failed = False
    for path, client in files.items():
        try:
            for place in server_lists_in(path):
                is_found = True
                say((client or "Servers", "strong"), f" in {path}:")
                _offer(plan_wrapping(place), yes)
        except ConfigurationError as error:
            if file:
                raise
            say(one_line(f"toolbound: {error}"), err=True)
            has_failed = True
    if has_failed:
        raise typer.Exit(1)
    if not is_found:
        where = f"in {file}" if file else "of Claude Code, Claude Desktop, Cursor or VS Code"
        raise ConfigurationError(f"found no servers {where}; name a client's file of servers")


def _offer(plan: Wrapping, yes: bool) -> None:

    remote = []
    for name, given in plan.moved.items():
        entry = read_entry(given)
        assert entry
        # Not its arguments or the rest of its URL, where people keep keys.
        host = entry.address.partition("://")[2].partition("/")[0].partition("?")[0]
        where = os.path.basename(entry.command) or host.rpartition("@")[2] or "remote"
        say(("  wrap   ", "good"), one_line(f"{name} ({where})"))
        if entry.address and "authorization" not in map(str.lower, entry.headers):
            remote.append(name)
    for name, reason in plan.staying.items():
        say(("  leave  ", "warn"), one_line(f"{name}: {reason}"))
    policy = plan.folder / "policy.yaml"
    if not plan.moved:
        say(f"  The gateway is in place. Its policy is {policy}" if plan.has_gateway else "  None.")
        return
    if not policy.exists():
        write_privately(policy, starter_policy(plan.moved, plan.place.workspace).encode())
    say(f"The policy is {policy}")
    say("Tools that you have switched off in the client's own menus must be excluded there.")
    question = f"Move {counted(len(plan.moved), 'server')} behind the gateway?"
    if not (yes or agrees(question)):
        say(f"{plan.place.path} is as it was.")
        return
    say(f"Done; restart the client. To go back, restore {apply(plan)}")
    store = shlex.quote(str(own_folder() / "store.db"))
    say(f"To see the calls that wait for you: toolbound pending --store {store}")
    for name in remote:
        say(one_line(f"If {name} needs a sign-in: toolbound mcp login {shlex.quote(name)}"))


def login(
    server: ServerArgument,
    config: ConfigOption = None,
    user: UserOption = "local",
    tenant: TenantOption = None,
    scope: Annotated[
        list[str] | None,
        typer.Option("--scope", metavar="SCOPE", help="Ask for this scope too. May be repeated."),
    ] = None,
) -> None:
    """Sign in to a remote server in the browser. The tokens are kept in a file that only you can
    read, and are renewed when they expire."""
    saved = _login_of(server, config, Principal(user, tenant=tenant))
    wait_for(lambda: saved.sign_in(scope or ()))
    say(one_line(f"Signed in to {server}."))


def logout(
    server: ServerArgument,
    config: ConfigOption = None,
    user: UserOption = "local",
    tenant: TenantOption = None,
) -> None:
    """Delete the tokens of a remote server, and ask their issuer to revoke them."""
    had_tokens = wait_for(_login_of(server, config, Principal(user, tenant=tenant)).sign_out)
    say(one_line(f"Signed out of {server}." if had_tokens else f"Not signed in to {server}."))


def _login_of(server: str, config: str | None, user: Principal) -> Login:

    sources: list[str | Path | dict[str, object]]
    if config:
        sources = [config]
    elif "://" in server:
        sources = [{"mcpServers": {server: {"url": server}}}]
    else:
        sources = [*files_of_servers()]
    found, faults = {}, []
    for source in sources:
        try:
            servers = read_servers(source)
        except ConfigurationError as error:
            faults.append(str(error))
            continue
        faults += [fault for name, fault in servers.faults.items() if name == server]
        if listed := servers.usable.get(server):
            found[getattr(listed.address, "url", "")] = getattr(listed.address, "auth", None)
    if len(found) > 1:
        raise ConfigurationError(f"several servers are named {server!r}; choose with --config")
    if not found:
        hint = f"in {config}" if config else "behind a gateway; name its file with --config"
        raise ConfigurationError("; ".join(faults) or f"there is no server {server!r} {hint}")
    if not isinstance(saved := found.popitem()[1], Login):
        raise ConfigurationError(f"{server} has no sign-in: it is a command, or has its own key")
    saved.name, saved.owner = server, user
    return saved
