"""For functions, the schema that is shown and the validation that is done agree."""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import pathlib
import uuid
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import jsonschema
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from pydantic import (
    AliasChoices,
    AliasPath,
    AwareDatetime,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    NaiveDatetime,
    RootModel,
    SecretStr,
    StrictInt,
    StringConstraints,
    field_validator,
)

from tests.boundary.common import scripted
from tests.values.drawing import JSON, assert_agrees
from toolbound import Toolbox, tool
from toolbound.tools.identity import comparable
from toolbound.tools.validation import Invalid, parse


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


class Odd(enum.Enum):
    WORD = "word"
    PAIR = (1, 2)
    PRICE = Decimal("1.5")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    tricks: list[str] = []


class Ant(BaseModel):
    size: Literal[Size.SMALL] = Field(Size.SMALL, alias="Size")
    legs: int


class Cow(BaseModel):
    size: Literal[Size.LARGE] = Field(Size.LARGE, alias="Size")
    horns: int


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Home(BaseModel):
    pet: Pet | None = None

    @field_validator("pet", mode="before")
    @classmethod
    def as_it_came(cls, pet):
        assert pet is None or type(pet) is dict
        return pet


class Aliased(BaseModel):
    first: int = Field(0, validation_alias=AliasPath("names", 0))
    last: int = Field(0, validation_alias=AliasChoices("surname", "family"))
    since: int = Field(alias="from")


class Exact(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date
    pair: tuple[int, int]
    size: Size


@dataclasses.dataclass
class Crate:
    count: int
    weight: int = dataclasses.field(init=False)
    tags: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Ticket:
    uses: int = dataclasses.field(init=False, default=3)


Lower = Annotated[str, StringConstraints(to_lower=True)]


class Jar(TypedDict):
    label: str
    grams: NotRequired[int]


class Point(NamedTuple):
    x: int
    y: int = 0


ANNOTATIONS = [
    *(int, float, bool, str, bytes, None, Any, StrictInt, SecretStr, pathlib.Path),
    *(dt.date, dt.datetime, dt.time, dt.timedelta, uuid.UUID, ipaddress.IPv4Address),
    *(Size, Odd, Literal[1, "a", None], Literal[Odd.WORD], Literal[Size.LARGE], Literal[b"x"]),
    *(list, list[int], tuple[int, str], tuple[int, ...], set[str], frozenset[Size], Point),
    *(Sequence[Odd], Iterable[int], collections.deque[int], dict, Mapping[str, Odd]),
    *(dict[Size, int], dict[Literal[1, 2], str], dict[Literal["a"], int], dict[dt.date, int]),
    *(Cat, Cat | Dog, Pet, list[Pet], dict[str, Pet], Home, Aliased, Exact, Crate, Jar),
    Annotated[Ant | Cow, Field(discriminator="size")],
    *(RootModel[list[Odd]], int | str | None, bool | dt.date, list[int] | tuple[str, ...]),
    Annotated[int, Field(gt=0, le=10, multiple_of=2)],
    Annotated[float, Field(ge=-1, lt=1)] | None,
    Annotated[str, Field(min_length=1, max_length=3, pattern="^[a-c]+$")],
    Annotated[list[bool], Field(min_length=1, max_length=2)],
    *(Decimal, Decimal | None, AwareDatetime, NaiveDatetime, Ticket, list[Ticket]),
    *(dict[int, str], dict[float, int], dict[bool, int], dict[Decimal, int]),
    collections.OrderedDict[Annotated[int, Field(ge=0)], int],
    dict[Annotated[str, Field(pattern="^[a-c]+$")], int],
    Annotated[Decimal, Field(ge=0)],
]
FORMATS = {
    "uuid": st.uuids().map(str),
    "date-time-local": st.datetimes().map(dt.datetime.isoformat),
    "path": st.just("a/b"),
}
QUICK = settings(
    max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def taking(annotation):
    def take(x): ...

    take.__annotations__["x"] = annotation
    return tool.read(take)


def as_draft_7(node):
    """The generator knows a tuple only by its older spelling."""
    if "prefixItems" in node:
        node["items"] = node.pop("prefixItems")
    return node


@pytest.mark.parametrize("annotation", ANNOTATIONS, ids=range(len(ANNOTATIONS)))
def test_what_the_schema_allows_is_taken_and_what_is_taken_fits_it(annotation):
    declared = taking(annotation)
    judge = jsonschema.Draft202012Validator(declared.schema)
    older = json.loads(json.dumps(declared.schema), object_hook=as_draft_7)

    @QUICK
    @given(from_schema(older, custom_formats=FORMATS), JSON)
    def check(allowed, other):
        assume(judge.is_valid(allowed))
        # Only in Python does `$` also match before a closing line break.
        assume('$"' not in json.dumps(older) or '\\n"' not in json.dumps(allowed))
        taken = declared.validate(allowed)
        is_rounded = any("rounded" in repair for repair in taken.repairs)
        assert is_rounded or comparable(taken.given) == comparable(allowed)
        # This judge knows no formats, so for any other value it can only tell what must fail.
        assert_agrees(declared, judge, {"x": other}, checks_formats=False)

    check()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *((Decimal, "much"), (Annotated[Decimal, Field(decimal_places=2)], "1.234")),
        *((dict[int, str], {"a": "b"}), (dict[bool, int], {"maybe": 1}), (Ticket, {"uses": 4})),
        *((AwareDatetime, "2027-03-01T12:00"), (NaiveDatetime, "2027-03-01T12:00Z")),
        *((dt.timedelta, "P1M"), (dt.timedelta, "P1Y"), (dt.timedelta, "PT")),
    ],
)
def test_what_a_type_refuses_its_schema_refuses_too(annotation, value):
    declared = taking(annotation)
    assert not jsonschema.Draft202012Validator(declared.schema).is_valid({"x": value})
    with pytest.raises(Invalid):
        declared.validate({"x": value})


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (Pet, '{"lives": 9}', Cat(lives=9)),
        (Pet, "{}", Dog()),
        (Odd, "[1, 2]", Odd.PAIR),
        (dict[Size, int], '{"2": 5}', {Size.LARGE: 5}),
        (
            Aliased,
            '{"first": 1, "surname": 2, "from": 3}',
            Aliased(names=[1], family=2, **{"from": 3}),
        ),
        (bool | Decimal, "1", Decimal(1)),
        (dt.date | Decimal, "0", Decimal(0)),
        (float | Decimal, "1.5", 1.5),
        (float | Decimal, "0.1234567890123456789012", Decimal("0.1234567890123456789012")),
        (dt.date | dt.datetime, '"2027-03-01T00:00:00"', dt.datetime(2027, 3, 1)),
        (dt.datetime | dt.date, '"2027-03-01"', dt.date(2027, 3, 1)),
        (dt.date | str, '"2027-03-01"', "2027-03-01"),
        (list[int] | tuple[str, ...], '["1"]', ("1",)),
        (int, "1e23", 10**23),
        (HttpUrl, '"https://bücher.example/東京"', HttpUrl("https://bücher.example/東京")),
        (int | float, "9007199254740993", 2**53 + 1),
        (float | Decimal, "9007199254740993", Decimal(2**53 + 1)),
        (Decimal, '"+1_000"', Decimal(1000)),
        (Annotated[str, Field(pattern=r"\A\w+\Z")], '"José"', "José"),
        (Fraction | None, "0.1", Fraction(1, 10)),
        (Ticket, '{"uses": 3}', Ticket()),
        (dict[Lower, int], '{"A": 1, "b": 2}', {"a": 1, "b": 2}),
        (dt.timedelta, '"P0Y0M1DT1M"', dt.timedelta(days=1, minutes=1)),
    ],
)
def test_a_value_becomes_what_its_part_of_the_schema_describes(annotation, text, expected):
    value = taking(annotation).validate(parse(f'{{"x": {text}}}')).values["x"]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "text", "fault"),
    [
        (int, '1, "x": 2', "the key 'x' has two different values"),
        (Any, '{"a": "\\u003a", "b": 1, "b": 2}', "the key 'b' has two different values"),
        (dict[int, str], '{"1": "a", "01": "b"}', "x: two of its keys are spellings of the same"),
        (collections.Counter[int], '{"1": 1, "01": 2}', "two of its keys are spellings"),
        (dict[pathlib.Path, int], '{"a": 1, "a/": 2}', "two of its keys are spellings"),
        (dict[Lower, int], '{"a": 1, "A": 2}', "two of its keys are spellings"),
        (dt.timedelta, '"P1M"', "x: months and years vary"),
        (dt.timedelta | None, '"-P1Y2D"', "x: months and years vary"),
        (Ticket, '{"uses": 4}', "x: uses is filled in by the tool"),
        (Base64Bytes, '"____AAAA"', 'x: the value is not a "base64"'),
        (Annotated[str, Field(pattern=r"\A\w+\Z")], '"a b"', "x: String should match pattern"),
        (Decimal, '"much"', "x: Input should be a valid decimal"),
        (dict[int, str], '{"a": "b"}', "Input should be a valid integer"),
        (AwareDatetime, '"2027-03-01T12:00"', "x: Input should have timezone info"),
    ],
)
def test_what_would_be_lost_or_misread_is_refused_with_its_cause(annotation, text, fault):
    with pytest.raises(Invalid, match=fault):
        taking(annotation).validate(parse(f'{{"x": {text}}}'))


