"""A server's tool as one of ours: its definition, and a call to it from start to result."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from toolbound.core.background import on_shared_loop
from toolbound.core.backoff import backoff
from toolbound.core.errors import OutcomeUnknown, ToolError
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote import faults, results, tasks
from toolbound.mcp.remote.faults import HttpReply, explanation, http_reply
from toolbound.mcp.remote.pool import Identity
from toolbound.mcp.remote.relay import ANSWER_SECONDS, DISMISSED, Relay, current_relay
from toolbound.mcp.settings import matches
from toolbound.schema.standalone import compiles, modern
from toolbound.tools.context import Context
from toolbound.tools.contract import Definition
from toolbound.tools.options import Effect
from toolbound.tools.repair import path_text
from toolbound.tools.tool import AnyTool, Arguments, Tool
from toolbound.tools.validation import Invalid, parse

if TYPE_CHECKING:
    from toolbound.mcp.remote.upstream import Upstream

MAX_ROUNDS = 100

_TOO_LONG = "it has too many digits to reach the server exactly; 15 always fit"

log = logging.getLogger("toolbound.mcp")


class RemoteTool(Tool[..., Any]):
    """A server's tool. The copies that rules make of it are of this class too."""

    upstream: "Upstream"
    listed: JsonObject  # its definition, as the server gave it

    def validate(self, value: Any) -> Arguments:
        """Validate as usual, and refuse a decimal that would be rounded: the SDK sends floats."""
        arguments = super().validate(value)
        if arguments.repairs and (paths := list(_rounded(value, arguments.given, ()))):
            raise Invalid(f"{path_text(path)}: {_TOO_LONG}" for path in paths)
        return arguments


def _rounded(sent: Any, kept: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    """Yield the path of each decimal that validation has turned into a float."""
    if isinstance(kept, dict | list):
        sent = parse(sent) if isinstance(sent, str) else sent  # JSON in a string is repaired
        for key in kept if isinstance(kept, dict) else range(len(kept)):
            yield from _rounded(sent[key], kept[key], (*path, key))
    elif isinstance(sent, Decimal) and isinstance(kept, float):
        yield path


def is_idempotent(tool: AnyTool) -> bool:
    """Tell whether a tool's server says that repeating it does no harm."""
    return isinstance(tool, RemoteTool) and _hint(tool.listed, "idempotentHint")


def _hint(definition: JsonObject, name: str) -> bool:
    hints = definition.get("annotations")
    return isinstance(hints, dict) and hints.get(name) is True


def tool_from(server: "Upstream", name: str, definition: JsonObject) -> AnyTool:
    from mcp.shared import inbound

    schema = definition.get("inputSchema") or {}
    if server.is_http and (fault := inbound.find_invalid_x_mcp_header(schema)):
        raise ValueError(fault)
    mirrored = inbound.x_mcp_header_map(schema) if server.is_http else {}
    if isinstance(schema, dict) and not compiles(schema):
        schema, lost = modern(schema)
        if lost:
            told = "; ".join(lost)
            log.warning("The tool %r of %s is checked without: %.2000s", name, server.label, told)
    execution = definition.get("execution")
    task_support = execution.get("taskSupport") if isinstance(execution, dict) else None

    async def handler(ctx: Context, /, **arguments: Any) -> Any:
        params: JsonObject = {"name": name, "arguments": arguments}
        call = RemoteCall(server, await server.identity(ctx), ctx)
        takes_tasks = call.relay and call.relay.takes_tasks
        if task_support == "required" or (task_support == "optional" and takes_tasks):
            params["task"] = {}
        call.fails_cleanly = matches(server.prefix + name, server.clean_failures)
        headers = inbound.mcp_param_headers(mirrored, arguments)
        return call.value_of(await on_shared_loop(call.result("tools/call", params, headers)))

    description = definition.get("description") or definition.get("title")
    ours = {"name": server.prefix + name, "description": description, "inputSchema": schema}
    effect: Effect = "read" if _hint(definition, "readOnlyHint") else "write"
    tool = RemoteTool(handler, effect, {}, Definition.read(ours))
    tool.upstream, tool.listed = server, definition
    tool.server, tool.target = server.key, server.target
    _ = tool.contract.validator  # a schema that cannot be enforced shows now
    return tool


class RemoteCall:
    """One call to a server, with the rounds of questions or the task that it may lead to."""

    def __init__(self, server: "Upstream", identity: Identity, ctx: Context) -> None:
        self.server, self.identity, self.ctx = server, identity, ctx
        self.relay: Relay | None = current_relay.get()
        self.fails_cleanly = False

    async def result(
        self, method: str, params: JsonObject, headers: Mapping[str, str] | None = None
    ) -> JsonObject:
        """Return the server's last answer. Raises `Deferred` if its task takes too long."""
        going_on: JsonObject = {}
        for rounds in range(MAX_ROUNDS):
            http_reply.set(http := HttpReply())
            try:
                result = await self.request(method, params | going_on, headers)
            except Exception as error:
                self.server.state.tools_changed |= faults.suggests_a_changed_tool(error)
                log.info("A call to %s failed: %s", self.server.label, explanation(error, http))
                if self.relay:
                    self.relay.refusal = error
                fault = faults.fault_of(error, http)
                # A later round cannot speak for what the earlier ones did.
                is_late = rounds and isinstance(fault, ToolError)
                raise (OutcomeUnknown(str(fault)) if is_late else fault) from None
            if task := tasks.task_in(result):
                return await tasks.result_of(task, self)
            if result.get("resultType") != "input_required":
                return result
            going_on = {"requestState": result["requestState"]} if "requestState" in result else {}
            if asked := result.get("inputRequests"):
                going_on["inputResponses"] = await self.answers_to(asked)
            elif going_on:
                await asyncio.sleep(backoff(rounds + 1, 0.02, 0.5))
            else:
                break
        raise OutcomeUnknown("The server kept putting off its answer.")

    async def request(
        self, method: str, params: JsonObject, headers: Mapping[str, str] | None = None
    ) -> JsonObject:
        return await self.server.pool.request(self.identity, method, params, headers, self)

    def value_of(self, result: JsonObject) -> Any:
        if self.relay:
            self.relay.results[self.ctx.call_id] = result
        return results.value_of(result, self.fails_cleanly)

    async def answers_to(self, requests: Any) -> JsonObject:
        async def answer(key: str, request: Any) -> JsonObject:
            match request:
                case {"method": "elicitation/create", "params": dict(question)} if self.relay:
                    return await self.ask(question, key)
            raise OutcomeUnknown("The server stopped to ask a question that nobody can answer.")

        asked = requests if isinstance(requests, dict) else {"": None}
        return dict(
            zip(asked, await asyncio.gather(*map(answer, asked, asked.values())), strict=True)
        )

    async def ask(self, question: JsonObject, key: str = "") -> JsonObject:
        """Put a server's question to the gateway's user. The call's clock stops meanwhile."""
        if not self.relay:
            return DISMISSED
        if self.server.prefix:  # the client would take the gateway for the one who asks
            question = question | {"message": f"{self.server.label}: {question.get('message')}"}
        began = time.time()
        self.ctx.deadline += ANSWER_SECONDS
        try:
            return await self.relay.ask(question, key)
        finally:
            self.ctx.deadline += time.time() - began - ANSWER_SECONDS

    async def report_progress(
        self, progress: float, total: float | None, message: str | None
    ) -> None:
        self.ctx.progress(message or "", progress, total)
