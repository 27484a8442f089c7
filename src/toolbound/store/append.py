"""Appending facts to a conversation, with their index rows, in one transaction."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbound.core import facts
from toolbound.core.call import REMARKS
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, NotFound, StoreError
from toolbound.core.fact_parts import Secret
from toolbound.core.facts import CallFact, Fact
from toolbound.core.principal import Principal
from toolbound.core.redaction import secrets_revealed_by
from toolbound.store import attachments, guard_indexes, indexes, outbox
from toolbound.store.budgets import set_counted, spend, spend_again
from toolbound.store.database import Sql
from toolbound.store.indexes import Place, Statement, encode, unit_of
from toolbound.store.worker import Lease, LeaseLost

decode = msgspec.json.Decoder(Fact).decode

_KEEP_RESULT = (
    "INSERT INTO results VALUES (?, ?, ?) ON CONFLICT (call_id) DO UPDATE SET body = excluded.body"
)
_MAY_WAIT = (facts.CallHeld, facts.CallStarted, facts.CallDeferred)
_WITH_NO_ROW = (facts.TurnTaken, facts.CallsMade)
_DROP_GIVEN = "DELETE FROM results WHERE call_id = ?"


class Outrun(Exception):
    """The conversation has more facts, or another holder, than an append expected."""


def given_id(call_id: str) -> str:
    """Return the name under which a completed call's result is kept, until its rules apply."""
    return f"{call_id} as given"


def insert_conversation(
    sql: Sql,
    conversation: int,
    user: Principal,
    name: str,
    holder: tuple[str, str] | tuple[None, None] = (None, None),
) -> None:
    """Store a conversation, unless its user has one of that name. `holder` is a worker's lease."""
    sql.execute(
        "INSERT INTO conversations (id, tenant, user_id, name, updated, worker, token) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (conversation, user.tenant or "", user.id, name, time.time(), *holder),
    )


def place_of(conversation: int, seq: int, fact: Fact, state: Conversation) -> Place:
    if isinstance(fact, facts.CallBase):
        return Place(conversation, seq, *unit_of(state.calls[fact.call]))
    if isinstance(fact, facts.RunSubmitted) and fact.parent:
        return Place(conversation, seq, *unit_of(state.calls[fact.parent]))
    run = state.runs.get(fact.run)  # None for a root run that is submitted in the same batch
    if run and run.served:
        return Place(conversation, seq, *unit_of(run.served))
    is_direct = isinstance(fact, facts.CallProposed) and not (run and run.submitted.kind == "agent")
    return Place(conversation, seq, fact.run, getattr(fact, "call", "") if is_direct else "")


