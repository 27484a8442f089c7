"""The messages that a model is sent: append-only, with old bulk compacted on the wire alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolbound.core.fact_parts import Attachment, Imported, Outcome, Parts
from toolbound.core.messages import Media, Message, Results, ToolResult, Turn, UserMessage
from toolbound.core.results import content_as_json, reference, to_json

WORTH_COMPACTING = 300
MEDIA_WEIGHT = 3000  # in characters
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
        self.holder = ""  # the agent that it was last handed to
        self.unloaded: dict[int, Parts] = {}  # the messages whose attachments have no bytes yet
        self.call_ids: dict[int, list[str]] = {}

    def add_notice(self, text: str) -> None:
        self.messages.append(UserMessage(text, is_notice=True))
        self.tokens += len(text) // CHARACTERS_PER_TOKEN

    def add_prompt(self, text: str, parts: Parts = ()) -> None:
        self.messages.append(UserMessage(text))
        self.tokens += len(text) // CHARACTERS_PER_TOKEN
        if attachments_in(parts):
            self.unloaded[len(self.messages) - 1] = parts
            self.tokens += self._weight(len(self.messages) - 1) // CHARACTERS_PER_TOKEN

    def add_imported(self, message: Imported) -> None:
        if message.is_notice:
            self.add_notice(text_of(message.parts))
            return
        if message.turn is None:
            self.add_prompt(text_of(message.parts), message.parts)
            return
        self.add_turn(message.turn)
        if message.results:
            self._add_items(message.results, [""] * len(message.results))

    def unloaded_digests(self) -> set[str]:
        return {each.digest for parts in self.unloaded.values() for each in attachments_in(parts)}

    def load(self, bodies: Mapping[str, bytes]) -> None:
        """Give attachments their bytes. No model has been sent their messages yet."""

        def loaded(part: str | Attachment) -> str | Media:
            if isinstance(part, str):
                return part
            data = bodies.get(part.digest)
            return Media(data, part.mime_type, part.name) if data else _left_out(part)

        for index, parts in self.unloaded.items():
            self.messages[index] = UserMessage(text_of(parts), tuple(map(loaded, parts)))
        self.unloaded = {}

    def add_turn(self, turn: Turn) -> None:
        self.messages.append(turn)
        self.tokens = (
            turn.usage.total_tokens or self.tokens + len(turn.text) // CHARACTERS_PER_TOKEN
        )

    def add_results(self, outcomes: dict[str, Outcome], notices: str = "") -> None:
        """Add a turn's results. Notices go with the last, as nothing may stand between them."""
        *others, last = outcomes.values()
        items = (*map(result_for_model, others), result_for_model(last, notices))
        self._add_items(items, list(outcomes))

    def _add_items(self, items: tuple[ToolResult, ...], call_ids: list[str]) -> None:
        self.call_ids[len(self.messages)] = call_ids
        self.messages.append(Results(items))
        self.tokens += sum([len(item.content) for item in items]) // CHARACTERS_PER_TOKEN

    def compaction_point(self, keep_latest: bool) -> int | None:
        """Where to compact up to, if that would help: past three quarters of the results' text."""
        end = len(self.messages) - keep_latest
        sizes = [(index, self._weight(index)) for index in self._not_compacted(end)]
        left = total = sum(size for _, size in sizes)
        for index, size in sizes:
            left -= size
            if size and left <= total // 4:
                return index + 1
        return None

    def _not_compacted(self, end: int) -> list[int]:
        """List what may give way: results, and the attachments of all prompts but the latest."""
        prompts = [index for index, message in enumerate(self.messages) if _is_prompt(message)]
        results = [i for i in self.call_ids if i >= self.compacted]
        return sorted(index for index in (*prompts[:-1], *results) if index < end)

    def _weight(self, index: int) -> int:
        message = self.messages[index]
        if isinstance(message, Results):
            heavy = filter(_is_heavy, message.items)
            return sum(len(item.content) + MEDIA_WEIGHT * len(item.media) for item in heavy)
        return MEDIA_WEIGHT * sum(not isinstance(part, str) for part in self._parts(index))

    def _parts(self, index: int) -> Sequence[str | Attachment | Media]:
        return self.unloaded.get(index) or getattr(self.messages[index], "parts", ())

    def compact(self, before: int, reader: str) -> None:
        messages = list(self.messages)
        for index in self._not_compacted(before):
            message, weight = messages[index], self._weight(index)
            self.tokens -= weight // CHARACTERS_PER_TOKEN
            if isinstance(message, Results):
                pairs = zip(self.call_ids[index], message.items, strict=True)
                messages[index] = Results(tuple(_stub(reader, *pair) for pair in pairs))
            elif weight:
                words = [p if isinstance(p, str) else _left_out(p) for p in self._parts(index)]
                messages[index] = UserMessage(text_of(words))
                self.unloaded.pop(index, None)
        self.messages, self.compacted = messages, max(before, self.compacted)

    def window(self, size: int) -> list[Message]:
        """About the last `size` messages: always the user's last words, never half an exchange."""
        messages = self.messages
        if len(messages) <= size:
            return messages
        start = len(messages) - size
        latest = next((i for i in reversed(range(len(messages))) if _is_prompt(messages[i])), 0)
        for index in range(start, latest + 1):
            if isinstance(messages[index], UserMessage):
                return messages[index:]
        start = min(start + 1, len(messages) - 1)
        if isinstance(messages[start], Results):
            start += 1 if start + 1 < len(messages) else -1
        return [messages[latest], *messages[start:]]


def _is_prompt(message: Message) -> bool:
    return isinstance(message, UserMessage) and not message.is_notice


def _is_heavy(result: ToolResult) -> bool:
    return not result.tools and (len(result.content) > WORTH_COMPACTING or bool(result.media))


def _stub(reader: str, call_id: str, result: ToolResult) -> ToolResult:
    if not _is_heavy(result):
        return result
    size = len(result.content)
    where = reference(reader, call_id, size) if call_id else f"{size} characters"
    return ToolResult(to_json({"left_out": where}), result.is_error)


def _left_out(file: Attachment | Media) -> str:
    return f"[An attachment ({file.name or file.mime_type}) has been left out.]"


def text_of(parts: Iterable[object]) -> str:
    return "\n".join(part for part in parts if isinstance(part, str))


def attachments_in(parts: Parts) -> list[Attachment]:
    return [part for part in parts if isinstance(part, Attachment)]
