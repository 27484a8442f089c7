"""An unquoted number or word in YAML keeps its spelling where text is meant."""

import pytest

from toolbound import Tool, Toolbox, configure, openapi, tool
from toolbound.mcp.conditions import with_conditions
from toolbound.mcp.policy import Policy

POLICY = """
rules:
  "*":
    version: 1.10
    timeout: 2.50
    bind: {release: {value: 1.10}, price: {value: 1.10}}
"""


def test_a_bound_value_is_read_by_the_type_of_its_argument(tmp_path):
    @tool.read
    def quote(release: str, price: float) -> dict:
        return {"release": release, "price": price}

    schema = {"properties": {"release": {"type": "string"}, "price": {"type": "number"}}}
    defined = Tool.from_schema({"name": "defined", "inputSchema": schema}, dict, "read")
    (tmp_path / "policy.yaml").write_text(POLICY)
    for each in configure([quote, defined], Policy.read(tmp_path / "policy.yaml").rules):
        assert (each.options.version, each.options.timeout) == ("1.10", 2.5)
        assert Toolbox([each]).call(each.name).value == {"release": "1.10", "price": 1.1}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "type: string, enum: [TRUE, NULL], default: NULL",
            {"enum": ["TRUE", "NULL"], "default": "NULL"},
        ),
        ("enum: [True, False, Unknown]", {"enum": ["True", "False", "Unknown"]}),
        ("type: string, const: FALSE, default: Null", {"const": "FALSE"}),
        ("type: boolean, enum: [TRUE], default: True", {"enum": [True], "default": True}),
        ("type: [string, 'null'], enum: [a, NULL]", {"enum": ["a", None]}),
        ("enum: [True, 1]", {"enum": [True, 1]}),
    ],
)
def test_true_and_null_in_an_enum_of_texts_stay_as_written(tmp_path, written, expected):
    parameter = f"{{name: q, in: query, required: True, schema: {{{written}}}}}"
    (tmp_path / "a.yaml").write_text(
        f"openapi: 3.1.0\npaths: {{/a: {{get: {{parameters: [{parameter}]}}}}}}"
    )
    (get,) = openapi.load(tmp_path / "a.yaml", base_url="http://127.0.0.1:1")
    assert get.schema["required"] == ["q"]
    assert {k: v for k, v in get.schema["properties"]["q"].items() if k != "type"} == expected


def test_a_condition_passes_only_the_spelling_and_denies_the_amount_too(tmp_path):
    (tmp_path / "policy.yaml").write_text(
        "rules: {t: {ask: {v: {not: {is: 1.10}}}, deny: [{v: {is: 2.50}}, {n: {max: .5}}]}}"
    )
    schema = {"properties": {"v": {"type": "string"}, "n": {"type": "number"}}}
    rule = Policy.read(tmp_path / "policy.yaml").rules["t"]
    each = Tool.from_schema({"name": "t", "inputSchema": schema}, dict, "read")
    box = Toolbox([with_conditions(each, [*rule["ask"], *rule["deny"]])])
    assert box.call("t", {"v": "1.10"}).ok
    assert box.call("t", {"v": "1.1"}).error.code == "APPROVAL_REQUIRED"
    assert box.call("t", {"v": "2.5"}).error.code == "FORBIDDEN"
    assert box.call("t", {"v": "1.10", "n": 0.4}).error.code == "FORBIDDEN"
