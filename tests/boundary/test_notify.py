"""`notify=`: each question, unknown outcome and ended run is heard of at least once."""

import asyncio
import json
import subprocess
import sys
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks

from tests.boundary.common import ANA, eventually, recorder, scripted
from toolbound import AsyncAgent, ConfigurationError, Deferred, Records, Toolbox, Webhook, tool
from toolbound.engines.worker import serve
from toolbound.notify import courier
from toolbound.testing import ScriptedModel, call

SECRET = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"


@tool.write(approval="always", secret={"pin"})
def pay(pin: str, note: str = "") -> bool:
    raise ConnectionError


@pytest.fixture
def receiver():
    """A server that verifies what it is sent, and answers with its queued statuses first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            payload = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
            server.seen.append((self.headers["webhook-id"], payload))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_webhook_hears_of_each_signed_and_masked(receiver, any_store):
    steps = [call(pay, pin="hunter2", note="It is hunter2.")]
    agent, _ = scripted(steps, [pay], store=any_store, notify=Webhook(receiver.url, SECRET))
    run = agent.run("Pay.", user=ANA)
    question = eventually(lambda: receiver.seen)[0][1]["data"]["call"]
    Records(any_store).approve(question["id"])
    agent.resume(run.id)
    eventually(lambda: len(receiver.seen) == 3)
    payloads = [payload for _, payload in receiver.seen]
    assert [each["type"] for each in payloads] == ["question", "unknown_outcome", "run_ended"]
    assert payloads[2]["data"]["run"]["status"] == "done"
    assert "hunter2" not in json.dumps(payloads)


def test_a_receiver_that_fails_gets_it_later_under_the_same_id(receiver):
    receiver.statuses = [500, 302]
    box = Toolbox([pay], notify=Webhook(receiver.url, SECRET))
    box.call("pay", {"pin": "1234"})
    box.prune(timedelta(0))
    eventually(lambda: len(receiver.seen) == 3)
    assert len({each for each, _ in receiver.seen}) == 1


def test_a_slow_receiver_holds_up_no_run_and_prune_keeps_what_is_undelivered():
    gate, heard = threading.Event(), []
    agent, _ = scripted([], [], notify=lambda event: gate.wait(10) and heard.append(event))
    ids = [agent.run("Hello.").id for _ in range(20)]
    assert (heard, agent.prune(timedelta(0))) == ([], 0)
    gate.set()
    eventually(lambda: len(heard) == 20)
    assert sorted(event.run.id for event in heard) == sorted(ids)


def test_a_short_script_delivers_before_it_exits(receiver):
    script = (
        "from toolbound import Agent, Webhook; from toolbound.testing import ScriptedModel\n"
        f"Agent(ScriptedModel(['Hi.']), notify=Webhook({receiver.url!r}, {SECRET!r})).run('Hello.')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert [payload["type"] for _, payload in receiver.seen] == ["run_ended"]


async def test_a_worker_delivers_what_another_process_has_entered(own_store):
    send, _ = recorder(approval="always")
    agent, heard = AsyncAgent(ScriptedModel([call(send)]), [send]), asyncio.Queue()
    worker = asyncio.create_task(serve(agent, notify=heard.put))
    try:
        run_id = await agent.submit("Send it.")
        assert (await asyncio.wait_for(heard.get(), 20)).call.run_id == run_id
        script = f"import toolbound; toolbound.Records().cancel({run_id!r})"
        await (await asyncio.create_subprocess_exec(sys.executable, "-c", script)).wait()
        assert (await asyncio.wait_for(heard.get(), 20)).run.status == "cancelled"
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)


@pytest.mark.parametrize(
    ("url", "secret"), [("example.com", SECRET), ("http://127.0.0.1", "not base64!"), ("", "")]
)
def test_a_webhook_is_checked_when_it_is_made(url, secret):
    with pytest.raises(ConfigurationError):
        Webhook(url, secret)


def test_a_process_in_use_delivers_what_another_has_left(own_store, monkeypatch):
    monkeypatch.setattr(courier, "REST_SECONDS", 0)
    heard = []
    agent, _ = scripted([call(pay, pin="1")], [pay], notify=heard.append)
    run = agent.run("Pay.")
    eventually(lambda: heard)
    script = f"import toolbound; toolbound.Records().cancel({run.id!r})"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    agent.resume(run.id)
    assert eventually(lambda: heard[1:])[0].run.status == "cancelled"


def test_a_toolbox_tells_of_a_write_whose_process_died(own_store, monkeypatch):
    monkeypatch.setenv("TOOLBOUND_LEASE_SECONDS", "1")
    script = (
        "import os; from toolbound import Toolbox, tool\n"
        "def ship(order: str) -> bool: os._exit(1)\n"
        "Toolbox([tool.write(ship)], notify=print).call('ship', {'order': 'A'})"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 1
    (send, _), heard = recorder(), []
    box = Toolbox([send], notify=heard.append)
    box.call("send", {})
    (lost,) = eventually(box.unresolved)
    (event,) = eventually(lambda: heard)
    assert (event.type, event.call.call_id) == ("unknown_outcome", lost.call_id)


def test_a_toolbox_tells_only_of_the_deferred_write_that_times_out(own_store):
    @tool.write
    def export(seconds: float) -> bool:
        raise Deferred(timeout=seconds)

    heard = []
    box = Toolbox([export], notify=heard.append)
    box.call("export", {"seconds": 600})
    box.call("export", {"seconds": 0.1})
    (event,) = eventually(lambda: heard)
    assert (event.type, event.call.arguments) == ("unknown_outcome", {"seconds": 0.1})

    box.call("export", {"seconds": 0.1})  # this records the timeout
    eventually(lambda: len(heard) > 2)
    assert [each.id for each in heard if each.type == "unknown_outcome"] == [event.id] * 2
