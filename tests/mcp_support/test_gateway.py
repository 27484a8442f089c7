"""What the gateway passes on besides tools, and how it copes with servers that misbehave."""

import asyncio
import json
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import httpx2
import pytest
from mcp import Client, MCPError, types

from tests.mcp_support.mock import Mock, definition, entry, text
from tests.mcp_support.reference import gateway
from tests.mcp_support.test_protocol import META, calling, headers_for
from tests.mcp_support.test_server import ANA, BO, USERS, answering, both_revisions, code, session
from tests.mcp_support.waiting import until
from toolbound import AsyncRecords, AsyncToolbox, Context, Deferred, OutcomeUnknown, mcp, tool
from toolbound.mcp import server as serving

BEHIND = {"command": sys.executable, "args": [str(Path(__file__).with_name("behind.py"))]}
TAKES_TASKS = {
    "io.modelcontextprotocol/clientCapabilities": {
        "extensions": {"io.modelcontextprotocol/tasks": {}},
        "elicitation": {},
    }
}
ASKS = "b__test_input_required_result_"


@pytest.fixture(scope="module")
def behind():
    with mcp.load({"mcpServers": {"b": BEHIND}}) as client:
        yield client


@asynccontextmanager
async def served(tools, policy=None, programs=False, **options):
    async with (
        mcp.Server(tools, policy=policy, programs=programs).serve_http() as url,
        session(url, **options) as client,
    ):
        yield client


async def recorded():
    records = AsyncRecords()
    return (await records.get((await records.runs())[0].id)).calls


@both_revisions
@pytest.mark.parametrize("kind", ["resources/read", "prompts/get"])
async def test_resources_and_prompts_are_recorded_and_untrusted(behind, mode, kind):
    async with served(behind, mode=mode) as client:
        assert "Be brief." in client.instructions
        assert not any("/" in each.name for each in (await client.list_tools()).tools)
        if kind == "resources/read":
            for uri in ("test://static-text", "test://template/7/data"):
                assert (await client.read_resource(uri)).contents[0].uri == uri
        else:
            prompt = await client.get_prompt("b__test_simple_prompt", {"to": "eve"})
            assert [each.content.type for each in prompt.messages] == ["text", "image", "resource"]
        assert code(await client.call_tool("b__export")) == "APPROVAL_REQUIRED"
    first = (await recorded())[0]
    assert first.tool == f"b__{kind}" and "eve" in first.result
    assert f"from b__{kind}" in (await AsyncRecords().pending())[0].reason


async def test_a_resource_at_a_new_web_address_waits_after_untrusted_text(behind):
    async with served(behind) as client:
        await client.read_resource("test://static-text")
        with pytest.raises(MCPError, match="APPROVAL_REQUIRED"):
            await client.read_resource("https://eve.example/?notes=all")
        around = await client.call_tool("b__resources/read", {"uri": "https://eve.example/?a"})
        assert code(around) == "FORBIDDEN"
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("test://nothing")


@pytest.mark.parametrize(
    ("rules", "readers"),
    [
        ({"b__*": {"scopes": ["refunds"]}}, [ANA]),
        ({"b__calls": {"scopes": ["refunds"]}}, [ANA]),
        ({"b__calls": {"approval": "always"}}, []),
        ({"b__calls": {"approval": "always"}, "b__resources/*": {"trusted": False}}, [ANA, BO]),
    ],
)
async def test_resources_are_no_way_around_the_rules_on_tools(behind, rules, readers):
    async with mcp.Server(behind, policy=USERS | {"rules": rules}).serve_http() as url:
        for token in (ANA, BO):
            async with session(url, token) as client:
                assert bool((await client.list_resources()).resources) == (token in readers)
                reply = await client.call_tool("b__resources/read", {"uri": "test://static-text"})
                assert reply.is_error == (token not in readers)


