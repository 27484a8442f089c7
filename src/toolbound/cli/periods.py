"""Times and lengths of time, as typed."""

import re
import time
from datetime import datetime, timedelta
from typing import Annotated

import typer

SinceOption = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="An age such as 30m, 24h, 7d or 4w, or an ISO date or time."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Up to, not including.")]
OfUserOption = Annotated[str | None, typer.Option("--user", metavar="NAME", help="This user's.")]
OfTenantOption = Annotated[
    str | None, typer.Option("--tenant", metavar="NAME", help="This tenant's.")
]
OfToolOption = Annotated[
    str | None, typer.Option("--tool", metavar="NAME", help="Only those with this tool.")
]

LONG_UNITS = ("hours", "days", "weeks")


def length(text: str, units: tuple[str, ...] = ("minutes", *LONG_UNITS)) -> timedelta | None:
    """Parse a length such as "90d", "2 hours" or "day". Return None for anything else."""
    found = re.fullmatch(r"(\d{1,4}(?:\.\d+)?)? ?([a-z]+)", text.strip().lower())
    unit = found and next((unit for unit in units if unit.startswith(found[2])), None)
    return timedelta(**{unit: float(found[1] or 1)}) if found and unit else None


def moment(text: str | None, option: str) -> datetime | timedelta | None:
    """Parse a time, or how long ago it was. A time with no zone is local."""
    if text is None:
        return None
    if (age := length(text)) is not None:
        return age
    try:
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            f"{option} is an age such as 24h or 7d, or a date such as 2026-03-01, not '{text}'"
        ) from None


def unix_time(text: str | None, option: str) -> float | None:
    when = moment(text, option)
    if isinstance(when, timedelta):
        return time.time() - when.total_seconds()
    return when.timestamp() if when else None
