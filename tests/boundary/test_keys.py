"""When two keys are one key."""

import enum
import uuid
from decimal import Decimal
from typing import Any

import pytest

from tests.boundary.common import plain_code
from toolbound import ConfigurationError, Context, Tool, Toolbox, tool

ID = uuid.UUID(int=7)


class Size(enum.Enum):
    LARGE = "L"


def paying(key, kind=Any, **options):
    def pay(order: kind = None, line: int | None = None) -> bool:
        return True

    return plain_code(tool.write(pay, key=key, **options))


def code(box, name="pay", **arguments):
    error = box.call(name, arguments, conversation=uuid.uuid4().hex).error
    return error and error.code


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("{order}", int, 7), (lambda order: order, int, 7)),
        (("{order}", int, 7), ("{order}", str, "7")),
        (("{order}", float, 700.0), ("{order}", Decimal, "700.00")),
        (("{order}", uuid.UUID, ID), (lambda order: (order,), str, str(ID))),
        (("{order}", Size, "L"), ("{order}", str, "L")),
        (("{order}:{line}", int, 7), (lambda order, line: (order, line), str, "7")),
        (("pay-{order}", int, 7), ("order {order}", int, 7)),
        (("pay-{order}/{line}", int, 7), (lambda order, line: f"pay-{order}/{line}", int, 7)),
        ((lambda order: f"pay-{order}", int, 7), ("pay-{order}", int, 7)),
        (("once", int, 7), (lambda: "once", int, 7)),
    ],
)
def test_a_key_is_the_same_however_it_is_declared(before, after):
    answers = [code(paying(key, kind), order=order, line=1) for key, kind, order in (before, after)]
    assert answers == [None, "DUPLICATE"]


def test_the_parts_of_a_key_stay_apart():
    box = plain_code(tool.write(lambda a, b: True, name="pay", key="{a}-{b}"))
    assert [code(box, a="x-y", b="z"), code(box, a="x", b="y-z")] == [None, None]


@pytest.mark.parametrize("near", ["ord-7", " ORD-7", "ORD-7\n", "Ord-7\u00a0"])
def test_a_key_that_differs_only_in_case_or_spaces_asks(near):
    box = paying("{order}", str)
    assert code(box, order="ORD-7") is None
    question = box.call("pay", {"order": near}).pending
    assert "letter case" in question.reason
    box.approve(question.id)
    assert (box.call("pay", {"order": near}).ok, code(box, order=near)) == (True, "DUPLICATE")


@pytest.mark.parametrize("given", [{}, {"order": None}, {"order": " "}])
@pytest.mark.parametrize(
    "key",
    ["{order}", "{line}/{order}", lambda order: order, lambda line, order: (line, order)],
)
def test_a_key_with_a_missing_part_is_refused_by_name(key, given):
    error = paying(key, str | None).call("pay", {"line": 1, **given}).error
    assert (error.code, error.message.startswith("order: required")) == ("INVALID_ARGUMENTS", True)


def test_a_missing_part_is_found_in_an_f_string_and_in_a_json_definition():
    assert code(paying(lambda order: f"pay-{order}")) == "INVALID_ARGUMENTS"
    assert code(paying(lambda order, line: order or line), line=1) is None
    definition = {"name": "pay", "parameters": {"properties": {"ref": {"type": "string"}}}}
    box = plain_code(Tool.from_schema(definition, dict, effect="write", key="{ref}"))
    assert box.call("pay").error.message.startswith("ref: required")


def test_keys_follow_a_renamed_tool_while_both_names_are_in_use():
    old, new = paying("{order}"), paying("{order}", name="settle", renamed_from="pay")
    assert [code(old, order="A"), code(new, "settle", order="A")] == [None, "DUPLICATE"]
    assert [code(new, "settle", order="B"), code(old, order="B")] == [None, "DUPLICATE"]


def test_a_retry_under_a_key_goes_on_when_its_twin_elsewhere_is_settled():
    def pay(order: str) -> bool:
        raise ConnectionError

    box = plain_code(tool.write(pay, key="{order}"))
    lost = box.call("pay", {"order": "A"}, conversation="one")
    assert box.call("pay", {"order": "A"}, conversation="two").pending
    box.resolve(lost.id, happened=True)
    assert (box.pending(), code(box, order="A")) == ([], "DUPLICATE")


def travel(lose=()):
    """A keyed booking, a keyed cancellation that frees it, and the idempotency keys they used."""
    used, lose = [], list(lose)

    def writing(name, **options):
        def body(ctx: Context, trip: str = "rome") -> bool:
            used.append(ctx.idempotency_key)
            if name in lose:
                lose.remove(name)
                raise ConnectionError
            return True

        return tool.write(body, name=name, key="{trip}", **options)

    return [writing("book"), writing("cancel", frees={"book": "{trip}"})], used


def outcomes(box, *names):
    return [(error := box.call(name).error) and error.code for name in names]


def test_a_cancelled_booking_can_be_made_again_and_cancelled_again(any_store):
    tools, used = travel()
    box = Toolbox(tools, store=any_store)
    for _ in range(3):
        assert outcomes(box, "book", "book", "cancel", "cancel") == [None, "DUPLICATE"] * 2
    assert len(set(used)) == len(used) == 6


@pytest.mark.parametrize(("happened", "then"), [(True, None), (False, "DUPLICATE")])
def test_a_cancellation_in_doubt_frees_nothing_until_it_is_settled(happened, then):
    box = Toolbox(travel(lose=["cancel"])[0])
    assert outcomes(box, "book", "cancel", "book") == [None, "OUTCOME_UNKNOWN", "DUPLICATE"]
    box.resolve(box.unresolved()[0].id, happened=happened)
    assert outcomes(box, "book") == [then]


def test_a_cancellation_frees_only_the_use_that_stood_when_it_started():
    box = Toolbox(travel(lose=["cancel"])[0])
    assert outcomes(box, "cancel", "book") == ["OUTCOME_UNKNOWN", None]
    box.resolve(box.unresolved()[0].id, happened=True)
    assert outcomes(box, "book", "cancel") == ["DUPLICATE", "APPROVAL_REQUIRED"]
    box.approve(box.pending()[0].id)
    assert outcomes(box, "cancel", "cancel", "book", "cancel") == [None, "DUPLICATE", None, None]


def test_a_slip_in_frees_is_an_error():
    book, cancel = travel()[0]
    with pytest.raises(ConfigurationError, match="did you mean book"):
        Toolbox([book, cancel.with_options(frees={"books": "{trip}"})])
    with pytest.raises(ConfigurationError, match="tour"):
        cancel.with_options(frees={"book": "{tour}"})
