"""The statements that keep `runs` and `calls`, which serve listings and workers, up to date.

Each function here reads the state as it was before its fact.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from toolbound.core import facts
from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.fact_parts import Checked
from toolbound.core.facts import CallFact, Fact
from toolbound.core.messages import Turn
from toolbound.core.run import RunState
from toolbound.core.tally import code_of

PROMPT_INDEXED = 3000
LONG_REQUEST = 128_000  # tokens, from which some models charge more

encode = msgspec.json.Encoder().encode


class KeyTaken(Exception):
    """Another call has just used this write's key."""


class RunIdTaken(Exception):
    """Another conversation has a run with this id."""


class ToolsetMissing(Exception):
    """The store does not have the definitions that a run declares."""


class Statement(NamedTuple):
    text: str
    values: tuple[Any, ...]
    or_else: type[Exception] | None = None  # raised if it changes no row


class Place(msgspec.Struct, frozen=True, gc=False):
    """Where a fact goes."""

    conversation: int
    seq: int
    root: str
    top_call: str  # the Toolbox call that it belongs to, if any


def indexable(text: str) -> str:
    return text.replace("\0", " ")  # PostgreSQL's text cannot hold it


def unit_of(call: CallState) -> tuple[str, str]:
    """Return the root run and the Toolbox call under which a call's facts are kept."""
    while served := call.run.served:
        call = served
    root = call.run.submitted
    return root.run, "" if root.kind == "agent" else call.id


def index_run(place: Place, fact: Fact, state: Conversation) -> Iterator[Statement]:
    is_root = place.root == fact.run
    match fact:
        case facts.RunResumed():
            yield Statement(
                "UPDATE runs SET status = 'running', ended = NULL, model = ?, wake_at = ? "
                "WHERE id = ?",
                (fact.model, fact.at if is_root else None, fact.run),
            )
        case facts.ToolsDeclared():
            yield Statement(
                "UPDATE runs SET earlier_toolsets = earlier_toolsets || ' ' || toolset, "
                "toolset = ? WHERE id = ? AND EXISTS (SELECT 1 FROM toolsets WHERE digest = ?)",
                (fact.toolset, fact.run, fact.toolset),
                ToolsetMissing,
            )
        case facts.CallProposed() if place.top_call == fact.call:
            yield Statement("UPDATE runs SET calls = calls + 1 WHERE id = ?", (fact.run,))
        case facts.RunAnswered():
            text = "UPDATE runs SET answered_at = ?, answered = ? WHERE id = ?"
            yield Statement(text, (place.seq, fact.at, fact.run))
        case facts.TextAdded():
            yield index_taint(place, fact.source)
        case facts.CancelRequested():
            text = "UPDATE runs SET cancelling = 1, wake_at = ? WHERE id = ?"
            yield Statement(text, (fact.at, place.root))
        case facts.RunPaused():
            run = state.runs[fact.run]
            wake_at = min(fact.wake_at, run.background_due(fact.at) or fact.wake_at)
            yield _totals(fact, run, "waiting", wake_at if is_root else None, None)
        case facts.BackgroundRested():
            run = state.runs[fact.run]
            times = [run.background_due(fact.at), *(call.waits_until for call in run.open_calls())]
            is_idle = run.ended or (run.status == "waiting" and not run.has_news)
            wake_at_most = min(filter(None, times), default=None) if is_idle else fact.at
            yield Statement("UPDATE runs SET wake_at = ? WHERE id = ?", (wake_at_most, fact.run))
        case facts.RunEnded() if state.runs[fact.run].submitted.kind != "agent":
            text = "UPDATE runs SET status = ?, ended = ? WHERE id = ?"
            yield Statement(text, (fact.status, fact.at, fact.run))
        case facts.RunEnded():
            run = state.runs[fact.run]
            due = fact.at if run.has_untold_ending else run.background_due(fact.at)
            yield _totals(fact, run, fact.status, due, fact.at)
            # A child that fails takes the results of its writes with it. A program lists them.
            has_lost_results = run.served and not run.program and fact.status != "done"
            text = "UPDATE journal_writes SET told_at = NULL, is_late = 1 WHERE call_id = ?"
            for call in run.writes() if has_lost_results else ():
                yield Statement(text, (call.id,))


def index_taint(place: Place, source: str) -> Statement:
    text = "UPDATE conversations SET tainted_at = ?, tainted_by = ? WHERE id = ?"
    return Statement(
        f"{text} AND tainted_at IS NULL", (place.seq, indexable(source), place.conversation)
    )


def submission(
    place: Place, fact: facts.RunSubmitted, start: facts.RunResumed | None, state: Conversation
) -> Statement:
    is_agent = fact.kind == "agent"
    return Statement(
        "INSERT INTO runs (id, conversation, seq, root, tenant, user_id, kind, agent, toolset, "
        "prompt, status, created, wake_at, model, is_dry) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        (
            *(fact.run, place.conversation, place.seq, place.root),
            *(fact.user.tenant or "", fact.user.id, fact.kind, fact.agent),
            state.history.toolset if is_agent else "",
            "" if fact.parent else indexable(fact.prompt[:PROMPT_INDEXED]),
            *("queued" if is_agent and not start else "running", fact.at),
            fact.at if is_agent and not fact.parent else None,
            *(start.model if start else "", int(fact.dry_run)),
        ),
        RunIdTaken,
    )


