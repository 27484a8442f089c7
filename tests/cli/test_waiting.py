"""Deferred calls, background calls, budgets and notifications at the command line."""

import base64
import json
import os
import queue
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import standardwebhooks

from tests.cli import backoffice
from tests.cli.helpdesk import SHOWN, asking, effects, obey
from tests.shared import ROOT
from toolbound import Agent, Context, Deferred, Principal, Toolbox, tool
from toolbound.evals import evaluate
from toolbound.testing import ScriptedModel

APP = "tests.cli.backoffice:agent"
ANA, BO = Principal("ana", tenant="acme"), Principal("bo", tenant="globex")
EXPORT, CREDIT = asking(export={"table": "orders"}), asking(credit={"amount": 5})
SPEND, ASK = asking(spend={"amount": 130}), asking(ask_user={"question": "How many?"})


@pytest.fixture
def agent(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "src"), str(ROOT)]))
    return backoffice.build()


def test_pending_lists_and_narrows_every_kind(agent, toolbound):
    agent.run(EXPORT, user=ANA)
    agent.run(SPEND, user=BO)
    agent.run(CREDIT, user=ANA, conversation="chat")
    agent.run("Forget\nthat.", user=ANA, conversation="chat")
    shown = toolbound("pending")
    assert "Result awaited: export" in shown and SHOWN in shown and "\x1b" not in shown
    assert "100 of 100 per day is left, and this takes 130, which is 30 over" in shown
    assert "said since Forget" in shown and "--scope approve --tenant globex" in shown

    def kinds(*words):
        return [(c["kind"], c["tool"]) for c in json.loads(toolbound("pending", "--json", *words))]

    assert kinds("--user", "ana") == [("approval", "credit"), ("deferred", "export")]
    assert kinds("--tenant", "globex", "--since", "1h") == [("approval", "spend")]
    assert kinds("--tool", "export") == [("deferred", "export")]
    assert kinds("--until", "1h") == []
    assert len(json.loads(toolbound("runs", "--json", "--tool", "spend", "--since", "1h"))) == 1
    assert "No runs" in toolbound("runs", "--until", "2020-01-01")
    assert "--since" in toolbound.refuses("pending", "--since", "soon", status=2)


def test_complete_counts_once_and_says_what_is_wrong(agent, toolbound):
    call, held = agent.run(EXPORT, user=ANA).deferred[0].id, agent.run(CREDIT).pending[0].id
    assert "either" in toolbound.refuses("complete", call, status=2)
    assert "both" in toolbound.refuses("complete", call, "--error", "X", status=2)
    assert "declares" in toolbound.refuses("complete", call, "--result", "many")
    assert "for approval" in toolbound.refuses("complete", held, "--result", "1")
    assert "no call" in toolbound.refuses("complete", "call_0", "--result", "1")
    assert "complete it" in toolbound.refuses("resolve", call, "--happened")
    words = ["complete", call, "--result", '{"rows": 3}', "--tenant", "acme", "--by"]
    assert "may not" in toolbound.refuses(*words, "ana")
    assert "The last result" in toolbound(*words, "lee", "--scope", "approve", "--resume", APP)
    assert "already completed" in toolbound.refuses("complete", call, "--result", "{}")
    assert "Completed by lee" in toolbound("show", call)


@pytest.mark.parametrize(
    ("returns", "typed"), [(Decimal, "123456789012345678.91"), (str | None, "4200")]
)
def test_a_typed_result_arrives_as_it_was_typed(folder, toolbound, returns, typed):
    def quote() -> returns:
        raise Deferred

    box = Toolbox([tool.read(quote)])
    box.call("quote", {})
    (waiting,) = box.deferred()
    toolbound("complete", waiting.id, "--result", typed)
    assert box.result(waiting.call_id) == typed


def test_complete_with_an_error(agent, toolbound):
    call = agent.run(EXPORT).deferred[0].id
    run = json.loads(toolbound("complete", call, "--error", "FULL", "--message", "No", "--json"))
    assert (run["calls"][0]["error"]["code"], run["calls"][0]["applied"]) == ("FULL", "no")


def test_a_pipe_answers_no_question_and_the_printed_commands_do(agent, toolbound):
    output = toolbound("chat", APP, input=f"{ASK}\n7\n", status=3)
    assert "Question: How many?" in output and "approve" not in output
    complete, resume = toolbound.printed(output)
    toolbound.as_printed(complete.replace("RESULT", "42"))
    assert "42" in toolbound.as_printed(resume)


