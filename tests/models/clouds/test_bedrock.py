"""Bedrock: the requests and signatures of botocore and of Anthropic's and OpenAI's SDKs."""

import base64
import datetime
import hashlib
import hmac
import json
import logging
import re
import sys
import time
from urllib.parse import quote, urlsplit

import anthropic
import boto3
import botocore.credentials
import openai
import pytest
from botocore.credentials import Credentials, RefreshableCredentials
from openai.providers import bedrock

from tests.models.clouds.official import (
    TOOLS,
    Caught,
    Sent,
    anthropic_sends,
    caught,
    openai_sends,
    ours,
    run_three_steps,
    three_steps,
)
from tests.models.converse_wire import frame
from tests.models.loopback import Answer, ask
from tests.models.replies import Say, calls, events, whole
from toolbound import ConfigurationError, MissingExtra, Model, ModelError

KEY, SECRET, TOKEN = "AKIDEXAMPLE", "secret/access+key", "the-sessions-token"
STATIC = Credentials(KEY, SECRET, TOKEN)
CLAUDE = "us.anthropic.claude-sonnet-5-6"
ARN = "arn:aws:bedrock:eu-west-1:123456789012"
HI = {name: whole(name, Say("Hi")) for name in ("openai", "anthropic")}
HI["converse"] = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}},
    "stopReason": "end_turn",
}


