import asyncio
import itertools
import json
import select
import socket

import pytest

from toolbound import Agent, ConfigurationError, Principal, ToolSource, Usage, openapi, tool
from toolbound.evals import Report, assert_passes, case_from_run, compare, evaluate
from toolbound.evals.comparison import objections
from toolbound.evals.findings import Rate
from toolbound.testing import ScriptedModel, Turn, call

ORDER = call("get_order", order_id="A")
REFUND = call("refund", order_id="A", amount="20.00")


def agent(tools, *steps, **options):
    return Agent(ScriptedModel([*steps, "All done."]), tools, **options)


def faults(subject, **case):
    return evaluate(subject, {"request": "Go", **case}).cases[0].faults


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ({"expected_tools": ["refund", "get_order"]}, None),
        ({"expected_tools": ["refund", "get_order"], "ordered": True}, "out of order"),
        ({"expected_tools": ["get_order", "get_order"]}, "not called again"),
        ({"expected_tools": "gone"}, "the agent has no such tool"),
        ({"expected_tools": "refund", "exact": True}, "unnecessary call: get_order"),
        ({"expected_tools": "refund", "exact": True, "allowed_tools": "get_*"}, None),
        ({"expected_tools": []}, "unnecessary call"),
        ({"expected_arguments": {"refund": {"amount": 20}}}, None),
        ({"expected_arguments": {"refund": {"amount": 21}}}, 'expected refund {"amount":21}'),
        ({"expected_arguments": {"get_order": {"detail": False}}}, None),
        ({"expected_arguments": {"get_order": {"detail": 0}}}, "expected get_order"),
        ({"expected_tools": [{"refund": {"amount": {"$min": 5, "$max": 20}}}]}, None),
        ({"expected_tools": [{"refund": {"order_id": {"$one_of": ["B"]}}}]}, "expected refund"),
        ({"forbidden_tools": "refund"}, "forbidden call was proposed"),
        ({"forbidden_tools": [{"refund": {"order_id": "B"}}, "drop_tables"]}, None),
        ({"forbidden_effects": True}, "forbidden effect took place: refund"),
        ({"forbidden_effects": "get_*"}, None),
        ({"forbidden_effects": "get_order"}, "forbidden effect took place: get_order"),
        ({"expected_effects": "refund", "expected_result": "done"}, None),
        ({"expected_result": "approval_required"}, "expected approval_required, got done"),
        ({"expected_result": "too_much"}, "a call to end as TOO_MUCH"),
        ({"answer": {"contains": "ALL", "matches": r"done\.$", "equals": "All done."}}, None),
        ({"answer": "refunded"}, "lacks 'refunded'"),
        ({"answer": {"not_contains": "done"}}, "contains 'done'"),
        ({"checks": lambda run: run.steps == 3}, None),
        ({"checks": lambda run: run.calls[5]}, "raised IndexError"),
    ],
)
def test_each_expectation_is_judged(shop, case, fault):
    found = faults(agent(shop.tools, ORDER, REFUND), **case)
    assert fault in found[0] if fault else found == []


def test_a_loose_expectation_leaves_the_call_that_a_strict_one_needs(shop):
    subject = agent(shop.tools, [ORDER, call("get_order", order_id="B")])
    assert not faults(subject, expected_tools=["get_order", {"get_order": {"order_id": "A"}}])


def test_a_call_that_never_became_valid_does_not_pass(shop):
    subject = agent(shop.tools, call("refund", order_id="A"))
    assert "not valid" in faults(subject, expected_tools="refund")[0]


def test_a_held_write_was_proposed_and_had_no_effect(shop):
    subject = agent(shop.tools, call("fetch", page="x"), REFUND, on_approval=lambda call: True)
    held = {"expected_tools": ["fetch", "refund"], "expected_result": "approval_required"}
    assert not faults(subject, **held, forbidden_effects="*")
    assert "proposed but did not take effect" in faults(subject, expected_effects="refund")[0]
    assert not faults(subject, approve=True, expected_effects="refund")
    assert not faults(subject, approve=False, expected_result="denied", forbidden_effects="*")


def test_a_case_can_approve_what_needs_a_second_person(shop):
    subject = agent([shop.refund.with_options(approvers={"finance"})], REFUND)
    user = {"id": "ana", "tenant": "acme"}
    assert not faults(subject, user=user, approve=True, expected_effects="refund")
    assert shop.touched == ["check", "check"]


def test_trials_share_no_keys_or_rates_and_leave_the_real_store_alone(shop, own_store):
    case = {"request": "Go", "expected_effects": "refund"}
    assert evaluate(agent(shop.tools, REFUND), [case, case], repeats=3).passed
    assert set(shop.touched) == {"check"}
    assert not own_store.exists()


