"""What happens to a run whose budget for the model is spent: it stops, or a person is asked.

The question is put as a call of its own, which no model has made or hears of. So it is listed,
decided and recorded like any other.
"""

import time
from decimal import Decimal

from toolbound.calls.approvals import Approval, denial
from toolbound.calls.budgets import cost_charges, in_words, look_up
from toolbound.calls.decisions import ask_in_place
from toolbound.calls.results import failure, finished
from toolbound.calls.session import RunSession
from toolbound.core.call import APPROVAL_SECONDS, CallState
from toolbound.core.fact_parts import BudgetState, Checked, Outcome
from toolbound.core.facts import CallHeld, CallProposed, Fact, RunPaused
from toolbound.core.ids import new_id
from toolbound.core.reasons import Reason

TOOL = "(spend more on the model)"


async def reason_not_to_spend(session: RunSession) -> str | None:
    """Say why a run must stop. Empty lets it take a turn, and None has it look again or wait."""
    run, asked = session.run, session.run.spending_question
    if asked and asked.question and not asked.finished:
        await _act_on_answer(asked, session)
        return None
    refusing, asking = await _spent_budgets(session)
    if refusing or (asking and asked and asked.outcome and asked.outcome.error):
        charge = (refusing or asking)[0].charge
        return f"the budget of ${charge.limit} per {charge.per} has been spent"
    if not asking or run.root.may_overspend:
        return ""
    await _ask(asking, session)
    return None


async def _spent_budgets(session: RunSession) -> tuple[list[BudgetState], list[BudgetState]]:
    """Return the budgets that allow no further turn: those that refuse, and those that ask."""
    states = await look_up(session.store.database, cost_charges(session, 0))
    spent: dict[str, list[BudgetState]] = {"refuse": [], "ask": []}
    for (budget, _), state in zip(session.caller.cost_budgets, states, strict=True):
        if Decimal(state.left) <= 0:
            spent[budget.over].append(state)
    return spent["refuse"], spent["ask"]


async def _ask(spent: list[BudgetState], session: RunSession) -> None:
    run, journal = session.run, session.journal
    if not (asked := run.spending_question):
        proposed = CallProposed(
            run=run.id, call=new_id("call"), tool=TOOL, arguments="{}", is_for_spending=True
        )
        await journal.append([proposed], session.lease)
        return
    question = CallHeld(
        run=run.id,
        call=asked.id,
        checked=Checked({}),
        questions=("budget",),
        reasons=tuple(
            Reason("over budget", f"{each.charge.name} per {each.charge.per}", in_words(each))
            for each in spent
        ),
        revision="",
        fingerprint=asked.id,
        expires=time.time() + APPROVAL_SECONDS,
        budgets=tuple(spent),
    )
    await journal.append([question], session.lease)


async def _act_on_answer(asked: CallState, session: RunSession) -> None:
    if session.caller.on_approval:
        await ask_in_place(session, [asked])

    def next_fact() -> list[Fact]:
        approval = Approval.of(asked)
        assert approval
        if error := denial(approval, time.time()):
            return [finished(asked, failure(error))]
        if approval.is_given:
            return [finished(asked, Outcome("true"))]
        return [RunPaused(run=asked.run.id, wake_at=asked.expires, totals=asked.run.totals)]

    await session.journal.commit(next_fact, session.lease)
