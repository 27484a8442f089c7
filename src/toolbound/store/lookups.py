"""What a call asks the indexes: about earlier writes, keys, questions and deliveries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from toolbound.core.facts import CallFinished, CallSettled
from toolbound.core.ids import digest
from toolbound.core.precedents import (
    EarlierWrite,
    EarlierWrites,
    FailedProgramsWrite,
    KeyUse,
    LastAnswer,
    Placement,
    WriteDetails,
)
from toolbound.store.append import given_id
from toolbound.store.database import Database, Sql
from toolbound.store.indexes import PROMPT_INDEXED, indexable
from toolbound.store.reading import read_fact
from toolbound.store.results import LATEST_FACT

NOTICES_AT_ONCE = 20
TWINS_COMPARED = 200

_read_details = msgspec.json.Decoder(WriteDetails).decode
_WRITE = (
    "call_id, identity, details, status, worker, known_at, told_at, is_late, repeats, is_passed"
)
_LATER = (
    "EXISTS (SELECT 1 FROM journal_writes AS later WHERE later.conversation = twin.conversation "
    "AND later.{0} = twin.{0} AND later.seq > twin.seq AND later.status {1} 'no')"
)
_IDENTICAL = (
    f"SELECT {_WRITE}, {_LATER.format('scope', '<>')}, {_LATER.format('identity', '=')} "
    "FROM journal_writes AS twin WHERE conversation = ? AND {} = ? AND status <> 'no' "
    "ORDER BY seq DESC LIMIT 1"
)
_BY_IDENTITY, _BY_ALIAS = _IDENTICAL.format("identity"), _IDENTICAL.format("alias")
_IN_DOUBT = (
    f"SELECT {_WRITE} FROM journal_writes WHERE conversation = ? AND scope = ? AND tool = ? "
    "AND status IN ('started', 'unknown')"
)


class Delivery(NamedTuple):
    """Where an earlier request or message was recorded."""

    root: str
    call: str  # empty for a message


class Notice(NamedTuple):
    call: str
    text: str


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _write(row: Any) -> EarlierWrite:
    call, identity, details, status, worker, known_at, told_at, is_late, repeats, passed = row[:10]
    return EarlierWrite(
        call=call,
        identity=identity,
        details=_read_details(details),
        status=status,
        worker=worker,
        known_at=known_at,
        told_at=told_at,
        is_late=bool(is_late),
        repeats=repeats,
        is_passed=bool(passed),
    )


class Lookups:
    """The indexes of one conversation."""

    def __init__(self, database: Database, conversation: int) -> None:
        self._database, self._id = database, conversation

    async def _rows(self, query: str, *values: Any) -> list[Any]:
        return await self._database.read(lambda sql: sql.execute(query, values).fetchall())

    async def earlier_writes(
        self, scope: str, tool: str, identity: str, alias: str | None = None
    ) -> EarlierWrites:
        """Look for the writes that bear on a new one. One with this `alias` is identical too."""

        def look(sql: Sql) -> EarlierWrites:
            # In this order, a write that ends between the two is not missed by both.
            doubtful = sql.execute(_IN_DOUBT, (self._id, scope, indexable(tool)))
            found = sql.execute(_BY_IDENTITY, (self._id, identity))
            changed = sql.execute(_BY_ALIAS, (self._id, identity)).fetchone()
            in_doubt = sorted(map(_write, doubtful.fetchall()), key=lambda w: w.details.at)
            row, edited = found.fetchone(), changed and _write(changed)
            if row is None and alias:
                row = sql.execute(_BY_ALIAS, (self._id, alias)).fetchone()
                if row and row[3] in ("started", "unknown"):
                    in_doubt.append(_write(row)._replace(identity=identity))
            if row is None:
                return EarlierWrites(in_doubt=tuple(in_doubt), edited=edited)
            return EarlierWrites(_write(row), bool(row[10]), bool(row[11]), tuple(in_doubt), edited)

        return await self._database.read(look)

    async def writes_of_failed_programs(
        self, root: str, identity: str, alias: str, since: float | None
    ) -> list[FailedProgramsWrite]:
        """List the identical writes that took effect in a run's failed programs, oldest first.

        With `since`, add those of other runs' programs that have failed after that time.
        """
        with_run = "JOIN calls ON calls.id = {0}.call_id JOIN runs ON runs.id = calls.run"
        columns = ", ".join(f"twin.{name}" for name in _WRITE.split(", "))
        # It may have been undone since, or have served a mended program that went well. Only the
        # writes that a failed program has made after it, or after its replay, leave it standing.
        is_outdated = (
            "EXISTS (SELECT 1 FROM journal_writes AS later JOIN calls AS made "
            "ON made.id = later.call_id JOIN runs ON runs.id = made.run "
            "WHERE later.conversation = twin.conversation AND later.scope = twin.scope "
            "AND later.seq > twin.seq AND later.status <> 'no' "
            "AND (runs.status <> 'failed' OR made.run <> calls.run AND twin.repeats = 0)) "
            "OR twin.repeats > 0 AND EXISTS (SELECT 1 FROM runs AS later "
            "WHERE later.conversation = twin.conversation AND later.seq > twin.seq "
            "AND later.status = 'done' AND later.agent = runs.agent)"
        )
        matching = (
            f"SELECT {columns}, {is_outdated}, twin.seq AS place FROM journal_writes AS twin "
            f"{with_run.format('twin')} WHERE twin.conversation = ? AND twin.status = 'yes' "
            "AND (runs.root = ? OR runs.ended > ?) AND runs.status = 'failed' AND twin.{} = ?"
        )
        where = (self._id, root, since)
        query = f"{matching.format('identity')} UNION {matching.format('alias')} ORDER BY place"
        rows = await self._rows(query, *where, identity, *where, alias)
        found = [FailedProgramsWrite(_write(row), not row[10]) for row in rows]
        return [each for each in found if each.write.details.is_in_program]

    async def was_overlapped(self, scope: str, write: EarlierWrite) -> bool:
        """Tell whether a write that is not identical may have landed after this one began."""
        others = (
            "SELECT 1 FROM journal_writes WHERE conversation = ? AND scope = ? AND identity <> ?"
        )
        # The IN repeats the condition of `writes_in_doubt`, so that SQLite uses that index.
        query = (
            f"{others} AND seq > ? AND status <> 'no' UNION ALL "
            f"{others} AND status IN ('started', 'unknown') AND status = 'started' LIMIT 1"
        )
        where = (self._id, scope, write.identity)
        return bool(await self._rows(query, *where, write.details.started_at, *where))

    async def placements_of(self, identity: str) -> list[Placement]:
        """Say for which messages the latest identical writes were made."""
        query = (
            "SELECT details FROM journal_writes WHERE conversation = ? AND identity = ? "
            f"AND status <> 'no' ORDER BY seq DESC LIMIT {TWINS_COMPARED}"
        )
        rows = await self._rows(query, self._id, identity)
        return [_read_details(details).placement for (details,) in rows]

    async def runs_begun_with(self, prompt: str, before: int) -> list[str]:
        """List a few of the latest runs before a position whose prompts start like this one."""
        query = (
            "SELECT id FROM (SELECT id, seq, prompt FROM runs WHERE conversation = ? AND seq < ? "
            f"ORDER BY seq DESC LIMIT {TWINS_COMPARED}) AS recent WHERE prompt = ? "
            "ORDER BY seq DESC LIMIT 5"
        )
        rows = await self._rows(query, self._id, before, indexable(prompt[:PROMPT_INDEXED]))
        return [run for (run,) in rows]

    async def run_at(self, position: int) -> str:
        """Return the root run of the fact at a position, or "" if that fact is gone."""
        query = "SELECT root FROM facts WHERE conversation = ? AND seq = ?"
        rows = await self._rows(query, self._id, position)
        return str(rows[0][0]) if rows else ""

    async def last_answer(self, run: str) -> LastAnswer:
        """Return when a framework's model last answered in a run."""
        rows = await self._rows("SELECT answered_at, answered FROM runs WHERE id = ?", run)
        return LastAnswer(*rows[0]) if rows else LastAnswer()

    async def writes(self, calls: Sequence[str]) -> dict[str, EarlierWrite]:
        """Return these writes, of any conversation, as far as they are still known."""
        query = f"SELECT {_WRITE} FROM journal_writes WHERE call_id IN ({_marks(calls)})"
        return {row[0]: _write(row) for row in await self._rows(query, *calls)} if calls else {}

    async def key_uses(self, digests: Sequence[str]) -> list[KeyUse]:
        rows = await self._rows(
            "SELECT digest, claim, exact, is_alias, write_keys.call_id, owner, fingerprint, "
            "CASE WHEN applied = 'deferred' AND COALESCE(expires, 0) < epoch_now() THEN 'unknown' "
            "ELSE applied END, write_keys.worker, timeout, idempotency_key, details, "
            "freed_by, then_frees "
            "FROM write_keys LEFT JOIN journal_deferred ON "
            "journal_deferred.call_id = write_keys.call_id "
            "LEFT JOIN journal_writes ON journal_writes.call_id = write_keys.call_id "
            f"WHERE digest IN ({_marks(digests)}) ORDER BY claim",
            *digests,
        )
        return [_key_use(*row) for row in rows]

    async def format_1_keys(self, tool: str, owner: str, fingerprint: str) -> list[str]:
        """List the keys under which a user made this very call in format 1, whatever they were."""
        query = (
            "SELECT digest FROM write_keys JOIN journal_writes USING (call_id) "
            "WHERE exact IS NULL AND fingerprint = ? AND owner = ? AND tool = ?"
        )
        return [row[0] for row in await self._rows(query, fingerprint, owner, indexable(tool))]

    async def questions_like(
        self, identity: str, edited: str, root: str, is_direct: bool
    ) -> list[str]:
        """List the identical calls whose question or answer a new call may share, oldest first.

        An approval that was asked for ahead of its turn does not outlast a denial in its run.
        """
        usable = "status = 'carried' AND can_carry = 1 AND root = ?"
        if is_direct:
            usable += (
                " OR status = 'waiting' OR top_call = call_id "
                "AND (status = 'denied' OR status = 'approved' AND can_carry = 1)"
            )
        found = (
            f"SELECT call_id, seq FROM journal_questions WHERE conversation = ? AND ({usable}) AND"
        )
        query = f"{found} identity = ? UNION {found} edited = ? ORDER BY seq"
        rows = await self._rows(query, self._id, root, identity, self._id, root, edited)
        return [row[0] for row in rows]

    async def questions_on_tool(
        self, scope: str, tool: str, keys: Sequence[str] = ()
    ) -> list[tuple[int, str]]:
        """List the calls that wait on a tool here or on these keys anywhere, by conversation."""
        found = "SELECT conversation, call_id FROM journal_questions WHERE status = 'waiting' AND"
        query = f"{found} conversation = ? AND scope = ? AND tool = ?"
        query += f" UNION {found} write_key IN ({_marks(keys)})" if keys else ""
        return await self._rows(query, self._id, scope, indexable(tool), *keys)

    async def open_questions(self, scope: str) -> list[tuple[str, str, str]]:
        """List each call that waits or is approved, with its root run and its status."""
        query = (
            "SELECT call_id, root, status FROM journal_questions WHERE conversation = ? "
            "AND scope = ? AND status IN ('waiting', 'approved') ORDER BY seq"
        )
        return await self._rows(query, self._id, scope)

    async def deliveries(self, receipts: Sequence[str]) -> dict[str, Delivery]:
        query = (
            "SELECT digest, root, call_id FROM journal_receipts "
            f"WHERE conversation = ? AND digest IN ({_marks(receipts)})"
        )
        rows = await self._rows(query, self._id, *receipts) if receipts else ()
        return {receipt: Delivery(root, call) for receipt, root, call in rows}

    async def latest_toolbox_run(self, name: str) -> str | None:
        query = (
            "SELECT id FROM runs WHERE conversation = ? AND agent = ? AND kind <> 'agent' "
            "AND is_damaged = 0 ORDER BY seq DESC LIMIT 1"
        )
        rows = await self._rows(query, self._id, name)
        return rows[0][0] if rows else None

    async def open_toolbox_runs(self, name: str, before: float) -> list[str]:
        query = (
            "SELECT id FROM runs WHERE conversation = ? AND agent = ? AND created < ? "
            "AND kind <> 'agent' AND ended IS NULL"
        )
        return [row[0] for row in await self._rows(query, self._id, name, before)]

    async def paused_calls(self) -> list[Delivery]:
        """List the Toolbox calls whose child runs wait for a person."""
        query = (
            "SELECT DISTINCT runs.root, top_call FROM runs JOIN facts ON facts.seq = runs.seq "
            "AND facts.conversation = runs.conversation WHERE runs.conversation = ? "
            "AND status = 'waiting' AND runs.root <> id AND top_call <> ''"
        )
        return list(map(Delivery._make, await self._rows(query, self._id)))

    async def calls_in_run(self, run: str) -> int:
        rows = await self._rows("SELECT calls FROM runs WHERE id = ?", run)
        return rows[0][0] if rows else 0

    async def deferred_calls(self, scope: str) -> list[Delivery]:
        """List the Toolbox's deferred calls, with their root runs."""
        query = (
            "SELECT root, call_id FROM journal_deferred WHERE conversation = ? AND scope = ? "
            "AND top_call <> '' AND status <> 'untold' ORDER BY seq"
        )
        return list(map(Delivery._make, await self._rows(query, self._id, scope)))

    async def due_deferred(self, scope: str) -> list[str] | None:
        """List the Toolbox's deferred calls that have been completed or have timed out.

        None says that it has no deferred calls at all.
        """
        rows = await self._rows(
            "SELECT call_id, expires < epoch_now() FROM journal_deferred WHERE conversation = ? "
            "AND scope = ? AND top_call = call_id AND status <> 'untold' "
            f"ORDER BY expires LIMIT {NOTICES_AT_ONCE}",
            *(self._id, scope),
        )
        return [call for call, is_due in rows if is_due] if rows else None

    async def given_result(self, call_id: str) -> str | None:
        """Return the text that a call was completed with, unless it has been used already."""
        rows = await self._rows("SELECT body FROM results WHERE call_id = ?", given_id(call_id))
        return bytes(rows[0][0]).decode() if rows else None

    async def undelivered_notices(self, scope: str) -> list[Notice]:
        rows = await self._rows(
            "SELECT call_id, late.tool, late.status, facts.root, body FROM journal_writes AS late "
            f"LEFT JOIN calls ON calls.id = call_id LEFT {LATEST_FACT} "
            "WHERE late.conversation = ? AND scope = ? AND has_notice = 1 "
            f"ORDER BY known_at LIMIT {NOTICES_AT_ONCE}",
            *(self._id, scope),
        )
        rows += await self._rows(
            "SELECT call_id, tool, status, facts.root, body FROM journal_deferred AS late "
            "JOIN facts ON facts.conversation = late.conversation AND facts.seq = late.seq "
            "WHERE late.conversation = ? AND scope = ? AND expires = 0 AND status = 'untold' "
            f"ORDER BY late.seq LIMIT {NOTICES_AT_ONCE}",
            *(self._id, scope),
        )
        return [Notice(row[0], _notice(*row[1:])) for row in rows]


def _key_use(*row: Any) -> KeyUse:
    key, number, exact, alias, call, owner, fingerprint, applied, worker, timeout = row[:10]
    sent, details, freed_by, then_frees = row[10:]
    return KeyUse(
        digest=key,
        number=number,
        exact=exact,
        is_alias=bool(alias),
        call=call,
        owner=owner,
        fingerprint=fingerprint,
        status=applied or "started",
        worker=worker,
        timeout=timeout,
        idempotency_key=sent or digest(key, fingerprint),  # as format 1 made it
        bindings=_read_details(details).bindings if details else {},
        freed_by=freed_by,
        then_frees=tuple((then_frees or "").split()),
    )


def _notice(tool: str, status: str, root: str | None, body: bytes | None) -> str:
    fact = read_fact(body, root) if body and root else None
    if isinstance(fact, CallFinished | CallSettled):
        return fact.late_notice
    return f"An earlier call of {tool} {'did' if status == 'yes' else 'did not'} take effect."
