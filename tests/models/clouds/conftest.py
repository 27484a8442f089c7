import os

import azure.identity
import botocore.credentials
import google.auth
import pytest
from yarl import URL

from toolbound import connections

_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_", "ANTHROPIC_", "OPENAI_", "GEMINI_")


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch, tmp_path):
    """Keep every test from this machine's credentials, and from the clouds' metadata servers."""
    for name in list(os.environ):
        if name.startswith(_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))

    def forbidden(*arguments, **options):
        pytest.fail("a default credential chain was called")

    monkeypatch.setattr(botocore.credentials.CredentialResolver, "load_credentials", forbidden)
    monkeypatch.setattr(google.auth, "default", forbidden)
    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", forbidden)


@pytest.fixture
async def cloud(serve, monkeypatch):
    """Start a server that gets our requests, whichever host they are for, with the whole URL."""
    send = connections.request

    async def start(*answers):
        server = await serve(*answers)
        server.urls = []

        async def divert(method, url, *, headers, **options):
            server.urls.append(str(url))
            local = URL(server.url + url.raw_path_qs, encoded=True)
            host = {"host": url.host_port_subcomponent}
            return await send(method, local, headers={**headers, **host}, **options)

        monkeypatch.setattr(connections, "request", divert)
        return server

    return start
