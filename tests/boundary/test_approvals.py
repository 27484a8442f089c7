import functools

import pytest

from tests.boundary.common import (
    ANA,
    LEE,
    assert_valid,
    codes,
    page,
    recorder,
    scripted,
    skip_ahead,
)
from toolbound import (
    AlreadyDecided,
    ConfigurationError,
    Conflict,
    Decision,
    NotAllowed,
    NotFound,
    Principal,
    Records,
    RunUnfinished,
    ToolError,
    tool,
)
from toolbound.testing import call

WEEK = 7 * 24 * 3600


def waiting(user=ANA, conversation=None, **options):
    send, sent = recorder(**{"approval": "always"} | options)
    agent, model = scripted([call(send, to="bob")], [send])
    run = agent.run("Send it.", user=user, conversation=conversation)
    assert (run.status, sent) == ("waiting", [])
    return agent, model, run, sent


def test_an_approved_call_runs_once_and_the_first_decision_wins():
    agent, _, run, sent = waiting()
    with pytest.raises(RunUnfinished, match=r"waiting.*needs approval"):
        _ = run.output
    assert agent.resume(run.id).status == "waiting"
    Records().approve(run.pending[0].id, by=ANA)
    for second in (agent.approve, agent.deny):
        with pytest.raises(AlreadyDecided, match="approved by ana"):
            second(run.pending[0].id, by=LEE)
    assert [agent.resume(run.id).output for _ in range(2)] == ["done"] * 2
    assert (sent, agent.pending()) == (["bob"], [])


def test_a_denial_tells_the_model_the_reason():
    agent, model, run, sent = waiting()
    agent.deny(run.pending[0].id, by=ANA, reason="still in use")
    assert (codes(agent.resume(run.id)), sent) == (["DENIED"], [])
    assert "still in use" in model.results[0].content


def test_only_the_user_or_an_approver_of_the_same_tenant_decides():
    agent, _, run, _ = waiting()
    stranger, foreign = Principal("kim"), Principal("lee", {"approve"}, tenant="other")
    with pytest.raises(NotAllowed):
        agent.approve(run.pending[0].id, by=stranger)
    with pytest.raises(NotFound):
        agent.deny(run.pending[0].id, by=foreign)
    assert [len(agent.pending(user=user)) for user in (ANA, LEE, stranger, foreign)] == [1, 1, 0, 0]


@pytest.mark.parametrize("by", [None, Principal("ana", {"finance"}), Principal("kim", {"approve"})])
def test_approvers_demand_their_scopes_and_a_second_person(by):
    agent, _, run, sent = waiting(approval="untrusted", approvers={"finance"})
    with pytest.raises(NotAllowed):
        agent.approve(run.pending[0].id, by=by)
    agent.approve(run.pending[0].id, by=Principal("lee", {"finance"}))
    assert (agent.resume(run.id).calls[0].decided_by, sent) == ("lee", ["bob"])


def test_a_predicate_adds_to_the_trust_rule():
    send, sent = recorder(approval=lambda to: to == "all")
    agent, _ = scripted([call(send, to="bob"), call(send, to="all")], [send])
    assert (agent.run("Send.").pending[0].arguments, sent) == ({"to": "all"}, ["bob"])
    agent, _ = scripted([call("fetch_page"), call(send, to="bob")], [send, page("hello")])
    assert agent.run("Send.").pending[0].questions == ("untrusted",)


def test_nobody_is_asked_about_a_call_that_would_be_refused_and_the_check_runs_again():
    send, sent = recorder(approval="always")
    blocked = {"eve"}

    @send.check
    def _(to):
        if to in blocked:
            raise ToolError("BLOCKED", "Not this one.")

    agent, _ = scripted([call(send, to="eve"), call(send, to="bob")], [send])
    run = agent.run("Send.")
    assert [pending.arguments for pending in run.pending] == [{"to": "bob"}]
    agent.approve(run.pending[0].id)
    blocked.add("bob")
    assert (codes(agent.resume(run.id)), sent) == (["BLOCKED"] * 2, [])


