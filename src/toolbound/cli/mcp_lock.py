"""toolbound mcp lock: showing what a gateway's servers have changed, and accepting it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from toolbound import mcp
from toolbound.blocking import wait_for
from toolbound.cli.lock import say_changes
from toolbound.cli.mcp_setup import ConfigOption, UserOption, YesOption, agrees
from toolbound.cli.options import TenantOption
from toolbound.cli.terminal import say
from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import Principal
from toolbound.display.wording import counted
from toolbound.lock import AgentVersion, Lock, ToolVersion, changes, fingerprint
from toolbound.mcp.config.gateways import only_gateway, policy_for
from toolbound.mcp.lockfile import extras_of, section_of
from toolbound.mcp.remote.readers import Readers
from toolbound.mcp.remote.tool import RemoteTool
from toolbound.mcp.remote.upstream import Upstream
from toolbound.mcp.selection import Selection

GATEWAY = "gateway"  # the section of the file that has the tools
EMPTY = AgentVersion("", fingerprint(""), "", {})


def lock(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Accept only these tools, or the instructions of these servers. Takes globs.",
        ),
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
    """Show the tools and instructions that are new or have changed since the lock file was
    written, and accept them on a yes. A running gateway then offers them again."""
    config = config or only_gateway()
    policy = policy_for(config, policy_file)
    with mcp.load(config, user=Principal(user, tenant=tenant)) as client:
        readers = Readers(client.upstreams(), policy.rules, tuple)  # a rule may name them
        offered = Selection([client, readers], policy.include, policy.exclude, policy.rules)
        tools = [tool for tool in wait_for(offered.tools) if isinstance(tool, RemoteTool)]
    servers = [server for server in client.upstreams() if server.has_listed]
    if names:
        tools, servers = _named(names, tools, servers)
    path = Path(file or policy.lock or "toolbound.lock").expanduser()
    saved = Lock.load(path).agents if path.exists() and path.stat().st_size else {}
    new = _accepting(saved, tools, servers)
    found = changes(Lock(_baseline(saved, new)), Lock(new))
    say_changes(found)
    if found and not (yes or agrees(f"Accept {counted(len(found), 'change')}?")):
        say(f"{path} is as it was.")
        raise typer.Exit(1)
    Lock(new).save(path)
    if saved and not found:
        return say(f"Nothing has changed in {counted(len(tools), 'tool')}.")
    hint = "" if policy.lock or file else " To hold the gateway to it, set lock in its policy."
    return say(f"Locked {counted(len(new[GATEWAY].tools), 'tool')} in {path}.{hint}")


def _named(
    names: Sequence[str], tools: list[RemoteTool], servers: list[Upstream]
) -> tuple[list[RemoteTool], list[Upstream]]:
    known = [*(tool.name for tool in tools), *(server.label for server in servers)]
    chosen: set[str] = set()
    for name in names:
        if not (matched := [each for each in known if fnmatchcase(each, name)]):
            raise ConfigurationError(f"{name!r} matches no tool and no server")
        chosen.update(matched)
    return [t for t in tools if t.name in chosen], [s for s in servers if s.label in chosen]


def _accepting(
    saved: dict[str, AgentVersion], tools: list[RemoteTool], servers: list[Upstream]
) -> dict[str, AgentVersion]:
    """Return the file's sections with these tools and these servers' instructions as they are.

    All else stays, such as the tools of a server that is down.
    """
    new, own = dict(saved), saved.get(GATEWAY, EMPTY)
    versions = own.tools | {tool.name: ToolVersion.of(tool.spec) for tool in tools}
    new[GATEWAY] = replace(own, tools=dict(sorted(versions.items())))
    for server in servers:
        text, section = server.state.instructions, new.get(section_of(server), EMPTY)
        new[section_of(server)] = replace(
            section, instructions=text, instructions_fingerprint=fingerprint(text)
        )
    for tool in tools:
        section = new.get(section_of(tool.upstream), EMPTY)
        extras = (section.output or {}) | {tool.name: extras_of(tool)}
        new[section_of(tool.upstream)] = replace(section, output=extras)
    return new


def _baseline(
    saved: dict[str, AgentVersion], new: dict[str, AgentVersion]
) -> dict[str, AgentVersion]:
    """Return what to compare with, so that a person is shown only what is news to them.

    A tool that `toolbound lock` has recorded is known, and a new tool is shown by its description.
    """
    before = {name: saved.get(name, EMPTY) for name in new}
    for name, section in before.items():
        if extras := new[name].output:
            before[name] = replace(section, output=extras | (section.output or {}))
    known = {n: t for each in (*saved.values(), before[GATEWAY]) for n, t in each.tools.items()}
    tools = {name: known[name] for name in new[GATEWAY].tools if name in known}
    return before | {GATEWAY: replace(before[GATEWAY], tools=tools)}
