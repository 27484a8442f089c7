"""The console over ASGI: alone behind its token, and mounted behind an application's login."""

import re
import subprocess
import sys
import time

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from tests.cli import helpdesk
from tests.cli.helpdesk import asking, effects
from tests.shared import ROOT
from toolbound import Agent, ConfigurationError, Limits, Principal, Toolbox
from toolbound.console import Console
from toolbound.testing import ScriptedModel, call

OURS = {"sec-fetch-site": "same-origin"}
PEOPLE = {
    "ana": Principal("ana", {"finance"}, "acme"),
    "bo": Principal("bo", (), "acme"),
    "lee": Principal("lee", {"finance"}, "acme"),
    "ida": Principal("ida", {"audit"}, "acme"),
    "other ana": Principal("ana", {"finance", "approve", "audit"}, "globex"),
    "ana of none": Principal("ana", {"finance", "approve", "audit"}),
}
REFUND = asking(refund={"order": "A", "amount": 5})


def opened(console):
    client = TestClient(console, headers=OURS)
    assert client.get(console.url("")).status_code == 200
    return client


def mounted(source, **options):
    async def login(request):
        return PEOPLE.get(request.headers.get("x-user"))

    app = FastAPI()
    app.mount("/ops", Console(source, login=login, auditors={"audit"}, **options))
    return lambda name: TestClient(app, "http://testserver/ops", headers={**OURS, "x-user": name})


def form(client):
    return dict(re.findall(r'name="(call|seen|heard)" value="(.*?)"', client.get("/").text))


def settled(client, path):
    while "catching up" in (page := client.get(path).text):
        time.sleep(0.02)
    return page


def metrics(client):
    while "Counting" in (page := client.get("/metrics")).text:
        time.sleep(0.02)
    assert page.status_code == 200
    return page.text


def test_nothing_is_shown_or_done_without_the_token(agent):
    run, console = agent.run(REFUND), Console(agent)
    answer, stranger = form(opened(console)), TestClient(console, headers=OURS)
    for path in ("/", "/?token=wröng", "/runs", f"/run?id={run.id}", "/metrics", "/nowhere"):
        page = stranger.get(path)
        assert page.status_code == 401 and "refund" not in page.text
    for path in ("/approve", "/deny", "/resolve", "/resume", "/cancel"):
        assert stranger.post(path, data={**answer, "run": run.id}).status_code == 401
    assert len(agent.pending()) == 1


def test_the_token_becomes_a_cookie_that_scripts_cannot_read(agent):
    console = Console(agent)
    response = TestClient(console).get(console.url(""), follow_redirects=False)
    assert response.headers["location"] == "/"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "http://testserver:81"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://testserver:81"}, 403),
        ({"origin": "http://testserver"}, 200),
    ],
)
def test_only_the_consoles_own_pages_can_post(agent, headers, status):
    agent.run(REFUND)
    client = opened(Console(agent))
    del client.headers["sec-fetch-site"]
    assert client.post("/approve", data=form(client), headers=headers).status_code == status
    assert len(effects()) == (status == 200)


def test_an_answer_to_an_earlier_question_does_not_count(agent):
    run, client = agent.run(REFUND), opened(Console())
    stale = form(client)
    agent.approve(run.pending[0].id)
    changed = agent.replace(tools=[helpdesk.refund.with_options(version=2)])
    assert changed.resume(run.id).status == "waiting"
    assert client.post("/approve", data=stale).status_code == 409
    assert client.post("/approve", data=form(client)).status_code == 200


def test_the_token_alone_does_not_stand_in_for_a_second_person(agent):
    agent.run(asking(wire={"amount": 9}), user=PEOPLE["ana"])
    nobody, lee = opened(Console(agent)), opened(Console(agent, by=PEOPLE["lee"]))
    assert "--by NAME --scope finance --tenant acme" in nobody.get("/").text
    assert nobody.post("/approve", data=form(lee)).status_code == 403
    assert lee.post("/approve", data=form(lee)).status_code == 200
    assert effects() == [["wire", 9]]


