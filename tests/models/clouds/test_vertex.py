"""Vertex AI: the requests of Google's and Anthropic's SDKs, and tokens from google-auth."""

import datetime
import sys

import anthropic
import google.auth
import httpx
import pytest
from google import genai
from google.oauth2.credentials import Credentials
from pydantic.alias_generators import to_camel

from tests.models.clouds.official import (
    TOOLS,
    anthropic_sends,
    caught,
    ours,
    run_three_steps,
    three_steps,
    transport,
)
from tests.models.loopback import Answer, ask
from tests.models.replies import Say, whole
from toolbound import ConfigurationError, MissingExtra, Model, ModelError
from toolbound.core.messages import Results, ToolResult, UserMessage

HI = {name: whole(name, Say("Hi")) for name in ("gemini", "anthropic")}
STATIC = Credentials("static-token", quota_project_id="billed")


def google_sends(model, stream, contents="Hello", tools=None, **options):
    http = {"httpx_client": transport(httpx)}
    config = {"system_instruction": "Be brief.", "max_output_tokens": 50}
    if "gemini" in model:
        config["thinking_config"] = {"include_thoughts": True}
    with genai.Client(vertexai=True, http_options=http, **options) as client:
        arguments = {"model": model, "contents": contents, "config": config | (tools or {})}
        if stream:
            sent = caught(lambda: list(client.models.generate_content_stream(**arguments)))
        else:
            sent = caught(lambda: client.models.generate_content(**arguments))
    url, headers, body = sent.essence()
    del body["systemInstruction"]["role"]  # which the API ignores
    return url, headers, camel_cased(body)


def camel_cased(value):
    """Spell fields one way. The SDK mixes the two spellings that the API takes."""
    if isinstance(value, dict):
        return {to_camel(name): camel_cased(item) for name, item in value.items()}
    return [camel_cased(item) for item in value] if isinstance(value, list) else value


@pytest.fixture
async def issuer(serve):
    """Start Google's token service, and return credentials that it renews."""
    server = await serve(
        lambda seen: {"access_token": f"token-{len(server.seen)}", "expires_in": 3600}
    )
    secrets = {"refresh_token": "refresh", "client_id": "id", "client_secret": "secret"}
    return Credentials(None, token_uri=server.url, **secrets)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("model", "region"),
    [
        ("gemini-4-hydrogen", ""),
        ("gemini-4-hydrogen", "eu"),
        ("google/gemini-4-hydrogen", "europe-west4"),
        ("publishers/google/models/gemini-4-hydrogen", "global"),
        ("projects/other/locations/us-east1/endpoints/42", "us-east1"),
    ],
)
async def test_gemini_gets_what_googles_sdk_sends(cloud, monkeypatch, model, region, stream):
    server = await cloud(HI["gemini"])
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", region)
    own = Model(f"vertex:{model}", credentials=STATIC, stream=stream, max_tokens=50)
    await ask(own, instructions="Be brief.")
    assert ours(server).essence() == google_sends(model, stream, credentials=STATIC)


async def test_calls_and_results_go_to_gemini_as_googles_sdk_sends_them(cloud):
    server, model = await cloud(*three_steps("gemini")), "gemini-4-hydrogen"
    options = {"project": "acme", "credentials": STATIC}
    own = Model(f"vertex:{model}", max_tokens=50, **options)
    turn = await ask(own, tools=TOOLS)
    history = UserMessage("Hello"), turn, Results((ToolResult("taken"),))
    await ask(own, *history, tools=TOOLS, instructions="Be brief.")
    body = server.seen[1].body
    tools = {"tools": body["tools"], "tool_config": body["toolConfig"]}
    assert ours(server).essence() == google_sends(model, True, body["contents"], tools, **options)


