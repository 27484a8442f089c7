import json
import re
import sqlite3
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from tests.cli.helpdesk import HOSTILE, SHOWN, TOOLS, asking, effects
from toolbound import Principal, Toolbox
from toolbound.core.visible import visible

ANA = Principal("ana", tenant="acme")
REFUND = asking(refund={"order": "007", "amount": 5})


def test_runs_are_listed_newest_first_and_can_be_searched(toolbound, agent):
    first, second = agent.run("about a Чайник kettle", user=ANA), agent.run(REFUND)
    _, top, bottom = toolbound("runs").splitlines()
    assert top.split()[:2] == [second.id, "waiting"]
    assert "acme/ana" in bottom
    assert [run["id"] for run in json.loads(toolbound("runs", "Чайник KETTLE", "--json"))] == [
        first.id
    ]


def test_show_tells_who_decided_and_what_came_of_it(toolbound, agent):
    run = agent.run(REFUND, user=ANA)
    agent.approve(run.pending[0].id, by=ANA, arguments={"amount": 4})
    agent.resume(run.id)
    shown = toolbound("show")
    assert "Approved by ana" in shown and "amount=4 (was amount=5)" in shown
    assert re.search(r"refund +applied", shown)
    as_json = json.loads(toolbound("show", run.pending[0].id, "--json"))
    assert (as_json["id"], as_json["calls"][0]["applied"]) == (run.id, "yes")


def test_hostile_text_shows_as_text(toolbound, agent):
    agent.run(HOSTILE)
    agent.run(
        asking(["fetch", {}], refund={"order": HOSTILE, "amount": 1}), user=Principal(HOSTILE)
    )
    for words in (["runs"], ["pending"], ["show", "--full"], ["show", "--json"]):
        output = toolbound(*words)
        assert SHOWN in output
        assert not re.search("[\x1b\x07\r\u202e]", output)


@given(st.text(st.characters()))
def test_no_text_keeps_a_control_character(text):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", visible(text))


def test_a_secret_stays_masked_even_when_edited(toolbound, agent):
    run = agent.run(asking(reset={"password": "first-secret"}))
    output = toolbound("pending") + toolbound(
        "approve", run.pending[0].id, "--set", "password=second-secret"
    )
    output += toolbound("show")
    agent.resume(run.id)
    output += toolbound("show")
    assert "-secret" not in output
    assert effects() == [["reset", "second-secret"]]


def test_an_edited_approval_runs_once(toolbound, agent):
    call = agent.run(REFUND).pending[0].id
    assert "no argument 'amuont'" in toolbound.refuses("approve", call, "--set", "amuont=3")
    resuming = ["approve", call, "--resume", "helpdesk:agent", "--set", "order=8"]
    assert "amount" in toolbound.refuses(*resuming, "--set", "amount=many")
    assert "applied" in toolbound(*resuming, "--set", "amount=3")
    assert "already approved" in toolbound.refuses("approve", call)
    assert effects() == [["refund", "8", 3]]


def test_a_second_person_is_demanded_and_the_options_are_named(toolbound, agent):
    run = agent.run(asking(wire={"amount": 9}), user=ANA)
    call, finance = run.pending[0].id, ["--scope", "finance", "--tenant", "acme"]
    assert "--by NAME --scope finance --tenant acme" in toolbound.refuses("approve", call)
    assert "second person" in toolbound.refuses("approve", call, "--by", "ana", *finance)
    toolbound("approve", call, "--by", "lee", *finance)
    assert agent.resume(run.id).calls[0].decided_by == "lee"


def test_remember_stops_the_next_question(toolbound, agent):
    run = agent.run(asking(["fetch", {}], ["mail", {"to": "a"}], mail={"to": "b"}))
    toolbound("approve", run.pending[0].id, "--remember")
    assert agent.resume(run.id).status == "done"
    assert effects() == [["mail", "a"], ["mail", "b"]]


def test_a_denial_reaches_the_model(toolbound, agent):
    run = agent.run(REFUND)
    toolbound("deny", run.pending[0].id, "--reason", "too late")
    assert "too late" in toolbound("resume", "helpdesk.py", run.id)
    assert effects() == []


