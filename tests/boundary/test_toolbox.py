import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.boundary.common import ANA, LEE, page, recorder
from toolbound import AlreadyDecided, Principal, Toolbox, tool


def reply(*calls, id="r1", finish="tool_calls"):
    wire = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for n, (name, given) in enumerate(calls)
    ]
    return {
        "id": id,
        "choices": [
            {"finish_reason": finish, "message": {"role": "assistant", "tool_calls": wire}}
        ],
    }


def test_after_an_approval_the_identical_call_runs_once():
    send, sent = recorder(approval="always")
    box = Toolbox([send])
    asked = [box.call("send", {"to": "a"}) for _ in range(2)]
    assert {(result.error.code, result.pending.id) for result in asked} == {
        ("APPROVAL_REQUIRED", box.pending()[0].id)
    }
    box.approve(asked[0].pending.id)
    assert box.call("send", {"to": "b"}).error.code == "APPROVAL_REQUIRED"
    assert box.call("send", {"to": "a"}, user=ANA).error.code == "APPROVAL_REQUIRED"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: box.call("send", {"to": "a"}), range(4)))
    assert (sorted(result.ok for result in results), sent) == ([False] * 3 + [True], ["a"])


@pytest.mark.parametrize("options", [{"effect": "read"}, {"repeatable": True}])
def test_an_approval_is_used_up_even_where_repeats_are_allowed(options):
    send, sent = recorder(approval="always", **options)
    box = Toolbox([send])
    box.approve(box.call("send").pending.id)
    assert ([box.call("send").ok for _ in range(2)], len(sent)) == ([True, False], 1)


def test_a_denial_and_an_edit_reach_the_next_identical_call():
    send, sent = recorder(approval="always")
    box = Toolbox([send])
    box.deny(box.call("send").pending.id, reason="not now")
    assert "not now" in box.call("send").error.message
    box.approve(box.call("send").pending.id, arguments={"to": "kim"})
    assert (box.call("send").ok, sent) == (True, ["kim"])


def test_begin_in_a_named_conversation_overtakes_a_question_but_keeps_an_approval():
    send, sent = recorder(approval="always")
    box = Toolbox([send])
    overtaken, approved = (box.call("send", {"to": to}, conversation="c").pending.id for to in "ab")
    box.approve(approved)
    box.begin("Go on.", conversation="c")
    with pytest.raises(AlreadyDecided):
        box.approve(overtaken)
    assert (box.call("send", {"to": "b"}, conversation="c").ok, sent) == (True, ["b"])


def test_trust_is_tracked_per_conversation_and_begin_gives_the_users_words():
    box = Toolbox([page("hello"), recorder(destinations={"to"})[0]])
    box.begin("Mail bob@corp.example.", user=ANA)
    box.call("fetch_page", user=ANA)
    assert box.call("send", {"to": "bob@corp.example"}, user=ANA).ok
    assert not box.call("send", {"to": "eve"}, user=ANA).ok
    assert box.call("send", {"to": "eve"}, user=ANA, conversation="fresh").ok
    assert box.call("send", {"to": "eve"}, user=LEE).ok


def test_the_same_reply_gets_the_stored_results():
    send, sent = recorder(repeatable=True)
    box = Toolbox([send])
    first = box.respond(reply(("send", {}), ("send", {})))
    assert [(message["tool_call_id"], message["content"]) for message in first] == [
        ("c0", "1"),
        ("c1", "2"),
    ]
    assert (Toolbox([send]).respond(reply(("send", {}), ("send", {}))), len(sent)) == (first, 2)
    assert box.respond(reply(("send", {}), id="r2"))[0]["content"] == "3"


def test_the_same_reply_runs_its_held_call_once_it_is_approved():
    send, sent = recorder(approval="always")
    box = Toolbox([send])
    assert "APPROVAL_REQUIRED" in box.respond(reply(("send", {})))[0]["content"]
    box.approve(box.pending()[0].id)
    assert ([box.respond(reply(("send", {})))[0]["content"] for _ in range(2)], len(sent)) == (
        ["1", "1"],
        1,
    )


def test_a_reply_that_was_cut_off_runs_nothing():
    send, sent = recorder()
    assert "CUT_OFF" in Toolbox([send]).respond(reply(("send", {}), finish="length"))[0]["content"]
    assert sent == []


def test_rights_are_those_of_each_call_and_built_in_tools_come_last():
    own_reader = tool.read(lambda: "mine", name="read_result")
    box = Toolbox([own_reader, recorder(scopes={"mail"})[0]])
    mailer = Principal("ana", {"mail"})
    assert [each["name"] for each in box.schemas("anthropic", user=mailer)] == [
        "read_result",
        "send",
        "read_result_",
    ]
    assert "send" not in json.dumps(box.schemas("anthropic", user=ANA))
    assert [
        box.call("send", {"to": str(n)}, user=user).ok for n, user in enumerate([ANA, mailer, ANA])
    ] == [False, True, False]
    assert box.call("read_result").value == "mine"


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("receipt", ["paid", {"id": 7}, [1], 0])
def test_a_duplicate_gives_the_first_result_to_the_same_user_and_call_alone(receipt, trusted):
    pay = tool.write(lambda order, amount: receipt, name="pay", key="{order}", trusted=trusted)
    box, order = Toolbox([pay], model_in_loop=False), {"order": "A", "amount": 5}
    assert box.call("pay", order, user=ANA).first_result is None
    assert box.call("pay", order, user=ANA).first_result == receipt
    assert box.call("pay", order, user=ANA, conversation="later").first_result == receipt
    assert box.call("pay", order, user=LEE).first_result is None
    assert box.call("pay", {**order, "amount": 6}, user=ANA).first_result is None
