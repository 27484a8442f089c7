"""toolbound mcp: serve your own tools, or stand in front of other servers."""

import logging
import signal
import threading
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbound.cli.options import (
    NotifyOption,
    ScopeOption,
    StoreOption,
    TenantOption,
    existing_store,
    webhook,
)
from toolbound.cli.terminal import say

if TYPE_CHECKING:
    from toolbound.core.principal import Principal
    from toolbound.mcp import Policy, Server


def _option(flag: str, metavar: str | None, about: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=about)


def mcp(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[MODULE:TOOLS]", help="A list of tools, an agent or a toolbox."),
    ] = None,
    config: Annotated[
        str | None, _option("--config", "FILE", "An mcpServers file: serve those servers' tools.")
    ] = None,
    policy_file: Annotated[
        str | None, _option("--policy", "FILE", "Rules and users, in YAML or JSON.")
    ] = None,
    lock: Annotated[
        str | None, _option("--lock", "FILE", "Withhold the tools that differ from this file.")
    ] = None,
    http: Annotated[bool, _option("--http", None, "Serve over HTTP, not stdio.")] = False,
    port: Annotated[int | None, _option("--port", "N", "Implies --http. Default 8765.")] = None,
    host: Annotated[str | None, _option("--host", "ADDRESS", "Default 127.0.0.1.")] = None,
    user: Annotated[
        str | None, _option("--user", "ID", "Who calls where there are no tokens. Default local.")
    ] = None,
    scope: ScopeOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    name: Annotated[
        str | None,
        _option("--name", "NAME", "Keep approvals and repeats apart from others in the store."),
    ] = None,
    notify: NotifyOption = None,
    only_list: Annotated[
        bool, _option("--list", None, "Show the tools under their rules, and exit.")
    ] = False,
    reset: Annotated[
        bool, _option("--reset", None, "End the user's trust and duplicate state, and exit.")
    ] = False,
) -> None:
    """Serve tools to any MCP client. Each call is validated, authorized, put to a person where
    needed, run at most once and recorded. See also mcp init, mcp login and mcp lock."""
    from toolbound import mcp as protocol
    from toolbound.mcp import server as serving
    from toolbound.mcp.config.gateways import only_gateway, policy_for
    from toolbound.mcp.serving.descriptors import take_stdio

    if only_list and not (target or config):
        config = only_gateway()
    policy = policy_for(config, policy_file)
    policy.lock = lock or policy.lock
    person = _person(policy, user or serving.LOCAL_USER, scope, tenant)
    if reset:
        return _reset(person, store)
    if not target and not config:
        raise typer.BadParameter("name MODULE:TOOLS, or a file of servers with --config")
    receiver = webhook(notify)
    http = http or port is not None or host is not None
    if not http and not only_list:
        take_stdio()  # before the user's module is imported, since that may print
    with ExitStack() as stack:
        tools, options = _own_tools(target) if target else ([], {})
        logging.basicConfig(format="toolbound: %(message)s")
        if config:
            tools.append(stack.enter_context(closing(protocol.load(config, user=person))))
        options |= {"store": store} if store else {}
        options |= {"name": name} if name else {}
        options |= {"notify": receiver} if receiver else {}
        server = protocol.Server(tools, policy=policy, user=person, **options)
        if only_list:
            return _list(server)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            if not http:
                return server.run_stdio()
            with server.http(serving.PORT if port is None else port, host or "127.0.0.1") as url:
                say(f"Serving MCP at {url}", err=True)
                while not threading.Event().wait(1):  # in turns, or Windows would miss Ctrl-C
                    pass
    return None


def _person(
    policy: "Policy", name: str, scopes: list[str] | None, tenant: str | None
) -> "Principal":
    from toolbound.core.principal import Principal

    known = policy.users.get(name) or Principal(name)
    return Principal(name, known.scopes | set(scopes or ()), tenant or known.tenant)


def _own_tools(target: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the tools named, and the options of any agent or toolbox that holds them."""
    from toolbound.agent import AsyncAgent
    from toolbound.cli.loading import load
    from toolbound.toolbox import AsyncToolbox

    found = load(target, default="tools")
    holder = getattr(found, "aio", found)
    if isinstance(holder, AsyncAgent):
        registry, usual = holder.config.tools, holder.config.caller
    elif isinstance(holder, AsyncToolbox):
        registry, usual = holder.registry, holder.caller
    else:
        return [found], {}
    return list(registry.given), {
        "store": holder.location,
        "deps": usual.deps,
        "deps_for": usual.deps_for,
        "current_scopes": usual.current_scopes,
        "middleware": usual.middleware,
        "notify": holder.receiver,
        "programs": registry.programs or False,
    }


def _reset(person: "Principal", store: str | None) -> None:
    from toolbound.blocking import wait_for
    from toolbound.mcp import Server

    server = Server([], store=existing_store(store))
    if not wait_for(lambda: server.toolbox.runs(user=person, limit=1)):
        raise typer.BadParameter(f"this store has no calls by {person.id}; see --user and --tenant")
    server.reset(person)
    say(f"The next call by {person.id} begins a new conversation.")


def _list(server: "Server") -> None:
    from toolbound.blocking import wait_for
    from toolbound.cli.terminal import print_table
    from toolbound.mcp.conditions import conditions_of

    rows = []
    for tool in wait_for(server.toolbox.registry.refresh).tools:
        rules = tool.options
        approval: str = "by rule" if callable(rules.approval) else rules.approval
        if actions := sorted({condition.action for condition in conditions_of(tool)}):
            approval += f"; may {', '.join(actions)}"
        results = (
            "trusted"
            if rules.trusted or (rules.trusted is None and tool.vocabulary is not None)
            else "untrusted"
        )
        rows.append([tool.name, tool.effect, approval, results, " ".join(sorted(rules.scopes))])
    print_table(["Tool", "Effect", "Approval", "Results", "Scopes"], rows)
