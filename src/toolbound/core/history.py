"""The messages that a model is sent: append-only, with old results compacted on the wire alone."""

from typing import Any

from toolbound.core.facts import Outcome
from toolbound.core.messages import Message, Results, ToolResult, Turn, UserMessage
from toolbound.core.results import content_as_json, reference, to_json

WORTH_COMPACTING = 300
CHARACTERS_PER_TOKEN = 3  # low on purpose: JSON and other scripts take more tokens than English


def result_for_model(outcome: Outcome, notices: str = "") -> ToolResult:
    """Return what the model reads for a result, with any `notices` about earlier writes."""
    content = outcome.content
    if outcome.notice or notices:
        notice = " ".join(filter(None, [outcome.notice, notices]))
        content = f'{{"notice":{to_json(notice)},"result":{content_as_json(outcome)}}}'
    return ToolResult(content, outcome.error is not None, outcome.media, outcome.tools)


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.cache: dict[Any, Any] = {}  # for a dialect's bytes, encoded once
        self.toolset = ""
        self.tokens = 0  # about what the next request will take
        self.compacted = 0
        self._call_ids: dict[int, list[str]] = {}

    def add_words(self, text: str) -> None:
        self.messages.append(UserMessage(text))
        self.tokens += len(text) // CHARACTERS_PER_TOKEN

    def add_turn(self, turn: Turn) -> None:
        self.messages.append(turn)
        self.tokens = (
            turn.usage.total_tokens or self.tokens + len(turn.text) // CHARACTERS_PER_TOKEN
        )

    def add_results(self, outcomes: dict[str, Outcome], notices: str = "") -> None:
        """Add a turn's results. Notices go with the last, as nothing may stand between them."""
        *others, last = outcomes.values()
        items = (*map(result_for_model, others), result_for_model(last, notices))
        self._call_ids[len(self.messages)] = list(outcomes)
        self.messages.append(Results(items))
        self.tokens += sum([len(item.content) for item in items]) // CHARACTERS_PER_TOKEN

    def compaction_point(self, keep_latest: bool) -> int | None:
        """Where to compact up to, if that would help: past three quarters of the results' text."""
        end = len(self.messages) - keep_latest
        sizes = [(index, self._weight(index)) for index in range(self.compacted, end)]
        left = total = sum(size for _, size in sizes)
        for index, size in sizes:
            left -= size
            if size and left <= total // 4:
                return index + 1
        return None

    def _weight(self, index: int) -> int:
        message = self.messages[index]
        items = message.items if isinstance(message, Results) else ()
        return sum(len(item.content) + 3000 * len(item.media) for item in items if _is_heavy(item))

    def compact(self, before: int, reader: str) -> None:
        messages = list(self.messages)
        for index in range(self.compacted, min(before, len(messages))):
            message = messages[index]
            if isinstance(message, Results):
                self.tokens -= self._weight(index) // CHARACTERS_PER_TOKEN
                pairs = zip(self._call_ids[index], message.items, strict=True)
                messages[index] = Results(tuple(_stub(reader, *pair) for pair in pairs))
        self.messages, self.compacted = messages, before

    def window(self, size: int) -> list[Message]:
        """About the last `size` messages: always the user's last words, never half an exchange."""
        messages = self.messages
        if len(messages) <= size:
            return messages
        start = len(messages) - size
        for index in range(start, len(messages)):
            if isinstance(messages[index], UserMessage):
                return messages[index:]
        words = next(m for m in reversed(messages) if isinstance(m, UserMessage))
        start = min(start + 1, len(messages) - 1)
        if isinstance(messages[start], Results):
            start += 1 if start + 1 < len(messages) else -1
        return [words, *messages[start:]]


def _is_heavy(result: ToolResult) -> bool:
    return not result.tools and (len(result.content) > WORTH_COMPACTING or bool(result.media))


def _stub(reader: str, call_id: str, result: ToolResult) -> ToolResult:
    if not _is_heavy(result):
        return result
    return ToolResult(
        to_json({"left_out": reference(reader, call_id, len(result.content))}), result.is_error
    )