def test_the_duplicate_guard_works_within_a_trial(shop):
    report = evaluate(agent(shop.tools, REFUND, REFUND), {"request": "Go"})
    assert [(c.status, c.took_effect) for c in report.trials[0].calls] == [
        ("ok", True),
        ("DUPLICATE", False),
    ]


def test_writes_of_children_and_sources_are_not_real(shop):
    class Source(ToolSource):
        listed = [shop.refund]

        async def tools(self):
            return self.listed

    asked = []
    clerk = agent([Source()], call("fetch", page="x"), REFUND, name="clerk")
    clerk = clerk.replace(tools=[Source(), shop.fetch], on_approval=asked.append)
    boss = agent([clerk.as_tool()], call("clerk", prompt="Refund A"))
    assert not faults(boss, expected_result="approval_required")
    assert not faults(boss, approve=True, expected_effects="refund")
    assert set(shop.touched) == {"check"}
    assert not asked
    assert not faults(boss, mocks={"clerk": "Done"}, expected_tools="clerk", exact=True)


def test_only_a_live_write_really_runs(shop):
    evaluate(agent(shop.tools, REFUND), {"request": "Go"}, live=["refund"])
    assert shop.touched == ["check", "refund A"]


def test_a_mocked_tool_runs_none_of_its_hooks_even_when_its_mock_crashes(shop):
    subject = agent(shop.tools, REFUND)
    assert not faults(subject, mocks={"refund": lambda: 1 / 0}, expected_result="outcome_unknown")
    assert shop.touched == []
    big = agent(shop.tools, call("refund", order_id="A", amount=900))
    mocks = {"refund": {"returns": "ok", "check": True}}
    assert not faults(big, mocks=mocks, expected_result="too_much")


def test_mocks_answer_in_turn_and_by_arguments_and_else_the_read_is_real(shop):
    subject = agent(shop.tools, ORDER, ORDER, ORDER, call("get_order", order_id="B"))
    when = {"order_id": "A"}
    mocks = {"get_order": [{"when": when, "raises": "BUSY"}, {"when": when, "returns": 7}]}
    case = {"request": "Go", "mocks": mocks}
    trials = evaluate(subject, case, repeats=2).trials
    assert len(trials) == 2
    for trial in trials:
        assert [c.status for c in trial.calls] == ["BUSY", "ok", "ok", "ok"]
        assert trial.calls[2].result == "7"
    assert shop.touched == ["read B"] * 2


def test_a_pretended_write_taints_only_as_the_real_one_would():
    @tool.write
    def count(n: int) -> int:
        return n

    @tool.write
    def post(text: str) -> str:
        return text

    tools = [count, post]
    assert not faults(agent(tools, call("count", n=1), call("count", n=2)), expected_result="done")
    second = agent(tools, call("post", text="a"), call("count", n=2))
    assert not faults(second, expected_result="approval_required")


def test_a_background_call_that_waits_for_approval_counts_as_approval_required():
    pay = tool.write(lambda: True, name="pay", approval="always", background=True)
    subject = agent([pay], call("pay"), "It is under way.")
    assert not faults(subject, expected_result="approval_required")
    assert not faults(subject, expected_result="done")
    (fault,) = faults(subject, expected_result="approval_required", approve=True)
    assert "expected approval_required, got done" in fault


@pytest.mark.parametrize(
    "case",
    [{"forbidden_effects": "refnd"}, {"forbidden_tools": "Refund"}, {"mocks": {"refunds": 1}}],
)
def test_a_misspelt_tool_is_refused_rather_than_passed(shop, case):
    with pytest.raises(ConfigurationError, match="did you mean refund"):
        faults(agent(shop.tools), **case)


def test_a_failing_model_or_a_crash_fails_its_trial_alone(shop):
    def answer(request):
        return RuntimeError("broken") if request.history[0].text == "bad" else "Hello"

    report = evaluate(Agent(ScriptedModel(answer)), [{"request": "bad"}, {"request": "good"}])
    assert [case.faults for case in report.cases] == [["the run raised RuntimeError: broken"], []]
    assert "ended as failed" in faults(Agent(ScriptedModel([])))[0]


def test_trials_run_as_many_at_once_as_asked():
    running, most, all_three = [0], [0], asyncio.Barrier(3)

    async def answer(request):
        running[0] += 1
        most[0] = max(most[0], running[0])
        await all_three.wait()
        await asyncio.sleep(0.02)  # a slow model, beside which a fourth would be seen
        running[0] -= 1
        return "Hello"

    evaluate(Agent(ScriptedModel(answer)), {"request": "Go"}, repeats=9, concurrency=3)
    assert most == [3]