def signer_of(sent):
    """Check a request's signature as AWS documents it, and return the key, region and service."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key, scope, names, signature = re.fullmatch(pattern, sent.headers["authorization"]).groups()
    assert {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";"))
    headers = "".join(f"{name}:{sent.headers[name]}\n" for name in names.split(";"))
    path, digest = quote(urlsplit(sent.url).path), hashlib.sha256(sent.raw).hexdigest()
    canonical = hashlib.sha256("\n".join(["POST", path, "", headers, names, digest]).encode())
    text = "\n".join(["AWS4-HMAC-SHA256", sent.headers["x-amz-date"], scope, canonical.hexdigest()])
    expected = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), text]:
        expected = hmac.digest(expected, part.encode(), "sha256")
    assert signature == expected.hex()
    return key, *scope.split("/")[1:3]


def assert_same(own, official):
    assert own.essence("authorization") == official.essence("authorization")
    if official.headers["authorization"].startswith("Bearer"):
        assert own.headers["authorization"] == official.headers["authorization"]
    else:
        assert signer_of(own) == signer_of(official)


def chunks(say):
    encoded = [base64.b64encode(json.dumps(e).encode()).decode() for e in events("anthropic", say)]
    return [frame({"bytes": text}, message_type="event", event_type="chunk") for text in encoded]


@pytest.fixture(params=["signature", "key"])
def sign_in(request, monkeypatch):
    """Return our options, Anthropic's and OpenAI's for the same credentials."""
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    if request.param == "key":
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
        return {}, {}, {}
    return (
        {"credentials": STATIC},
        {"aws_access_key": KEY, "aws_secret_key": SECRET, "aws_session_token": TOKEN},
        {"access_key_id": KEY, "secret_access_key": SECRET, "session_token": TOKEN},
    )


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("model", "deployment", "client"),
    [
        ("anthropic.claude-sonnet-5-6", None, anthropic.AnthropicBedrockMantle),
        (CLAUDE, None, anthropic.AnthropicBedrock),
        ("anthropic.claude-haiku-4-5-20251001-v1:0", None, anthropic.AnthropicBedrock),
        (f"{ARN}:inference-profile/{CLAUDE}", None, anthropic.AnthropicBedrock),
        (CLAUDE, f"{ARN}:application-inference-profile/a1b2", anthropic.AnthropicBedrock),
    ],
)
async def test_claude_gets_what_anthropics_sdk_sends(
    cloud, sign_in, model, deployment, client, stream
):
    server, beta = await cloud(HI["anthropic"]), {"anthropic-beta": "one-2026, two-2026"}
    options = {"stream": stream, "deployment": deployment, "headers": beta, **sign_in[0]}
    await ask(Model(f"bedrock:{model}", **options), tools=TOOLS)
    body, name = server.seen[0].body, deployment or model
    sent = anthropic_sends(client, name, body, stream, default_headers=beta, **sign_in[1])
    assert_same(ours(server), sent)


@pytest.mark.parametrize(
    ("model", "endpoint"), [("openai.gpt-6-luna", "mantle"), ("global.openai.gpt-6-sol", "runtime")]
)
async def test_gpt_gets_what_openais_sdk_sends(cloud, sign_in, model, endpoint):
    server = await cloud(HI["openai"])
    await ask(Model(f"bedrock:{model}", **sign_in[0]), tools=TOOLS)
    provider = bedrock(endpoint=endpoint, **sign_in[2])
    assert_same(
        ours(server), openai_sends(openai.OpenAI, model, server.seen[0].body, provider=provider)
    )


@pytest.mark.parametrize(
    ("name", "region"),
    [
        ("bedrock:us.amazon.nova-pro-v1:0", "us-west-2"),
        ("bedrock:openai.gpt-oss-120b-1:0", "cn-north-1"),
        (f"bedrock:{ARN}:application-inference-profile/a1b2", "eu-west-1"),
        (f"bedrock-converse:{CLAUDE}", "us-gov-west-1"),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
async def test_converse_gets_the_very_signature_that_botocore_makes(
    cloud, monkeypatch, name, region, stream
):
    server, session = await cloud(HI["converse"]), boto3.Session(KEY, SECRET, TOKEN, region)
    await ask(Model(name, credentials=session, stream=stream), tools=TOOLS)
    own, client = ours(server), session.client("bedrock-runtime")
    now = datetime.datetime.strptime(own.headers["x-amz-date"], "%Y%m%dT%H%M%SZ")
    assert abs(now.replace(tzinfo=datetime.UTC).timestamp() - time.time()) < 60
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: now)

    def spell_as_ours(request, **_):
        assert json.loads(request.data) == json.loads(own.raw)
        request.data = own.raw  # the same JSON, without its spaces

    def catch(request, **_):
        headers = {
            k.lower(): v.decode() for k, v in request.headers.items() if k != "Content-Length"
        }
        raise Caught(Sent(request.url, headers, request.body))

    client.meta.events.register("before-sign", spell_as_ours)
    client.meta.events.register("before-send", catch)
    converse = client.converse_stream if stream else client.converse
    sent = caught(lambda: converse(modelId=name.partition(":")[2], **server.seen[0].body))
    assert own.essence() == sent.essence()


async def test_claudes_stream_is_read_from_frames_split_anywhere(cloud):
    say = Say("Let me look.", calls(("weather", {"city": "Oslo"})).calls)
    data = b"".join(chunks(say))
    busy = frame(
        {"message": "Wait"}, message_type="exception", exception_type="throttlingException"
    )
    server = await cloud([chunks(say)[0], busy], [data[n : n + 7] for n in range(0, len(data), 7)])
    model = Model(f"bedrock:{CLAUDE}", region="us-east-1", api_key="key", retries=0)
    with pytest.raises(ModelError, match="Wait") as failure:
        await ask(model, tools=TOOLS)
    assert (failure.value.code, failure.value.retryable) == ("throttlingException", True)
    turn = await ask(model, tools=TOOLS)
    assert (turn.text, json.loads(turn.calls[0].arguments)) == ("Let me look.", {"city": "Oslo"})
    assert (turn.usage.total_tokens, len(server.seen)) == (120, 2)


@pytest.mark.parametrize(("model", "marked"), [("sonnet-4-6", False), ("opus-4-8", True)])
async def test_only_recent_models_get_a_cache_mark_on_the_whole_request(cloud, model, marked):
    server = await cloud(HI["anthropic"])
    own = Model(f"bedrock:us.anthropic.claude-{model}", region="us-east-1", api_key="key")
    await ask(own, tools=TOOLS)
    assert ("cache_control" in server.seen[0].body) == marked
    assert "cache_control" in server.seen[0].body["tools"][-1]


async def test_credentials_that_expire_in_mid_run_are_renewed(cloud):
    server, issued, now = (
        await cloud(*three_steps("anthropic")),
        [],
        [datetime.datetime.now(datetime.UTC)],
    )

    def issue():
        issued.append(f"KEY{len(issued)}")
        expiry = (now[0] + datetime.timedelta(hours=1)).isoformat()
        return {
            "access_key": issued[-1],
            "secret_key": SECRET,
            "token": TOKEN,
            "expiry_time": expiry,
        }

    def pass_time():
        now[0] += datetime.timedelta(minutes=30)

    credentials = RefreshableCredentials("", "", "", now[0], issue, "role", lambda: now[0])
    await run_three_steps(
        Model(f"bedrock:{CLAUDE}", region="us-east-1", credentials=credentials), pass_time
    )
    sent = [Sent(url, s.headers, s.raw) for url, s in zip(server.urls, server.seen, strict=True)]
    assert [signer_of(each)[0] for each in sent] == ["KEY0", "KEY0", "KEY1"]


@pytest.mark.parametrize("status", [401, 403])
async def test_refused_credentials_are_looked_up_again(cloud, monkeypatch, tmp_path, status):
    first, *rest = three_steps("anthropic")
    expired = Answer({"message": "The security token included in the request is expired"}, status)
    server = await cloud(first, expired, *rest)
    found = iter([Credentials(f"KEY{n}", SECRET, TOKEN) for n in range(2)])
    resolver = botocore.credentials.CredentialResolver
    monkeypatch.setattr(resolver, "load_credentials", lambda self: next(found))
    (tmp_path / "config").write_text("[profile work]\nregion = ap-south-1\n")
    monkeypatch.setenv("AWS_PROFILE", "work")
    await run_three_steps(Model(f"bedrock:{CLAUDE}", retries=0))
    assert [s.headers["authorization"].split("/")[0][-1] for s in server.seen] == [
        "0",
        "0",
        "1",
        "1",
    ]
    assert signer_of(ours(server)) == ("KEY1", "ap-south-1", "bedrock")


async def test_no_token_or_signature_is_shown(cloud, caplog):
    caplog.set_level(logging.DEBUG)
    server = await cloud(lambda seen: Answer({"message": f"Not allowed: {seen.headers}"}, 403))
    with pytest.raises(ModelError, match="redacted") as failure:
        await ask(Model(f"bedrock:{CLAUDE}", region="us-east-1", credentials=STATIC))
    (seen,) = server.seen
    shown = f"{failure.value} {failure.value.body} {caplog.text}"
    assert not [s for s in (SECRET, TOKEN, seen.headers["authorization"][-64:]) if s in shown]


@pytest.mark.parametrize(
    ("model", "base_url", "path", "signer"),
    [
        (
            "anthropic.claude-sonnet-5-6",
            "https://vpce-1.bedrock-runtime.us-west-2.vpce.amazonaws.com",
            "/model/anthropic.claude-sonnet-5-6/invoke-with-response-stream",
            ("us-west-2", "bedrock"),
        ),
        (
            CLAUDE,
            "https://bedrock-runtime.us-east-2.amazonaws.com/anthropic",
            "/v1/messages",
            ("us-east-2", "bedrock"),
        ),
    ],
)
async def test_an_address_names_its_api_and_region(
    cloud, monkeypatch, model, base_url, path, signer
):
    server = await cloud(HI["anthropic"])
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    await ask(Model(f"bedrock:{model}", base_url=base_url, credentials=STATIC))
    assert server.urls == [base_url + path] and signer_of(ours(server))[1:] == signer


async def test_what_is_missing_is_named(cloud, monkeypatch):
    await cloud(HI["openai"])
    name = "bedrock:openai.gpt-6-luna"
    with pytest.raises(ConfigurationError, match="AWS_REGION"):
        await ask(Model(name))
    monkeypatch.setattr(botocore.credentials.CredentialResolver, "load_credentials", lambda _: None)
    with pytest.raises(ConfigurationError, match="no AWS credentials"):
        await ask(Model(name, region="us-east-1"))
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(MissingExtra, match="'bedrock' extra"):
        await ask(Model(name, region="us-east-1"))
    await ask(Model(name, region="us-east-1", api_key="needs-no-library"))
