"""Seeing what a LangChain model was sent after all the middleware, and what it really wrote.

LangChain completes the JSON of a streamed call that breaks off, so only its chunks can tell.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook

_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = {
    *("length", "max_tokens", "MAX_TOKENS", "model_context_window_exceeded", "incomplete"),
    *("content_filter", "content_filtered", "refusal", "SAFETY", "error"),
}
_BROKE_OFF = "toolbound_cut_off"  # in a reply's metadata, so that it is saved with the reply


def was_cut_off(reply: BaseMessage) -> bool:
    metadata = reply.response_metadata
    return _BROKE_OFF in metadata or any(str(metadata.get(name)) in _CUT_OFF for name in _ENDINGS)


def _broke_off(reply: BaseMessage, chunks: Sequence[AIMessageChunk]) -> bool:
    """Tell whether a stream held a call that LangChain took for whole, and that was not."""
    joined = AIMessageChunk(content="") + list(chunks)
    accepted = {call["id"] for call in joined.tool_calls}
    written = [call["args"] for call in joined.tool_call_chunks if call["id"] in accepted]
    try:
        for text in filter(None, written):
            json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return True
    has_ending = any(reply.response_metadata.get(name) for name in _ENDINGS)
    return bool(written) and not written[-1] and not has_ending


class Requests(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._by_run: dict[UUID, list[BaseMessage]] = {}
        self._by_reply: dict[str | None, list[BaseMessage]] = {}
        self._chunks: dict[UUID, dict[int, AIMessageChunk]] = {}

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **kwargs: Any) -> None:
        chunk = getattr(kwargs.get("chunk"), "message", None)
        if isinstance(chunk, AIMessageChunk) and chunk.tool_call_chunks:
            self._chunks.setdefault(run_id, {})[id(chunk)] = chunk  # some report a chunk twice

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        **kwargs: Any,
    ) -> None:
        self._by_run[run_id] = messages[0]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        chunks = list(self._chunks.pop(run_id, {}).values())
        for generations in response.generations:
            for generation in generations:
                if isinstance(generation, ChatGeneration):
                    self._by_reply[generation.message.id] = self._by_run.get(run_id, [])
                    if chunks and _broke_off(generation.message, chunks):
                        generation.message.response_metadata[_BROKE_OFF] = True

    def behind(self, replies: Iterable[BaseMessage]) -> list[BaseMessage]:
        """Return what was sent for these replies. Middleware may have asked other models too."""
        return [message for reply in replies for message in self._by_reply.get(reply.id, ())]


_current = ContextVar[Requests | None]("toolbound_requests", default=None)
register_configure_hook(_current, inheritable=True)


@contextmanager
def watching() -> Iterator[Requests]:
    requests = _current.get() or Requests()  # the middleware of several toolboxes shares one
    token = _current.set(requests)
    try:
        yield requests
    finally:
        _current.reset(token)
