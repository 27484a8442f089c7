"""Times and durations as ISO 8601 text, with every nanosecond, and with no years of 365 days."""

import datetime
from typing import Any

_SECOND = 10**18  # in attoseconds, NumPy's finest unit
_UNITS = {
    **{
        unit: _SECOND // 1000**n for n, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
    },
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
    "D": 86_400 * _SECOND,
    "W": 604_800 * _SECOND,
}


def duration(count: int, unit: str) -> str:
    """Write a count of one of NumPy's units."""
    sign = "-" * (count < 0)
    if unit in ("Y", "M"):
        return f"{sign}P{abs(count)}{unit}"
    seconds, fraction = divmod(abs(count) * _UNITS[unit], _SECOND)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = (f"{hours}H" if hours else "") + (f"{minutes}M" if minutes else "")
    if seconds or fraction or not (days or clock):
        clock += f"{seconds}.{fraction:018}".rstrip("0").rstrip(".") + "S"
    return f"{sign}P{f'{days}D' if days else ''}{clock and 'T'}{clock}"


def numpy_durations(array: Any) -> list[Any]:
    unit = array.dtype.name.partition("[")[2].rstrip("]")
    pairs = zip(array.astype("int64").tolist(), (array != array).tolist(), strict=True)
    return [None if is_gap else duration(n, unit) if unit else n for n, is_gap in pairs]


def numpy_times(array: Any) -> list[str | None]:
    return [None if text == "NaT" else trimmed(text) for text in array.astype(str).tolist()]


def trimmed(text: str) -> str:
    """Drop the zeros that end a time's fraction, in threes."""
    if "." not in text:
        return text
    while text.endswith("000"):
        text = text[:-3]
    return text.rstrip(".")


def pandas_time(value: Any) -> Any:
    """Return text, or the value itself if it is written truly as a `datetime`."""
    return value.isoformat() if value.nanosecond else value


def plain_duration(value: datetime.timedelta) -> Any:
    """Return text from 365 days on, where pydantic would write years, or else the value itself."""
    microseconds = value // datetime.timedelta.resolution
    return value if abs(value).days < 365 else duration(microseconds, "us")


def pandas_duration(value: Any) -> Any:
    if not value.nanoseconds:
        return plain_duration(value)
    return duration(int(value.to_timedelta64().astype("int64")), value.unit)
