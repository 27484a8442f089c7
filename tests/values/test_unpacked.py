"""Keyword arguments that are declared by a TypedDict. Annotations are postponed on purpose."""

from __future__ import annotations

import datetime
from typing import Annotated, Generic, NotRequired, Required, TypedDict, TypeVar, Unpack

import pytest
from pydantic import Field

from tests.boundary.common import ANA, plain_code
from toolbound import ConfigurationError, tool

T = TypeVar("T")
Span = TypedDict("Span", {"from": datetime.date})


class Jar(TypedDict):
    label: str
    grams: NotRequired[Annotated[int, Field(gt=0)]]
    note: Annotated[NotRequired[str | None], Field(description="Anything.")]


class Batch(TypedDict, Generic[T], total=False):
    first: Required[T]
    rest: list[T]


def test_each_key_is_an_argument_and_one_left_out_stays_out():
    @tool.read
    def fill(shelf: int, **jar: Unpack[Jar]):
        """Fill a jar.

        Args:
            label: What is in it.
        """
        return jar

    assert fill.schema["required"] == ["shelf", "label"]
    assert fill.schema["properties"]["label"]["description"] == "What is in it."
    assert fill.schema["properties"]["note"]["description"] == "Anything."
    assert fill.schema["properties"]["grams"] == {"type": "integer", "exclusiveMinimum": 0}
    box = plain_code(fill)
    given = {"label": "fig", "note": None}
    assert box.call("fill", {"shelf": 1, "grams": None} | given).value == given
    assert "label: required" in box.call("fill", {"shelf": 1}).error.message


def test_keys_can_be_bound_checked_and_approved():
    filled = []

    @tool.write(bind={"label": lambda ctx: ctx.user.id}, approval=lambda grams: grams is None)
    def fill(**jar: Unpack[Jar]) -> None:
        filled.append(jar)

    box = plain_code(fill)
    assert list(fill.schema["properties"]) == ["grams", "note"]
    assert box.call("fill", {"grams": 5}, user=ANA).ok
    box.approve(box.call("fill", {}, user=ANA).pending.id)
    assert box.call("fill", {}, user=ANA).ok
    assert filled == [{"grams": 5, "label": "ana"}, {"label": "ana"}]


def test_methods_generics_and_keys_that_are_no_identifiers():
    class Cellar:
        @tool.read
        def count(self, **batch: Unpack[Batch[int]]):
            return batch

    def since(**span):
        return span["from"].year

    since.__annotations__["span"] = Unpack[Span]
    box = plain_code(Cellar().count, tool.read(since))
    assert box.call("count", {"first": "1", "rest": ["2"]}).value == {"first": 1, "rest": [2]}
    assert not box.call("count", {}).ok
    assert box.call("since", {"from": "2027-03-01"}).value == 2027


def test_what_cannot_be_filled_is_named(caplog):
    def tag(*names: str, **more: int): ...

    def odd(**jar: Unpack[int]): ...

    assert tool.read(tag).schema["properties"] == {}
    assert "cannot fill *names" in caplog.text and "cannot fill **more" in caplog.text
    with pytest.raises(ConfigurationError, match=r"'jar'.*only a TypedDict"):
        tool.read(odd)