def _totals(
    fact: facts.RunPaused | facts.RunEnded,
    run: RunState,
    status: str,
    wake_at: float | None,
    ended: float | None,
) -> Statement:
    totals, usage = fact.totals, fact.totals.usage
    return Statement(
        "UPDATE runs SET status = ?, wake_at = ?, ended = ?, cancelling = cancelling * ?, "
        "steps = ?, calls = ?, input_tokens = ?, output_tokens = ?, cached_tokens = ?, "
        "cache_write_tokens = ?, cost = ? WHERE id = ?",
        (
            *(status, wake_at, ended, int(ended is None), totals.steps, totals.calls),
            *(usage.input_tokens, usage.output_tokens),
            *(usage.cached_tokens, usage.cache_write_tokens),
            # Where only a fallback's turns came priced, their sum would pass for the whole cost.
            None if run.has_unpriced_turns else usage.cost,
            fact.run,
        ),
    )


MARK_UNEVEN = "UPDATE runs SET is_uneven = 1 WHERE id = ?"


def is_uneven(turn: Turn, run: RunState) -> bool:
    """Tell whether a turn leaves its run's totals too little to price it by."""
    used = turn.usage
    if used.cost is not None:
        return run.has_unpriced_turns
    if used.web_searches or used.file_searches or used.long_cache_write_tokens:
        return True
    model = turn.model or run.model
    has_changed = model != run.model or (run.spending and run.spending[-1][0] != model)
    return bool(has_changed or run.own_usage.cost or used.input_tokens > LONG_REQUEST)


def index_approvers(call_id: str, checked: Checked) -> Statement:
    """Note who may decide on a call, so that an inbox can be counted without reading it."""
    scopes = encode(checked.approvers).decode() if checked.approvers else ""
    return Statement("UPDATE calls SET approvers = ? WHERE id = ?", (scopes, call_id))


INSERT_CALL = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, '')"
UPSERT_CALL = f"""{INSERT_CALL} ON CONFLICT (id) DO UPDATE
    SET seq = excluded.seq, version = excluded.version, status = excluded.status,
    code = excluded.code, applied = excluded.applied, attempts = excluded.attempts,
    seconds = excluded.seconds, worker = excluded.worker"""


def call_row(place: Place, fact: CallFact, call: CallState) -> tuple[Any, ...]:
    """Return the values for `INSERT_CALL` or `UPSERT_CALL`."""
    code = applied = None
    checked, attempts, seconds = getattr(fact, "checked", None) or call.checked, 0, 0.0
    if isinstance(fact, facts.CallResult):
        told = fact if isinstance(fact, facts.CallFinished) else call.finished
        assert told
        attempts, seconds, applied = told.attempts, told.seconds, fact.outcome.applied
        if told.outcome.error or not attempts:
            code = (counted := code_of(call, told)) and indexable(counted)
    return (
        call.id,
        fact.run,
        place.conversation,
        place.seq,
        indexable(call.tool[:200]),
        checked.version if checked else "",
        call.after(fact),
        code,
        applied,
        attempts,
        seconds,
        call.at,
        worker_after(fact, call),
        call.proposed.parent if call.proposed else call.run.submitted.parent,
    )


def running_read_row(place: Place, run: RunState | None, call: str, tool: str, at: float) -> Any:
    """Return the row by which a read can be found, and so completed, before it has ended."""
    run_id, parent = (run.id, run.submitted.parent) if run else (place.root, None)
    row = (call, run_id, place.conversation, place.seq, indexable(tool[:200]), "", "proposed")
    return (*row, None, None, 0, 0.0, at, None, parent)


def worker_after(fact: CallFact, call: CallState) -> str | None:
    if isinstance(fact, facts.CallFinished):
        return call.worker if fact.may_be_running else None
    return fact.worker if isinstance(fact, facts.CallStarted) else None


def index_wake_up(place: Place, fact: CallFact, state: Conversation) -> Iterator[Statement]:
    """Make a run due in the very transaction that gives it something to do."""
    current, call = state.current, state.calls[fact.call]
    if isinstance(fact, facts.CallDetached) or (call.detached and type(fact) is facts.CallFinished):
        text = "UPDATE runs SET background_calls = background_calls + ?, wake_at = ? WHERE id = ?"
        yield Statement(text, (-1 if call.detached else 1, fact.at, place.root))
    elif isinstance(fact, facts.CallDecided | facts.CallCompleted) and not place.top_call:
        yield Statement("UPDATE runs SET wake_at = ? WHERE id = ?", (fact.at, place.root))
    elif isinstance(fact, facts.CallSettled) and current and current.status == "waiting":
        yield Statement("UPDATE runs SET wake_at = ? WHERE id = ?", (fact.at, current.id))
