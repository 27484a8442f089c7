import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from toolbound import Agent, ModelError, Toolbox, Usage, telemetry, tool
from toolbound.testing import ScriptedModel, Turn, call


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.traces.get_tracer("app").start_as_current_span

    def start(self, **options):
        telemetry.instrument(self.traces, self.meters, **options)

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return [path(span) for span in self.spans]

    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def sdk():
    sdk = Sdk()
    sdk.start()
    yield sdk
    telemetry.uninstrument()


def test_spans_nest_from_the_application_down_to_a_childs_tool(sdk):
    @tool.read
    def blocking() -> int:
        with sdk.span("query"):
            return 1

    @tool.write
    async def awaited() -> int:
        with sdk.span("post"):
            return 1

    child = Agent(ScriptedModel([call("awaited"), "Done"]), [awaited], name="clerk")
    steps = [[call("blocking"), call("clerk", prompt="Go")], "Done"]
    with sdk.span("request"):
        Agent(ScriptedModel(steps), [blocking, child.as_tool()], name="boss").run("Go")
    boss = "request > invoke_agent boss"
    clerk = f"{boss} > execute_tool clerk > invoke_agent clerk"
    assert sdk.paths() == [
        "request",
        boss,
        f"{boss} > chat model",
        f"{boss} > execute_tool blocking",
        f"{boss} > execute_tool blocking > query",
        f"{boss} > execute_tool clerk",
        clerk,
        f"{clerk} > chat model",
        f"{clerk} > execute_tool awaited",
        f"{clerk} > execute_tool awaited > post",
        f"{clerk} > chat model",
        f"{boss} > chat model",
    ]


def test_a_read_started_in_mid_stream_belongs_to_the_run(sdk, shop):
    class Streaming(ScriptedModel):
        async def complete(self, request, listener):
            turn = await super().complete(request, listener)
            for index, proposed in enumerate(turn.calls):
                listener.call(index, proposed)
                while not shop.touched:
                    await asyncio.sleep(0.001)
            return turn

    Agent(Streaming([call("get_order", order_id="A"), "Done"]), shop.tools).run("Go")
    assert [p for p in sdk.paths() if "execute" in p] == [
        "invoke_agent agent > execute_tool get_order"
    ]


def test_attributes_errors_and_metrics_follow_the_conventions(sdk, shop):
    calls = (call("get_order", order_id="missing"), call("made_up"))
    first = Turn(calls=calls, usage=Usage(100, 7, 60), model="openai:gpt-5")
    Agent(ScriptedModel([first, ModelError("private words")]), shop.tools).run("private words")
    run, chat, order, made_up, failed = (dict(span.attributes) for span in sdk.spans)
    assert (run["gen_ai.operation.name"], run["error.type"]) == ("invoke_agent", "failed")
    assert chat["gen_ai.usage.input_tokens"] == 100
    assert chat["gen_ai.usage.cache_read.input_tokens"] == 60
    assert (order["error.type"], order["toolbound.tool.version"]) == ("NOT_FOUND", "2")
    assert made_up["gen_ai.tool.name"] == "(no such tool)"
    assert failed["error.type"] == "ModelError"
    assert [span.status.is_ok for span in sdk.spans] == [False, True, False, False, False]
    assert "private" not in sdk.text() and "missing" not in sdk.text()
    (scope,) = sdk.reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert sorted(point.sum for point in points["gen_ai.client.token.usage"]) == [7, 100]
    assert sum(point.count for point in points["gen_ai.execute_tool.duration"]) == 2


def test_content_on_request_masks_a_secret_said_turns_before_its_use(sdk, shop):
    sdk.start(content=True)
    steps = [call("get_order", order_id="A"), call("log_in", name="ana", password='hun"ter2')]
    steps += [
        call("get_token"),
        call("log_in", '{"password": "malformed-pw"'),
        "It is tok-8f3a91c2",
    ]
    Agent(ScriptedModel(steps), shop.tools).run('My password is hun"ter2')
    Toolbox(shop.tools).call("get_token", {})
    first, order, second = (span.attributes for span in sdk.spans[1:4])
    assert "My password is [secret]" in first["gen_ai.input.messages"]
    assert json.loads(order["gen_ai.tool.call.arguments"]) == {"order_id": "A"}
    assert "249" in second["gen_ai.input.messages"]
    assert len(sdk.spans) == 11
    assert [word for word in ("ter2", "8f3a91c2", "malformed-pw") if word in sdk.text()] == []


def test_a_held_call_is_waiting_and_is_traced_again_once_approved(sdk, shop):
    steps = [call("refund", order_id="A", amount=1), "Done"]
    agent = Agent(ScriptedModel(steps), [shop.refund.with_options(approval="always")])
    run = agent.run("Go")
    agent.approve(run.pending[0].id)
    agent.resume(run.id)
    statuses = [span.attributes.get("toolbound.call.status") for span in sdk.spans]
    assert list(filter(None, statuses)) == ["waiting", "ok"]
    outcomes = [span.attributes.get("toolbound.call.outcome") for span in sdk.spans]
    assert list(filter(None, outcomes)) == ["ok"]


def test_nothing_is_imported_until_the_application_sets_a_provider():
    script = """
import sys
from toolbound import Agent
from toolbound.testing import ScriptedModel
agent = Agent(ScriptedModel(["Hi"]))
agent.run("Go")
assert not [name for name in sys.modules if "telemetry" in name]
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
agent.run("Go")
from toolbound.telemetry import default_tracing
assert default_tracing() is None
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
agent.run("Go")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.count('"name": "invoke_agent agent"') == 1


def test_tracing_is_middleware_of_one_agent_and_names_the_model_that_answered():
    sdk = Sdk()
    turn = Turn("Hi.", model="anthropic:claude", response_id="msg_1", server="api.example:443")
    Agent(ScriptedModel([turn]), middleware=[telemetry.Tracing(sdk.traces)]).run("Go.")
    Agent(ScriptedModel(["Hi."])).run("Go.")
    _, chat = sdk.spans
    names = ("gen_ai.provider.name", "gen_ai.response.id", "server.address", "server.port")
    assert [chat.attributes[name] for name in names] == ["anthropic", "msg_1", "api.example", 443]
