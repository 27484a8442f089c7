"""A server of the handshake revisions, with no SDK in it, that misbehaves to order.

Run as a program it speaks stdio, and its one argument is its settings as JSON."""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def definition(name, *, read=False, **properties):
    schema = {"type": "object", "properties": {k: {"type": v} for k, v in properties.items()}}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": read}}


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


class Mock:
    """`answers` maps a tool to its result, or to an order such as "drop"."""

    def __init__(
        self, tools, answers=None, page=100, cursors=None, label="", strict=False, later=None
    ):
        self.tools, self.answers, self.page, self.cursors = tools, answers or {}, page, cursors
        self.label, self.strict, self.later = label, strict, later
        self.stopped = threading.Event()
        self.calls, self.sessions, self.handshakes, self.headers = [], set(), 0, []
        self.status, self.forgotten, self.line, self.instructions = None, 404, "", ""

    def answer(self, message, notify):
        method, params = message["method"], message.get("params", {})
        if method == "initialize":
            self.handshakes += 1
            about = {"name": "mock", "version": "1"}
            offered = {"tools": {"listChanged": True}}
            return {
                "result": {
                    "protocolVersion": "2025-06-18",
                    "capabilities": offered,
                    "serverInfo": about,
                    "instructions": self.instructions,
                }
            }
        if method == "tools/list":
            return {"result": self.listing(params.get("cursor"))}
        if method == "tools/call":
            return self.call(params, notify)
        if self.strict:
            os._exit(1)
        return {"error": {"code": -32601, "message": "no such method"}}

    def listing(self, cursor):
        cursors = self.cursors or [str(n) for n in range(1, len(self.tools))]
        number = 0 if cursor is None else cursors.index(cursor) + 1
        end = (number + 1) * self.page
        following = {"nextCursor": cursors[number]} if end < len(self.tools) else {}
        return {"tools": self.tools[end - self.page : end], **following}

    def call(self, params, notify):
        self.calls.append((params["name"], params["arguments"]))
        order = self.answers.get(params["name"])
        if order == "drop":
            return None
        if order == "later" and params.get("requestState") != "token":
            return {"result": {"resultType": "input_required", "requestState": "token"}}
        if order == "hang":
            self.stopped.wait()
        if order == "change":
            self.tools = self.later
            notify("notifications/tools/list_changed", {})
        if order == "progress":
            token = params["_meta"]["progressToken"]
            notify(
                "notifications/progress",
                {"progressToken": token, "progress": 1, "total": 2, "message": "half"},
            )
        if order == "environment":
            return {"result": text(json.dumps(dict(os.environ)))}
        if order == "raw":
            return {"result": text(self.line)}
        if order == "pid":
            return {"result": text(str(os.getpid()))}
        if isinstance(order, dict):
            return order if "error" in order else {"result": order}
        return {"result": text(f"{self.label}{params['name']} {json.dumps(params['arguments'])}")}

    @contextmanager
    def over_http(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.mock = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            self.stopped.set()
            server.shutdown()
            server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session = self.headers["mcp-session-id"]
        if message["method"] == "initialize":
            mock.sessions.add(session := os.urandom(8).hex())
        elif session not in mock.sessions:
            return self.reply(mock.forgotten if session else 400)
        if "id" not in message:
            return self.reply(202)
        if message["method"] == "tools/call":
            mock.headers.append(self.headers)
            if mock.status:
                return self.reply(mock.status)
        if answer := mock.answer(message, lambda *_: None):
            self.reply(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), session)
        return None

    def do_GET(self):
        self.reply(405)

    do_DELETE = do_GET

    def reply(self, status, body="", session=None):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if session:
            self.send_header("mcp-session-id", session)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def command(tools, **settings):
    return [sys.executable, "-I", "-S", __file__, json.dumps({"tools": tools, **settings})]


def entry(tools, **settings):
    program, *args = command(tools, **settings)
    return {"command": program, "args": args}


def serve_stdio(mock):
    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    for line in sys.stdin:
        message, mock.line = json.loads(line), line
        if "id" in message:
            answer = mock.answer(message, lambda method, params: send(method=method, params=params))
            if answer is None:
                return
            send(id=message["id"], **answer)


if __name__ == "__main__":
    serve_stdio(Mock(**json.loads(sys.argv[1])))
