"""A company's own certificates and SOCKS proxies, for models, OpenAPI tools and webhooks alike."""

import asyncio
import contextlib
import ssl
import sys

import pytest
import trustme
from aiohttp import web

from tests.models.loopback import Loopback, ask
from tests.models.replies import Say, whole
from toolbound import (
    AsyncToolbox,
    Code,
    Model,
    ModelError,
    Notification,
    Principal,
    Webhook,
    openapi,
)
from toolbound.notify.webhook import NotDelivered

PASSWORD = "proxy-password"
DOCUMENT = {"openapi": "3.1.0", "paths": {"/pay": {"post": {"operationId": "pay"}}}}


async def model(url):
    try:
        await ask(Model("openai-chat:m", base_url=url, retries=0))
    except ModelError as error:
        return str(error)


async def operation(url):
    toolbox = AsyncToolbox(openapi.load(DOCUMENT, base_url=url), store=":memory:")
    error = (await toolbox.call("pay", {})).error
    assert not error or error.code != Code.OUTCOME_UNKNOWN
    return error and error.message


async def webhook(url):
    hook = Webhook(url, "whsec_" + "A" * 32)
    try:
        await hook(Notification("n", "run_ended", 0, "r", "c", Principal("ana")))
    except NotDelivered as error:
        return str(error)


# Each sends one request, and returns what went wrong.
each_client = pytest.mark.parametrize("send", [model, operation, webhook])


@pytest.fixture
async def company(serve, tmp_path, monkeypatch):
    """Start an HTTPS server whose certificate comes from an authority that nobody trusts yet."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "models.company.test").configure_cert(context)
    server = await Loopback([whole("openai-chat", Say("Hi"))]).start()
    await web.TCPSite(server.runner, "127.0.0.1", 0, ssl_context=context).start()
    server.port = server.runner.addresses[1][1]
    server.url = f"https://127.0.0.1:{server.port}"
    server.authority = str(tmp_path / "company.pem")
    authority.cert_pem.write_to_path(server.authority)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    yield server
    await server.stop()


@pytest.fixture
async def socks(company):
    """Start a SOCKS 5 proxy that demands a password, and leads every name to that server."""
    names, pipes = [], []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def accept(reader, writer):
        async def field():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await field()
        writer.write(b"\x05\x02")
        _, _, password = await reader.readexactly(1), await field(), await field()
        if password != PASSWORD.encode():
            writer.write(b"\x01\x01")
            writer.close()
            return
        writer.write(b"\x01\x00")
        assert await reader.readexactly(4) == b"\x05\x01\x00\x03"
        names.append((await field()).decode())
        await reader.readexactly(2)
        answers, requests = await asyncio.open_connection("127.0.0.1", company.port)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        pipes.extend(map(asyncio.create_task, [pipe(reader, requests), pipe(answers, writer)]))

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", names
    server.close()
    for task in pipes:
        task.cancel()


@each_client
async def test_a_certificate_file_counts_from_when_it_is_named(company, monkeypatch, send):
    assert await send(company.url) and not company.seen
    monkeypatch.setenv("SSL_CERT_FILE", company.authority)
    assert await send(company.url) is None and len(company.seen) == 1
    monkeypatch.delenv("SSL_CERT_FILE")
    assert await send(company.url) and len(company.seen) == 1


async def test_an_unknown_issuer_is_explained_and_not_tried_again(company):
    with pytest.raises(ModelError, match="SSL_CERT_FILE") as caught:
        await ask(Model("openai-chat:m", base_url=company.url))
    assert not caught.value.retryable


@each_client
async def test_a_certificate_file_that_cannot_be_read_is_named(company, monkeypatch, send):
    monkeypatch.setenv("SSL_CERT_FILE", f"{company.authority}.absent")
    assert "company.pem.absent" in await send(company.url)


async def test_macos_and_windows_verify_through_the_systems_own_store(company):
    script = """
import asyncio, sys, aiohttp, truststore
from toolbound import connections
from yarl import URL

class SystemStore(truststore.SSLContext):
    def __init__(self, protocol):
        super().__init__(protocol)
        self.load_verify_locations(sys.argv[2])

async def main():
    truststore.SSLContext, sys.platform = SystemStore, "darwin"
    async with await connections.request("GET", URL(sys.argv[1]), proxy=None) as response:
        assert response.status == 200

asyncio.run(main())
"""
    arguments = ("-c", script, company.url, company.authority)
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments)
    assert await process.wait() == 0 and len(company.seen) == 1


@each_client
@pytest.mark.parametrize(
    ("variable", "scheme"), [("ALL_PROXY", "socks5"), ("HTTPS_PROXY", "socks5h")]
)
async def test_a_socks_proxy_carries_the_request_and_looks_up_the_name(
    company, socks, monkeypatch, send, variable, scheme
):
    address, names = socks
    monkeypatch.setenv("SSL_CERT_FILE", company.authority)
    monkeypatch.setenv(variable, f"{scheme}://ana:{PASSWORD}@{address}")
    assert await send("https://models.company.test") is None
    assert names == ["models.company.test"] and len(company.seen) == 1


@each_client
async def test_a_failure_at_a_socks_proxy_is_known_to_have_sent_nothing(
    company, socks, monkeypatch, send
):
    monkeypatch.setenv("ALL_PROXY", f"socks5://ana:wrong-password@{socks[0]}")
    problem = await send("https://models.company.test")
    assert "SOCKS proxy" in problem and "wrong-password" not in problem
    monkeypatch.setenv("ALL_PROXY", f"socks9://{socks[0]}")
    assert "socks5h" in await send("https://models.company.test")
    monkeypatch.setenv("ALL_PROXY", f"socks5://ana:{PASSWORD}@{socks[0]}")
    assert await send("https://models.company.test")  # its certificate is still checked
    assert not company.seen
