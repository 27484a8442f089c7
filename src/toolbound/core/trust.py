"""What a model has read in a conversation, and who vouches for a value that it uses."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from toolbound.core.messages import JsonObject
from toolbound.core.urls import split_url
from toolbound.core.vouching import host_stands_in, texts_in, url_stands_in, value_stands_in

# Older text stops vouching, which can only add questions.
REMEMBERED_CHARACTERS = 4_000_000
REMEMBERED_SOURCES = 5_000


@dataclass(frozen=True, slots=True)
class Source:
    kind: Literal["user", "trusted", "untrusted"]
    text: str
    tool: str = ""
    arguments: JsonObject | None = None

    def __str__(self) -> str:
        if self.kind == "user":
            return "the user's words"
        return f"{'a' if self.kind == 'trusted' else 'an'} {self.kind} result of {self.tool}"

    def passages(self, needle: str) -> list[str]:
        """Its separate pieces of text, if they could vouch for this value."""
        needle = needle.lower()
        if needle not in self.text.lower():
            return []
        if self.kind == "user":
            return [self.text]
        # A tool that repeats what it was given has only the model's word for it.
        if needle in msgspec.json.encode(self.arguments or {}).decode().lower():
            return []
        try:
            return list(texts_in(msgspec.json.decode(self.text), self.tool))
        except (msgspec.DecodeError, RecursionError):
            return [self.text]


class Ledger:
    """Sources in the order they arrived. A call is judged by those before its `horizon`."""

    def __init__(self) -> None:
        self.horizon = 0
        self._sources: deque[tuple[int, Source]] = deque()
        self._characters = 0
        self._first_untrusted: tuple[int, str] | None = None

    def add(self, source: Source) -> None:
        if source.kind == "untrusted" and self._first_untrusted is None:
            self._first_untrusted = (self.horizon, source.tool)
        self._sources.append((self.horizon, source))
        self._characters += len(source.text)
        self.horizon += 1
        while self._characters > REMEMBERED_CHARACTERS or len(self._sources) > REMEMBERED_SOURCES:
            self._characters -= len(self._sources.popleft()[1].text)

    def tainted_by(self, horizon: int) -> str | None:
        """The tool that first gave the model untrusted text, if any had by then."""
        first = self._first_untrusted
        return first[1] if first and first[0] < horizon else None

    def origin(self, value: str, name: str, horizon: int) -> Source | None:
        """The most trustworthy source in which an argument's value stands whole."""
        if not value.strip():
            return None
        return self._best(value, lambda text: value_stands_in(text, value, name), horizon)

    def vouches_for(self, value: str, name: str, horizon: int) -> bool:
        return _is_trusted(self.origin(value, name, horizon))

    def vouches_for_url(self, url: str, horizon: int) -> bool:
        host, rest = split_url(url)
        if not host:
            return False
        found = self._best(host + rest, lambda text: url_stands_in(text, host, rest), horizon)
        if found is None or _is_trusted(found):
            return found is not None
        return _is_trusted(self._best(host, lambda text: host_stands_in(text, host), horizon))

    def _best(self, needle: str, matches: Callable[[str], object], horizon: int) -> Source | None:
        untrusted = None
        for source in self._before(horizon):
            # The user may have typed a number in the digits of another script.
            texts = [source.text] if source.kind == "user" else source.passages(needle)
            if any(map(matches, texts)):
                if source.kind != "untrusted":
                    return source
                untrusted = untrusted or source
        return untrusted

    def _before(self, horizon: int) -> Iterator[Source]:
        return (source for position, source in self._sources if position < horizon)


def _is_trusted(source: Source | None) -> bool:
    return source is not None and source.kind != "untrusted"
