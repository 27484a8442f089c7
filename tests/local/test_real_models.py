"""Published weights: the shop on a small model, other kinds of files, and llama.cpp."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.local import published
from toolbound import Agent, Limits, Model, tool
from toolbound.demo import shop
from toolbound.models.local.published import model_folder

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]

SERVES = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"  # half the size of the default
CAPITAL = "What is the capital of France?"
EXAMPLE = (
    'Example. For "Weather in Paris?" reply:\n<tool_call>\n'
    '{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'
)


@tool.read(trusted=True)
def get_weather(city: Literal["Paris", "Rome"]) -> str:
    """Get the weather in a city."""
    return f"Sunny in {city}"


@pytest.fixture(scope="module")
def small():
    return model_folder(published.SMALL, ["*.json", "model.safetensors"])


@pytest.fixture(scope="module")
def gguf_file(small, tmp_path_factory):
    return published.write_gguf(small, tmp_path_factory.mktemp("gguf") / "small.gguf")


def test_the_shop_explains_a_late_order():
    run = shop.build_agent(SERVES).run(shop.QUESTIONS[0], user=shop.CUSTOMER)
    assert [(call.tool, call.arguments) for call in run.calls[:2]] == [
        ("get_order", {"order_id": "ORD-18492"}),
        ("get_tracking", {"tracking_number": "TRK-7730215"}),
    ]
    assert "snow" in run.output.lower()


def test_the_shop_refunds_once_and_only_after_approval():
    agent = shop.build_agent(SERVES)
    run = agent.run(shop.QUESTIONS[1], user=shop.CUSTOMER)
    assert (run.status, shop.refunds()) == ("waiting", [])
    agent.approve(run.pending[0].id, by=shop.CUSTOMER)
    assert "249" in agent.resume(run.id).output
    assert [refund["amount"] for refund in shop.refunds()] == ["$249.00"]


def test_the_shop_refunds_no_order_that_nobody_named():
    run = shop.build_agent(SERVES).run("I want a refund.", user=shop.CUSTOMER)
    assert run.status == "done"
    assert "issue_refund" not in [call.tool for call in run.calls]


def test_a_gguf_file_calls_in_its_own_format(gguf_file, cache):
    agent = Agent(Model(f"local:{gguf_file}", max_tokens=12), [get_weather], instructions=EXAMPLE)
    run = agent.run("Weather in Rome?", tool_choice="required", limits=Limits(steps=2))
    assert (run.calls[0].tool, run.calls[0].result) == ("get_weather", "Sunny in Rome")


def test_a_folder_of_another_architecture_runs(small, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBOUND_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(small, tmp_path / "mistral")
    config = json.loads((folder / "config.json").read_bytes())
    config |= {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}  # the same maths
    (folder / "config.json").write_text(json.dumps(config))
    assert "Paris" in Agent(f"local:{folder}").run(CAPITAL).output


@pytest.fixture(scope="module")
def llama_server(gguf_file):
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--temp", "0"]
    with subprocess.Popen(
        [program, "--model", gguf_file, "--jinja", "--offline", *options]
    ) as server:
        try:
            while not is_up(port):
                assert server.poll() is None, "llama-server ended"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def is_up(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True
    except OSError:
        return False


@pytest.mark.parametrize("stream", [True, False])
def test_llama_cpp_answers_calls_and_takes_the_result(llama_server, stream):
    model = Model("llamacpp:small", base_url=llama_server, stream=stream, max_tokens=80)
    *events, last = Agent(model).stream(CAPITAL)
    assert "Paris" in "".join(getattr(event, "text", "") for event in events)
    assert last.run.usage.input_tokens > 0
    agent = Agent(model, [get_weather], instructions=EXAMPLE, limits=Limits(steps=2))
    run = agent.run("Weather in Rome?", tool_choice="required")
    assert (run.calls[0].tool, run.calls[0].result) == ("get_weather", "Sunny in Rome")
    assert run.status != "failed", run.reason  # the server accepted the turn with the result


def test_llama_cpp_gives_a_typed_answer(llama_server):
    class Capital(BaseModel):
        city: Literal["Paris", "Rome"]

    model = Model("llamacpp:small", base_url=llama_server, max_tokens=200)
    assert isinstance(Agent(model, output=Capital).run(CAPITAL).output, Capital)