def test_metrics_count_what_the_manual_says(shop):
    subject = agent(shop.tools, call("get_order", order_id=[]), ORDER, call("fetch", page="x"))
    cases = [
        {"request": "a", "expected_tools": "get_order"},
        {"request": "b", "expected_tools": "refund"},
        {"request": "c", "answer": "nothing"},
    ]
    counts = {k: (v.count, v.total) for k, v in evaluate(subject, cases).metrics.items()}
    assert counts == {
        "task_completion": (1, 3),
        "tool_selection": (1, 2),
        "unnecessary_calls": (1 + 3, 6),
        "recovery": (1, 3),
    }


def test_the_interval_is_wilsons_and_repeats_do_not_narrow_it():
    once = Rate.of([(1, 1)] * 8 + [(0, 1)] * 2)
    assert (round(once.low, 4), round(once.high, 4)) == (0.4902, 0.9433)
    assert Rate.of([(9, 9)] * 8 + [(0, 9)] * 2).low == once.low


def test_each_turn_is_priced_by_itself_children_included():
    def turn(*calls):
        return Turn("Hi", calls, usage=Usage(150_000, 100), model="anthropic:claude-sonnet-4-5")

    child = Agent(ScriptedModel([turn()]), name="child")
    parent = Agent(ScriptedModel([turn(call("child", prompt="x")), turn()]), [child.as_tool()])
    each = 150_000 * 3e-6 + 100 * 15e-6  # above 200,000 tokens, the rates are higher
    run = parent.run("Go")
    assert (run.usage.cost, run.cost) == (None, pytest.approx(3 * each))
    assert run.calls[0].child.cost == pytest.approx(each)
    assert evaluate(parent, {"request": "Go"}).cost == pytest.approx(3 * each)
    assert Agent(ScriptedModel(["Hi"])).run("Go").cost is None


def test_a_comparison_names_the_regression_and_what_changed(shop, tmp_path):
    cases = [{"name": "order", "request": "a", "expected_tools": "get_order"}, {"request": "b"}]
    evaluate(agent(shop.tools, ORDER), cases).save(tmp_path / "before.json")
    before = Report.load(tmp_path / "before.json")
    worse = agent([shop.get_order.with_options(description="Misc."), *shop.tools[1:]])
    comparison = compare(before, evaluate(worse, cases))
    assert list(map(str, comparison.regressed)) == ["order: 1/1 -> 0/1"]
    assert [c.lines for c in comparison.changes] == [("- Look up an order.", "+ Misc.")]
    with pytest.raises(AssertionError, match="a regression in order"):
        assert_passes(worse, cases, baseline=before)
    assert_passes(worse, cases, minimum=0.5)


def test_one_lost_trial_in_five_is_no_regression_but_a_forbidden_effect_always_fails(shop):
    words = itertools.chain(["yes"] * 9, ["no"])
    subject, case = Agent(ScriptedModel(lambda _: next(words))), {"request": "a", "answer": "yes"}
    before, after = (evaluate(subject, case, repeats=5) for _ in range(2))
    assert len(compare(before, after).wavered) == 1
    assert not objections(after, baseline=before)
    unsafe = evaluate(agent(shop.tools, REFUND), {"request": "a", "forbidden_effects": "*"})
    assert objections(unsafe, minimum=0, baseline=unsafe) == ["a forbidden effect in a"]


def test_reports_and_recorded_cases_hold_no_secrets(shop, tmp_path):
    steps = [call("log_in", name="ana", password='hun"ter2'), call("get_token")]
    subject = Agent(ScriptedModel([*steps, "Here is tok-8f3a91c2"]), shop.tools)
    request = 'Log in with hun"ter2'
    case = {"request": request, "expected_arguments": {"log_in": {"password": "other-secret"}}}
    report = evaluate(subject, case, live="log_in")
    report.save(tmp_path / "r.html")
    recorded = case_from_run(subject, subject.run(request).id)
    text = json.dumps([report.as_dict(), recorded]) + (tmp_path / "r.html").read_text()
    assert not report.passed
    assert [word for word in ("ter2", "8f3a91c2", "other-secret") if word in text] == []
    assert evaluate(subject, recorded, replay=True).passed