def test_each_person_sees_and_decides_only_what_they_may(agent, any_store):
    agent = helpdesk.build(store=any_store)
    run = agent.run(asking(wire={"amount": 9}), user=PEOPLE["ana"])
    client = mounted(agent)
    answer = form(client("lee"))
    expected = {  # sees the call, sees the run, the status of an approval, and of a cancellation
        "bo": (False, False, 404, 404),
        "other ana": (False, False, 404, 404),
        "ana of none": (False, False, 404, 404),
        "ida": (False, True, 404, 403),
        "ana": (True, True, 403, None),
        "lee": (True, False, 200, 404),
    }
    for name, (sees_call, sees_run, approving, cancelling) in expected.items():
        person = client(name)
        assert ("wire" in person.get("/").text) == sees_call, name
        assert (run.id in person.get("/").text) == (sees_call and sees_run), name
        assert (run.id in person.get("/runs").text) == sees_run, name
        assert ("wire" in metrics(person)) == sees_run, name
        assert person.get("/run", params={"id": run.id}).status_code == (200 if sees_run else 404)
        for path in ("/cancel", "/resume") if cancelling else ():
            assert person.post(path, data={"run": run.id}).status_code == cancelling, name
        if approving != 200:
            assert person.post("/deny", data=answer).status_code == approving, name
        assert person.post("/approve", data=answer).status_code == approving, name
    assert effects() == [["wire", 9]]
    assert agent.get(run.id).calls[0].decided_by == "lee"


def test_an_inbox_counts_and_finds_only_what_its_viewer_may_see(agent, any_store):
    agent = helpdesk.build(store=any_store)
    agent.run(asking(["wire", {"amount": 9}], ["mail", {"to": "kettle"}]), user=PEOPLE["ana"])
    agent.run(REFUND, user=PEOPLE["ana"])
    agent.run(asking(ship={"order": "1"}), user=PEOPLE["ana"])
    agent.run(REFUND, user=PEOPLE["bo"])
    client = mounted(agent)
    for name, words, count in [
        ("ana", "", 3),
        ("bo", "", 1),
        ("lee", "", 1),
        ("ida", "", 0),
        ("other ana", "", 0),
        ("lee", "ana wire 9", 1),
        ("ana", "kettle", 1),
        ("lee", "kettle", 0),  # it is in a request that he may not read
    ]:
        page = settled(client(name), f"/?q={words}")
        shown = page.count("<article"), int(re.search(r'All <span class="count">(\d+)', page)[1])
        assert shown == (count, count), (name, words)
    assert "/run?id=" not in client("bo").get("/runs?user=ana").text


def test_an_unknown_outcome_is_resolved_by_its_owner_alone(agent):
    run = agent.run(asking(ship={"order": "1"}), user=PEOPLE["ana"])
    client = mounted(agent)
    answer = {**form(client("ana")), "happened": "no", "note": "not in the courier's list"}
    assert client("other ana").post("/resolve", data=answer).status_code == 404
    assert client("ana").post("/resolve", data=answer).status_code == 200
    assert agent.get(run.id).calls[0].applied == "no"
    assert "Resolved by ana: not in the" in client("ana").get(f"/run?id={run.id}").text


def test_a_mounted_console_links_within_its_mount_and_sends_strangers_to_the_login(agent):
    agent.run(REFUND, user=PEOPLE["ana"])
    client = mounted(agent, login_url="/login")
    links = re.findall(r'(?:href|src|action)="(.*?)"', client("ana").get("/").text)
    assert links and all(link.startswith(("/ops/", "#")) for link in links)
    assert client("ana").get("/static/console.css").status_code == 200
    assert client("nobody").get("/", follow_redirects=False).headers["location"] == "/login"


