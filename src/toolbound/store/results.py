"""Reading the whole result of a call, also where the model was shown only a part."""

from typing import Any, NamedTuple

import msgspec

from toolbound.core.errors import NotFound
from toolbound.core.fact_parts import Outcome
from toolbound.core.facts import CallFinished, CallSettled
from toolbound.core.principal import Principal
from toolbound.core.results import unmarked
from toolbound.store.database import Database, Sql
from toolbound.store.reading import read_fact

LATEST_FACT = "JOIN facts ON facts.conversation = calls.conversation AND facts.seq = calls.seq"


class StoredResult(NamedTuple):
    tool: str
    outcome: Outcome
    whole: str  # prose or JSON, as `outcome.is_text` says
    is_secret: bool

    @property
    def value(self) -> Any:
        return self.whole if self.outcome.is_text else msgspec.json.decode(self.whole)


async def stored_result(
    database: Database, call_id: str, user: Principal | None, *, whole: bool = True
) -> StoredResult:
    """Read a call's result. Another user's is reported exactly as one that does not exist."""

    def find(sql: Sql) -> Any:
        return sql.execute(
            f"SELECT tenant, user_id, tool, root, body FROM calls {LATEST_FACT} "
            "JOIN conversations ON conversations.id = calls.conversation WHERE calls.id = ?",
            (call_id,),
        ).fetchone()

    row: Any = await database.read(find) if call_id.isprintable() else None
    reachable = row and (user is None or (row[0], row[1]) == (user.tenant or "", user.id))
    fact = read_fact(row[4], row[3]) if reachable else None
    if not isinstance(fact, CallFinished | CallSettled):
        raise NotFound(f"there is no result for call {call_id}")
    outcome, text = fact.outcome, fact.outcome.content
    checked = fact.checked if isinstance(fact, CallFinished) else None
    is_secret = outcome.is_secret or (checked is not None and checked.secret_result)
    if outcome.size and whole:
        query = "SELECT body FROM results WHERE call_id = ?"
        found = await database.scan(lambda sql: sql.execute(query, (call_id,)).fetchone())
        text = bytes(found[0]).decode()
    elif outcome.trust == "untrusted" and not outcome.error and not outcome.size:
        text = msgspec.json.decode(unmarked(text)) if outcome.is_text else unmarked(text)
    return StoredResult(row[2], outcome, text, is_secret)
