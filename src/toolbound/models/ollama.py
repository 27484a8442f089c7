"""Ollama, which drops messages from a prompt that passes its window, and answers as if it had not.

Its Chat API can neither set the window nor report the loss. So after each reply that may have
lost something, its own API is asked for the window, and whether the whole prompt fits.
"""

import asyncio
import re
from typing import Any

import msgspec

from toolbound.core.errors import ContextOverflow, ModelError
from toolbound.core.messages import JsonObject, Turn, Usage
from toolbound.models.base import Listener
from toolbound.models.dialect import Prepared
from toolbound.models.failures import failure
from toolbound.models.remote import Remote
from toolbound.models.wire import encode

SMALLEST_WINDOW = 2048  # that Ollama has had as a default
DEFAULT_WINDOW = 4096
_BYTES_PER_TOKEN = 4  # only for a server that cannot be asked
_TEMPLATE_TOKENS = 32  # around one message
_DROPPED_QUESTION = "no user query found"  # what some templates say of what is left
_TOO_LONG = re.compile("context (length|size|window)", re.IGNORECASE)


class Ollama(Remote):
    _window: int | None = None

    def context_window(self, given: int | None) -> int | None:
        return min(filter(None, (given, self._window)), default=None)

    async def _attempt(self, prepared: Prepared, listener: Listener, reuse: bool) -> Turn:
        try:
            turn = await super()._attempt(prepared, listener, reuse)
        except ModelError as error:
            if _DROPPED_QUESTION in str(error):
                raise self._overflow() from None
            raise
        # No token is shorter than a byte.
        most = len(prepared.body) + turn.usage.output_tokens
        if most >= min(SMALLEST_WINDOW, self._window or SMALLEST_WINDOW):
            self._window = await self._loaded_window() or self._window
            if await self._has_lost_text(prepared.body, turn.usage):
                listener.restart()
                raise self._overflow()
        return turn

    async def _has_lost_text(self, body: bytes, usage: Usage) -> bool:
        if self._window and usage.total_tokens > self._window:
            return True  # the prompt's start was shifted out while the reply was made
        window, request = self._window or DEFAULT_WINDOW, msgspec.json.decode(body)
        # Ollama drops no more than it must, so it drops nothing while any message more would fit.
        longest = max((len(encode(message)) for message in request["messages"]), default=0)
        if self._window and 0 < usage.input_tokens < window - longest - _TEMPLATE_TOKENS:
            return False
        status, answer = await self._ask("POST", "/api/chat", encode(_trial_of(request)))
        if status == 200:
            return False
        if _TOO_LONG.search(str(failure(answer, status))):
            return True
        return usage.input_tokens <= window < _text_bytes(request) / _BYTES_PER_TOKEN

    async def _loaded_window(self) -> int | None:
        """Return the window with which the model is loaded. It depends on the server's memory."""
        _, answer = await self._ask("GET", "/api/ps", b"")
        name = self._dialect.options.model.lower()
        try:
            windows = {m["name"].lower(): m["context_length"] for m in answer["models"]}
            return int(windows.get(name) or windows[f"{name}:latest"])
        except (LookupError, TypeError, ValueError, AttributeError):
            return None

    async def _ask(self, method: str, path: str, body: bytes) -> tuple[int, Any]:
        """Return the status and the JSON of an answer of Ollama's own API, or 0 and None."""
        from aiohttp import ClientError
        from yarl import URL

        from toolbound import connections

        chat = URL(await self._endpoint.url(*self._dialect.address()))
        url = chat.with_path(re.sub("(/v1)?/chat/completions$", path, chat.path), keep_query=True)
        headers = await self._endpoint.sign(method, str(url), body, {})
        proxy = connections.proxy_for(url)
        try:
            async with (
                asyncio.timeout(self._timeout),
                await connections.request(
                    method, url, proxy=proxy, reuse=False, headers=headers, data=body or None
                ) as response,
            ):
                return response.status, msgspec.json.decode(await response.read())
        except (ClientError, OSError, ValueError):
            return 0, None

    def _overflow(self) -> ContextOverflow:
        size = f" of {self._window:,} tokens" if self._window else ""
        return ContextOverflow(
            f"the conversation does not fit Ollama's context window{size}; start the server with "
            "a larger OLLAMA_CONTEXT_LENGTH, or give the model a larger num_ctx in a Modelfile",
            code="context_length_exceeded",
        )


def _trial_of(request: JsonObject) -> JsonObject:
    """Return the request for Ollama's own API, to be refused if too long, and to give one token."""
    return {
        "model": request["model"],
        "messages": [_native(message) for message in request["messages"]],
        "tools": request.get("tools"),
        "stream": False,
        "truncate": False,
        "shift": False,
        "options": {"num_predict": 1},
    }


def _native(message: JsonObject) -> JsonObject:
    content = message.get("content") or ""
    parts: list[JsonObject] = [{"text": content}] if isinstance(content, str) else content
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return {
        "role": message["role"],
        "content": "\n".join(part["text"] for part in parts if "text" in part),
        "images": [p["image_url"]["url"].partition(",")[2] for p in parts if "image_url" in p],
        "thinking": message.get("reasoning", ""),
        "tool_calls": [
            {"function": {"name": f["name"], "arguments": msgspec.Raw(f["arguments"])}}
            for f in functions
        ],
    }


def _text_bytes(request: JsonObject) -> int:
    messages = [{**_native(message), "images": None} for message in request["messages"]]
    return len(encode([messages, request.get("tools")]))
