"""Schemas as each provider is sent them."""

import copy
import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.models.loopback import PROVIDERS, spec
from tests.models.schema_rules import check_schema, check_tools, nodes
from tests.shared import shared_data
from toolbound import tool as declare
from toolbound.core.messages import ToolSpec
from toolbound.models.base import Toolset
from toolbound.models.exchange import convert_tools, read_reply, tool_definitions

each_provider = pytest.mark.parametrize("provider", [*PROVIDERS, "llamacpp"])
BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": None}
TEXT = {"type": "string"}


def converted(provider, schema):
    original = copy.deepcopy(schema)
    (tool,) = convert_tools(provider, Toolset([ToolSpec("t", "", schema)]))
    check_schema(provider, tool.schema, tool.strict and provider != "gemini")
    assert schema == original
    return tool


def lines(name):
    return map(json.loads, shared_data(name).read_bytes().splitlines())


def from_bfcl(node):
    node = dict(node)
    if kind := BFCL_TYPES.get(kind := node.pop("type", None), kind):
        node["type"] = kind
    if "properties" in node:
        node["properties"] = {name: from_bfcl(sub) for name, sub in node["properties"].items()}
    return node | ({"items": from_bfcl(node["items"])} if "items" in node else {})


@pytest.fixture(scope="module")
def real_tools():
    tools = [row["tool"] for row in lines("mcp_tools.jsonl")]
    specs = [ToolSpec(t["name"], t.get("description") or "", t["inputSchema"]) for t in tools]
    files = sorted(shared_data("bfcl").glob("*.jsonl"))
    functions = [f for path in files for row in lines(f"bfcl/{path.name}") for f in row["function"]]
    for function in {json.dumps(function): function for function in functions}.values():
        specs.append(ToolSpec(function["name"], "", from_bfcl(function["parameters"])))
    return specs


@each_provider
def test_real_definitions_all_convert(real_tools, provider):
    assert real_tools
    for start in range(0, len(real_tools), 100):
        specs = list({one.name: one for one in real_tools[start : start + 100]}.values())
        tools = Toolset(specs)
        check_tools(provider, {"tools": tool_definitions(provider, tools)})
        for one, tool in zip(specs, convert_tools(provider, tools), strict=True):
            names = {tool.renamed.get(name, name) for name in one.parameters.get("properties", ())}
            assert names <= tool.schema["properties"].keys(), one.name


class Branch(BaseModel):
    label: str
    twigs: list[Annotated["Branch", Field(description="offshoot")]]


class Card(BaseModel):
    kind: Literal["card"]
    last4: str


class Voucher(BaseModel):
    kind: Literal["voucher"]
    code: str


@each_provider
def test_a_recursive_schema_stays_finite_and_described(provider):
    class Prune(BaseModel):
        root: Branch

    tool = converted(provider, Prune.model_json_schema())
    assert "offshoot" in json.dumps(tool.schema)
    assert bool(tool.strict) == (provider in ("openai", "openai-chat", "mistral"))
    if provider == "gemini":
        assert tool.schema["$defs"]["Branch"]["required"] == ["label"]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_tagged_union_is_strict(provider):
    class Pay(BaseModel):
        via: Card | Voucher = Field(discriminator="kind")
        memo: str | None = None

    assert converted(provider, Pay.model_json_schema()).strict


@each_provider
def test_parameters_named_like_keywords_are_kept(provider):
    names = ["title", "type", "default", "properties", "$ref", "oneOf"]
    inner = spec("", **dict.fromkeys(names, TEXT)).parameters
    schema = converted(
        provider, spec("", **dict.fromkeys(names[:4], TEXT), inner=inner).parameters
    ).schema
    nested = schema["properties"]["inner"]
    assert list(nested["properties"]) == nested["required"] == names
    assert list(schema["properties"]) == schema["required"] == [*names[:4], "inner"]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_the_pattern_of_a_decimal_costs_no_strict_mode(provider):
    @declare.read
    def quote(amount: Decimal): ...

    (sent,) = convert_tools(provider, Toolset([quote.spec]))
    assert sent.strict
    assert ("pattern" in json.dumps(sent.schema)) == (provider != "gemini")


def test_what_gemini_lacks_is_reported_and_said_in_words():
    number = {"type": "integer", "exclusiveMinimum": 0, "multipleOf": 5}
    tool = converted("gemini", spec("", [], n={"anyOf": [number, {"type": "null"}]}).parameters)
    assert [(drop.path, drop.keyword, drop.value) for drop in tool.dropped] == [
        ("#/properties/n/anyOf/0", "exclusiveMinimum", 0),
        ("#/properties/n/anyOf/0", "multipleOf", 5),
    ]
    assert "multipleOf: 5" in json.dumps(tool.schema) and not tool.strict


