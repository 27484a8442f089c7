"""Outgoing HTTP: pools for each event loop, proxies, and the certificates that are trusted."""

import asyncio
import atexit
import contextlib
import os
import ssl
import sys
import threading
import urllib.request
from collections.abc import AsyncGenerator
from functools import cache, partial
from typing import Any

import aiohttp
from yarl import URL

from toolbound.core.background import in_thread

CONNECT_SECONDS = 10.0
_SOCKS_SCHEMES = ("socks", "socks4", "socks4a", "socks5", "socks5h")

_Key = tuple[asyncio.AbstractEventLoop, bool, URL | None]
_Pool = tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
_pools: dict[_Key, _Pool] = {}
_contexts: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
_loading = threading.Lock()


class NotConnected(aiohttp.ClientError):
    """Nothing was sent. The text is our own, and holds no password."""

    def __init__(self, reason: str, *, retryable: bool) -> None:
        super().__init__(reason)
        self.retryable = retryable


async def request(
    method: str, url: URL, *, proxy: URL | None, reuse: bool = True, **options: Any
) -> aiohttp.ClientResponse:
    """Send a request with aiohttp's options, and follow no redirect.

    Without `reuse`, it gets a connection that no server can have closed as idle.
    """
    socks = proxy if proxy and proxy.scheme.startswith("socks") else None
    if url.scheme == "https" or (proxy and proxy.scheme == "https"):
        options["ssl"] = await _tls_context()
    session = await _session(reuse, socks)
    return await session.request(
        method, url, proxy=None if socks else proxy, allow_redirects=False, **options
    )


def proxy_for(url: URL) -> URL | None:
    """Return the proxy that the environment names."""
    # aiohttp's own look-up costs a thread hop per request, and also sends .netrc passwords.
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        proxy = None
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None


async def _tls_context() -> ssl.SSLContext | bool:
    """Return whom to trust. True stands for the context that aiohttp made on import."""
    # That context misses variables that were set later, and the stores of macOS and Windows.
    file, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    if not (file or folder) and _openssl_finds_the_store():
        return True
    if (file, folder) not in _contexts:
        await in_thread(lambda: _load_once(file, folder))
    return _contexts[file, folder]


@cache
def _openssl_finds_the_store() -> bool:
    paths = ssl.get_default_verify_paths()
    return sys.platform not in ("darwin", "win32") and bool(paths.cafile or paths.capath)


def _load_once(file: str | None, folder: str | None) -> None:
    with _loading:  # the first requests often come together
        if (file, folder) not in _contexts:
            context = _load_certificates(file, folder)
            context.set_alpn_protocols(["http/1.1"])
            _contexts[file, folder] = context


def _load_certificates(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not (file or folder):
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.create_default_context()  # this reads both variables, and hides any error
    if file and not context.cert_store_stats()["x509"]:
        reason = f"SSL_CERT_FILE names {file!r}, from which no certificate can be read"
        raise NotConnected(reason, retryable=False)
    return context


def _socks_connector(socks: URL, **pooling: Any) -> aiohttp.BaseConnector:
    from aiohttp_socks import ProxyConnector, ProxyType

    if socks.scheme not in _SOCKS_SCHEMES or not socks.host:
        reason = (
            f"a SOCKS proxy's URL has a host and one of the schemes {', '.join(_SOCKS_SCHEMES)}"
        )
        raise NotConnected(reason, retryable=False)

    class Connector(ProxyConnector):
        async def connect(self, *arguments: Any, **options: Any) -> Any:
            # The library's errors are not aiohttp's, so callers could not tell that nothing left.
            try:
                return await super().connect(*arguments, **options)
            except ssl.SSLCertVerificationError as error:
                raise aiohttp.ClientConnectorCertificateError(
                    arguments[0].connection_key, error
                ) from None
            except Exception as error:
                reason = f"no connection through the SOCKS proxy: {error!r}"
                raise NotConnected(reason, retryable=True) from None

    return Connector(
        socks.host,
        socks.port or 1080,
        ProxyType.SOCKS4 if "4" in socks.scheme else ProxyType.SOCKS5,
        socks.user,
        socks.password,
        rdns=socks.scheme != "socks4",
        **pooling,
    )


async def _session(reuse: bool, socks: URL | None) -> aiohttp.ClientSession:
    key = asyncio.get_running_loop(), reuse, socks
    if key not in _pools:
        for other in list(_pools):
            if other[0].is_closed():
                _discard(other)
        connector = partial(_socks_connector, socks) if socks else aiohttp.TCPConnector
        session = aiohttp.ClientSession(
            connector=connector(limit=0, force_close=not reuse),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        )
        keeper = _keep_open(key, session)
        _pools[key] = session, keeper
        await anext(keeper)
    return _pools[key][0]


async def _keep_open(key: _Key, session: aiohttp.ClientSession) -> AsyncGenerator[None, None]:
    # A loop closes its suspended generators as it shuts down: the one hook that needs no task.
    try:
        yield
    finally:
        _pools.pop(key, None)
        await session.close()


def _discard(key: _Key) -> None:
    """Close the pool of a loop that was never shut down."""
    if (pool := _pools.pop(key, None)) is None:
        return
    loop = key[0]

    async def close() -> None:
        await pool[1].aclose()

    if loop.is_closed():
        with contextlib.suppress(StopIteration):
            close().send(None)  # with its loop gone, a session closes without waiting
    elif loop.is_running():
        asyncio.run_coroutine_threadsafe(close(), loop).result(timeout=1)
    else:
        loop.run_until_complete(close())


@atexit.register
def _close_all() -> None:
    for key in list(_pools):
        with contextlib.suppress(TimeoutError, RuntimeError):
            _discard(key)


def _disown_after_fork() -> None:
    # The child shares these sockets and their selector with its parent. Even collecting them
    # would unregister the parent's connections, so they get a reference that is never dropped.
    if _pools:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_pools)))
        _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
