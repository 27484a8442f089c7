"""Reading a server's resources and prompts as calls, so that each is checked and recorded."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from toolbound.core.background import on_shared_loop
from toolbound.core.errors import Code, ToolError
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.trust import addresses_in
from toolbound.mcp.conditions import conditions_of
from toolbound.mcp.remote import results
from toolbound.mcp.remote.tool import RemoteCall
from toolbound.mcp.remote.upstream import Upstream
from toolbound.mcp.settings import matches
from toolbound.tools.context import Context
from toolbound.tools.contract import Definition
from toolbound.tools.sources import ToolSource
from toolbound.tools.tool import AnyTool, Tool

# A resource is fetched, and not just read, if its URI could carry data out to the web.
READ, FETCH, PROMPT = "resources/read", "resources/fetch", "prompts/get"

_TEXT = {"type": "string"}
_OF_RESOURCE = {"type": "object", "properties": {"uri": _TEXT}, "required": ["uri"]}
_OF_PROMPT = {
    "type": "object",
    "properties": {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
    "required": ["name"],
}
_READERS = {
    READ: ("resources", "Read a resource.", _OF_RESOURCE),
    FETCH: ("resources", "Read a resource at a web address.", _OF_RESOURCE),
    PROMPT: ("prompts", "Get a prompt.", _OF_PROMPT),
}


class Reader(Tool[..., Any]):
    """A tool that reads a resource or gets a prompt. It is not listed to clients."""


def reader_name(server: Upstream, action: str) -> str:
    return f"{server.prefix or server.key + '__'}{action}"


async def action_for(server: Upstream, uri: str) -> str:
    scheme, _, rest = uri.partition(":")
    is_web = scheme.strip().lower().startswith(("http", "ftp", "ws"))
    if not is_web and not any(addresses_in(rest.lstrip("/"))):
        return READ
    listed = await server.catalogue("resources/list")
    return READ if any(each.get("uri") == uri for each in listed) else FETCH


class Readers(ToolSource):
    """The readers of some servers, which rules can name like any other tool."""

    def __init__(
        self,
        servers: Iterable[Upstream],
        patterns: Iterable[str],
        ruled: Callable[[], Sequence[AnyTool]],
    ) -> None:
        """Take the patterns of the rules, and a function that gives all tools under them."""
        self._servers, self._ruled = list(servers), ruled
        self._naming = [pattern for pattern in patterns if "/" in pattern]
        self._offers: list[tuple[Upstream, str]] = []
        self._tools: list[AnyTool] = []
        self.can_change = False  # only when a server does

    async def tools(self) -> Sequence[AnyTool]:
        offers = [
            (server, action)
            for server in self._servers
            for action, (capability, _, _) in _READERS.items()
            if capability in server.state.capabilities
        ]
        if offers != self._offers:
            self._offers, self._tools = offers, [self._tool(*offer) for offer in offers]
        return self._tools

    def is_open(self, server: Upstream, action: str, user: Principal) -> bool:
        """Tell whether a user may use this reader.

        Rules on a server's tools would be pointless if its resources gave the same data away.
        So where there are any, a rule has to name the reader.
        """
        name = reader_name(server, action)
        own = [tool for tool in self._ruled() if tool.server == server.key]
        if not any(tool.name == name and tool.allows(user) for tool in own):
            return False
        tools = [tool for tool in own if not isinstance(tool, Reader)]
        is_restricted = (server.has_tools and not tools) or any(
            tool.options.bind or not tool.allows(user) or _is_guarded_read(tool) for tool in tools
        )
        return not is_restricted or matches(name, self._naming)

    def _tool(self, server: Upstream, action: str) -> AnyTool:
        async def handler(ctx: Context, /, **params: Any) -> Any:
            if not self.is_open(server, action, ctx.user):
                raise ToolError(Code.FORBIDDEN, "This is not open to this user.")
            if action == READ and await action_for(server, params["uri"]) != READ:
                raise ToolError(Code.FORBIDDEN, f"Use {reader_name(server, FETCH)} for this.")
            call = RemoteCall(server, await server.identity(ctx), ctx)
            result = await on_shared_loop(call.result(PROMPT if action == PROMPT else READ, params))
            if call.relay:
                call.relay.results[ctx.call_id] = result
            return results.value_of({"content": _blocks(result)}, fails_cleanly=True)

        _, about, schema = _READERS[action]
        tool = Reader(handler, "read", {}, Definition(reader_name(server, action), about, schema))
        tool.server, tool.target = server.key, server.target
        return tool.with_options(approval="never") if action == READ else tool


def _is_guarded_read(tool: AnyTool) -> bool:
    has_rule = tool.options.approval == "always" or {"check", "approval"} & tool.hooks.keys()
    has_condition = any(each.action != "allow" for each in conditions_of(tool))
    return tool.effect == "read" and bool(has_rule or has_condition)


def _blocks(result: JsonObject) -> list[Any]:
    return [
        *({"type": "resource", "resource": each} for each in result.get("contents", ())),
        *(each.get("content") for each in result.get("messages", ())),
    ]