@pytest.mark.parametrize(
    "options", [{}, {"api_key": "own"}, {"api_key": "own", "project": "acme", "region": "us-east1"}]
)
async def test_a_key_is_used_as_googles_sdk_uses_it(cloud, monkeypatch, options):
    server = await cloud(HI["gemini"])
    monkeypatch.setenv("GOOGLE_API_KEY", "express-key")
    await ask(Model("vertex:gemini-4-hydrogen", max_tokens=50, **options), instructions="Be brief.")
    official = {name.replace("region", "location"): value for name, value in options.items()}
    assert ours(server).essence() == google_sends("gemini-4-hydrogen", True, **official)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("region", ["global", "us", "us-east5"])
async def test_claude_gets_what_anthropics_sdk_sends(cloud, monkeypatch, region, stream):
    server, model = await cloud(HI["anthropic"]), "claude-sonnet-4-5@20250929"
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "acme")
    monkeypatch.setenv("CLOUD_ML_REGION", region)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "for-gemini")
    for own, official in [
        ({"credentials": STATIC}, {"credentials": STATIC}),
        ({"api_key": lambda: "own-token"}, {"access_token": "own-token"}),
    ]:
        await ask(Model(f"vertex:{model}", stream=stream, **own), tools=TOOLS)
        body = server.seen[-1].body
        sent = anthropic_sends(anthropic.AnthropicVertex, model, body, stream, **official)
        assert ours(server).essence() == sent.essence()


async def test_default_credentials_name_the_project(cloud, monkeypatch):
    server = await cloud(HI["gemini"])
    monkeypatch.setattr(google.auth, "default", lambda scopes: (STATIC, "found"))
    await ask(Model("vertex:gemini-4-hydrogen"))
    assert "/projects/found/locations/global/" in server.urls[0]
    assert server.seen[0].headers["authorization"] == "Bearer static-token"


@pytest.mark.parametrize(("model", "dialect"), [("gemini-4", "gemini"), ("claude-5", "anthropic")])
async def test_a_token_that_expires_in_mid_run_is_renewed(cloud, issuer, model, dialect):
    server = await cloud(*three_steps(dialect))

    def pass_time():
        issuer.expiry -= datetime.timedelta(minutes=30)

    await run_three_steps(Model(f"vertex:{model}", project="acme", credentials=issuer), pass_time)
    tokens = [seen.headers["authorization"] for seen in server.seen]
    assert tokens == ["Bearer token-1", "Bearer token-1", "Bearer token-2"]


async def test_a_refused_token_is_renewed_though_it_looks_valid(cloud, issuer):
    first, *rest = three_steps("gemini")
    server = await cloud(first, Answer({}, 401), *rest)
    await run_three_steps(Model("vertex:gemini-4", project="acme", credentials=issuer, retries=0))
    assert [seen.headers["authorization"][-1] for seen in server.seen] == ["1", "1", "2", "2"]


async def test_a_refused_token_that_cannot_be_renewed_gives_the_refusal(cloud):
    await cloud(Answer({"error": {"message": "static-token has expired"}}, 401), HI["gemini"])
    model = Model("vertex:gemini-4", project="acme", credentials=STATIC)
    with pytest.raises(ModelError, match=r"answered 401: \[redacted\] has expired"):
        await ask(model)
    assert (await ask(model)).text == "Hi"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "GOOGLE_CLOUD_PROJECT"),
        ({"project": "acme", "region": "example.com/"}, "region"),
        ({"project": "acme/../other"}, "project"),
        ({"project": "acme", "deployment": "../../other"}, "no model's name"),
    ],
)
async def test_a_bad_address_is_refused_before_any_request(cloud, options, words):
    server = await cloud(HI["gemini"])
    with pytest.raises(ConfigurationError, match=words):
        await ask(Model("vertex:gemini-4", credentials=STATIC, **options))
    assert not server.seen


async def test_missing_credentials_and_a_missing_extra_are_named(cloud, monkeypatch):
    def find_none(scopes):
        raise google.auth.exceptions.DefaultCredentialsError

    await cloud(HI["gemini"])
    monkeypatch.setattr(google.auth, "default", find_none)
    with pytest.raises(ConfigurationError, match="gcloud auth"):
        await ask(Model("vertex:gemini-4"))
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(MissingExtra, match="'vertex' extra"):
        await ask(Model("vertex:gemini-4"))
