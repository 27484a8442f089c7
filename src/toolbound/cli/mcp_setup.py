"""toolbound mcp init, login, logout and lock: setting a gateway up."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolbound.cli.options import TenantOption
from toolbound.cli.terminal import one_line, say
from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import Principal
from toolbound.display.wording import counted

if TYPE_CHECKING:
    from toolbound.mcp.logins import Login
    from toolbound.mcp.wrapping import Plan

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


def _agrees(question: str) -> bool:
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
    from toolbound.mcp.places import known_files, places_in
    from toolbound.mcp.wrapping import plan_for

    files = {Path(os.path.abspath(os.path.expanduser(file))): ""} if file else known_files()
    is_found = has_failed = False
    for path, client in files.items():
        try:
            for place in places_in(path):
                is_found = True
                say((client or "Servers", "strong"), f" in {path}:")
                _offer(plan_for(place), yes)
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


def _offer(plan: "Plan", yes: bool) -> None:
    from toolbound.mcp.entries import read_entry
    from toolbound.mcp.starter import starter_policy
    from toolbound.mcp.wrapping import apply, write_privately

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
    if not (yes or _agrees(question)):
        say(f"{plan.place.path} is as it was.")
        return
    say(f"Done; restart the client. To go back, restore {apply(plan)}")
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
    from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

    from toolbound.blocking import wait_for

    saved = _login_of(server, config, Principal(user, tenant=tenant))
    try:
        wait_for(lambda: saved.sign_in(scope or ()))
    except PreRegistrationRequiredError as error:
        raise ConfigurationError(
            f"{error.issuer} does not register clients by itself; register one, and give the "
            'server "oauth": {"clientId": ..., "callbackPort": ...}'
        ) from None
    except (OAuthError, ValueError) as error:
        raise ConfigurationError(f"could not sign in to {server}: {error}") from None
    say(one_line(f"Signed in to {server}."))


def logout(
    server: ServerArgument,
    config: ConfigOption = None,
    user: UserOption = "local",
    tenant: TenantOption = None,
) -> None:
    """Delete the tokens of a remote server, and ask their issuer to revoke them."""
    from toolbound.blocking import wait_for

    had_tokens = wait_for(_login_of(server, config, Principal(user, tenant=tenant)).sign_out)
    say(one_line(f"Signed out of {server}." if had_tokens else f"Not signed in to {server}."))


def _files_of_init() -> list[Path]:
    from toolbound.mcp.logins import own_folder

    return sorted(own_folder().glob("gateways/*/servers.json"))


def _login_of(server: str, config: str | None, user: Principal) -> "Login":
    from toolbound.mcp.logins import Login
    from toolbound.mcp.servers import read_servers

    sources: list[str | Path | dict[str, object]]
    if config:
        sources = [config]
    elif "://" in server:
        sources = [{"mcpServers": {server: {"url": server}}}]
    else:
        sources = [*_files_of_init()]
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
    saved.owner = user
    return saved


def lock(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TOOL]...", help="Accept these tools alone. Globs are allowed."),
    ] = None,
    config: ConfigOption = None,
    policy_file: Annotated[
        str | None, typer.Option("--policy", metavar="FILE", help="The gateway's policy.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--lock", metavar="FILE", help="The policy's, or else toolbound.lock."),
    ] = None,
    user: UserOption = "local",
    tenant: TenantOption = None,
    yes: YesOption = False,
) -> None:
    """Show the tools that are new or have changed since the lock file was written, and accept
    them on a yes. A running gateway then offers them again."""
    from fnmatch import fnmatchcase

    from msgspec.structs import replace

    from toolbound import mcp
    from toolbound.blocking import wait_for
    from toolbound.cli.lock import say_changes
    from toolbound.lock import Lock, changes, snapshot
    from toolbound.mcp.readers import Readers, is_reader
    from toolbound.mcp.selection import Selection

    if config is None:
        if len(found_files := _files_of_init()) != 1:
            listed = "".join(f" {each};" for each in found_files)
            raise ConfigurationError(
                f"name the file of servers with --config:{listed}".rstrip(":;")
            )
        config = str(found_files[0])
    given = Path(config).expanduser().resolve()
    if given in map(Path.resolve, _files_of_init()):
        policy_file = policy_file or str(given.with_name("policy.yaml"))
    policy = mcp.Policy.read(policy_file) if policy_file else mcp.Policy()
    path = Path(file or policy.lock or "toolbound.lock").expanduser()
    agents = Lock.load(path).agents if path.exists() and path.stat().st_size else {}
    with mcp.load(config, user=Principal(user, tenant=tenant)) as client:
        readers = Readers(client.upstreams(), policy.rules, tuple)  # a rule may name them
        chosen = Selection([client, readers], policy.include, policy.exclude, policy.rules)
        (now,) = snapshot([t for t in wait_for(chosen.tools) if not is_reader(t)]).agents.values()
    for name in names or ():
        if not any(fnmatchcase(tool, name) for tool in now.tools):
            raise ConfigurationError(f"{name!r} matches no tool")
    # The tools of a server that is down keep their pins. Rules are the policy's own business.
    own = agents.get("gateway") or replace(now, tools={})
    before = {n: t for agent in (*agents.values(), own) for n, t in agent.tools.items()}
    accepted = {
        name: replace(tool, rules=None)
        for name, tool in now.tools.items()
        if any(fnmatchcase(name, each) for each in names or ["*"])
    }
    old, new = (Lock({"gateway": replace(now, tools=t)}) for t in (before, before | accepted))
    if not (found := changes(old, new)) and agents:
        return say(f"Nothing has changed in {counted(len(accepted), 'tool')}.")
    say_changes(found)
    if not (yes or _agrees(f"Accept {counted(len(found), 'change')}?")):
        say(f"{path} is as it was.")
        raise typer.Exit(1)
    tools = dict(sorted((own.tools | accepted).items()))
    Lock(agents | {"gateway": replace(own, tools=tools)}).save(path)
    hint = "" if policy.lock or file else " To hold the gateway to it, set lock in its policy."
    return say(f"Locked {counted(len(tools), 'tool')} in {path}.{hint}")
