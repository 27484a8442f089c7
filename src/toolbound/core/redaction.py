"""Keeping secrets from readers: finding them in calls, and masking them wherever they stand."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from toolbound.core import facts
from toolbound.core.call import CallState
from toolbound.core.fact_parts import Checked, Secret
from toolbound.core.facts import Fact
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.core.results import first_result_of, to_json, whole_value_of
from toolbound.core.values import leaves, nodes

MASK = "[secret]"
# Shorter values would match everywhere.
SHORTEST_ARGUMENT = 3
SHORTEST_RESULT = 6
MOST_IN_A_RESULT = 10_000

_FIELD_NAME = re.compile(r"[A-Za-z_ -]+\d?")


def texts_in(value: Any, is_field: Callable[[str], object] = _FIELD_NAME.fullmatch) -> list[str]:
    """List the strings and numbers in a JSON value, and the keys that are data and not fields."""
    objects = (node for _, node in nodes(value) if isinstance(node, dict))
    return [*(key for each in objects for key in each if not is_field(key)), *leaves(value)]


def as_secrets(texts: Iterable[str], is_genuine: Callable[[str], bool]) -> tuple[Secret, ...]:
    """Make secrets of these texts, as they are and as JSON and Python would quote them."""
    return tuple(
        Secret(spelling, is_genuine(text))
        for text in dict.fromkeys(texts)
        if len(text) >= SHORTEST_ARGUMENT
        for spelling in dict.fromkeys([text, to_json(text)[1:-1], repr(text)[1:-1]])
    )


def hashed(secret: Secret) -> Secret:
    """Return a secret in a form that can still be masked, but not read."""
    if secret.digest:
        return secret
    return Secret(secret.text[0], secret.is_genuine, len(secret.text), digest(secret.text))


def secrets_revealed_by(fact: Fact, call: CallState | None) -> tuple[Secret, ...]:
    """Return the secrets that a fact brings into its conversation. `call` is the fact's own."""
    if call is None:
        if isinstance(fact, facts.TurnTaken):
            return tuple([secret for proposal in fact.calls for secret in proposal.secrets])
        if isinstance(fact, facts.CallsMade):
            return tuple([secret for site in fact.calls for secret in site.proposal.secrets])
        return fact.secrets if isinstance(fact, facts.CallProposed | facts.RunSubmitted) else ()
    checked = getattr(fact, "checked", None) or call.checked
    if not (checked and (checked.secret or checked.secret_result or checked.bound_secrets)):
        return ()
    if isinstance(fact, facts.CallDecided):
        edited = [(fact.arguments or {}).get(name) for name in checked.secret]
        changed = set(texts_in(edited)) - set(texts_in(checked.arguments))
        return as_secrets(changed, lambda _: True)
    given = texts_in([checked.arguments.get(name) for name in checked.secret])
    found = as_secrets(given, call.run.root.submitted.prompt.__contains__) + checked.bound_secrets
    if checked.secret_result and isinstance(fact, facts.CallResult):
        value = first_result_of(fact.outcome) or whole_value_of(fact.outcome)
        texts = [text for text in texts_in(value) if len(text) >= SHORTEST_RESULT]
        # A tool may only echo what the model gave it.
        echoes = set(texts_in(checked.arguments))
        found += as_secrets(texts[:MOST_IN_A_RESULT], lambda text: text not in echoes)
    return found


class Redactor:
    """The secrets of one conversation. All that is shown of it goes through here."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._secrets: set[Secret] = set()
        self._by_start: defaultdict[str, set[str]] = defaultdict(set)
        self._digests: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
        self.add(secrets)

    def __iter__(self) -> Iterator[Secret]:
        return iter(self._secrets)

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def add(self, secrets: Iterable[Secret]) -> None:
        for secret in secrets:
            self._secrets.add(secret)
            if secret.digest:
                self._digests[secret.text, secret.length].add(secret.digest)
            else:
                self._by_start[secret.text[:SHORTEST_ARGUMENT]].add(secret.text)

    def for_approver(self) -> "Redactor":
        """Leave out what only the model calls secret, or it could hide any text from a person."""
        return Redactor(secret for secret in self._secrets if secret.is_genuine)

    def text(self, text: str) -> str:
        if not self._secrets or not (found := sorted(self._found_in(text), key=len, reverse=True)):
            return text
        return re.sub("|".join(map(re.escape, found)), MASK, text)

    def value(self, value: Any) -> Any:
        """Mask each secret in a JSON value, in keys as in values."""
        if not self._secrets or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if not isinstance(value, dict):
            return MASK if self.text(str(value)) == MASK else value
        shown: JsonObject = {}
        for key, item in value.items():
            name = self.text(key)
            shown[f"{name} {len(shown) + 1}" if name in shown else name] = self.value(item)
        return shown

    def arguments(self, checked: Checked | None, given: JsonObject | None = None) -> JsonObject:
        """Mask a call's arguments, or others `given` for it: secret ones whole, however short."""
        if checked is None:
            return {}
        shown = dict(checked.arguments if given is None else given)
        for name in checked.secret:
            if name in shown:
                shown[name] = MASK
        masked: JsonObject = self.value(shown) if self._secrets else shown
        return masked

    def _found_in(self, text: str) -> Iterator[str]:
        starts: Iterable[str] = self._by_start
        if len(text) < len(self._by_start):
            starts = {text[place : place + SHORTEST_ARGUMENT] for place in range(len(text))}
        for start in starts:
            yield from (secret for secret in self._by_start.get(start, ()) if secret in text)
        for (initial, length), digests in self._digests.items():
            for match in re.finditer(re.escape(initial), text):
                if digest(candidate := text[match.start() : match.start() + length]) in digests:
                    yield candidate
