"""Exact amounts, for budgets."""

from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

LARGEST_AMOUNT = Decimal("1e30")

# Within these bounds no sum is ever rounded.
EXACT = Context(prec=80)
_FINEST = Decimal("1e-30")


def as_amount(value: Any) -> Decimal | None:
    """Return a number as it was written, or None if it is not one from 0 up to the largest."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    amount = Decimal(repr(float(value))) if isinstance(value, float) else Decimal(value)
    if not amount.is_finite() or not 0 <= amount < LARGEST_AMOUNT:
        return None
    rounded = amount.quantize(_FINEST, ROUND_CEILING, EXACT)
    return (
        amount.copy_abs() if rounded == amount and amount else rounded.normalize(EXACT).copy_abs()
    )


def plain(amount: Decimal) -> str:
    """Write an amount with no exponent."""
    return f"{amount:f}"
