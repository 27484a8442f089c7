"""What holds for all three clouds: their models' prices, and options that are refused."""

import pytest

from tests.models.loopback import ask
from tests.models.replies import Say, whole
from toolbound import ConfigurationError, Model, Usage
from toolbound.core.messages import UserMessage

ARN = "arn:aws:bedrock:us-east-1:123456789012"


@pytest.mark.parametrize(
    ("name", "makers"),
    [
        ("bedrock:anthropic.claude-sonnet-5-6", "anthropic:claude-sonnet-5-6"),
        ("bedrock:global.anthropic.claude-sonnet-5-6", "anthropic:claude-sonnet-5-6"),
        ("bedrock:eu.anthropic.claude-haiku-4-5-20251001-v1:0", "anthropic:claude-haiku-4-5"),
        ("bedrock:anthropic.claude-haiku-4-5", "anthropic:claude-haiku-4-5"),
        (
            f"bedrock:{ARN}:inference-profile/us.anthropic.claude-opus-5-6",
            "anthropic:claude-opus-5-6",
        ),
        ("bedrock-converse:jp.anthropic.claude-opus-4-8", "anthropic:claude-opus-4-8"),
        ("bedrock:openai.gpt-6.3-astra", "openai:gpt-6.3-astra"),
        ("bedrock:us.openai.gpt-6.3-astra", "openai:gpt-6.3-astra"),
        ("vertex:claude-sonnet-4-5@20250929", "anthropic:claude-sonnet-4-5"),
        ("vertex:gemini-4-hydrogen", "gemini:gemini-4-hydrogen"),
        ("vertex:publishers/google/models/gemini-2.5-flash", "gemini:gemini-2.5-flash"),
        ("azure:gpt-6.3-astra", "openai:gpt-6.3-astra"),
        ("azure:claude-sonnet-5-6", "anthropic:claude-sonnet-5-6"),
    ],
)
def test_prices_and_windows_are_found_under_a_clouds_names(name, makers):
    model, same, usage = Model(name), Model(makers), Usage(1000, 1000)
    assert model.context_window == same.context_window is not None
    assert model.cost(usage) == pytest.approx(same.cost(usage), rel=0.11)  # a region costs more


@pytest.mark.parametrize(
    "model",
    ["us.amazon.nova-pro-v1:0", f"{ARN}:inference-profile/us.meta.llama3-3-70b-instruct-v1:0"],
)
def test_other_makers_models_have_bedrocks_prices(model):
    assert Model(f"bedrock:{model}").cost(Usage(1000)) > 0


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("openai:m", {"region": "eu"}, "region= is only for"),
        ("local:m", {"deployment": "d"}, "deployment= is only for"),
        ("bedrock:m", {"project": "p"}, "has no project="),
        ("azure:m", {"region": "eu"}, "has no region="),
        ("azure:m", {"api_key": "hidden", "credentials": object()}, "not both"),
        *[(f"{c}:m", {"credentials": "hidden"}, "got str") for c in ("bedrock", "vertex", "azure")],
    ],
)
def test_options_that_do_not_fit_are_refused(name, options, words):
    with pytest.raises(ConfigurationError, match=words) as caught:
        Model(name, **options)
    assert "hidden" not in str(caught.value)


async def test_a_conversation_moves_between_makers_on_one_host(cloud):
    server = await cloud(
        whole("anthropic", Say("Hi"), signature="claudes"), whole("openai", Say("Hi"))
    )
    options = {"base_url": "https://acme.services.ai.azure.com", "api_key": "key"}
    turn = await ask(Model("azure:claude-sonnet-5-6", **options))
    await ask(Model("azure:gpt-5", **options), UserMessage("Hello"), turn, UserMessage("Again"))
    assert server.seen[1].body["input"][1] == {"role": "assistant", "content": "Hi"}
