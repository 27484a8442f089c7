"""Azure: the requests of OpenAI's and Anthropic's SDKs, with keys and with Entra ID."""

import asyncio
import sys
import time

import anthropic
import azure.identity
import openai
import pytest
from azure.core.credentials import AccessToken

from tests.models.clouds.official import (
    TOOLS,
    anthropic_sends,
    openai_sends,
    ours,
    run_three_steps,
    three_steps,
)
from tests.models.loopback import Answer, ask
from tests.models.replies import Say, whole
from toolbound import ConfigurationError, MissingExtra, Model, ModelError, Usage

ENDPOINT = "https://acme.openai.azure.com"
SCOPE = "https://ai.azure.com/.default"
HI = {name: whole(name, Say("Hi")) for name in ("openai", "openai-chat", "anthropic")}


class Entra:
    """Gives token-1, token-2 and so on, each good for an hour."""

    def __init__(self):
        self.issued = 0

    def get_token(self, *scopes, **options):
        assert scopes == (SCOPE,)
        self.issued += 1
        return AccessToken(f"token-{self.issued}", int(time.time()) + 3600)


class AsyncEntra(Entra):
    async def get_token(self, *scopes):
        return super().get_token(*scopes)


def sign_ins():
    """Pair our options with the SDKs' for the same credentials."""
    entra = {"azure_ad_token_provider": azure.identity.get_bearer_token_provider(Entra(), SCOPE)}
    return [
        ({}, {}),
        ({"api_key": "own-key"}, {"api_key": "own-key"}),
        ({"credentials": Entra()}, entra),
        ({"api_key": lambda: "token-1"}, entra),
    ]


@pytest.mark.parametrize("token", ["", "token-of-the-shell"])
@pytest.mark.parametrize(
    ("prefix", "dialect"), [("azure", "openai"), ("azure-chat", "openai-chat")]
)
async def test_a_dated_api_gets_what_openais_sdk_sends(cloud, monkeypatch, prefix, dialect, token):
    server = await cloud(HI[dialect])
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{ENDPOINT}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    monkeypatch.setenv("OPENAI_API_VERSION", "2026-04-01-preview")
    if token:
        monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", token)
    for own, official in sign_ins():
        await ask(Model(f"{prefix}:gpt-5", deployment="team chat", **own), tools=TOOLS)
        sent = openai_sends(openai.AzureOpenAI, "team chat", server.seen[-1].body, **official)
        assert ours(server).essence() == sent.essence()


@pytest.mark.parametrize("path", ["", "/", "/openai", "/openai/v1/", "/openai/v1/responses"])
async def test_without_a_version_the_v1_api_is_used(cloud, path):
    server = await cloud(HI["openai"])
    await ask(Model("azure:prod", base_url=ENDPOINT + path, credentials=Entra()), tools=TOOLS)
    options = {"base_url": f"{ENDPOINT}/openai/v1/", "api_key": lambda: "token-1"}
    sent = openai_sends(openai.OpenAI, "prod", server.seen[0].body, **options)
    assert ours(server).essence() == sent.essence()


async def test_claude_is_found_from_the_address_of_the_resources_openai_api(cloud):
    server = await cloud(HI["anthropic"])
    await ask(Model("azure:claude-sonnet-5-6", base_url=f"{ENDPOINT}/openai/v1/", api_key="key"))
    assert server.urls == [f"{ENDPOINT}/anthropic/v1/messages"]


@pytest.mark.parametrize("path", ["openai/deployments/prod", "models"])
async def test_the_target_uri_from_the_portal_is_taken_as_it_is(cloud, path):
    server = await cloud(HI["openai-chat"])
    url = f"{ENDPOINT}/{path}/chat/completions?api-version=2025-01-01-preview"
    await ask(Model("azure:gpt-5", base_url=url, api_key="key"))
    assert server.urls == [url]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ANTHROPIC_FOUNDRY_RESOURCE", "acme"),
        ("ANTHROPIC_FOUNDRY_BASE_URL", "https://gateway.example/anthropic/"),
    ],
)
async def test_claude_gets_what_anthropics_sdk_sends(cloud, monkeypatch, variable, value):
    server = await cloud(HI["anthropic"])
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_API_KEY", "foundry-key")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-azure")
    for own, official in sign_ins():
        await ask(Model("azure:claude-sonnet-5-6", deployment="prod", **own), tools=TOOLS)
        sent = anthropic_sends(anthropic.AnthropicFoundry, "prod", server.seen[-1].body, **official)
        assert ours(server).essence() == sent.essence()


@pytest.mark.parametrize("kind", [Entra, AsyncEntra])
async def test_a_token_that_expires_in_mid_run_is_renewed(cloud, monkeypatch, kind):
    server, clock, skips = await cloud(*three_steps("openai")), time.time, [3400, 0]
    model = Model("azure:gpt-5", base_url=ENDPOINT, credentials=kind())

    def pass_time():
        seconds = skips.pop()
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    await run_three_steps(model, pass_time)
    tokens = [seen.headers["authorization"] for seen in server.seen]
    assert tokens == ["Bearer token-1", "Bearer token-1", "Bearer token-2"]


async def test_a_refused_token_is_renewed_by_a_new_default_credential(cloud, monkeypatch):
    first, *rest = three_steps("openai")
    server, entra, made = await cloud(first, Answer({}, 401), *rest), Entra(), []
    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", lambda: made.append(1) or entra)
    await run_three_steps(Model("azure:gpt-5", base_url=ENDPOINT, retries=0))
    assert [seen.headers["authorization"][-1] for seen in server.seen] == ["1", "1", "2", "2"]
    assert len(made) == 2


async def test_requests_at_the_same_time_share_one_token(cloud):
    await cloud(HI["openai"])
    model = Model("azure:gpt-5", base_url=ENDPOINT, credentials=(entra := AsyncEntra()))
    await asyncio.gather(*(ask(model) for _ in range(30)))
    assert entra.issued == 1


async def test_a_deployment_has_the_price_and_window_of_the_model_that_answers(cloud):
    await cloud(HI["openai-chat"] | {"model": "gpt-4.1-2025-04-14"})
    model, same = (
        Model("azure-chat:prod", base_url=ENDPOINT, api_key="key"),
        Model("openai:gpt-4.1"),
    )
    assert model.context_window is None
    turn = await ask(model)
    assert (turn.model, turn.server) == (
        "azure-chat:gpt-4.1-2025-04-14",
        "acme.openai.azure.com:443",
    )
    assert turn.usage.cost == same.cost(Usage(100, 20)) > 0
    assert model.context_window == same.context_window


@pytest.mark.parametrize(
    "url", ["https://openai.azure.com.example", "http://acme.openai.azure.com"]
)
async def test_the_environments_credentials_are_kept_from_other_hosts(cloud, monkeypatch, url):
    server = await cloud(Answer({}, 401))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    with pytest.raises(ModelError, match="no key was sent"):
        await ask(Model("azure:gpt-5", base_url=url))
    assert not {"api-key", "authorization"} & server.seen[0].headers.keys()


async def test_what_is_missing_is_named(cloud, monkeypatch):
    await cloud(HI["openai"])
    with pytest.raises(ConfigurationError, match="AZURE_OPENAI_ENDPOINT"):
        await ask(Model("azure:gpt-5"))
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    with pytest.raises(MissingExtra, match="'azure' extra"):
        await ask(Model("azure:gpt-5", base_url=ENDPOINT))
    await ask(Model("azure:gpt-5", base_url=ENDPOINT, api_key="needs-no-library"))
