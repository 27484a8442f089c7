"""Reading a conversation out, as its model was sent it and with its secrets masked."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbound.core import facts
from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, NotFound
from toolbound.core.messages import Media, Message, Results, ToolResult, Turn, UserMessage
from toolbound.core.principal import Principal
from toolbound.core.redaction import MASK, Redactor
from toolbound.core.results import to_json
from toolbound.core.views import citation_views
from toolbound.models.transcripts import write_history
from toolbound.store import attachments, reading
from toolbound.store.database import Sql
from toolbound.store.reading import naming_damage, read_fact
from toolbound.store.store import RunRow, Store

_NO_RESULT_YET = ToolResult("This call has no result yet.", is_error=True)


class Transcript(list[Any]):
    """A page of messages. `earlier` leads to the page before it, and is None on the first."""

    earlier: int | None = None


async def read_transcript(
    store: Store,
    user: Principal,
    name: str,
    format: str | None,
    limit: int | None,
    before: int | None,
) -> Transcript:
    for option, value in ("limit", limit), ("before", before):
        if value is not None and (type(value) is not int or value < 1):
            raise ConfigurationError(f"{option} is a whole number, 1 or more, not {value!r:.60}")

    def read(sql: Sql) -> tuple[list[Message], int | None]:
        conversation, runs = reading.latest_runs(sql, user, name, before, limit and limit + 1)
        page = runs[:limit]
        state = Conversation(name, forgets=False)
        state.redactor = Redactor(reading.secrets(sql, conversation))
        for row in sorted(row for root, _ in page for row in reading.run_facts(sql, root)):
            fact = read_fact(row.body, row.root)
            if not isinstance(fact, facts.Compacted):  # a reader gets every result
                with naming_damage(row.root):
                    state.restore(row.seq, fact)
        state.history.load(attachments.load(sql, conversation, state.history.unloaded_digests()))
        return list(_masked(state)), page[-1][1] if len(runs) > len(page) else None

    messages, earlier = await store.database.scan(read)
    if format is not None and messages and isinstance(last := messages[-1], Turn) and last.calls:
        messages.append(Results((_NO_RESULT_YET,) * len(last.calls)))
    transcript = Transcript(messages if format is None else write_history(messages, format))
    transcript.earlier = earlier
    return transcript


def _masked(state: Conversation) -> Iterator[Message]:
    history, redactor = state.history, state.redactor
    mask = redactor.text
    for index, message in enumerate(history.messages):
        if isinstance(message, UserMessage):
            parts = [
                mask(part) if isinstance(part, str) else replace(part, name=mask(part.name))
                for part in message.parts
            ]
            yield replace(message, text=mask(message.text), parts=tuple(parts))
        elif isinstance(message, Turn):
            yield _masked_turn(message, _calls_at(index + 1, len(message.calls), state), redactor)
        else:
            calls = _calls_at(index, len(message.items), state)
            yield Results(tuple(map(partial(_masked_result, redactor), message.items, calls)))


def _calls_at(index: int, count: int, state: Conversation) -> list[CallState | None]:
    """Return the calls whose results are, or will be, at an index. Imported ones have no state."""
    if ids := state.history.call_ids.get(index):
        return [state.calls.get(call_id) for call_id in ids]
    return [*state.current.turn_calls] if count and state.current else []


def _masked_turn(turn: Turn, calls: Iterable[CallState | None], redactor: Redactor) -> Turn:
    mask, shown = redactor.text, []
    for wire, call in zip(turn.calls, calls, strict=True):
        # A short secret is masked only in its own place.
        is_secret = call and call.checked and call.checked.secret and call.tool == wire.name
        arguments = (
            to_json(redactor.arguments(call.checked)) if call and is_secret else wire.arguments
        )
        shown.append(
            replace(wire, name=mask(wire.name), arguments=_masked_json(arguments, redactor))
        )
    return replace(
        turn,
        text=mask(turn.text),
        calls=tuple(shown),
        detail=mask(turn.detail),
        native=Turn().native,
        reasoning=mask(turn.reasoning),
        commentary=mask(turn.commentary),
        citations=citation_views(turn.citations, redactor),
    )


def _masked_result(redactor: Redactor, result: ToolResult, call: CallState | None) -> ToolResult:
    if call and call.has_secret_result and not result.is_error:
        return ToolResult(MASK)
    return replace(result, content=_masked_json(result.content, redactor))


def _masked_json(text: str, redactor: Redactor) -> str:
    """Mask text that may be JSON, in which a secret can be escaped, or be a number."""
    if not redactor:
        return text
    try:
        value = msgspec.json.decode(text)
        masked = redactor.value(value)
    except (ValueError, RecursionError):
        return redactor.text(text)
    return redactor.text(text if masked == value else to_json(masked))


async def read_attachment(store: Store, row: RunRow, digest: str) -> Media:
    state, _ = await store.fold_run(row)
    for each in attachments.attachments_of(state.runs[row.root].submitted):
        if each.digest == digest:
            load = partial(attachments.load, conversation=row.conversation, digests=[digest])
            if data := (await store.database.read(load)).get(digest):
                return Media(data, each.mime_type, state.redactor.text(each.name))
    raise NotFound(f"run {row.root} has no attachment {digest!r:.80}")
