"""The providers that `Model` knows: where each one lives and how it differs from its dialect."""

from typing import Literal

from msgspec import Struct

from toolbound.core.errors import ConfigurationError


class Provider(Struct, frozen=True):
    name: str
    dialect: Literal[
        "chat", "responses", "anthropic", "gemini", "interactions", "converse", "invoke"
    ]
    base_url: str
    key_variables: tuple[str, ...] = ()
    url_variable: str = ""
    self_hosted: bool = False  # has no host of its own, and may need no key
    schemas: Literal["plain", "openai", "anthropic", "gemini", "grammar"] = "plain"
    prices: str = ""  # its id in genai-prices
    quirks: frozenset[str] = frozenset()  # concessions that it is known to need
    cloud: str = ""  # the module of `clouds` that finds its address, dialect and credentials


def _compatible(name: str, base_url: str, *quirks: str, prices: str = "") -> Provider:
    keys = (f"{name.upper()}_API_KEY",)
    return Provider(
        name,
        "chat",
        base_url,
        keys,
        f"{name.upper()}_BASE_URL",
        self_hosted=base_url.startswith("http://localhost"),
        schemas="grammar" if name == "llamacpp" else "plain",
        prices=prices or name,
        quirks=frozenset({"token_field", *quirks}),
    )


def _bedrock(name: str) -> Provider:
    url, keys = "https://bedrock-runtime.amazonaws.com", ("AWS_BEARER_TOKEN_BEDROCK",)
    return Provider(name, "converse", url, keys, prices="aws", cloud="bedrock")


def _azure(name: str, dialect: Literal["chat", "responses"]) -> Provider:
    url, keys = "https://openai.azure.com", ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")
    return Provider(name, dialect, url, keys, schemas="openai", prices="azure", cloud="azure")


_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")  # in the order of Google's SDK
_ALL = (
    Provider(
        "openai",
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        schemas="openai",
        prices="openai",
    ),
    Provider(
        "openai-chat",
        "chat",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        schemas="openai",
        prices="openai",
    ),
    Provider(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        schemas="anthropic",
        prices="anthropic",
    ),
    Provider(
        "gemini",
        "gemini",
        "https://generativelanguage.googleapis.com",
        _GOOGLE_KEYS,
        "GOOGLE_GEMINI_BASE_URL",
        schemas="gemini",
        prices="google",
    ),
    Provider(
        "gemini-interactions",
        "interactions",
        "https://generativelanguage.googleapis.com",
        _GOOGLE_KEYS,
        "GOOGLE_GEMINI_BASE_URL",
        schemas="gemini",
        prices="google",
    ),
    Provider(
        "mistral",
        "chat",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "MISTRAL_BASE_URL",
        schemas="openai",
        prices="mistral",
        quirks=frozenset({"token_field", "stream_options", "alternate", "short_ids"}),
    ),
    _bedrock("bedrock"),
    _bedrock("bedrock-converse"),
    Provider(
        "vertex",
        "gemini",
        "https://aiplatform.googleapis.com",
        _GOOGLE_KEYS,
        schemas="gemini",
        prices="google",
        cloud="vertex",
    ),
    _azure("azure", "responses"),
    _azure("azure-chat", "chat"),
    _compatible("ollama", "http://localhost:11434/v1", "choice"),
    _compatible("vllm", "http://localhost:8000/v1"),
    # llama.cpp closes a connection after each stream, and does not say so.
    _compatible("llamacpp", "http://localhost:8080/v1", "named_choice", "reuse"),
    _compatible("lmstudio", "http://localhost:1234/v1", "named_choice"),
    _compatible("openrouter", "https://openrouter.ai/api/v1"),
    _compatible("groq", "https://api.groq.com/openai/v1"),
    _compatible("deepseek", "https://api.deepseek.com", "reasoning_content", "output"),
    _compatible("cerebras", "https://api.cerebras.ai/v1"),
    _compatible("fireworks", "https://api.fireworks.ai/inference/v1"),
    _compatible("together", "https://api.together.xyz/v1"),
    _compatible("xai", "https://api.x.ai/v1", prices="x-ai"),
)
PROVIDERS = {provider.name: provider for provider in _ALL}
_ALIASES = {
    "openai-responses": "openai",
    "google": "gemini",
    "llama.cpp": "llamacpp",
    "llama-cpp": "llamacpp",
}


def find_provider(name: str) -> Provider:
    name = name.strip().lower()
    try:
        return PROVIDERS[_ALIASES.get(name, name)]
    except KeyError:
        raise ConfigurationError(
            f"unknown provider {name!r}; use one of {', '.join(PROVIDERS)} or local. "
            "Any other compatible server is 'openai-chat:NAME' with base_url="
        ) from None
