"""Knowing whether a LangGraph graph was started with new input or resumed, and with what.

A node is not told. But a callback is, so one is registered for every chain of the process.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import Command

from toolbound.core.background import in_thread

MAX_DEPTH = 8  # of the values in which a resume's words are looked for


class _Starts(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        # For each chain under way in a graph, the texts that the graph was resumed with, or None.
        self.resumed_with: dict[UUID | None, frozenset[str] | None] = {}

    def on_chain_start(
        self,
        serialized: Any,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        metadata = metadata or {}
        if parent_run_id in self.resumed_with:
            self.resumed_with[run_id] = self.resumed_with[parent_run_id]
        elif "ls_integration" in metadata and "langgraph_node" not in metadata:
            self.resumed_with[run_id] = _resumed_with(inputs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self.resumed_with.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.resumed_with.pop(run_id, None)


_starts = _Starts()
register_configure_hook(ContextVar[Any]("toolbound_starts", default=_starts), inheritable=True)


def resumed_with() -> frozenset[str] | None:
    """Return the texts that the outermost graph was resumed with. None if it had new input.

    A graph whose start was not seen counts as resumed, if it has a checkpointer to resume from.
    """
    config = get_config()
    chain = getattr(config.get("callbacks"), "parent_run_id", None)
    can_resume = config["configurable"].get(CONFIG_KEY_CHECKPOINTER) is not None
    return _starts.resumed_with.get(chain, frozenset() if can_resume else None)


async def time_of_input() -> float:
    """Return when the thread's graph last had new input, as its checkpoints say."""
    configurable = get_config()["configurable"]
    saver = configurable.get(CONFIG_KEY_CHECKPOINTER)
    if not isinstance(saver, BaseCheckpointSaver):
        return -math.inf
    thread: Any = {"configurable": {"thread_id": configurable["thread_id"], "checkpoint_ns": ""}}
    wanted: dict[str, Any] = {"filter": {"source": "input"}, "limit": 1}
    found = []
    try:
        found = [each async for each in saver.alist(thread, **wanted)]
    except NotImplementedError:  # a saver may have only one of the two
        with suppress(NotImplementedError):
            found = await in_thread(lambda: list(saver.list(thread, **wanted)))
    return datetime.fromisoformat(found[0].checkpoint["ts"]).timestamp() if found else -math.inf


def _resumed_with(inputs: Any) -> frozenset[str] | None:
    if isinstance(inputs, Command):
        return frozenset(_texts([inputs.resume, inputs.update], MAX_DEPTH))
    return frozenset() if inputs is None else None


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str | BaseMessage):
        yield (value if isinstance(value, str) else str(value.text)).strip()
    elif depth and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item, depth - 1)