def test_chat_answers_a_question_and_decides_a_background_call(agent, terminal):
    chat = terminal("chat", APP, "--user", "ana")
    chat.answer("> ", ASK)
    assert "How many?" in chat.answer("for later: ", "42")
    assert "42" in chat.answer("\n> ", CREDIT).partition("The last result")[2]
    chat.answer("[l]ater: ", "y")
    chat.expect("It has ended.")
    chat.answer("\n> ", EXPORT)
    chat.expect("waits for a result")
    assert (chat.status(), effects()) == (3, [["credit", 5]])


def test_a_budget_question_needs_a_second_person_and_has_no_always(agent, terminal):
    alone = terminal("chat", APP, SPEND, "--user", "ana")
    alone.expect("--by YOUR_NAME --scope approve")
    assert (alone.status(), effects()) == (3, [])
    together = terminal("chat", APP, SPEND, "--user", "ana", "--approver", "lee")
    assert "[a]lways" not in together.answer("[l]ater: ", "y")
    assert (together.status(), effects()) == (0, [["spend", 130]])


def test_cancel_ends_the_background_calls_of_a_run_that_is_done(agent, toolbound):
    run = agent.run(CREDIT)
    assert "still open credit" in toolbound("show", run.id)
    assert "background calls are cancelled" in toolbound("cancel", run.id)
    assert agent.pending() == []


def test_reports_tell_of_deferred_and_background_calls(agent, toolbound, folder):
    waiting, first = agent.run(EXPORT), agent.run(CREDIT, conversation="chat")
    assert "once it is resumed" in toolbound("approve", first.pending[0].id)
    told = agent.resume(first.id)
    asked = agent.run(ASK)
    agent.complete(asked.deferred[0].id, "Six")
    untold = agent.run(CREDIT, user=ANA, conversation="busy")
    agent.run(SPEND, user=ANA, conversation="busy")
    agent.deny(untold.pending[0].id)
    agent.resume(untold.id)
    assert "Follow-up on background calls" in toolbound("runs")
    assert f"follows    {first.id}" in toolbound("show", told.id)
    assert "waits for its result" in toolbound("show", waiting.id)
    assert '"running": 1' in toolbound("stats", "--json")
    assert "it follows" in toolbound.refuses("case", told.id)
    assert "waits for its result" in toolbound.refuses("case", waiting.id)

    facts = {fact["event"]: fact for fact in map(json.loads, toolbound("export").splitlines())}
    assert {"call_deferred", "call_completed", "call_detached", "background_rested"} <= set(facts)
    assert facts["call_held"]["budgets"][0]["amount"] == "130"
    [example] = map(json.loads, toolbound("export", "finetune", "--run", first.id).splitlines())
    assert [m["role"] for m in example["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert "under_way" in example["messages"][2]["content"]


def test_an_eval_does_not_take_a_wait_for_a_result_for_an_approval(agent, toolbound, folder):
    cases = [
        {"name": name, "request": ASK, "expected_result": name}
        for name in ("waiting", "approval_required")
    ]
    (folder / "cases.json").write_text(json.dumps(cases))
    report = toolbound("eval", APP, "cases.json", status=1)
    assert "expected approval_required, got waiting" in report and "expected waiting" not in report


def test_an_eval_provides_deps_as_the_agent_does():
    @tool.read
    def whose(ctx: Context) -> str:
        """Say whose deps these are."""
        return ctx.deps

    agent = Agent(ScriptedModel(obey), [whose], deps_for=lambda user: f"of {user.id}")
    case = {"request": asking(whose={}), "user": {"id": "ana"}, "expected_tools": ["whose"]}
    assert "of ana" in evaluate(agent, [case]).cases[0].trials[0].answer


def test_a_worker_notifies_with_the_secret_from_the_environment(
    agent, toolbound, terminal, monkeypatch
):
    heard, secret = queue.Queue(), base64.b64encode(b"s" * 32).decode()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    monkeypatch.delenv("TOOLBOUND_WEBHOOK_SECRET", raising=False)
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        words = ["worker", APP, "--notify", f"http://127.0.0.1:{server.server_port}/"]
        assert "TOOLBOUND_WEBHOOK_SECRET" in toolbound.refuses(*words)
        monkeypatch.setenv("TOOLBOUND_WEBHOOK_SECRET", secret)
        threading.Thread(target=server.handle_request, daemon=True).start()
        agent.submit(SPEND, user=ANA)
        terminal(*words)
        body, headers = heard.get(timeout=60)
    assert "spend" in str(standardwebhooks.Webhook(secret).verify(body, headers))
