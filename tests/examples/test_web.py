"""The support service as a process, driven over its socket. Only the model is scripted."""

import asyncio
import json
import re
import signal
import sys
import threading
import time
from contextlib import ExitStack

import httpx2
import pytest

from examples import support, web
from tests.boundary.common import eventually
from tests.examples.support import python
from toolbound.backends import Results
from toolbound.testing import ScriptedModel, call


def obey(request):
    """Make the call that a message asks for, and answer with whatever was read last."""
    last = request.history[-1]
    if isinstance(last, Results):
        return last.items[0].content
    match last.text.split():
        case ["Refund", order, amount]:
            return call("refund", order=order, amount=amount)
        case ["list_orders" | "export_orders" as name]:
            return call(name)
        case ["Hang"]:
            return asyncio.Event().wait()
    return last.text


class Service:
    def __init__(self, stack):
        self.stack, self.sent = stack, []

    def start(self, port=0):
        self.process = self.stack.enter_context(python("-m", "tests.examples.test_web", str(port)))
        self.stack.callback(self.process.kill)
        del self.sent[:]
        threading.Thread(target=self._listen, args=[self.process.stdout], daemon=True).start()
        self.url = self.heard(r"To kim .* (http://[^/]+)")
        self.people = {name: self.client() for name in ("ana", "lee", "gus", "kim")}
        for name, client in self.people.items():
            client.get(self.heard(rf"To {name} .* sign in at (\S+)"))

    def _listen(self, output):
        for line in output:
            self.sent.append(line)

    def client(self):
        client = httpx2.Client(base_url=self.url, headers={"origin": self.url}, timeout=60)
        return self.stack.enter_context(client)

    def heard(self, pattern):
        return eventually(lambda: re.search(pattern, "".join(self.sent)))[1]

    def say(self, name, prompt, conversation="chat"):
        message = {"prompt": prompt, "conversation": conversation}
        return list(events_of(self.people[name].post("/runs", json=message)))[-1]


@pytest.fixture
def service():
    with ExitStack() as stack:
        service = Service(stack)
        service.start()
        yield service


def events_of(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def form_of(page):
    return dict(re.findall(r'name="(call|seen|heard)" value="(.*?)"', page.text))


def refunds(tenant):
    rows = support.SHOPS[tenant].run("SELECT id, refunded FROM orders WHERE refunded IS NOT NULL")
    return {row["id"]: row["refunded"] for row in rows}


def test_a_day_of_support_with_a_crash_in_the_middle(service):
    assert "oven" in service.say("ana", "list_orders")["text"]
    assert re.findall("desk|oven|lamp", service.say("gus", "list_orders")["text"]) == ["desk"]
    assert "NOT_PAID" in service.say("gus", "Refund A3 30")["text"]  # another customer's
    assert service.say("ana", "Refund A1 39.99")["text"] == "true"

    asked = service.say("ana", "Refund A2 320")
    assert (asked["status"], asked["calls"]) == ("done", [["refund", "waiting"]])
    link = service.heard(r"To finance of acme: .* (\S+)")
    assert service.say("ana", "export_orders")["calls"] == [["export_orders", "deferred"]]
    callback = service.heard(r"To the export job: .* (\S+)")

    service.process.kill()
    service.process.wait()
    service.start(service.url.rpartition(":")[2])
    ana, lee, _, kim = service.people.values()
    stranger = service.client()

    # The link decides nothing, and lets nobody in.
    assert service.say("ana", "Any news?")["text"] == "Any news?"
    page = lee.get(link)
    assert "Any news?" in page.text and "460.01 of 500 per day is left" in page.text
    assert [each.get(link).status_code for each in (stranger, kim)] == [401, 404]
    answer = form_of(page)
    assert lee.get("/console/approve", params=answer).status_code == 404
    for person, status in ((stranger, 401), (kim, 404), (ana, 403)):
        assert person.post("/console/approve", data=answer | {"by": "lee"}).status_code == status
    elsewhere = {"origin": "http://127.0.0.1:1"}
    assert lee.post("/console/approve", data=answer, headers=elsewhere).status_code == 403
    assert ana.get(f"/runs/{asked['run']}").json()["calls"] == [["refund", "waiting"]]
    assert refunds("acme") == {"A1": "39.99"}

    assert [lee.post("/console/approve", data=answer).status_code for _ in "12"] == [200, 409]
    assert service.heard(r"To ana of acme: .*refund.*A2.* result: (\w+)") == "true"

    done = {"link": "/files/ana.csv"}
    for wrong in (callback + "x", callback.replace("acme", "globex"), "/exports/nobody/x"):
        assert stranger.post(wrong, json=done).status_code == 404
    assert [stranger.post(callback, json=done).status_code for _ in "12"] == [200, 409]
    service.heard(r"To ana of acme: .*export_orders.*(/files/ana.csv)")

    # The cap and the keys have outlasted the crash, and each shop has its own.
    over = service.say("ana", "Refund A3 260")
    assert over["calls"] == [["refund", "BUDGET_EXHAUSTED"]] and "140.01 is left" in over["text"]
    assert "DUPLICATE" in service.say("ana", "Refund A1 39.99", "another chat")["text"]
    service.say("gus", "Refund A2 450")
    kim.post(
        "/console/approve", data=form_of(kim.get(service.heard(r"finance of globex: .* (\S+)")))
    )
    service.heard(r"(To gus of globex): .*refund")
    assert (refunds("acme"), refunds("globex")) == ({"A1": "39.99", "A2": "320"}, {"A2": "450"})

    service.process.terminate()
    assert (service.process.wait(30), service.process.stderr.read()) == (-signal.SIGTERM, "")


def test_a_run_is_its_users_alone_and_leaving_cancels_it(service):
    ana, lee, *_ = service.people.values()
    stranger = service.client()
    started, text, _ = events_of(ana.post("/runs", json={"prompt": "Hi."}))
    assert text == {"type": "text", "text": "Hi."}
    assert service.say("ana", "Again.", started["conversation"])["status"] == "done"
    path = f"/runs/{started['run']}"
    assert [each.get(path).status_code for each in (ana, lee, stranger)] == [200, 404, 401]
    assert stranger.post("/runs", json={"prompt": "Hi."}).status_code == 401
    assert ana.post("/runs", json={"prompt": " "}).status_code == 422
    signed = {"webhook-id": "1", "webhook-timestamp": str(int(time.time()))}
    for headers in (
        {},
        signed | {"webhook-signature": "v1,AAAA"},
        signed | {"webhook-signature": "x"},
    ):
        assert stranger.post("/notifications", json={}, headers=headers).status_code == 401

    with ana.stream("POST", "/runs", json={"prompt": "Hang"}) as response:
        stream = events_of(response)
        path = f"/runs/{next(stream)['run']}"
        assert ana.get(path).json()["status"] == "running"
    eventually(lambda: ana.get(path).json()["status"] == "cancelled")


if __name__ == "__main__":
    web.main(support.agent.replace(model=ScriptedModel(obey)), int(sys.argv[1]))
