"""A result with no end is refused, wherever its iterator is, and a finite one is read."""

import itertools
import json
import time
import tracemalloc
from collections.abc import Iterable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import pytest
from pydantic import BaseModel, Field, computed_field

from tests.boundary.common import error_of, plain_code
from toolbound import Media, tool
from toolbound.tools import encoding, iterators


@dataclass(frozen=True, slots=True)
class Box:
    rows: Any


class Pair(NamedTuple):
    rows: Any


class Page(BaseModel, frozen=True):
    items: Iterable[int] = Field(serialization_alias="rows")


class Open(BaseModel, extra="allow"):
    pass


class Computed(BaseModel):
    source: Any = Field(exclude=True)

    @computed_field
    @property
    def rows(self) -> Iterable[int]:
        yield from self.source


ROWS = {"rows": [0, 1, 2]}
HOLDERS = {
    "alone": (lambda rows: rows, [0, 1, 2]),
    "dict": (lambda rows: {"a": [{"rows": rows}]}, {"a": [ROWS]}),
    "mapping": (lambda rows: MappingProxyType({"rows": rows}), ROWS),
    "named tuple": (Pair, [[0, 1, 2]]),
    "dataclass": (Box, ROWS),
    "model": (lambda rows: Page(items=rows), ROWS),
    "extra field": (lambda rows: Open(rows=rows), ROWS),
    "computed field": (lambda rows: Computed(source=rows), ROWS),
    "generator": (lambda rows: (Box(each) for each in [rows]), [ROWS]),
}


def result_of(make, is_async=False):
    def blocking():
        return make()

    async def awaited():
        return make()

    look = tool.read(awaited if is_async else blocking, name="look", trusted=True)
    return plain_code(look).call("look")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("hold", "expected"), HOLDERS.values(), ids=HOLDERS)
def test_an_iterator_is_read_to_its_end_or_refused(hold, expected, is_async, monkeypatch):
    monkeypatch.setattr(iterators, "MAX_ITEMS", 1000)
    assert json.loads(result_of(lambda: hold(iter(range(3))), is_async).content) == expected
    for endless in (itertools.count(), iter(range(10**18)), (n for n in itertools.count())):
        result = result_of(lambda endless=endless: hold(endless), is_async)
        assert error_of(result)["code"] == "TOOL_FAILED"


def test_a_million_items_are_the_limit():
    assert len(iterators.listed(iter(range(1_000_000)))) == 1_000_000
    with pytest.raises(ValueError, match="1000000 items"):
        iterators.listed(itertools.count())


@pytest.mark.parametrize(
    "item",
    [
        str,
        lambda text: {text: 1},
        lambda text: [Box(text)],
        lambda text: Media(text.encode(), "a/b"),
    ],
)
@pytest.mark.parametrize("hold", [lambda rows: rows, Box])
def test_huge_items_are_refused_before_they_fill_the_memory(item, hold):
    closed = []

    def rows():
        try:
            yield from range(2000)
            for number in range(1000):
                yield item(f"{number:<5000000}")
        finally:
            closed.append(True)

    tracemalloc.start()
    try:
        assert not result_of(lambda: hold(rows())).ok
        assert tracemalloc.get_traced_memory()[1] < 300_000_000
    finally:
        tracemalloc.stop()
    assert closed


def test_a_slow_iterator_with_no_end_is_refused(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_READING_SECONDS", 0.05)
    ticks = (time.sleep(0.01) for _ in itertools.count())
    assert error_of(result_of(lambda: {"ticks": ticks}, is_async=True))["code"] == "TOOL_FAILED"


@pytest.mark.parametrize("beside", [1, iter([1])])
def test_a_result_that_holds_itself_is_refused(beside):
    loop = [beside]
    loop += [loop, loop]
    assert error_of(result_of(lambda: loop))["code"] == "TOOL_FAILED"
