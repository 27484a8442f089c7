"""What every dialect's writer of requests has in common: tools, output, choice and remedies."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from msgspec import Raw

from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import HostedTool, JsonObject
from toolbound.models import attachments
from toolbound.models.attachments import IMAGES
from toolbound.models.base import Listener, Request
from toolbound.models.history_writer import HistoryWriter, joined
from toolbound.models.hosted_entries import Entries, entry_for
from toolbound.models.offer import WireTool, convert_output, offer_for, strict_budget
from toolbound.models.providers import Provider
from toolbound.models.reader import Reader
from toolbound.models.settings import checked_settings, overlaid
from toolbound.models.transcript import Prepared, Transcript
from toolbound.models.wire import encode

__all__ = ["IMAGES", "Dialect", "Options", "Prepared", "Transcript"]


@dataclass(frozen=True)
class Options:
    provider: Provider
    model: str = ""
    host: str = ""
    stream: bool = True
    strict: bool = True
    max_tokens: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


class Dialect(HistoryWriter):
    reader: Callable[[Mapping[str, WireTool], Listener], Reader]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[Mapping[str, str]] = {}
    hosted_entries: Entries = {}
    # A concession, and the words of a refusal that call for it. The first new match is tried.
    remedies: ClassVar[Mapping[str, str]] = {
        "choice": r"tool_choice|tool choice|forced (tool|function)",
        "state": r"signature|different conversation|encrypted.content|type 'reasoning'"
        r"|Item with id|`(redacted_)?thinking`|text content blocks",
        "found": r"additional_tools|defer_loading|tool.reference|namespace",
        "strict": r"strict|schema|grammar|VALIDATED",
        "output": r"response_?format|output_config|text\.format|schema|mime type|output format",
        "media": r"image|multi-?modal|vision|audio|file type|\bpdf\b",
    }

    def __init__(self, options: Options) -> None:
        provider = options.provider.name
        super().__init__(f"{provider}:{options.model}", f"{provider}@{options.host}")
        self.options = options
        self.quirks = options.provider.quirks | (set() if options.strict else {"strict"})

    @abstractmethod
    def address(self) -> tuple[str, str, str]:
        """Return the API version to add if the base URL has none, the path and the query."""

    @abstractmethod
    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]: ...

    @abstractmethod
    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        """Return all of a request except its history."""

    @abstractmethod
    def _takes_output(self, output: WireTool, state: Transcript) -> bool: ...

    def _needed_with(self, settings: Mapping[str, Any]) -> frozenset[str]:
        """Return the concessions that a request with these settings is known to need."""
        return frozenset()

    def _nudge(self, choice: str, forced: str | None, state: Transcript) -> str:
        """Return words in place of a tool choice that the model refuses or its server ignores."""
        if forced and state.concessions & {"choice", "named_choice"}:
            return f"Call the tool {forced} now."
        if choice == "required" and "choice" in state.concessions:
            return "Call one of the tools now."
        return ""

    def _opening(self, state: Transcript) -> list[JsonObject]:
        return []

    def _prefix(self, state: Transcript, pending: bytes = b"") -> str:
        return ""

    def hosted_entry(self, tool: HostedTool) -> JsonObject:
        """Return the provider's entry for a hosted tool, or raise `ConfigurationError`."""
        return entry_for(tool, self.hosted_entries, self.name)

    def remedy(self, error: ModelError, conceded: frozenset[str]) -> list[str]:
        """List the concessions that might make a refused request acceptable."""
        is_inside_reply = error.status is None and error.body is not None
        if error.retryable or not (is_inside_reply or error.status in (400, 404, 422, 500)):
            return []
        words = f"{error.code} {error}"
        return [
            name
            for name, pattern in self.remedies.items()
            if name not in conceded and re.search(pattern, words, re.IGNORECASE)
        ]

    def alternatives(
        self, error: ModelError, conceded: frozenset[str], refused: Prepared
    ) -> Iterator[frozenset[str]]:
        """Yield each set of concessions with which a refused request is worth making again."""
        yield from attachments.without_bad_files(error, conceded, refused)
        # Opaque state can be refused more than once, since later turns bring more of it.
        for name in self.remedy(error, conceded - {"state"}):
            yield conceded | {name}

    def prepare(self, request: Request, concessions: frozenset[str]) -> Prepared:
        state = self._transcript(request, concessions)
        concessions = state.concessions
        choice, forced = request.choice, None
        if choice == "required" and request.forced:
            forced = self._wire_name(request.forced, state)
        nudge = self._nudge(choice, forced, state) if state.tools else ""
        if choice == "required" and "choice" in concessions:
            choice, forced = "auto", None
        # A history that ends on the model's own words would be read as a prefill.
        closing = nudge or ("Continue." if state.speaker == "assistant" else "")
        pending = joined(self._user(closing, state)) if closing else b""
        key = (choice, forced, len(state.found))
        if key not in state.heads:
            fields = overlaid(self._fields(state, choice, forced), state.settings)
            fields.pop(self.history_field, None)
            state.heads[key] = encode({**fields, self.history_field: []})[:-2]
        pieces = [state.heads[key], *state.pieces(), pending[not state.encoded :] + b"]}"]
        return Prepared(pieces, state.tools, self._prefix(state, pending), nudge, state)

    def _transcript(self, request: Request, concessions: frozenset[str]) -> Transcript:
        state: Transcript | None = request.cache.get(self)
        history = request.history
        settings = checked_settings(request.settings) if request.settings else {}
        offered = request.tools, request.hosted, request.output
        basis = (*offered, request.instructions, settings, concessions)
        if (
            state is None
            or state.history is not history
            or state.written > len(history)
            or state.basis != basis
        ):
            state = request.cache[self] = self._begin(request, settings, concessions)
            state.basis = basis
        self._write_new(state)
        return state

    def _begin(
        self, request: Request, settings: JsonObject, concessions: frozenset[str]
    ) -> Transcript:
        settings = overlaid(self.options.settings, settings, keep_none=True)
        concessions |= self._needed_with(settings)
        rules, strict = self.options.provider.schemas, "strict" not in concessions
        budget = strict_budget(self.options.provider.name, self.options.model)
        output = None
        if request.output is not None:
            output = convert_output(request.output, rules, strict, request.tools, budget)
        offer = offer_for(request.tools, rules, strict, output, budget)
        stale = len(request.history) if "state" in concessions else 0
        state = Transcript(request, offer, concessions, stale)
        state.settings = settings
        state.hosted = [self.hosted_entry(tool) for tool in request.hosted]
        for entry in state.hosted:
            if (name := entry.get("name")) in offer.by_wire_name:
                raise ConfigurationError(f"{self.name} has a hosted tool {name}; rename your own")
        if output and "output" not in concessions and self._takes_output(output, state):
            state.output = output
        elif output:
            state.instructions = (
                f"{request.instructions}\n\nGive your final answer as one JSON object, with no "
                f"other text, that fits this JSON Schema:\n{encode(request.output).decode()}"
            ).lstrip()
        state.encoded += joined(self._opening(state))
        return state

    def _declared_tools(self, state: Transcript, last: JsonObject | None = None) -> list[Any]:
        """Return the definitions, encoded once for all runs, with more fields on the last one."""
        key = (type(self), encode(last))
        if key not in state.offer.encoded:
            definitions = self.definitions(state.offer.tools)
            if definitions and last:
                definitions[-1] |= last
            state.offer.encoded[key] = [Raw(joined(definitions)[1:])] if definitions else []
        return list(state.offer.encoded[key])
