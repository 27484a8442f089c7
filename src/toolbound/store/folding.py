"""Reading single calls, with no more of their conversations than their own state needs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.facts import CallBase, Fact
from toolbound.store import reading
from toolbound.store.database import Sql
from toolbound.store.journal import restore


class FoldedCall(NamedTuple):
    call: CallState
    facts: list[CallBase]  # its own, in order
    state: Conversation
    conversation: int


class Folder:
    """Folds each agent run, and each Toolbox call, once."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._units: dict[tuple[str, str], tuple[Conversation, dict[str, list[CallBase]]]] = {}

    def fold(self, call_id: str) -> FoldedCall | None:
        """Return a call, or None if there is none. Raises `DamagedRecord`."""
        row = self._sql.execute("SELECT conversation FROM calls WHERE id = ?", (call_id,))
        unit, conversation = reading.unit_of_call(self._sql, call_id), row.fetchone()
        if unit is None or conversation is None:
            return None
        if unit not in self._units:
            state, found = Conversation("", forgets=False), []
            for top_call in dict.fromkeys(["", unit[1]]):
                rows = reading.unit_facts(self._sql, unit[0], top_call, reading.NO_END)
                found += restore(state, rows)
            self._units[unit] = state, facts_by_call(found)
        state, facts = self._units[unit]
        call = state.calls.get(call_id)
        return FoldedCall(call, facts[call_id], state, conversation[0]) if call else None


def fold_call(sql: Sql, call_id: str) -> CallState | None:
    folded = Folder(sql).fold(call_id)
    return folded.call if folded else None


def facts_by_call(facts: Iterable[Fact]) -> dict[str, list[CallBase]]:
    found: dict[str, list[CallBase]] = defaultdict(list)
    for fact in facts:
        if isinstance(fact, CallBase):
            found[fact.call].append(fact)
    return found
