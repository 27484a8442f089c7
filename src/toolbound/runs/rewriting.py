"""Putting what a model reads and says through middleware, and noticing any words that it adds."""

import dataclasses
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from toolbound.calls.middleware import Middleware, Rewritten, adds_words, hooked, run_middleware
from toolbound.core.history import text_of
from toolbound.core.messages import Message, Results, Turn, UserMessage
from toolbound.models.base import Request
from toolbound.tools.context import Context


async def rewrite_request(
    middleware: Iterable[Middleware], request: Request, context: Context
) -> Rewritten[Request]:
    added_by = ""
    for each in hooked(middleware, "request"):
        # A hook may change its copy in place, and the run's own history must stay as it is.
        given = dataclasses.replace(request, history=list(request.history), cache={})
        changed = await run_middleware(each, "request", given, context) or given
        known = set(map(id, request.history))
        new = [message for message in changed.history if id(message) not in known]
        if not (added_by or each.trusted) and _adds_to(request, changed, new):
            added_by = type(each).__name__
        if new or len(changed.history) != len(request.history):
            history = [m if id(m) in known else _as_changed(m) for m in changed.history]
            request = dataclasses.replace(changed, history=history)
        else:  # what was encoded once still holds
            is_in_order = all(a is b for a, b in zip(changed.history, request.history, strict=True))
            kept = dataclasses.replace(changed, history=request.history, cache=request.cache)
            request = kept if is_in_order else changed
    return Rewritten(request, added_by)


def _as_changed(message: Message) -> Message:
    """Drop what a changed message holds beside its text, or its dialect would send that."""
    if (
        isinstance(message, UserMessage)
        and message.parts
        and text_of(message.parts) != message.text
    ):
        files = [part for part in message.parts if not isinstance(part, str)]
        return replace(message, parts=(message.text, *files))
    return replace(message, native=Turn().native) if isinstance(message, Turn) else message


def _adds_to(request: Request, changed: Request, new: list[Message]) -> bool:
    if changed.tools is not request.tools and any(
        spec not in request.tools.specs for spec in changed.tools.specs
    ):
        return True
    if not new and changed.instructions == request.instructions:
        return False
    before = [request.instructions, *_texts(request.history)]
    return adds_words(before, [changed.instructions, *_texts(new)])


def _texts(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        if isinstance(message, Results):
            yield from (item.content for item in message.items)
            yield from (str(hash(m.data)) for item in message.items for m in item.media)
        else:
            yield message.text
        if isinstance(message, UserMessage):
            yield from (p if isinstance(p, str) else str(hash(p.data)) for p in message.parts)
        elif isinstance(message, Turn):
            yield from (call.arguments for call in message.calls)