@pytest.mark.parametrize("role", ["check", "preview", "approval", "key", "bind"])
def test_a_hook_that_raises_refuses_the_call(role):
    def broken(ctx):
        raise RuntimeError("detail")

    options = {"approval": broken, "key": broken, "bind": {"to": broken}}
    send, sent = recorder(
        **{"approval": "always"} | ({role: options[role]} if role in options else {})
    )
    if role not in options:
        getattr(send, role)(broken)
    agent, model = scripted([call(send)], [send])
    assert (codes(agent.run("Send.")), sent) == (["TOOL_FAILED"], [])
    assert "detail" not in model.results[0].content


def test_rights_are_checked_again_when_the_call_runs():
    scopes = {"mail"}
    send, sent = recorder(approval="always", scopes={"mail"})
    agent, _ = scripted([call(send)], [send], current_scopes=lambda user: scopes)
    run = agent.run("Send.", user=Principal("ana", {"mail"}))
    agent.approve(run.pending[0].id)
    scopes.clear()
    assert (codes(agent.resume(run.id)), sent) == (["FORBIDDEN"], [])


def test_an_approval_does_not_carry_over_to_a_new_version_or_another_agent():
    agent, _, run, _ = waiting(version="1")
    agent.approve(run.pending[0].id)
    newer, sent = recorder(approval="always", version="2")
    with pytest.raises(Conflict, match="belongs to the agent"):
        agent.replace(name="other").resume(run.id)
    deployed = agent.replace(tools=[newer])
    assert (deployed.resume(run.id).status, sent) == ("waiting", [])
    deployed.approve(deployed.pending()[0].id)
    assert (deployed.resume(run.id).status, sent) == ("done", ["bob"])


def test_an_edit_passes_the_whole_path_again_and_the_model_hears_of_it():
    agent, model, run, sent = waiting()
    with pytest.raises(ConfigurationError, match="to: must be a string"):
        agent.approve(run.pending[0].id, arguments={"to": 5})
    agent.approve(run.pending[0].id, arguments={"to": "kim"})
    assert (agent.resume(run.id).calls[0].arguments, sent) == ({"to": "kim"}, ["kim"])
    assert "changed the arguments" in model.results[0].content

    agent, _, run, sent = waiting()
    Records().approve(run.pending[0].id, arguments={"to": 5})
    (again,) = agent.resume(run.id).pending
    assert (again.arguments, sent) == ({"to": "bob"}, [])
    assert "to: must be a string" in again.reason


def test_a_question_expires_after_a_week(monkeypatch):
    agent, _, run, sent = waiting()
    skip_ahead(monkeypatch, WEEK + 1)
    assert agent.pending() == []
    with pytest.raises(AlreadyDecided, match="expired"):
        agent.approve(run.pending[0].id)
    assert (codes(agent.resume(run.id)), sent) == (["DENIED"], [])


def test_a_new_message_overtakes_a_question():
    agent, model, run, sent = waiting(conversation="c")
    assert agent.run("Never mind.", user=ANA, conversation="c").output == "done"
    assert_valid(model.requests[-1].history)
    with pytest.raises(AlreadyDecided):
        agent.approve(run.pending[0].id)
    overtaken = agent.resume(run.id)
    assert (overtaken.status, codes(overtaken), sent) == ("cancelled", ["DENIED"], [])


def test_all_questions_of_a_turn_come_at_once_and_writes_keep_their_order():
    send, sent = recorder(approval=lambda to: to != "free")
    turn = [call(send, to=to) for to in ("a", "a", "free", "b")]
    agent, _ = scripted([turn], [send])
    run = agent.run("Send.")
    first, second = run.pending
    agent.approve(second.id)
    assert (agent.resume(run.id).status, sent) == ("waiting", [])
    agent.approve(first.id)
    assert (codes(agent.resume(run.id)), sent) == (
        [None, "DUPLICATE", None, None],
        ["a", "free", "b"],
    )


