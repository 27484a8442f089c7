"""The writes of one turn: each runs only if the one before it took effect."""

import json

import pytest

from tests.boundary.common import ANA, LEE, codes, recorder, scripted
from tests.boundary.test_toolbox import reply
from toolbound import Toolbox, ToolError, tool
from toolbound.testing import call


def booking(*endings, **options):
    """A write that raises these in turn, and then succeeds."""
    left = list(endings)

    def book(trip: str = "rome") -> bool:
        if left:
            raise left.pop(0)
        return True

    return tool.write(book, **options)


def answers(messages):
    read = [json.loads(message["content"]) for message in messages]
    return [each["error"]["code"] if isinstance(each, dict) else None for each in read]


SOLD_OUT = ToolError("SOLD_OUT", "No seats.")
TURN = [call("book"), call("charge")]


@pytest.mark.parametrize(
    ("book", "name", "given", "code"),
    [
        (lambda: booking(SOLD_OUT), "book", {}, "SOLD_OUT"),
        (lambda: booking(ConnectionError()), "book", {}, "OUTCOME_UNKNOWN"),
        (lambda: booking(scopes={"travel"}), "book", {}, "FORBIDDEN"),
        (lambda: booking(approval="always"), "book", {}, "DENIED"),
        (booking, "book", {"trip": 7}, "INVALID_ARGUMENTS"),
        (booking, "bok", {}, "UNKNOWN_TOOL"),
    ],
)
def test_a_write_after_one_that_did_not_take_effect_is_skipped(book, name, given, code):
    (charge, charged), (look, _) = recorder("charge"), recorder("look", "read")
    turn = [(name, given), ("charge", {}), ("look", {}), ("charge", {"to": "b"})]
    expected = [code, "SKIPPED", None, "SKIPPED"]
    refuse = {"on_approval": lambda _: False}
    agent, _ = scripted([[call(*each) for each in turn]], [book(), charge, look], **refuse)
    assert codes(agent.run("Book.")) == expected
    assert answers(Toolbox([book(), charge, look], **refuse).respond(reply(*turn))) == expected
    assert charged == []


def test_a_failed_read_skips_nothing():
    charge, charged = recorder("charge")
    turn = [call("look", nonsense=1), call(charge)]
    run = scripted([turn], [recorder("look", "read")[0], charge])[0].run("Go.")
    assert (codes(run), len(charged)) == (["INVALID_ARGUMENTS", None], 1)


def test_a_duplicate_counts_only_if_it_is_this_users_identical_write():
    book = booking(key="once")
    charge, charged = recorder("charge", repeatable=True)
    for user, trip, expected in (
        (ANA, "rome", [None, None]),
        (ANA, "rome", ["DUPLICATE", None]),
        (ANA, "oslo", ["DUPLICATE", "SKIPPED"]),
        (LEE, "rome", ["DUPLICATE", "SKIPPED"]),
    ):
        agent, _ = scripted([[call(book, trip=trip), call(charge)]], [book, charge])
        assert codes(agent.run("Book.", user=user)) == expected
    assert len(charged) == 2


@pytest.mark.parametrize(
    ("approved", "then"), [(True, [None, None]), (False, ["DENIED", "SKIPPED"])]
)
@pytest.mark.parametrize("again", ["r1", "r2"])
def test_in_a_toolbox_later_writes_wait_with_one_that_needs_a_person(approved, then, again):
    charge, charged = recorder("charge")
    box, turn = Toolbox([booking(approval="always"), charge]), [("book", {}), ("charge", {})]
    assert (answers(box.respond(reply(*turn))), charged) == (["APPROVAL_REQUIRED"] * 2, [])
    (question,) = box.pending()
    (box.approve if approved else box.deny)(question.id)
    assert (answers(box.respond(reply(*turn, id=again))), len(charged)) == (then, approved)


def test_a_denial_takes_the_later_questions_of_its_turn_away():
    charge, _ = recorder("charge", approval="always")
    agent, _ = scripted([TURN], [booking(approval="always"), charge])
    run = agent.run("Book.")
    agent.deny(run.pending[0].id)
    assert (codes(agent.resume(run.id)), agent.pending()) == (["DENIED", "SKIPPED"], [])


def skipped_after_approval(later_steps, book_is_approved=True):
    charge, charged = recorder("charge", approval="always", repeatable=True)
    book = booking(SOLD_OUT, approval=lambda trip: trip != "oslo")
    agent, _ = scripted([TURN, *later_steps], [book, charge], store=":memory:")
    run = agent.run("Book.", user=ANA, conversation="c")
    first, second = run.pending
    agent.approve(second.id, arguments={"to": "the other card"})
    (agent.approve if book_is_approved else agent.deny)(first.id)
    return agent, agent.resume(run.id), charged


def test_the_approval_of_a_skipped_call_carries_over_once_with_its_edit():
    steps = [[call("book", trip="oslo"), call("charge")], call("charge")]
    _, run, charged = skipped_after_approval(steps)
    assert codes(run)[:4] == ["SOLD_OUT", "SKIPPED", None, None]
    assert (run.status, charged) == ("waiting", ["the other card"])


def test_the_approval_does_not_carry_past_a_denial():
    _, run, charged = skipped_after_approval([call("charge")], book_is_approved=False)
    assert (run.status, charged) == ("waiting", [])

    agent, run, charged = skipped_after_approval([call("book", trip="paris"), call("charge")])
    agent.deny(run.pending[0].id)
    assert (agent.resume(run.id).status, charged) == ("waiting", [])


def test_the_approval_does_not_carry_into_another_run():
    agent, run, charged = skipped_after_approval(["Sold out.", call("charge")])
    assert run.status == "done"
    assert (agent.run("Charge.", user=ANA, conversation="c").status, charged) == ("waiting", [])


def test_in_a_toolbox_an_approval_carries_over_too_and_not_past_a_denial():
    for decide, ran in (("approve", 1), ("deny", 0)):
        charge, charged = recorder("charge", approval="always")
        box = Toolbox([booking(SOLD_OUT, approval="always"), charge], store=":memory:")
        turn = reply(("book", {}), ("charge", {}))
        box.respond(turn)
        first, second = box.pending()
        box.approve(second.id)
        getattr(box, decide)(first.id)
        assert answers(box.respond(turn))[1] == "SKIPPED"
        box.call("charge")
        assert len(charged) == ran
