"""The conversation in which a user's trust and duplicate state is kept, and how it ends.

The protocol does not say where a chat begins, and a host may resume one after any restart. So each
user has one conversation, across processes, until it is ended on purpose.
"""

import time

from toolbound.core.principal import Principal
from toolbound.records import AsyncRecords


def _name(number: int) -> str:
    return f"(mcp {number:06})"


async def _latest(records: AsyncRecords, user: Principal) -> tuple[str, float]:
    found = await records.store.latest_conversation(user, _name(0), _name(999_999))
    return found or (_name(1), time.time())


async def _after(records: AsyncRecords, user: Principal, name: str) -> str:
    following = _name(int(name[5:-1]) + 1)
    await records.store.open_conversation(user, following)
    return following


async def current(records: AsyncRecords, user: Principal, forget_after: float | None) -> str:
    name, updated = await _latest(records, user)
    if forget_after is None or time.time() - updated < forget_after:
        return name
    # Idle time is no answer to an open question, or to whether a write happened.
    own = Principal(user.id, tenant=user.tenant)  # with no scopes, it sees nobody else's calls
    if await records.pending(user=own, limit=1) or await records.unresolved(user=own, limit=1):
        return name
    return await _after(records, user, name)


async def reset(records: AsyncRecords, user: Principal) -> None:
    """Begin a new conversation. The old one stays in the journal, and keys stay claimed."""
    await _after(records, user, (await _latest(records, user))[0])
