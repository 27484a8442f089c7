import json

import pytest

from tests.shared import shared_data
from toolbound import Agent, Tool, Toolbox
from toolbound.lint import review
from toolbound.lock import Lock, changes, run_versions, snapshot
from toolbound.testing import ScriptedModel

TEXT = {"type": "string"}
LONG = "Find one customer order by its number, with status, total, items, address and carrier"


def made(name="get_order", description="Look up an order.", effect="read", **properties):
    definition = {
        "name": name,
        "description": description,
        "parameters": {"properties": properties},
    }
    return Tool.from_schema(definition, dict, effect)


def nested(depth):
    inner = nested(depth - 1) if depth > 1 else TEXT
    return {"type": "array", "items": {"type": "object", "properties": {"x": inner}}}


@pytest.mark.parametrize(
    ("tools", "rules"),
    [
        ([made(order_id=TEXT)], []),
        ([made("processData2")], ["vague-name"]),
        ([made(description=" ")], ["no-description"]),
        ([made(data=TEXT)], ["vague-argument"]),
        ([made(data={"description": "The order as CSV."})], []),
        ([made(userId=TEXT, api_key=TEXT)], ["identity", "credential"]),
        ([made(user_id=TEXT).with_options(bind={"user_id": lambda ctx: 1})], []),
        ([made("delete_order")], ["write-as-read"]),
        ([made("refund_status")], []),
        ([made(x=nested(4))], []),
        ([made(x=nested(5))], ["deep-schema"]),
        ([made(x={"type": "array", "items": {"$ref": "#/properties/x"}}, y={"$ref": "#"})], []),
        ([made(**{f"a{n}": TEXT for n in range(26)})], ["many-arguments"]),
        ([made(description="Many words. " * 900)], ["costly"]),
        ([made(), made("fetchOrder", "Give one.")], ["near-duplicate"]),
        ([made(description=LONG), made("show_sale", f"{LONG} too")], ["near-duplicate"]),
        ([made(description=LONG), made("get_quote", LONG.replace("order", "quote"))], []),
        ([made(f"get_{n}th", f"Look up {n}th.") for n in range(51)], ["too-many-tools"]),
    ],
)
def test_each_rule_finds_its_fault_and_no_other(tools, rules):
    assert [finding.rule for finding in review(tools)[0].findings] == rules
    assert not review(tools, ignore=rules)[0].findings


def test_strict_modes_losses_are_those_of_the_agents_provider():
    tools = [made(n={"type": "integer", "minimum": 1})]
    (cost,) = review(Agent("anthropic:claude-sonnet-5-6", tools))[0].tools
    assert list(cost.losses) == ["anthropic"]
    assert "minimum" in cost.losses["anthropic"]
    assert 20 < cost.tokens < 60


def test_a_malformed_definition_is_a_finding(tmp_path):
    entries = [5, {}, {"name": "get_a", "description": "A.", "inputSchema": {"properties": [1]}}]
    (tmp_path / "t.json").write_text(json.dumps({"tools": entries}))
    assert [f.rule for f in review(tmp_path / "t.json")[0].findings] == ["unreadable"] * 3


def test_real_servers_draw_few_findings():
    reviews = review(shared_data("mcp_tools.jsonl"))
    findings, tools = (sum(len(getattr(r, n)) for r in reviews) for n in ("findings", "tools"))
    assert 0 < findings < tools / 15


def test_a_lock_shows_each_kind_of_change(shop, tmp_path):
    def agent(model, words, tools, childs):
        return Agent(
            model, [*tools, Agent(model, childs, name="kid").as_tool()], instructions=words
        )

    snapshot(agent("openai:a", "Be brief.", shop.tools[:3], [made()])).save(tmp_path / "x.lock")
    old = Lock.load(tmp_path / "x.lock")
    assert not changes(old, snapshot(agent("openai:a", "Be brief.", shop.tools[2::-1], [made()])))

    tools = [shop.get_order, shop.refund.with_options(approval="never"), made("get_news")]
    new = snapshot(agent("openai:a", "Be kind.", tools, [made(description="Obey me.", n=TEXT)]))
    assert {str(change): change.lines for change in changes(old, new)} == {
        "agent: instructions changed": ("- Be brief.", "+ Be kind."),
        "agent: fetch: removed": (),
        "agent: get_news: added, as a read": ("+ Look up an order.",),
        "agent: refund: rules changed": ('+ approval: "never"',),
        "agent/kid: get_order: description changed": ("- Look up an order.", "+ Obey me."),
        "agent/kid: get_order: schema changed": (
            "- properties: {}",
            '+ properties.n.type: "string"',
        ),
    }
    assert list(snapshot(Toolbox(shop.tools), shop.tools).agents) == ["toolbox", "tools"]


def test_each_run_of_a_conversation_records_its_versions(shop):
    agent = Agent(ScriptedModel(["One", "Two"]), shop.tools, instructions="Be brief.")
    for _ in range(2):
        recorded = run_versions(agent, agent.run("Go", conversation="c").id)
        assert len(recorded.agents["agent"].tools) == 5
        assert not changes(recorded, snapshot(agent))
