"""What a model has read in a conversation, and who vouches for a value that it uses.

The patterns in `urls` and `vouching` take milliseconds to compile, so they load on first use.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Literal

import msgspec

from toolbound.core.facts import CallFinished, RunSubmitted
from toolbound.core.messages import JsonObject

# Older text stops vouching, which can only add questions.
REMEMBERED_CHARACTERS = 4_000_000
REMEMBERED_SOURCES = 5_000


class Source(msgspec.Struct, frozen=True, gc=False):
    position: int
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
        from toolbound.core.vouching import comparable, texts_in

        needle = comparable(needle)
        if needle not in comparable(self.text):
            return []
        if self.kind == "user":
            return [self.text]
        # A tool that repeats what it was given has only the model's word for it.
        if needle in comparable(msgspec.json.encode(self.arguments or {}).decode()):
            return []
        try:
            return list(texts_in(msgspec.json.decode(self.text), self.tool))
        except (msgspec.DecodeError, RecursionError):
            return [self.text]


def addresses_in(value: Any) -> Iterator[str]:
    """Yield each address in a JSON value, with or without a scheme."""
    found: Iterator[str] = _urls().urls_in(value)
    return found


@cache
def _urls() -> Any:
    import toolbound.core.urls

    return toolbound.core.urls


def source_of_prompt(position: int, fact: RunSubmitted) -> Source | None:
    # Only a root run's prompt can be the user's words: a child's was written by a model.
    is_users = fact.prompt and fact.vouches and not fact.parent
    return Source(position, "user", fact.prompt) if is_users else None


def source_of_result(position: int, fact: CallFinished, tool: str) -> Source | None:
    outcome, given = fact.outcome, fact.checked.arguments if fact.checked else None
    if outcome.trust == "neutral":
        return None
    if outcome.is_users_words:
        return Source(position, "user", outcome.content)
    return Source(position, outcome.trust, outcome.content, tool, given)


class Ledger:
    """The latest sources, in order. A call is judged by those that came before its position."""

    def __init__(self) -> None:
        self._sources: deque[Source] = deque()
        self._characters = 0

    def add(self, source: Source | None) -> None:
        if source is None:
            return
        self._sources.append(source)
        self._characters += len(source.text)
        while self._characters > REMEMBERED_CHARACTERS or len(self._sources) > REMEMBERED_SOURCES:
            self._characters -= len(self._sources.popleft().text)

    def add_earlier(self, sources: Iterable[Source]) -> None:
        later, self._sources, self._characters = self._sources, deque(), 0
        for source in (*sources, *later):
            self.add(source)

    def users_words(self) -> list[str]:
        return [source.text for source in self._sources if source.kind == "user"]

    def origin(self, value: str, name: str, position: int) -> Source | None:
        """The most trustworthy source in which an argument's value stands whole."""
        from toolbound.core.vouching import value_stands_in

        if not value.strip():
            return None
        return self._best(value, lambda text: value_stands_in(text, value, name), position)

    def untrusted_tools(self, values: list[str], position: int) -> tuple[list[str], list[str]]:
        """Return the tools whose untrusted text most likely bears on a call, and the others.

        Those are the ones that hold its values, the one that gave the most, and the latest.
        """
        read = [source for source in self._before(position) if source.kind == "untrusted"]
        sizes = Counter[str]()
        for source in read:
            sizes[source.tool] += len(source.text)
        holders = [s.tool for s in read if any(len(v) > 3 and v in s.text for v in values)]
        likely = dict.fromkeys([*reversed(holders), *dict(sizes.most_common(1))])
        likely |= dict.fromkeys(source.tool for source in read[-1:])
        return list(likely), [tool for tool in sizes if tool not in likely]

    def vouches_for(self, value: str, name: str, position: int) -> bool:
        return _is_trusted(self.origin(value, name, position))

    def vouches_for_url(self, url: str, position: int) -> bool:
        from toolbound.core.urls import split_url
        from toolbound.core.vouching import host_stands_in, url_stands_in

        host, rest = split_url(url)
        if not host:
            return False
        found = self._best(host + rest, lambda text: url_stands_in(text, host, rest), position)
        if found is None or _is_trusted(found):
            return found is not None
        return _is_trusted(self._best(host, lambda text: host_stands_in(text, host), position))

    def _best(self, needle: str, matches: Callable[[str], object], position: int) -> Source | None:
        untrusted = None
        for source in self._before(position):
            # The user may have typed a number in the digits of another script.
            texts = [source.text] if source.kind == "user" else source.passages(needle)
            if any(map(matches, texts)):
                if source.kind != "untrusted":
                    return source
                untrusted = untrusted or source
        return untrusted

    def _before(self, position: int) -> Iterator[Source]:
        return (source for source in self._sources if source.position < position)


def _is_trusted(source: Source | None) -> bool:
    return source is not None and source.kind != "untrusted"
