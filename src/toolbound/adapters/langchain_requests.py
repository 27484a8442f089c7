"""Seeing what a LangChain model was sent, after all the middleware has had its say."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook


class Requests(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._by_run: dict[UUID, list[BaseMessage]] = {}
        self._by_reply: dict[str | None, list[BaseMessage]] = {}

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
        for generations in response.generations:
            for generation in generations:
                if isinstance(generation, ChatGeneration):
                    self._by_reply[generation.message.id] = self._by_run.get(run_id, [])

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