@each_provider
def test_combinators_and_references_at_the_root_become_properties(provider):
    shapes = [spec("", kind=TEXT, **{name: TEXT}).parameters for name in ("chip", "collar")]
    either = converted(provider, {"oneOf": shapes})
    assert list(either.schema["properties"]) == ["kind", "chip", "collar"]
    assert either.schema["required"] == ["kind"] and either.dropped[0].keyword == "oneOf"
    both = {"$ref": "#/definitions/a", "definitions": {"a": {"allOf": shapes}}}
    assert converted(provider, both).schema["required"] == ["kind", "chip", "collar"]


def test_a_grammar_gets_no_huge_bound():
    body = {"type": "string", "minLength": 1, "maxLength": 90_000, "pattern": r"\d+"}
    sent = converted("llamacpp", spec("", body=body).parameters).schema["properties"]["body"]
    assert sent.keys() == {"type", "minLength", "description"}
    assert converted("llamacpp", {}).schema == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("parameter", "reason"),
    [
        ({"type": ["string", "null"]}, "null and absence differ"),
        ({"type": ["integer", "null"], "default": 5}, "null and absence differ"),
        ({"type": "object"}, "properties that it does not list"),
        ({"type": "string", "maxLength": 3}, "no maxLength"),
        ({"type": "string", "pattern": "(?!a)"}, "pattern"),
        ({"type": "array"}, "any value"),
        ({"enum": list(map(str, range(1001)))}, "larger"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "no oneOf"),
    ],
)
def test_a_schema_that_strict_mode_would_change_goes_out_whole(parameter, reason):
    tool = converted("openai", spec("", [], x=parameter).parameters)
    assert tool.strict is False and reason in tool.loose_because
    assert parameter.items() <= tool.schema["properties"]["x"].items()


@pytest.mark.parametrize(
    ("required", "parameter", "strict"),
    [(None, TEXT, 20), ([], TEXT, 12), (None, {"type": ["string", "null"]}, 8)],
)
def test_anthropics_strict_budget_goes_to_the_first_tools(required, parameter, strict):
    tools = Toolset([spec(f"t{n}", required, a=parameter, b=parameter) for n in range(30)])
    sent = ["strict" in tool for tool in tool_definitions("anthropic", tools)]
    assert sent == [True] * strict + [False] * (30 - strict)


def deep(levels):
    schema = TEXT
    for _ in range(levels):
        schema = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
    return schema


def doubling(levels):
    definitions = {f"d{levels}": TEXT}
    for n in range(levels):
        below = {"$ref": f"#/$defs/d{n + 1}"}
        definitions[f"d{n}"] = {"anyOf": [below, below]}
    return {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": definitions}


ODD_SCHEMAS = {
    "not a schema": {"properties": [1], "required": 3},
    "boolean parts": {"properties": {"a": True, "b": False, "c": {"items": True}}},
    "lost references": {"properties": {"a": {"$ref": "#/nowhere"}, "b": {"$ref": "urn:other"}}},
    "refers to its root": {"properties": {"a b": {"$ref": "#"}}},
    "loop of references": {"properties": {"a": {"$ref": "#/properties/a"}}, "$ref": "#"},
    "old tuple": {"properties": {"a": {"type": "array", "items": [TEXT], "required": True}}},
    "deep": deep(12),
    "too deep to walk": deep(2000),
    "doubling references": doubling(60),
    "doubling at the root": doubling(60) | {"$ref": "#/$defs/d0"},
}


@each_provider
@pytest.mark.parametrize("name", ODD_SCHEMAS)
def test_one_odd_schema_never_fails_the_others(provider, name):
    tools = Toolset([ToolSpec("odd", "", ODD_SCHEMAS[name]), spec("plain", a=TEXT)])
    check_tools(provider, {"tools": tool_definitions(provider, tools)})
    odd, plain = convert_tools(provider, tools)
    assert plain.strict is not False and len(list(nodes(odd.schema))) < 500


def test_forbidden_names_are_mapped_the_same_way_whatever_else_is_offered():
    names = ["a.b", "a/b", "a_b", "9lives", "é", "x" * 69 + "1", "x" * 69 + "2"]

    def mapped(names):
        tools = Toolset([spec(name) for name in names])
        check_tools("openai", {"tools": tool_definitions("openai", tools)})
        wire = [tool.name for tool in convert_tools("openai", tools)]
        reply = [{"type": "function_call", "name": name, "call_id": "c"} for name in wire]
        assert [call.name for call in read_reply(reply, tools).turn.calls] == names
        return wire

    assert mapped(names) == [mapped([name])[0] for name in names]
    assert mapped(["a.b", "a_b"]) == ["a_b_2e7336", "a_b"]
    assert mapped(["a.b", "a_b_2e7336"])[1] == "a_b_2e7336"
