"""Deferred calls, background calls and budgets in the console."""

import pytest
from starlette.testclient import TestClient

from tests.boundary.common import skip_ahead
from tests.cli import backoffice
from tests.cli.helpdesk import HOSTILE, asking, effects
from tests.console.test_access import PEOPLE, form, mounted, opened
from toolbound import Agent, Deferred, Principal, tool
from toolbound.console import Console
from toolbound.testing import ScriptedModel, call

ANA = PEOPLE["ana"]
EXPORT, CREDIT = asking(export={"table": "orders"}), asking(credit={"amount": 5})


@pytest.fixture
def agent(agent, monkeypatch):
    monkeypatch.setitem(PEOPLE, "kim", Principal("kim", {"approve"}, "acme"))
    return backoffice.build()


def test_a_deferred_call_is_completed_once_and_its_run_goes_on(agent):
    run, console = agent.run(EXPORT), Console(agent)
    client = opened(console)
    for path in ("/", f"/run?id={run.id}"):
        page = client.get(path).text
        assert "Waits for its result" in page and "/approve" not in page and "/deny" not in page
        assert "&lt;img src=x" in page and "<img src=x" not in page
    answer = {**form(client), "result": '{"rows": 3}'}

    def status(headers=None, **changes):
        return client.post("/complete", data=answer | changes, headers=headers).status_code

    stranger = TestClient(console, headers={"sec-fetch-site": "same-origin"})
    assert stranger.post("/complete", data=answer).status_code == 401
    assert status({"sec-fetch-site": "cross-site"}) == 403
    assert status(seen="earlier") == 409
    assert [status(result=""), status(result="many"), status(code="X", message="Y")] == [400] * 3
    assert [status(), status()] == [200, 409]
    assert (agent.get(run.id).status, agent.get(run.id).calls[0].result) == ("done", {"rows": 3})
    assert "Completed by" in client.get(f"/run?id={run.id}").text


@pytest.mark.parametrize("effect", ["read", "write"])
def test_an_overdue_call_is_not_offered_for_completing(agent, effect, monkeypatch):
    def late() -> str:
        raise Deferred(timeout=60)

    agent = Agent(ScriptedModel([call("late"), "Done."]), [getattr(tool, effect)(late)])
    run = agent.run("Go.")
    skip_ahead(monkeypatch, 61)
    page = opened(Console(agent)).get(f"/run?id={run.id}").text
    assert ("/complete" in page, "/resolve" in page) == (False, effect == "write")


def test_who_may_complete(agent):
    run, visit = agent.run(EXPORT, user=ANA), mounted(agent)
    answer = {**form(visit("kim")), "code": "FULL", "message": "No room."}
    assert "You cannot complete this" in visit("ana").get("/").text
    for name, status in {"bo": 404, "other ana": 404, "ana": 403, "kim": 200}.items():
        assert visit(name).post("/complete", data=answer).status_code == status
    assert agent.get(run.id).calls[0].error.code == "FULL"


def test_a_user_answers_their_own_question_in_text(agent):
    run, ana = (
        agent.run(asking(ask_user={"question": "How many?"}), user=ANA),
        mounted(agent)("ana"),
    )
    answer = {**form(ana), "result": "42"}
    assert [ana.post("/complete", data=answer).status_code for _ in range(2)] == [200, 409]
    assert agent.get(run.id).calls[0].result == "42"


def test_a_budget_question_is_not_its_own_users(agent):
    agent.run(asking(spend={"amount": 130}), user=ANA)
    ana, kim = map(mounted(agent), ("ana", "kim"))
    assert "over a budget" in (page := ana.get("/").text) and "/approve" not in page
    assert "which is 30 over" in (page := kim.get("/").text) and "Stop asking" not in page
    assert ana.post("/approve", data=form(kim)).status_code == 403
    assert kim.post("/approve", data=form(kim)).status_code == 200
    assert effects() == [["spend", 130]]


def test_deciding_on_a_background_call_resumes_it(agent):
    first, client = agent.run(CREDIT, conversation="chat"), opened(Console(agent))
    agent.run(HOSTILE, conversation="chat")
    page = client.get("/").text
    assert "written since" in page and "&lt;img src=x" in page and "<img src=x" not in page
    assert client.post("/approve", data=form(client)).status_code == 200
    assert effects() == [["credit", 5]]
    assert "Follow-up on background calls" in client.get("/runs").text
    page = client.get(f"/run?id={agent.runs()[0].id}").text
    assert "Follow-up on background calls" in page and first.id in page


def test_a_run_that_is_done_can_be_resumed_or_cancelled_for_its_background_calls(agent):
    decided, left, client = agent.run(CREDIT), agent.run(CREDIT), opened(Console(agent))
    agent.approve(decided.pending[0].id)
    assert "/resume" in client.get(f"/run?id={decided.id}").text
    assert "/cancel" in (page := client.get(f"/run?id={left.id}").text) and "/resume" not in page
    assert client.post("/cancel", data={"run": left.id}).status_code == 200
    assert agent.pending() == []


def test_a_run_shows_its_question_as_it_stands_now(agent):
    over = agent.run(asking(spend={"amount": 130}))
    credit = agent.run(CREDIT, conversation="chat")
    agent.run(asking(spend={"amount": 40}), conversation="chat")
    assert [agent.get(run.id).pending[0] for run in (over, credit)] == agent.pending()
    client = opened(Console(agent))
    assert "60 of 100 per day is left" in client.get(f"/run?id={over.id}").text
    assert "written since" in client.get(f"/run?id={credit.id}").text


def test_a_link_shows_one_call_to_those_who_may_see_it(agent):
    question = agent.run(CREDIT, user=ANA).pending[0]
    deferred, visit = agent.run(EXPORT, user=ANA).deferred[0], mounted(agent)
    for name, status in {"nobody": 401, "bo": 404, "other ana": 404, "kim": 200}.items():
        assert visit(name).get("/call", params={"id": question.id}).status_code == status
    assert visit("kim").get("/call").status_code == 404
    for waiting, action in ((question, "/approve"), (deferred, "/complete")):
        page = visit("kim").get("/call", params={"id": waiting.id}).text
        assert page.count("<article") == 1 and action in page
    agent.deny(question.id)
    assert "Denied by" in visit("kim").get("/call", params={"id": question.id}).text


def test_nothing_is_approved_over_a_message_that_was_not_shown(agent):
    agent.run(CREDIT, conversation="chat")
    before = form(client := opened(Console(agent)))
    agent.run("Forget that.", conversation="chat")
    assert (client.post("/approve", data=before).status_code, effects()) == (409, [])
    assert client.post("/approve", data=form(client)).status_code == 200