def test_an_unknown_outcome_is_listed_and_resolved(toolbound, agent):
    run = agent.run(asking(ship={"order": "1"}))
    [listed] = json.loads(toolbound("pending", "--json"))
    assert (listed["kind"], listed["tool"]) == ("unknown_outcome", "ship")
    assert "--not-happened" in toolbound.refuses("resolve", listed["id"], status=2)
    toolbound("resolve", listed["id"], "--happened", "--result", '{"parcel": 7}')
    assert agent.get(run.id).calls[0].result == {"parcel": 7}
    assert agent.unresolved() == []


def test_cancel_ends_a_waiting_run(toolbound, agent):
    run = agent.run(REFUND)
    toolbound("cancel", run.id)
    assert (agent.get(run.id).status, agent.pending()) == ("cancelled", [])


def test_erasing_needs_a_yes_and_spares_the_rest(toolbound, agent):
    agent.run("hello", user=ANA)
    agent.run("hello")
    waiting = agent.run(REFUND)
    deleting = ["delete", "--user", "ana", "--tenant", "acme"]
    assert "--yes" in toolbound.refuses(*deleting, status=2)
    assert len(agent.runs()) == 3
    assert toolbound(*deleting, "--yes") == "Erased 1 conversation.\n"
    assert "12h, 90d" in toolbound.refuses("prune", "--older-than", "6m", "--yes", status=2)
    assert toolbound("prune", "--older-than", "2 days", "--yes") == "Erased 0 conversations.\n"
    assert toolbound("prune", "--older-than", "0h", "--yes") == "Erased 1 conversation.\n"
    assert [run.id for run in agent.runs()] == [waiting.id]


def test_a_question_that_lapsed_is_not_shown_as_approved(toolbound):
    box = Toolbox(TOOLS)
    box.call("fetch", {})
    box.call("mail", {"to": "a"})
    box.call("mail", {"to": "b"})
    box.approve(box.pending()[0].id, remember=True)
    box.call("mail", {"to": "a"})
    shown = toolbound("show")
    assert "no longer held" in shown and "Nobody decided" in shown
    assert "not yet run" not in shown


def test_only_a_conversation_that_was_named_is_shown(toolbound, agent):
    assert "conversation" not in toolbound("show", agent.run("Hello").id)
    assert "conversation c7" in toolbound("show", agent.run("Hello", conversation="c7").id)


def test_json_stays_json_whatever_the_application_prints(toolbound, agent, folder):
    (folder / "loud.py").write_text("from helpdesk import agent\nprint('starting')")
    approved, denied = agent.run(REFUND), agent.run(REFUND)
    agent.run(asking(ship={"order": "1"}))

    def result(*words):
        return json.loads(toolbound(*words, "--json"))

    assert result("approve", approved.pending[0].id, "--resume", "loud")["status"] == "done"
    assert result("deny", denied.pending[0].id)["calls"][0]["status"] == "denied"
    assert result("cancel", denied.id)["status"] == "cancelled"
    assert result("resolve", agent.unresolved()[0].id, "--happened")["calls"][0]["applied"] == "yes"
    assert result("lock", "loud") == []
    assert result("lint", "loud", "--ignore", "vague-name")[0]["tools"]
    assert effects() == [["refund", "007", 5]]


def test_a_module_that_exits_on_import_does_not_pass_for_success(toolbound, folder):
    (folder / "script.py").write_text("import sys\nsys.exit(0)")
    (folder / "cases.yaml").write_text("- request: Hello")
    assert "line 2: it exits when it is imported" in toolbound.refuses(
        "eval", "script", "cases.yaml"
    )


def test_a_store_that_cannot_be_read_says_why(toolbound, agent, folder):
    run = agent.run(REFUND)
    with closing(sqlite3.connect(agent.aio.location, isolation_level=None)) as database:
        database.execute("UPDATE facts SET body = x'7b7b' WHERE seq = 2")
    assert f"run {run.id} is damaged" in toolbound.refuses("export", "--json")
    assert f"Run {run.id} is cancelled" in toolbound("cancel", run.id)
    (folder / "empty.db").touch()
    assert "only an empty file" in toolbound.refuses("runs", "--store", "empty.db")
    assert "is a folder" in toolbound.refuses("runs", "--store", ".toolbound")
