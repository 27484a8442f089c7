"""Budgets in the store: exact sums over sliding windows, the same for every process.

Each use holds the running total of its account. So what was spent in a window is the difference of
two rows, however many lie between. Amounts are text, because SQLite has no exact decimals.
"""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from toolbound.core.amounts import EXACT, plain
from toolbound.core.fact_parts import BudgetState, Charge
from toolbound.core.views import BudgetLeft, budget_view
from toolbound.store.database import Sql

# Changing its row makes other transactions on an account wait for this one.
_LOCK = (
    "INSERT INTO journal_budgets VALUES (?, ?) ON CONFLICT (account) "
    "DO UPDATE SET uses = journal_budgets.uses + excluded.uses RETURNING uses"
)
_USES = "FROM journal_budget_uses WHERE account = ?"
_LATEST = "ORDER BY used DESC, number DESC LIMIT 1"
# One statement, so that both totals are of one moment.
_TOTALS = (
    f"SELECT (SELECT total {_USES} {_LATEST}), "
    f"(SELECT total {_USES} AND used <= epoch_now() - ? {_LATEST})"
)
_FOR_EVER = 1e12


class OverBudget(Exception):
    """Another call has just used what this one needed."""


def left_of(sql: Sql, charge: Charge) -> Decimal:
    """Return what is left of a charge's budget. After an approved excess that is 0."""
    values = (charge.account, charge.account, charge.seconds or _FOR_EVER)
    total, before = sql.execute(_TOTALS, values).fetchone()
    spent = EXACT.subtract(Decimal(total or 0), Decimal(before or 0))
    return max(EXACT.subtract(Decimal(charge.limit), spent), Decimal(0))


def states_of(sql: Sql, charges: Sequence[Charge]) -> tuple[BudgetState, ...]:
    return tuple(BudgetState(charge, plain(left_of(sql, charge))) for charge in charges)


def with_current_budgets(sql: Sql, states: Sequence[BudgetState]) -> tuple[BudgetLeft, ...]:
    return tuple(map(budget_view, states_of(sql, [state.charge for state in states])))


def spend(sql: Sql, charges: Sequence[Charge], call_id: str | None) -> None:
    """Count a use in each account. Raises `OverBudget`, which undoes the transaction."""
    amounts = {charge.account: charge.amount for charge in charges}
    numbers = {name: sql.execute(_LOCK, (name, 1)).fetchall()[0][0] for name in sorted(amounts)}
    for charge in charges:
        if not charge.may_pass and Decimal(charge.amount) > left_of(sql, charge):
            raise OverBudget
    for account, amount in amounts.items():
        query = f"SELECT total, used {_USES} {_LATEST}"
        total, used = sql.execute(query, (account,)).fetchone() or (0, 0.0)
        # A clock that is set back must not put the uses out of order.
        sql.execute(
            "INSERT INTO journal_budget_uses VALUES "
            "(?, ?, CASE WHEN epoch_now() > ? THEN epoch_now() ELSE ? END, ?, ?, 1, ?)",
            (
                *(account, numbers[account], used, used, call_id, amount),
                plain(EXACT.add(Decimal(total), Decimal(amount))),
            ),
        )


def fits_again(sql: Sql, charges: Sequence[Charge], call_id: str) -> bool:
    """Tell whether a call that was counted when it first started may start anew now."""
    return all(
        charge.may_pass or Decimal(charge.amount) <= left_of(sql, charge)
        for charge in _as_of_now(sql, charges, call_id)
    )


def spend_again(sql: Sql, charges: Sequence[Charge], call_id: str) -> None:
    """Move a call's uses to now, or a late second start would fall outside every window."""
    set_counted(sql, charges, call_id, is_counted=False)
    renewed = _as_of_now(sql, charges, call_id)
    sql.execute("UPDATE journal_budget_uses SET call_id = NULL WHERE call_id = ?", (call_id,))
    spend(sql, renewed, call_id)


def _as_of_now(sql: Sql, charges: Sequence[Charge], call_id: str) -> list[Charge]:
    """Let a charge pass if the call's earlier use is still in its window, and so has its room."""
    query = "SELECT epoch_now() - MAX(used) FROM journal_budget_uses WHERE call_id = ?"
    age = sql.execute(query, (call_id,)).fetchone()[0] or 0
    return [
        replace(charge, may_pass=True) if age < (charge.seconds or _FOR_EVER) else charge
        for charge in charges
    ]


def set_counted(sql: Sql, charges: Sequence[Charge], call_id: str, is_counted: bool) -> None:
    """Give a call's amounts back, or count them again if it turns out to have happened."""
    for account in sorted({charge.account for charge in charges}):
        sql.execute(_LOCK, (account, 0)).fetchall()
        changed = sql.execute(
            "UPDATE journal_budget_uses SET is_counted = ? WHERE call_id = ? AND account = ? "
            "AND is_counted <> ? RETURNING number, amount",
            (int(is_counted), call_id, account, int(is_counted)),
        )
        for number, amount in changed.fetchall():
            move = EXACT.add if is_counted else EXACT.subtract
            query = (
                "SELECT number, total FROM journal_budget_uses WHERE account = ? AND number >= ?"
            )
            later = sql.execute(query, (account, number)).fetchall()
            sql.executemany(
                "UPDATE journal_budget_uses SET total = ? WHERE account = ? AND number = ?",
                [(plain(move(Decimal(total), Decimal(amount))), account, n) for n, total in later],
            )