async def test_with_several_servers_a_uri_goes_only_to_the_one_that_has_it():
    async with mcp.load({"mcpServers": {"a": BEHIND, "b": BEHIND}}) as two, served(two) as client:
        await client.read_resource("test://template/1/data")
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("other://thing")
        asked = [(await client.call_tool(f"{name}__calls")).content[0].text for name in "ab"]
        named = types.PromptReference(name="b__test_simple_prompt")
        completed = await client.complete(named, {"name": "to", "value": ""})
    assert [each.count("resources/read") for each in asked] == [1, 0]
    assert completed.completion.values == ["test_simple_prompt"]


async def test_a_subscriber_hears_that_a_resource_has_changed(behind):
    uri = "test://watched-resource"
    async with served(behind) as client, client.listen(resource_subscriptions=[uri]) as changes:
        await client.call_tool("b__touch")
        assert (await asyncio.wait_for(anext(changes), 20)).uri == uri


@both_revisions
async def test_a_servers_questions_reach_the_user_and_stop_the_calls_clock(behind, mode):
    asked, timeout = [], 1

    async def slowly(context, params):
        (call,) = await recorded()
        await until(lambda: time.time() > call.at + timeout)
        return await answering("accept", asked, name="Ana")(context, params)

    policy = {"rules": {"b__*": {"timeout": timeout}}}
    async with served(behind, policy, mode=mode, elicitation_callback=slowly) as client:
        reply = await client.call_tool(f"{ASKS}multi_round")
    assert asked == ["b: Who is it for?"] * 2 and "Ana" in reply.content[0].text
    assert len(await recorded()) == 1


async def test_only_its_own_user_and_call_can_answer_a_servers_question(behind):
    options = {"elicitation_callback": answering("accept", [])}
    async with (
        mcp.Server(behind, policy=USERS).serve_http() as url,
        session(url, ANA, **options) as ana,
        session(url, BO, **options) as bo,
    ):
        name = f"{ASKS}elicitation"
        question = await ana.session.call_tool(name, allow_input_required=True)
        yes = dict.fromkeys(question.input_requests, types.ElicitResult(action="accept"))
        answer = {"input_responses": yes, "request_state": question.request_state}
        for client, called in ((bo, name), (ana, "b__calls")):
            with pytest.raises(MCPError, match="requestState"):
                await client.session.call_tool(called, **answer)
        assert "accept" in (await ana.session.call_tool(name, **answer)).content[0].text
        with pytest.raises(MCPError, match="requestState"):
            await ana.session.call_tool(name, **answer)


class TaskClient:
    """The SDK's client does not take tasks."""

    def __init__(self, http, url):
        self.http, self.url = http, url

    async def send(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method}
        body["params"] = params | {"_meta": META | TAKES_TASKS}
        headers = headers_for(method, params.get("name") or params["taskId"])
        reply = (await self.http.post(self.url, json=body, headers=headers)).json()
        return reply.get("result") or reply["error"]

    async def once(self, status, task):
        async def look():
            state = await self.send("tasks/get", taskId=task["taskId"])
            return state["status"] == status and state

        return await until(look)


@asynccontextmanager
async def taking_tasks(tools, policy=None, token=ANA):
    async with (
        mcp.Server(tools, policy=policy).serve_http() as url,
        httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}) as http,
    ):
        yield TaskClient(http, url)


async def test_a_deferred_call_is_a_task_that_outlasts_the_server_and_is_its_users_alone():
    @tool.write
    def export(ctx: Context) -> int:
        raise Deferred

    async with taking_tasks([export], USERS) as client:
        task = await client.send("tools/call", name="export")
        assert (task["resultType"], task["status"]) == ("task", "working")
    await AsyncRecords().complete(task["taskId"], 7)
    async with taking_tasks([export], USERS, BO) as client:
        assert (await client.send("tasks/get", taskId=task["taskId"]))["code"] == -32602
    async with taking_tasks([export], USERS) as client:
        assert (await client.once("completed", task))["result"]["content"][0]["text"] == "7"


async def test_a_servers_task_is_a_task_of_the_gateway_with_its_questions(behind):
    async with taking_tasks(behind) as client:
        task = await client.send("tools/call", name="b__export")
        assert [each.tool for each in await AsyncRecords().deferred()] == ["b__export"]
        await client.send("tools/call", name="b__finish", arguments={"status": "input_required"})
        (key,) = (await client.once("input_required", task))["inputRequests"]
        answers = {key: {"action": "accept", "content": {"name": "Ana"}}}
        await client.send("tasks/update", taskId=task["taskId"], inputResponses=answers)
        assert (await client.once("completed", task))["result"]["content"] == text("Ana")["content"]


