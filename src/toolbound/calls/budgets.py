"""What a call, or a model's turn, is counted against, and what is left of that."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from toolbound.calls.results import Refused, refusal
from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.amounts import as_amount, plain
from toolbound.core.call import CallState
from toolbound.core.errors import Code, ConfigurationError, NotFound
from toolbound.core.fact_parts import BudgetState, Charge
from toolbound.core.ids import digest
from toolbound.core.principal import Principal
from toolbound.core.run import RunState
from toolbound.store.budgets import fits_again, states_of
from toolbound.store.database import Database
from toolbound.tools.budget import PERIODS, Budget
from toolbound.tools.tool import AnyTool, Tool


def name_of(budget: Budget, owner: str) -> str:
    """Return a budget's name. With none of its own, it is named after its tool or its agent."""
    return budget.name or f"{owner}.{budget.argument}"


def charge_of(
    budget: Budget, owner: str, user: Principal, run: RunState | None, amount: Decimal
) -> Charge:
    name, limit = name_of(budget, owner), as_amount(budget.limit)
    assert limit is not None
    whose: Sequence[object] = {"user": [user.tenant, user.id], "tenant": [user.tenant], None: []}[
        budget.by
    ]
    if budget.per == "run":
        assert run
        whose = [run.first_run]
    account = digest(name, budget.per == "run", whose)
    return Charge(name, account, plain(amount), plain(limit), budget.per, PERIODS[budget.per])


async def look_up(database: Database, charges: Sequence[Charge]) -> tuple[BudgetState, ...]:
    return await database.read(lambda sql: states_of(sql, charges))


async def budgets_of(call: ValidatedCall, session: RunSession) -> tuple[BudgetState, ...]:
    """Return the state of each of a write's budgets. Raises `Refused` for a faulty amount."""
    charges = []
    for budget in call.tool.options.budget:
        name = budget.argument
        declared = call.tool.schema["properties"].get(name)
        default = declared.get("default") if isinstance(declared, dict) else None
        if (amount := as_amount(call.arguments.values.get(name, default))) is None:
            message = f"{name}: must be a number, 0 or more, because it counts against a budget"
            raise Refused(refusal(Code.INVALID_ARGUMENTS, message), call.checked)
        charges.append(charge_of(budget, call.tool.name, call.context.user, call.state.run, amount))
    return await look_up(session.store.database, charges)


async def may_start_again(state: CallState, database: Database) -> bool:
    """Tell whether the budgets have room for a write that is taken over, perhaps days later."""
    charges = state.started.charges if state.started else ()
    return not charges or await database.read(lambda sql: fits_again(sql, charges, state.id))


def cost_charges(session: RunSession, cost: float) -> tuple[Charge, ...]:
    """Return what a turn of this cost is counted against. It has been spent, whatever is left."""
    amount = as_amount(cost) or Decimal(0)
    return tuple(
        replace(charge_of(budget, owner, session.user, session.run, amount), may_pass=True)
        for budget, owner in session.caller.cost_budgets
    )


def matching(
    wanted: Budget | AnyTool | str, known: Sequence[tuple[Budget, str]]
) -> list[tuple[Budget, str]]:
    """Find the budgets that an application means, each with the name of its tool or agent."""
    if isinstance(wanted, Tool):
        found = [(budget, wanted.name) for budget in wanted.options.budget]
    elif isinstance(wanted, Budget):
        found = [(wanted, "")] if wanted.name else [each for each in known if each[0] == wanted]
    else:
        found = [each for each in known if wanted in (each[1], name_of(*each))]
    if not found:
        names = ", ".join(sorted({name_of(*each) for each in known})) or "none"
        raise NotFound(f"there is no budget for {wanted!r:.100}; those known here are: {names}")
    return found


async def least_left(
    database: Database, found: Sequence[tuple[Budget, str]], user: Principal, run: RunState | None
) -> Decimal:
    if run is None and any(budget.per == "run" for budget, _ in found):
        raise ConfigurationError(
            "what is left of a budget per run depends on the run: give run_id="
        )
    owner = run.submitted.user if run else user
    charges = [charge_of(budget, name, owner, run, Decimal(0)) for budget, name in found]
    return min(Decimal(state.left) for state in await look_up(database, charges))


def is_over(state: BudgetState) -> bool:
    return Decimal(state.charge.amount) > Decimal(state.left)


def in_words(state: BudgetState) -> str:
    return f"{state.left} is left of {state.charge.limit} per {state.charge.per}"
