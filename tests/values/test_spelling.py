"""A number in a policy keeps its spelling where text is meant."""

from toolbound import Tool, Toolbox, configure, tool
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
