"""A scripted Chat Completions server on loopback, which keeps the body of every request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.programs.tasks import TASKS, next_step


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Chat)
        self.requests: list[str] = []
        self.replies: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def url_for(self, task: str) -> str:
        self.requests, self.replies = [], []
        return f"http://127.0.0.1:{self.server_port}/{task}"


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        request = json.loads(body)
        step = next_step(TASKS[self.path.split("/")[1]], request)
        message, finish = {"content": step}, "stop"
        if not isinstance(step, str):
            calls = [
                {
                    "id": f"call_{len(request['messages']) + place}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(given)},
                }
                for place, (name, given) in enumerate(step)
            ]
            message, finish = {"content": None, "tool_calls": calls}, "tool_calls"
        self.server.requests.append(body)
        self.server.replies.append(json.dumps(message, separators=(",", ":")))
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        reply = {"id": "r", "object": "chat.completion", "created": 1, "model": "m"}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"choices": [choice]}).encode())

    def log_message(self, *args):
        pass