def test_a_run_is_resumed_and_cancelled_from_its_page(agent):
    decided, waiting = agent.run(REFUND, run_id="a/b ?#é"), agent.run(REFUND)
    agent.approve(decided.pending[0].id)
    client = opened(Console(agent.aio))
    assert ">Resume<" in client.get("/run", params={"id": decided.id}).text
    client.post("/resume", data={"run": decided.id})
    client.post("/cancel", data={"run": waiting.id})
    assert [agent.get(run.id).status for run in (decided, waiting)] == ["done", "cancelled"]


def test_a_run_that_crashed_in_a_write_goes_on_once_that_is_resolved(agent):
    crashing = (
        "import os; from tests.cli import helpdesk as h; h.apply = lambda *_: os._exit(9); "
        "h.agent.run(h.asking(mail={'to': 'a'}), run_id='crashed')"
    )
    assert subprocess.run([sys.executable, "-c", crashing], cwd=ROOT).returncode == 9
    agent.aio.store.database.write_blocking(  # as if its lease had run out
        lambda sql: sql.execute("UPDATE workers SET alive_until = 0").rowcount
    )
    client = opened(Console(agent))
    assert ">Resume<" in client.get("/run?id=crashed").text
    assert client.post("/resolve", data={**form(client), "happened": "yes"}).status_code == 200
    assert (agent.get("crashed").status, effects()) == ("done", [])


def test_a_timeline_has_children_and_direct_calls_and_no_secret(agent):
    script = [[call("child", prompt=asking(reset={"password": "hunter2"}))], "Set to hunter2."]
    parent = Agent(ScriptedModel(script), [agent.as_tool("child", "Helps.")], name="parent")
    run = parent.run("Set it to hunter2")
    client = opened(Console([parent, agent]))
    pages = [client.get("/").text, client.get(f"/run?id={run.id}").text]
    for typed, status in (("[secret]!", 400), ("", 400), ("hunter3", 200)):
        field = re.search(r'type="password" name="(.*?)"', pages[0])[1]
        answer = {**form(client), "editing": "yes", field: typed}
        assert client.post("/approve", data=answer).status_code == status
    assert client.post("/approve", data=form(client)).status_code == 200
    pages += [client.get("/runs").text, client.get(f"/run?id={run.id}").text]
    assert effects() == [["reset", "hunter2"]]
    assert "depth-1" in pages[-1] and "Set to [secret]." in pages[-1]
    assert not any("hunter2" in page for page in pages)
    Toolbox([helpdesk.fetch]).call("fetch", {})
    assert "fetch" in client.get(f"/run?id={agent.runs()[0].id}").text


def test_long_lists_come_in_pages(agent):
    long = agent.run(asking(*[["fetch", {}]] * 110), limits=Limits(steps=200, calls=200))
    for _ in range(60):
        agent.run(REFUND)
    client = opened(Console(agent))

    def follow(path, label):
        link = re.search(f'href="([^"]*)">{label}<', client.get(path).text)[1]
        return client.get(link.replace("&amp;", "&")).text

    assert follow("/", "Next page").count("<article") == 25
    assert follow("/runs", "Older").count("/run?id=") == 11
    assert follow(f"/run?id={long.id}", "Later").count('class="entry') == 21


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/runs?before=soon", 400),
        ("/?after=nan,1,a", 400),
        ("/?from=soon", 400),
        ("/?kind=odd", 400),
        ("/?q=%00&user=%00&to=9999-12-30&also=%00", 200),
        ("/together", 400),
        ("/result?call=none", 404),
        ("/attachment?run=none", 404),
        ("/conversation?run=none", 404),
        ("/metrics?period=ever", 400),
        ("/run?id=%00", 404),
        ("/runs?q=%00%25&status=odd", 200),
        ("/static/none.css", 404),
    ],
)
def test_an_odd_address_gets_a_plain_answer(agent, path, status):
    assert opened(Console(agent)).get(path).status_code == status


@pytest.mark.parametrize(
    "options",
    [{"token": "short"}, {"token": ""}, {"auditors": "audit"}, {"login": id, "by": PEOPLE["lee"]}],
)
def test_an_unsafe_or_muddled_setup_is_refused(options):
    with pytest.raises(ConfigurationError):
        Console(**options)
