"""What the official SDKs would send. Their transports are replaced, so nothing leaves."""

import contextlib
import json
from dataclasses import dataclass

import httpx2

from tests.models.loopback import spec
from tests.models.replies import Say, calls, whole
from toolbound import AsyncAgent, tool

TOOLS = [spec("weather", city={"type": "string"})]
# What decides whose request it is, and how it is read.
_MEANINGFUL = (
    *("authorization", "api-key", "x-api-key", "x-goog-api-key", "x-goog-user-project"),
    *("x-amz-security-token", "anthropic-version", "anthropic-beta", "content-type"),
)


@dataclass
class Sent:
    url: str
    headers: dict
    raw: bytes

    def essence(self, *without):
        names = set(_MEANINGFUL) - set(without)
        headers = {name: value for name, value in self.headers.items() if name in names}
        return self.url, headers, json.loads(self.raw)


def ours(server):
    return Sent(server.urls[-1], server.seen[-1].headers, server.seen[-1].raw)


class Caught(BaseException):
    """Carries a request out of an SDK, past its retries."""


def caught(call):
    try:
        call()
    except Caught as stop:
        return stop.args[0]
    raise AssertionError("the SDK sent nothing")


def catch(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    raise Caught(Sent(str(request.url), headers, request.read()))


def transport(library):
    return library.Client(transport=library.MockTransport(catch), trust_env=False)


def anthropic_sends(client, model, body, stream=True, **options):
    """Give Anthropic's SDK the conversation of our body, and let it add the rest."""
    fields = {k: v for k, v in body.items() if k not in ("model", "stream", "anthropic_version")}
    fields.pop("anthropic_beta", None)
    with client(http_client=transport(httpx2), timeout=60, **options) as sdk:
        return caught(lambda: sdk.messages.create(model=model, stream=stream, **fields))


def openai_sends(client, model, body, **options):
    with contextlib.closing(client(http_client=transport(httpx2), **options)) as sdk:
        api = sdk.responses if "input" in body else sdk.chat.completions
        return caught(lambda: api.create(**body | {"model": model}))


async def run_three_steps(model, between=lambda: None):
    """Run an agent whose model calls `step` twice, and call `between` at each of them."""

    @tool.read
    def step(number: int) -> str:
        """Take a step."""
        between()
        return "taken"

    run = await AsyncAgent(model, [step], store=":memory:").run("Go.")
    assert (run.status, run.text, run.steps) == ("done", "Done.", 3)


def three_steps(dialect):
    turns = [calls(("step", {"number": 1})), calls(("step", {"number": 2})), Say("Done.")]
    return [whole(dialect, turn, serial, "c2lnbmVk") for serial, turn in enumerate(turns)]