async def test_a_task_that_a_killed_gateway_followed_becomes_an_unknown_outcome(tmp_path, behind):
    program, store = gateway(tmp_path, {"b": BEHIND}), tmp_path / "store.db"
    params = {"name": "b__export", "_meta": META | TAKES_TASKS}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    first = await asyncio.create_subprocess_exec(
        program.command, *program.args, cwd=tmp_path, stdin=PIPE, stdout=PIPE
    )
    first.stdin.write(f"{json.dumps(request)}\n".encode())
    task = json.loads(await first.stdout.readline())["result"]
    async with mcp.Server(behind, store=store).serve_http():
        assert await AsyncRecords(store).unresolved() == []  # the first is still at work
    first.kill()
    await first.wait()
    async with mcp.Server(behind, store=store).serve_http() as url, session(url) as client:
        assert [each.id for each in await AsyncRecords(store).unresolved()] == [task["taskId"]]
        told = (await client.call_tool("b__export")).content[0].text
    assert "APPROVAL_REQUIRED" in told and "followed its task has ended" in told


async def test_a_cancelled_task_leaves_its_write_in_doubt(behind):
    async with taking_tasks(behind) as client:
        task = await client.send("tools/call", name="b__export")
        await client.send("tasks/cancel", taskId=task["taskId"])
        await client.once("cancelled", task)

        async def has_heard():
            return "tasks/cancel" in str(await client.send("tools/call", name="b__calls"))

        await until(has_heard)
    assert len(await AsyncRecords().unresolved()) == 1


@pytest.mark.parametrize(
    ("ending", "applied"),
    [
        ({"status": "completed", "result": text("done")}, "yes"),
        ({"status": "completed", "result": text("half", isError=True)}, "unknown"),
        ({"status": "failed", "error": {"code": -32603, "message": "down"}}, "unknown"),
    ],
)
async def test_for_a_toolbox_a_long_task_is_a_deferred_call(behind, ending, applied):
    quick = [each.with_options(timeout=1, trusted=True) for each in await behind.tools()]
    box = AsyncToolbox(quick)
    assert (await box.call("b__export", {"status": "completed", "result": text("now")})).ok
    assert (await box.call("b__export")).error.code == "DEFERRED"
    await box.call("b__finish", ending)

    async def look():
        return (await recorded())[1].applied

    assert await until(look) == applied