class Batch:
    """The statements for some facts, worked out from the state before them."""

    def __init__(
        self, conversation: int, seq: int, state: Conversation, new: Sequence[Fact]
    ) -> None:
        self._conversation, self._seq, self._at = conversation, seq, new[-1].at
        self._starts_history = False
        self.has_notifications = False
        self.facts: list[Fact] = []  # as the journal keeps them
        self.rows: list[tuple[Any, ...]] = []
        self.secrets: list[Secret] = []
        self._new_calls: list[tuple[Any, ...]] = []
        self._statements: list[Statement] = []
        self._budget_work: list[Callable[[Sql], None]] = []
        # Most runs start in the commit that submits them, and so need no row for being queued.
        is_start = len(new) > 1 and isinstance(new[0], facts.RunSubmitted)
        self._start = new[1] if is_start and isinstance(new[1], facts.RunResumed) else None
        for number, fact in enumerate(new, seq + 1):
            if isinstance(fact, facts.CallBase):
                self._add_call_fact(number, fact, state)
            else:
                self._add_run_fact(number, fact, state)

    def _add_call_fact(self, seq: int, fact: CallFact, state: Conversation) -> None:
        call = state.calls[fact.call]
        place = Place(self._conversation, seq, *unit_of(call))
        if secrets := secrets_revealed_by(fact, call):
            self._add_secrets(place, secrets)
        self._statements += guard_indexes.index_call_guards(place, fact, call, state)
        if call.started or call.detached or not isinstance(fact, facts.CallFinished):
            self._notify(place, fact, state)
            self._statements += guard_indexes.index_keys(fact, call)
            self._statements += indexes.index_wake_up(place, fact, state)
        if isinstance(fact, facts.CallStarted) and fact.charges:
            count = spend_again if call.started else spend
            self._budget_work.append(partial(count, charges=fact.charges, call_id=call.id))
        if isinstance(fact, facts.CallResult):
            if call.started and (charges := call.started.charges):
                is_by_retry = isinstance(fact, facts.CallSettled) and fact.is_by_retry
                counts = fact.outcome.applied in ("yes", "unknown") and not is_by_retry
                if not counts or call.applied == "no":
                    work = partial(set_counted, charges=charges, call_id=call.id, is_counted=counts)
                    self._budget_work.append(work)
            if call.completion:
                self._statements.append(Statement(_DROP_GIVEN, (given_id(call.id),)))
            if whole := fact.outcome.whole:
                # The journal keeps what the model was shown, and the whole value has its own table.
                self._keep(call.id, whole)
                fact = replace(fact, outcome=replace(fact.outcome, whole=None))
        elif isinstance(fact, facts.CallCompleted) and fact.whole is not None:
            self._keep(given_id(call.id), fact.whole)
            fact = replace(fact, whole=None)
        if isinstance(fact, facts.CallResult) or not isinstance(fact, REMARKS):
            row = indexes.call_row(place, fact, call)
            if call.status == "proposed" and not call.knows_id:
                self._new_calls.append(row)
            else:
                self._statements.append(Statement(indexes.UPSERT_CALL, row))
            if isinstance(fact, _MAY_WAIT) and (fact.checked.approvers or call.question):
                self._statements.append(indexes.index_approvers(call.id, fact.checked))
        self._add(place, fact)

    def _notify(self, place: Place, fact: Fact, state: Conversation) -> None:
        if changes := outbox.changes_for(place, fact, state):
            self._statements += changes
            self.has_notifications = True

    def _keep(self, name: str, text: str) -> None:
        self._statements.append(Statement(_KEEP_RESULT, (name, self._conversation, text.encode())))

    def _add_run_fact(self, seq: int, fact: Fact, state: Conversation) -> None:
        place = place_of(self._conversation, seq, fact, state)
        if secrets := secrets_revealed_by(fact, None):
            self._add_secrets(place, secrets)
        if isinstance(fact, facts.RunSubmitted):
            self._statements.append(indexes.submission(place, fact, self._start, state))
        elif fact is not self._start and not isinstance(fact, _WITH_NO_ROW):
            self._statements += indexes.index_run(place, fact, state)
            self._statements += guard_indexes.index_receipt(place, fact)
        if isinstance(fact, facts.RunEnded):
            self._notify(place, fact, state)
        elif isinstance(fact, facts.TurnTaken):
            if indexes.is_uneven(fact.turn, state.runs[fact.run]):
                self._statements.append(Statement(indexes.MARK_UNEVEN, (fact.run,)))
            if fact.charges:
                self._budget_work.append(partial(spend, charges=fact.charges, call_id=None))
            for proposal, wire in zip(fact.calls, fact.turn.calls, strict=True):
                if proposal.knows_id:
                    self._add_read(place, fact, proposal.id, proposal.tool or wire.name, state)
        elif isinstance(fact, facts.CallsMade):
            for proposal in (site.proposal for site in fact.calls if site.proposal.knows_id):
                self._add_read(place, fact, proposal.id, proposal.tool or "", state)
        elif isinstance(fact, facts.CallProposed) and fact.knows_id:
            self._add_read(place, fact, fact.call, fact.tool, state)
        elif isinstance(fact, facts.RunSubmitted) and fact.kind == "agent" and not fact.parent:
            self._starts_history = True
            if fact.parts or fact.history:
                fact, statements = attachments.set_apart(fact, self._conversation)
                self._statements += statements
        self._add(place, fact)

    def _add_read(
        self, place: Place, fact: Fact, call: str, tool: str, state: Conversation
    ) -> None:
        run = state.runs.get(fact.run)
        self._new_calls.append(indexes.running_read_row(place, run, call, tool, fact.at))

    def _add_secrets(self, place: Place, secrets: tuple[Secret, ...]) -> None:
        self.secrets += secrets
        self._statements += guard_indexes.index_secrets(place, secrets)

    def _add(self, place: Place, fact: Fact) -> None:
        self.facts.append(fact)
        body = _readable(fact)
        self.rows.append((place.conversation, place.seq, place.root, place.top_call, body))

    def append(self, sql: Sql, lease: Lease | None, release: bool) -> None:
        """Raise `Outrun`, with nothing written, if the conversation has changed meanwhile."""
        changes = ", worker = NULL, token = NULL" if release else ""
        changes += ", has_history = 1" if self._starts_history else ""
        values = (self.rows[-1][1], self._at, self._conversation, self._seq)
        sql.change(
            f"UPDATE conversations SET seq = ?, updated = ?{changes} "
            f"WHERE id = ? AND seq = ?{' AND token = ?' if lease else ''}",
            (*values, lease.token) if lease else values,
            Outrun,
        )
        sql.executemany(
            "INSERT INTO facts (conversation, seq, root, top_call, body) VALUES (?, ?, ?, ?, ?)",
            self.rows,
        )
        if self._new_calls:
            sql.executemany(indexes.INSERT_CALL, self._new_calls)
        for text, parameters, or_else in self._statements:
            if or_else:
                sql.change(text, parameters, or_else)
            else:
                sql.execute(text, parameters)
        for work in self._budget_work:  # last, since they make others wait
            work(sql)

    def was_appended(self, sql: Sql, lease: Lease | None) -> bool:
        """Tell, after `Outrun`, whether these very facts are there. Raises if they never can be."""
        row = sql.execute(
            "SELECT token, (SELECT body FROM facts WHERE conversation = id AND facts.seq = ?), "
            "seq FROM conversations WHERE id = ?",
            (self._seq + 1, self._conversation),
        ).fetchone()
        if row is None:
            raise NotFound("the conversation has been deleted")
        if row[2] < self._seq:
            raise StoreError("the store has lost facts, as after a restore; restart this process")
        # A commit whose acknowledgement was lost is tried again, and finds its own facts.
        if row[1] is not None and bytes(row[1]) == self.rows[0][-1]:
            return True
        if lease and row[0] != lease.token:
            raise LeaseLost
        return False


def _readable(fact: Fact) -> bytes:
    """Encode a fact. One that could not be read back would spoil its conversation for good."""
    try:
        body = encode(fact)
        if not isinstance(fact, facts.CallFinished):  # holds nothing that was not checked
            decode(body)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"this cannot be recorded: {error}") from error
    return body