def test_remember_lifts_the_trust_question_but_never_a_declared_one():
    send, sent = recorder(approval=lambda to: to == "all")
    steps = [call("fetch_page"), *(call(send, to=to) for to in ("a", "b", "all"))]
    agent, _ = scripted(steps, [send, page("hello")])
    run = agent.run("Send.")
    agent.approve(run.pending[0].id, remember=True)
    assert (agent.resume(run.id).pending[0].questions, sent) == (("declared",), ["a", "b"])


def test_a_callback_decides_in_place():
    answers = {"a": True, "b": Decision(False, reason="no"), "c": None}
    send, sent = recorder(approval="always")
    agent, _ = scripted([call(send, to=to) for to in answers], [send])
    run = agent.run("Send.", on_approval=lambda pending: answers[pending.arguments["to"]])
    assert (run.status, codes(run), sent) == ("waiting", [None, "DENIED", None], ["a"])
    assert agent.resume(run.id, on_approval=lambda pending: True).status == "done"


def test_a_callback_is_no_second_person():
    send, sent = recorder(approvers={"finance"})
    assert (
        scripted([call(send)], [send], on_approval=lambda pending: True)[0].run("Send.").status
        == "waiting"
    )
    assert sent == []


def test_a_dry_run_shows_previews_and_uses_up_nothing():
    send, sent = recorder(approval="always", key="{to}")
    send.preview(lambda to: f"Would write to {to}.")
    agent, _ = scripted([call(send, to="bob")], [send])
    dry = agent.run("Send.", dry_run=True)
    assert (dry.status, dry.calls[0].result["preview"], sent) == ("done", "Would write to bob.", [])
    assert "needs approval" in dry.calls[0].would_ask
    assert agent.run("Send.").pending[0].preview == "Would write to bob."


def test_a_read_can_need_approval():
    look = tool.read(lambda: 42, name="look", approval="always")
    agent, _ = scripted([call(look), call(look)], [look])
    run = agent.run("Look.")
    agent.approve(run.pending[0].id)
    run = agent.resume(run.id)
    assert (run.calls[0].result, run.status) == (42, "waiting")


@pytest.mark.parametrize("verdict", [False, 0, "Too much.", ToolError("NO", "No.")])
def test_a_check_that_returns_a_complaint_refuses(verdict):
    send, sent = recorder()
    send.check(lambda: verdict)
    assert (codes(scripted([call(send)], [send])[0].run("Send.")), sent) == (["FORBIDDEN"], [])


def test_a_partial_of_a_tool_keeps_its_guards():
    send, sent = recorder(approval="always", key="{to}")
    to_bob = tool.write(functools.partial(send, to="bob"))
    agent, _ = scripted([call(to_bob)], [to_bob])
    run = agent.run("Send.")
    assert (run.status, to_bob.schema["properties"]) == ("waiting", {})
    assert (agent.resume(run.id, on_approval=lambda pending: True).status, sent) == (
        "done",
        ["bob"],
    )


def test_remember_also_lifts_the_question_that_already_waits():
    send, sent = recorder()
    steps = [call("fetch_page"), [call(send, to="a"), call(send, to="b")]]
    agent, _ = scripted(steps, [send, page("hello")])
    run = agent.run("Send.")
    agent.approve(run.pending[0].id, remember=1)
    assert (agent.resume(run.id).status, sent) == ("done", ["a", "b"])


def test_the_model_cannot_hide_text_from_the_approver_by_calling_it_a_secret():
    login, send = recorder("login", secret={"to"})[0], recorder(approval="always")[0]
    steps = [call(login, to=".evil.example"), call(send, to="bob@corp.evil.example")]
    assert scripted(steps, [login, send])[0].run("Go.").pending[0].arguments == {
        "to": "bob@corp.evil.example"
    }