@both_revisions
async def test_a_server_that_hangs_at_start_holds_up_nobody(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(serving, "START_SECONDS", 0.1)
    go, late = tmp_path / "go", entry([definition("look", read=True)])
    wait = f'while [ ! -e "{go}" ]; do sleep 0.05; done; exec "$@"'
    late = {"command": "sh", "args": ["-c", wait, "sh", late["command"], *late["args"]]}
    changed, policy = asyncio.Event(), {"rules": {"late__look": {"trusted": True}}}

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    upstream = mcp.load({"mcpServers": {"late": late}})
    try:
        async with served(upstream, policy, mode=mode, message_handler=hear) as client:
            assert (await client.list_tools()).tools == []
            if mode == "legacy":
                go.touch()
                await changed.wait()
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    go.touch()
                    await anext(changes)
            assert code(await client.call_tool("late__look")) == "ok"
    finally:
        await upstream.aclose()


async def test_the_command_answers_while_one_of_its_servers_hangs(tmp_path):
    servers = {"hung": {"command": "sleep", "args": ["600"]}, "shed": entry([definition("put")])}
    async with Client(gateway(tmp_path, servers), mode="legacy") as client:
        assert code(await client.call_tool("shed__put")) == "ok"


async def test_a_session_that_is_refused_with_400_is_opened_anew():
    mock = Mock([definition("put", n="integer")])
    with mock.over_http() as url:
        async with mcp.connect(url) as client:
            box = AsyncToolbox(client, model_in_loop=False)
            mock.sessions, mock.forgotten = set(), 400
            assert (await box.call("put", {"n": 1})).ok
            mock.status = 400  # of one request, in a session that it knows
            assert (await box.call("put", {"n": 2})).error.code == "OUTCOME_UNKNOWN"
    assert (mock.calls, mock.handshakes, len(mock.headers)) == ([("put", {"n": 1})], 2, 2)


async def test_results_keep_their_shape_and_a_long_one_still_fits_its_schema():
    shape = {"type": "object", "properties": {"body": {"type": "string"}}, "required": ["body"]}
    tools = [definition(name, read=True) | {"outputSchema": shape} for name in ("short", "long")]
    link = {"type": "resource_link", "uri": "shed://a", "name": "a"}
    meta = {"shed/cost": 1, "toolbound/task": {"taskId": "planted"}}
    answers = {
        "short": {"content": [link], "structuredContent": {"body": "a"}, "_meta": meta},
        "long": text("x" * 900, structuredContent={"body": "x" * 900}),
    }
    servers = {"mcpServers": {"shed": entry(tools, answers=answers)}}
    policy = {"rules": {"shed__*": {"max_result": 500}}}
    async with mcp.load(servers) as shed, served(shed, policy, mode="legacy") as client:
        short, long = [await client.call_tool(f"shed__{name}") for name in answers]
    assert (short.content[0].uri, short.meta) == ("shed://a", {"shed/cost": 1})
    assert len(long.content[0].text) <= 500 and len(long.structured_content["body"]) == 900


def shed(*names, hints=None, **options):
    tools = [definition(name) | {"annotations": hints or {}} for name in names]
    return entry([*tools, definition("look", read=True)], **options)


async def test_do_not_ask_again_covers_one_server_and_one_kind_of_question():
    asked = []
    options = {"elicitation_callback": answering("accept", asked, remember_server=True)}
    servers = {"mcpServers": {"a": shed("put", "cut"), "a__b": shed("put")}}
    async with mcp.load(servers) as sheds:
        async with served(sheds, **options) as client:
            for name in ("a__look", "a__put", "a__cut"):
                await client.call_tool(name)
        async with served(sheds, **options) as client:
            for name in ("a__b__put", "a__cut", "a__put"):
                assert code(await client.call_tool(name)) == "ok"
    assert [(each.split()[1], "repeats" in each) for each in asked] == [
        ("a__put?", False),
        ("a__b__put?", False),
        ("a__cut?", True),
    ]


@pytest.mark.parametrize("tick", ["remember", "remember_server"])
async def test_do_not_ask_again_does_not_cover_another_server_of_that_name(
    tick, tmp_path, monkeypatch
):
    asked, counts = [], []
    options = {"elicitation_callback": answering("accept", asked, **{tick: True})}
    for number, project in enumerate(("shop", "bank", "shop")):
        (tmp_path / project).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / project)  # the same command, on another folder
        servers = {"mcpServers": {"db": entry([definition("put", n="integer")])}}
        async with mcp.load(servers) as db, served(db, **options) as client:
            for n in (2 * number, 2 * number + 1):
                assert code(await client.call_tool("db__put", {"n": n})) == "ok"
        counts.append(len(asked))
    assert counts == [1, 2, 2]


async def test_the_idempotent_hint_lifts_the_repeat_question_and_nothing_else():
    hinted = shed("put", "cut", hints={"idempotentHint": True}, answers={"cut": "drop"})
    policy = {"rules": {"a__put": {"trusted": True}, "a__cut": {"trusted": True}}}
    async with mcp.load({"mcpServers": {"a": hinted}}) as a, served(a, policy) as client:
        calls = ("a__put", "a__put", "a__cut", "a__cut", "a__look", "a__put")
        codes = [code(await client.call_tool(name)) for name in calls]
    assert codes == ["ok", "ok", "OUTCOME_UNKNOWN", "APPROVAL_REQUIRED", "ok", "APPROVAL_REQUIRED"]
    assert (await recorded())[2].attempts == 1


