"""The MCP server, spoken to as an ASGI application in the current revision of the protocol."""

import asyncio
import json
from typing import Any, NamedTuple

from mcp import types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from benchmarks.simulation.interfaces.base import ANA
from benchmarks.simulation.interfaces.own_loop import OwnLoop
from benchmarks.simulation.internals import connect
from benchmarks.simulation.model import Call
from benchmarks.simulation.process import Process
from benchmarks.simulation.tools import read_preview, tools_for
from benchmarks.simulation.user import Message
from toolbound import AsyncToolbox, StoreError
from toolbound.mcp import Server

REVISION = MODERN_PROTOCOL_VERSIONS[-1]


class Served(NamedTuple):
    server: Server
    asgi: Any


class Mcp(OwnLoop):
    takes_deps = False
    capabilities: dict[str, Any] = {}

    def boot(self, process: Process) -> Served:
        tools = tools_for(process)
        server = Server(
            tools, store=":memory:", user=ANA, deps=self.default_deps(), notify=self.notify
        )
        connect(process, server)
        return Served(server, server.app())

    @property
    def records(self) -> AsyncToolbox:
        return self.app.server.toolbox

    async def send(self, message: Message, calls: list[Call]) -> list[str]:
        (call,) = calls
        meta = {
            types.PROTOCOL_VERSION_META_KEY: REVISION,
            types.CLIENT_CAPABILITIES_META_KEY: self.capabilities,
            types.CLIENT_INFO_META_KEY: {"name": "simulation", "version": "1"},
        }
        if chat := self.conversation_of(message):
            meta["toolbound/conversation"] = chat
        params = {"name": call.intent.tool, "arguments": call.intent.arguments, "_meta": meta}
        result = await self._post(params)
        while questions := result.get("inputRequests"):
            answers = {id_: await self._answer(asked["params"]) for id_, asked in questions.items()}
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            result = await self._post(params | state | {"inputResponses": answers})
        return [" ".join(block["text"] for block in result["content"])]

    async def _answer(self, question: dict[str, Any]) -> dict[str, Any]:
        self.world.show("an elicitation", question)
        await asyncio.sleep(1)  # the person reads, and the world may change meanwhile
        shown = read_preview(question["message"])
        assert shown, f"a question shows no preview: {question}"
        match self.world.staff.consider(*shown):
            case True:
                return {"action": "accept", "content": {}}
            case False:
                return {"action": "decline"}
        return {"action": "cancel"}

    async def _post(self, params: dict[str, Any]) -> dict[str, Any]:
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {
            "host": "127.0.0.1",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": REVISION,
            "mcp-method": "tools/call",
            "mcp-name": params["name"],
        }
        scope = {
            "type": "http",
            "method": "POST",
            "path": "/mcp",
            "query_string": b"",
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        }
        incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": json.dumps(request).encode()})
        chunks: list[bytes] = []

        async def send(event: dict[str, Any]) -> None:
            chunks.append(event.get("body", b""))

        await self.app.asgi(scope, incoming.get, send)
        # The body is one JSON object, or a stream of events whose last is the reply.
        reply = json.loads(b"".join(chunks).rpartition(b"data: ")[2].partition(b"\n")[0])
        if reply.get("error", {}).get("code") == types.INTERNAL_ERROR:
            raise StoreError("the server failed")  # which is in order only after a database fault
        assert "result" in reply, reply
        return reply["result"]


class McpWithElicitation(Mcp):
    capabilities = {"elicitation": {"form": {}}}