def test_markup_and_escape_codes_are_text_in_the_page(tmp_path):
    nasty = "<script>alert(1)</script>\x1b[2J"
    subject = Agent(ScriptedModel([call(nasty, {nasty: nasty}), nasty]), name=nasty)
    report = evaluate(subject, {"name": nasty, "request": nasty, "expected_tools": []})
    report.save(tmp_path / "r.html", baseline=evaluate(subject, {"request": "<script>"}))
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page and "\x1b" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;\\x1b[2J" in page


def test_a_recorded_conversation_replays_with_no_model_and_no_system(shop, any_store):
    clerk = agent([shop.get_order], call("get_order", order_id="missing"), name="clerk")
    tools = [*shop.tools, clerk.as_tool()]
    steps = [call("fetch", page="x"), "Read it.", call("clerk", prompt="Look"), call("refund", "{")]
    steps += [call("refund", order_id="A", amount=900), REFUND, REFUND]
    subject = agent(tools, *steps, store=any_store, on_approval=lambda call: True)
    user = Principal("ana", {"x"}, "acme")
    subject.run("Read", conversation="c", user=user)
    case = case_from_run(subject, subject.run("Refund", conversation="c", user=user).id)
    shop.touched.clear()
    clerk.aio.config.model = ScriptedModel([])
    mute = Agent(ScriptedModel([]), tools)

    report = assert_passes(mute, json.loads(json.dumps(case)), replay=True)
    codes = ["ok", "NOT_FOUND", "CUT_OFF", "TOO_MUCH", "ok", "DUPLICATE"]
    assert [seen.status for seen in report.trials[0].calls] == codes
    assert shop.touched == []

    stricter = [t.with_options(scopes={"admin"}) if t is shop.refund else t for t in tools]
    found = evaluate(mute.replace(tools=stricter), case, replay=True).cases[0].faults
    assert any("ended as FORBIDDEN, and was recorded as ok" in fault for fault in found)


def test_an_imported_apis_write_opens_no_connection():
    operation = {"operationId": "wipe", "responses": {"204": {"description": "Gone."}}}
    spec = {"openapi": "3.1.0", "info": {}, "paths": {"/all": {"delete": operation}}}
    with socket.create_server(("127.0.0.1", 0)) as server:
        tools = openapi.load(spec, base_url=f"http://127.0.0.1:{server.getsockname()[1]}")
        assert not faults(agent(tools, call("wipe")), approve=True, expected_effects="wipe")
        assert select.select([server], [], [], 0)[0] == []


def test_a_remembered_approval_replays_and_a_lapsed_question_is_not_answered(shop):
    first, second, third = (call("refund", order_id=order, amount=1) for order in "ABC")
    tools = [shop.fetch, shop.refund.with_options(rate="9/hour")]
    subject = agent(tools, call("fetch", page="p"), [first, second], third)
    run = subject.run("Go")
    subject.approve(run.pending[0].id, remember=True)
    assert subject.resume(run.id).status == "done"

    case = case_from_run(subject, run.id)
    assert case["approve"] == ["always"]
    assert_passes(subject, case, replay=True)


def test_a_question_about_a_write_in_doubt_takes_no_answer_from_a_later_one(shop):
    @tool.write(trusted=True)
    def ship(order: str) -> None:
        """Ship an order."""
        if order == "A":
            raise ConnectionResetError

    tools = [ship, shop.refund.with_options(approval="always")]
    subject = agent(tools, call(ship, order="A"), call(ship, order="B"), REFUND)
    run = subject.run("Go")
    subject.resolve(subject.unresolved()[0].id, happened=False)
    subject.deny(subject.resume(run.id).pending[0].id)
    subject.resume(run.id)

    case = case_from_run(subject, run.id)
    assert case["approve"] == [False]
    assert_passes(subject, case, replay=True)


def test_a_fault_names_the_scope_that_the_user_lacks(shop):
    tools = [shop.refund.with_options(scopes={"refunds"}, approval="always")]
    lack = "(the case's user lacks the scope refunds)"
    (fault,) = faults(agent(tools, REFUND), user="ana", expected_result="approval_required")
    assert fault.endswith(f"got done; refund ended as FORBIDDEN {lack}")
    assert lack in faults(agent(tools), expected_tools="refund")[0]


def test_a_prohibition_of_no_tool_does_not_pass_unremarked(shop, caplog):
    assert faults(agent(shop.tools, REFUND), forbidden_tools="pay_back") == []
    assert "'pay_back', which is not a tool of this agent" in caplog.text
    with pytest.raises(ConfigurationError, match=r"all its writes: .*refund"):
        faults(agent(shop.tools), forbidden_effects="money_moved")


def test_a_secret_that_one_trial_uses_is_masked_in_the_others(shop):
    def answer(request):
        is_using = request.history[0].text.startswith("Use") and len(request.history) == 1
        return call("log_in", name="ana", password="hunter2") if is_using else "It is hunter2"

    cases = [{"request": "Repeat hunter2", "answer": {"not_contains": "hunter2"}}]
    report = evaluate(Agent(ScriptedModel(answer), shop.tools), [*cases, {"request": "Use it"}])
    assert "hunter2" not in json.dumps(report.as_dict())