def test_a_number_that_is_rounded_is_listed_among_the_repairs():
    for text in ("0.1234567890123456789012", "1e-400", "9007199254740993", '"-9007199254740993"'):
        repairs = taking(float).validate(parse(f'{{"x": {text}}}')).repairs
        assert repairs[-1] == "x: number rounded to the nearest float"


def test_nanoseconds_that_a_datetime_cannot_hold_are_listed_among_the_repairs():
    times = [f"2027-03-01T12:00:00.123456{end}Z" for end in ("000", "789")]
    repairs = taking(list[dt.datetime]).validate({"x": times}).repairs
    assert repairs == ["x[1]: time rounded to microseconds"]


def test_a_long_duration_from_code_or_a_default_is_written_in_days():
    year = dt.timedelta(days=365)

    class Plan(BaseModel):
        term: dt.timedelta = year

    @tool.read
    def echo(plan: Plan) -> list:
        return [plan, -plan.term]

    assert echo.schema["$defs"]["Plan"]["properties"]["term"]["default"] == "P365D"
    assert Toolbox([echo]).call("echo", {"plan": Plan()}).value == [{"term": "P365D"}, "-P365D"]


def test_a_tag_that_is_left_out_makes_no_other_call():
    calls = [taking(Pet).validate({"x": {"lives": 9} | tag}) for tag in ({}, {"kind": "cat"})]
    assert calls[0].fingerprint() == calls[1].fingerprint()


def test_a_typed_answer_may_leave_out_a_tag_too():
    assert scripted(['{"lives": 9}'], [], output=Pet)[0].run("Which?").output == Cat(lives=9)
