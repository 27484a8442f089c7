"""Filling in the indexes that an older store lacks, from its facts, which stay as they are."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from toolbound.core import facts
from toolbound.core.conversation import Conversation
from toolbound.core.errors import DamagedRecord
from toolbound.core.facts import Fact
from toolbound.core.precedents import format_1_alias
from toolbound.core.redaction import secrets_revealed_by
from toolbound.store.append import place_of
from toolbound.store.database import Sql
from toolbound.store.folding import fold_call
from toolbound.store.guard_indexes import index_call_guards, index_receipt, index_secrets
from toolbound.store.indexes import Place, Statement, index_approvers
from toolbound.store.reading import PAGE, naming_damage, read_fact

log = logging.getLogger("toolbound")


def index_format_1(sql: Sql) -> None:
    for conversation, name in sql.execute("SELECT id, name FROM conversations").fetchall():
        _index_conversation(sql, conversation, Conversation(name))
    sql.execute(
        "UPDATE conversations SET has_history = 1 WHERE id IN "
        "(SELECT conversation FROM runs WHERE kind = 'agent' AND root = id)"
    )
    sql.execute("UPDATE conversations SET is_from_format_1 = 1")


def index_format_2(sql: Sql) -> None:
    for (call_id,) in sql.execute("SELECT id FROM calls WHERE status <> 'finished'").fetchall():
        with suppress(DamagedRecord):
            if (call := fold_call(sql, call_id)) and call.checked:
                sql.execute(*index_approvers(call_id, call.checked)[:2])
    query = (
        "SELECT id, body FROM runs JOIN facts ON facts.conversation = runs.conversation "
        f"AND facts.seq = runs.seq WHERE id > ? ORDER BY id LIMIT {PAGE}"
    )
    run = ""
    while rows := sql.execute(query, (run,)).fetchall():
        for run, body in rows:
            with suppress(DamagedRecord):
                if getattr(read_fact(body, run), "dry_run", False):
                    sql.execute("UPDATE runs SET is_dry = 1 WHERE id = ?", (run,))


def _index_conversation(sql: Sql, conversation: int, state: Conversation) -> None:
    damaged: set[str] = set()
    query = (
        "SELECT seq, root, body FROM facts WHERE conversation = ? AND seq > ? "
        f"ORDER BY seq LIMIT {PAGE}"
    )
    seq = 0
    while rows := sql.execute(query, (conversation, seq)).fetchall():
        for seq, root, body in rows:
            try:
                if root not in damaged:
                    _index_fact(sql, conversation, seq, root, read_fact(body, root), state)
            except DamagedRecord as error:
                log.warning("The upgrade goes on, although %s", error)
                damaged.add(root)
    for run in state.runs.values():
        if run.submitted.kind != "agent":
            sql.execute("UPDATE runs SET calls = ? WHERE id = ?", (run.own_calls, run.id))


def _index_fact(
    sql: Sql, conversation: int, seq: int, root: str, fact: Fact, state: Conversation
) -> None:
    with naming_damage(root):
        place = place_of(conversation, seq, fact, state)
        call = state.calls[fact.call] if isinstance(fact, facts.CallBase) else None
        secrets = secrets_revealed_by(fact, call)
        statements = [*(secrets and index_secrets(place, secrets)), *_new_columns(place, fact)]
        if isinstance(fact, facts.CallBase):
            statements += index_call_guards(place, fact, state.calls[fact.call], state)
            if call and call.top.is_direct and isinstance(fact, facts.CallStarted):
                text = "UPDATE journal_writes SET alias = ? WHERE call_id = ?"
                statements += [
                    Statement(text, (format_1_alias(call.tool, fact.fingerprint), call.id))
                ]
        else:
            statements += index_receipt(place, fact)
        state.apply(seq, fact)
    for text, values, _ in statements:
        sql.execute(text, values)


def _new_columns(place: Place, fact: Fact) -> Iterator[Statement]:
    if place.top_call:
        text = "UPDATE facts SET top_call = ? WHERE conversation = ? AND seq = ?"
        yield Statement(text, (place.top_call, place.conversation, place.seq))
    if isinstance(fact, facts.RunSubmitted):
        yield Statement("UPDATE runs SET seq = ? WHERE id = ?", (place.seq, fact.run))
        if fact.parent:
            text = "UPDATE calls SET parent = ? WHERE conversation = ? AND run = ?"
            yield Statement(text, (fact.parent, place.conversation, fact.run))
    elif isinstance(fact, facts.ToolsDeclared):
        text = "UPDATE runs SET earlier_toolsets = earlier_toolsets || ' ' || ? WHERE id = ?"
        yield Statement(text, (fact.toolset, fact.run))
