"""Asking for keys and tokens without blocking the event loop, and keeping them out of errors."""

import asyncio
import inspect
import socket
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError, MissingExtra, ModelError

T = TypeVar("T")
# Text, or a function that is asked for it on each request.
Secret = str | Callable[[], str | Awaitable[str]]

NO_CREDENTIALS = "credentials"  # the code of the error
_MASK = "[redacted]"
_SHORTEST_SECRET = 6  # shorter ones are placeholders, and occur in ordinary words


class Account(Struct, frozen=True):
    """The options of `Model` that only a cloud has."""

    credentials: Any
    region: str | None
    project: str | None
    deployment: str | None

    def __repr__(self) -> str:
        return "Account()"


async def ask(function: Callable[[], Any], what: str) -> str:
    """Return the text that a function gives. It may be async, or it may block."""
    is_async = inspect.iscoroutinefunction(function)
    value = function() if is_async else await in_thread(function)
    if inspect.isawaitable(value):
        value = await value
    if not (isinstance(value, str) and value.strip()):
        got = "an empty one" if isinstance(value, str) else type(value).__name__
        raise ConfigurationError(f"the function for {what} must return a text, not {got}")
    return value.strip()


def failure_of(error: Exception) -> Exception:
    """Return what to raise in place of a sign-in's error, whose own text may quote a secret."""
    if isinstance(error, ConfigurationError | MissingExtra):
        return error
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    passes = any(
        isinstance(cause, ConnectionError | TimeoutError | socket.gaierror)
        or getattr(cause, "retryable", False) is True  # google-auth's own verdict
        for cause in causes
    )
    message = f"getting the credentials failed with {type(error).__name__}"
    return ModelError(message, code=NO_CREDENTIALS, retryable=passes)


class Renewed(Generic[T]):
    """Holds what a blocking function fetches, until that is stale or has been refused.

    Requests that need it at the same time, on any event loop, share one fetch.
    """

    def __init__(
        self,
        fetch: Callable[[], T | Awaitable[T]],
        is_fresh: Callable[[T], bool] = lambda held: True,
    ) -> None:
        self._fetch, self._is_fresh = fetch, is_fresh
        self._held: T | None = None
        self._lock = threading.Lock()

    async def get(self) -> T:
        if (held := self._held) is not None and self._is_fresh(held):
            return held
        loop = asyncio.get_running_loop()
        return await in_thread(lambda: self._renew(held, loop))

    def discard(self) -> None:
        self._held = None

    def _renew(self, stale: T | None, loop: asyncio.AbstractEventLoop) -> T:
        with self._lock:
            held = self._held
            if held is not None and (held is not stale or self._is_fresh(held)):
                return held
            fetched: Any = self._fetch()
            if inspect.iscoroutine(fetched):
                fetched = asyncio.run_coroutine_threadsafe(fetched, loop).result()
            renewed: T = fetched
            self._held = renewed
            return renewed


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Return the text without the secrets, also where its end cuts through one."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _MASK)
            start = text.find(secret[:_SHORTEST_SECRET], max(0, len(text) - len(secret)))
            if start >= 0 and secret.startswith(text[start:]):
                text = text[:start] + _MASK
    return text
