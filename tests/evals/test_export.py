import json

from openai.types.chat import ChatCompletionMessageParam
from pydantic import TypeAdapter

from toolbound import AsyncAgent, AsyncToolbox, Principal, tool
from toolbound.export import audit_trail, training_examples
from toolbound.testing import ScriptedModel, call

ORDER = call("get_order", order_id="A")


async def listed(lines):
    return [json.loads(json.dumps(line)) async for line in lines]


async def test_the_audit_trail_tells_who_asked_who_approved_and_what_ran(shop, any_store):
    steps = [call("refund", order_id="A", amount=20), "Done"]
    tools = [shop.refund.with_options(approval="always")]
    agent = AsyncAgent(ScriptedModel(steps), tools, store=any_store)
    run = await agent.run("Refund", user=Principal("ana", tenant="acme"))
    lee = Principal("lee", {"approve"}, "acme")
    await agent.approve(run.pending[0].id, lee, arguments={"amount": 10})
    await agent.resume(run.id)
    await AsyncToolbox(shop.tools, store=any_store).call("get_order", {"order_id": "B"})

    events = {e["event"]: e for e in await listed(audit_trail(agent, tenant="acme"))}
    assert {event["user"] for event in events.values()} == {"ana"}
    decided, finished = events["call_decided"], events["call_finished"]
    assert (decided["by"], decided["arguments"]["amount"]) == ("lee", 20)
    assert decided["changed_to"] == finished["arguments"] == {"order_id": "A", "amount": 10}
    assert (finished["tool"], finished["status"], finished["applied"]) == ("refund", "ok", "yes")
    assert len(events["tools_declared"]["tools"]["refund"]["schema"]) == 12
    others = await listed(audit_trail(agent, tenant=""))
    assert [e["event"] for e in others] == ["run_submitted", "call_proposed", "call_finished"]


async def test_no_export_holds_a_secret_even_one_repeated_in_a_later_run(shop):
    steps = [call("log_in", name="ana", password='hun"ter2'), call("get_token"), "In."]
    steps += ['It was hun"ter2, and tok-8f3a91c2']
    tools = [t.with_options(approval="always") for t in shop.tools]
    agent = AsyncAgent(ScriptedModel(steps), tools)
    run = await agent.run('Use hun"ter2', conversation="c")
    await agent.approve(run.pending[0].id, arguments={"password": "edited-pw"})
    await agent.resume(run.id, on_approval=lambda call: True)
    later = await agent.run("What was it?", conversation="c")
    for lines in audit_trail(agent), audit_trail(agent, run_id=later.id), training_examples(agent):
        text = json.dumps(await listed(lines))
        assert "It was [secret], and [secret]" in text
        assert [word for word in ("ter2", "8f3a91c2", "edited-pw") if word in text] == []


async def test_only_good_turns_are_examples_to_learn_from(shop):
    def agent(*steps):
        return AsyncAgent(ScriptedModel(steps), shop.tools, instructions="Be brief.")

    await agent(ORDER, "Fine").run("good")
    await agent(ORDER).run("failed")
    await agent(ORDER, "Fine").run("dry", dry_run=True)
    await agent(call("get_order"), ORDER, "Fine").run("recovered")

    (good,) = await listed(training_examples())
    TypeAdapter(list[ChatCompletionMessageParam]).validate_python(good["messages"])
    system, user, turn, result, answer = good["messages"]
    assert (system["content"], user["content"], answer["content"]) == ("Be brief.", "good", "Fine")
    assert turn["tool_calls"][0]["function"] == {"name": "get_order", "arguments": ORDER.arguments}
    assert result["tool_call_id"] == turn["tool_calls"][0]["id"]
    assert good["tools"][0]["function"]["name"] == "get_order"
    _, recovered = await listed(training_examples(with_errors=True))
    weights = [m.get("weight", 1) for m in recovered["messages"] if m["role"] == "assistant"]
    assert weights == [0, 1, 1]


async def test_a_duplicate_does_not_bring_out_another_conversations_secret():
    @tool.write(key="{name}", secret_result=True)
    def make_key(name: str) -> str:
        return "key-5be81d07"

    agent = AsyncAgent(ScriptedModel([call(make_key, name="a"), "Made."]), [make_key])
    await agent.run("Go")
    await agent.run("Again")
    text = json.dumps(await listed(audit_trail(agent)))
    assert "DUPLICATE" in text and "5be81d07" not in text


async def test_a_question_that_lapsed_is_nobodys_approval(shop):
    refunds = [call("refund", order_id=order, amount=1) for order in "AB"]
    model = ScriptedModel([call("fetch", page="p"), refunds, "Done"])
    agent = AsyncAgent(model, [shop.fetch, shop.refund.with_options(rate="9/hour")])
    run = await agent.run("Go")
    await agent.approve(run.pending[0].id, remember=True)
    await agent.resume(run.id)

    events = await listed(audit_trail(agent))
    assert [e["arguments"]["order_id"] for e in events if e.get("approved")] == ["A"]
    (lapsed,) = [event for event in events if event["event"] == "question_lapsed"]
    assert lapsed["arguments"]["order_id"] == "B" and "by" not in lapsed


async def test_a_call_that_an_approver_corrected_is_not_learnt(shop):
    model = ScriptedModel([call("refund", order_id="A", amount=200), "Done"])
    agent = AsyncAgent(model, [shop.refund.with_options(approval="always")])
    run = await agent.run("Refund 20")
    await agent.approve(run.pending[0].id, arguments={"amount": 20})
    await agent.resume(run.id)

    assert await listed(training_examples(agent)) == []
    (example,) = await listed(training_examples(agent, with_errors=True))
    assert [m.get("weight") for m in example["messages"] if m["role"] == "assistant"] == [0, None]