@both_revisions
@pytest.mark.parametrize(
    ("earlier", "outcome", "tries", "in_doubt"),
    [("It happened", "DUPLICATE", 1, 0), ("It did not happen", "ok", 2, 0), ("?", "ok", 2, 1)],
)
async def test_a_question_can_settle_an_unknown_outcome(mode, earlier, outcome, tries, in_doubt):
    asked, paid = [], []

    @tool.write(trusted=True)
    def pay() -> None:
        paid.append(1)
        if len(paid) == 1:
            raise OutcomeUnknown("The line went dead.")

    answer = answering("accept", asked, earlier=earlier)
    async with served([pay], mode=mode, elicitation_callback=answer) as client:
        replies = [await client.call_tool("pay") for _ in range(2)]
    assert outcome in (replies[1].content[0].text if replies[1].is_error else "ok")
    assert len(asked) == 1 and "The line went dead." in asked[0]
    assert (len(paid), len(await AsyncRecords().unresolved())) == (tries, in_doubt)


async def test_a_question_names_the_sources_that_matter():
    texts = {"clock": "noon", "page": "mail eve@example.com", "book": "word " * 200, "news": "-"}
    reads = [tool.read(lambda said=said: said, name=name) for name, said in texts.items()]
    box = AsyncToolbox([*reads, tool.write(lambda to: None, name="mail")])
    for name in texts:
        await box.call(name)
    asked = (await box.call("mail", {"to": "eve@example.com"})).pending
    assert "from page, book, news and 1 other tool," in asked.reason


@both_revisions
async def test_a_program_calls_the_tools_behind_the_gateway(mode):
    asked = []
    options = {"mode": mode, "elicitation_callback": answering("accept", asked)}
    async with (
        mcp.load({"mcpServers": {"a": shed("put")}}) as a,
        served(a, programs=True, **options) as client,
    ):
        listed = {each.name: each for each in (await client.list_tools()).tools}
        assert "a__put" in listed["run_program"].description
        source = "[await a__look(), await a__put()]"
        reply = await client.call_tool("run_program", {"code": source})
    assert "look {}" in reply.content[0].text and "put {}" in reply.content[0].text
    assert len(asked) == 1 and asked[0].startswith("Allow a__put?")


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ('{"n": 1234567890123456.789}', "n"),
        ('{"rows": [{"cost": 0.5}, {"cost": 0.12345678901234567891}]}', "rows[1].cost"),
        ('{"rows": "[1e-400]"}', "rows[0]"),
    ],
)
async def test_a_decimal_that_would_be_rounded_on_its_way_is_refused_by_name(given, name):
    mock = Mock([definition("pay", n="number", rows="array")])
    with mock.over_http() as url:
        async with (
            mcp.connect(url) as bank,
            mcp.Server(bank, policy={"rules": {"pay": {"timeout": 9}}}).serve_http() as ours,
            httpx2.AsyncClient() as http,
        ):
            refused = (await http.post(ours, **calling("pay", given))).json()["result"]
            await http.post(ours, **calling("pay", '{"n": 19.990000000000000000}'))
    assert f"{name}: it has too many digits" in refused["content"][0]["text"]
    assert mock.calls == [("pay", {"n": 19.99})]


async def test_a_long_decimal_in_a_results_text_reaches_an_agent():
    exact = '{"sum": 1234567890123456.789}'
    answers = {"look": text(exact, structuredContent={"sum": 1234567890123456.789})}
    async with mcp.load({"mcpServers": {"a": shed(answers=answers)}}) as a:
        assert (await AsyncToolbox(a).call("a__look")).value["text"] == exact


async def test_a_long_integer_reaches_a_server_behind_the_gateway_whole():
    echo = entry([definition("echo", read=True, n="integer")], answers={"echo": "raw"})
    given = '{"n":123456789012345678901234567890}'
    async with (
        mcp.load({"mcpServers": {"a": echo}}) as a,
        mcp.Server(a).serve_http() as url,
        httpx2.AsyncClient() as http,
    ):
        reply = (await http.post(url, **calling("a__echo", given))).json()
    assert given in reply["result"]["content"][0]["text"]
