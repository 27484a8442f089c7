"""What a waiting call waits for, in words."""

from typing import Literal

from toolbound.core.views import BudgetLeft, Pending

Kind = Literal["approval", "deferred", "unknown_outcome"]


def kind_of(call: Pending) -> Kind:
    if call.expires is None:
        return "unknown_outcome"
    return "approval" if call.questions else "deferred"


def is_over_budget(call: Pending) -> bool:
    return "budget" in call.questions


def second_person_scopes(call: Pending) -> tuple[str, ...]:
    """Return the scopes that a second person needs to approve it, or none if the user may."""
    return call.approvers or (("approve",) if is_over_budget(call) else ())


def budget_words(budget: BudgetLeft) -> str:
    over = (
        f", which is {budget.amount - budget.left:,f} over" if budget.amount > budget.left else ""
    )
    return (
        f"{budget.name}: {budget.left:,f} of {budget.limit:,f} per {budget.per} is left, "
        f"and this takes {budget.amount:,f}{over}"
    )
