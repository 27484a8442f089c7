import os

import pytest

from tests.models.loopback import Loopback
from tests.models.rules import Service


@pytest.fixture
async def serve(monkeypatch):
    """Start loopback servers, in an environment with no key, address or proxy of its own."""
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY", "OLLAMA_HOST")):
            monkeypatch.delenv(name)
    servers = []

    async def start(*answers):
        servers.append(await Loopback(answers).start())
        return servers[-1]

    yield start
    for server in servers:
        await server.stop()


@pytest.fixture
def service(serve):
    """Start servers that enforce a provider's rules, and check that they refused nothing."""
    made = []

    async def start(provider, *script, **options):
        made.append(Service(provider, *script))
        return made[-1], (await serve(made[-1])).model(provider, **options)

    yield start
    assert [reason for one in made for reason in one.refused] == []
