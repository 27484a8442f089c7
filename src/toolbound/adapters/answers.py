"""Passing on to the toolbox what a person answered in a framework."""

import logging
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from toolbound.adapters.results import stop_waiting
from toolbound.calls.closing import cut_short
from toolbound.calls.decisions import Decision, record_decision
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState, call_id_of, reasons_of
from toolbound.core.errors import AlreadyDecided, ConfigurationError, NotAllowed
from toolbound.core.messages import JsonObject
from toolbound.runs.deliveries import canonical

log = logging.getLogger("toolbound")

NO_QUESTION = ""  # what was shown for a call that only waited for an earlier one


class Answer(NamedTuple):
    approved: bool
    question: str | None  # the id of the question that was shown; None if that is not known
    reason: str = ""
    arguments: JsonObject | None = None
    replaces: bool = False  # the arguments that the edit leaves out are dropped
    kinds: Collection[str] | None = None  # for "always approve", those of its own question

    def counts_for(self, asked: CallState, position: int) -> bool:
        """Tell whether this answers a question. It was given before the journal's `position`."""
        assert asked.question
        if self.question is not None:
            return self.question == asked.question_id
        if self.kinds is not None:
            return all(reason.kind in self.kinds for reason in reasons_of(asked.question))
        return asked.times_asked == 1 and asked.asked_at <= position


async def record_answer(answer: Answer, asked: CallState, session: RunSession) -> None:
    """Record an answer as the user's own. If somebody else was first, their decision stands."""
    needs_another = asked.checked is not None and asked.checked.approvers
    by = None if needs_another and not answer.approved else session.user
    decision = Decision(answer.approved, by, answer.reason, arguments=answer.arguments)
    try:
        with suppress(AlreadyDecided):
            # An edit is checked on the call's path, so one that fails comes back as a question.
            await record_decision(
                session.store,
                session.journal,
                asked,
                asked.question_id,
                decision,
                None,
                replaces=answer.replaces,
            )
    except (NotAllowed, ConfigurationError) as error:
        log.warning("The approval given in the framework does not count: %s", error)


async def record_lapsed_yes(
    answer: Answer, call: CallState, position: int, session: RunSession
) -> None:
    """Record a yes to a question that has lapsed, since it holds the call to what was shown.

    The question is the call's own, or one that it shared with an identical call.
    """
    named = _call_asked_about(answer)
    asked = await session.journal.find_call(named) if named else call
    if not (answer.approved and asked and asked.status == "approved" and asked.is_undecided):
        return
    mine, theirs = (each.identity(canonical(each.raw_arguments)) for each in (call, asked))
    if mine == theirs and answer.counts_for(asked, position):
        await record_answer(answer, asked, session)


async def stop_if_contradicted(answer: Answer, call: CallState, session: RunSession) -> None:
    """End a call that waits for no answer, if the person has since refused it or changed it."""
    if not answer.approved:
        reason = "a person rejected it"
        await stop_waiting(call, reason, session)
    elif answer.arguments is not None and not _is_what_will_run(answer, call):
        reason = "a person changed its arguments when it no longer waited for an answer"
    else:
        return
    await _stop(call, reason, session)


async def stop_if_question_is_gone(answer: Answer, call: CallState, session: RunSession) -> None:
    """End a call whose answered question has been pruned, as nothing says what was shown."""
    named = _call_asked_about(answer)
    if named and not await session.journal.find_call(named):
        await _stop(call, "its question has expired", session)


def _call_asked_about(answer: Answer) -> str | None:
    question = answer.question
    return call_id_of(question) if question and question.isprintable() else None


async def _stop(call: CallState, reason: str, session: RunSession) -> None:
    await session.journal.commit(
        lambda: (
            [cut_short(call, reason)]
            if call.status in ("proposed", "approved") and not call.child
            else []
        )
    )


def _is_what_will_run(answer: Answer, call: CallState) -> bool:
    if not (call.decision and call.checked):
        return True
    edited, changes = call.decision.arguments, answer.arguments or {}
    approved = call.checked.arguments if edited is None else edited
    return approved == (changes if answer.replaces else approved | changes)
