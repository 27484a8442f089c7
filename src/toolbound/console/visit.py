"""One request to the console: who makes it, what it asks for, and the page that answers it."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from toolbound.console.access import Viewer
from toolbound.console.desk import Desk
from toolbound.console.rendering import render
from toolbound.store.filters import Filter
from toolbound.store.inbox import count_waiting

LARGEST_FORM = 10_000_000
MOST_FIELDS = 20_000
MINUTES_OFF_UTC = 24 * 60


@dataclass(frozen=True, slots=True)
class Visit:
    request: Request
    viewer: Viewer
    desk: Desk

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def given(self, *names: str) -> dict[str, str]:
        """Return these parts of the address, for the links that keep them."""
        return {name: self.text(name).strip() for name in names}

    def number(self, name: str, least: float, most: float) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            if least <= float(text) <= most:
                return float(text)
        except ValueError:
            pass
        raise HTTPException(400, f"'{name}' is a number from {least:,.0f} to {most:,.0f}.")

    def filter(self) -> Filter:
        """Read the filters on user, tool and days. The last day is included."""
        user, tool = self.given("user", "tool").values()
        return Filter(None, user or None, tool or None, self._day("from", 0), self._day("to", 1))

    def _day(self, name: str, days_later: int) -> float | None:
        if not (text := self.text(name)):
            return None
        # The page's script says how far the viewer's clock is behind UTC.
        behind = self.number(f"{name}_zone", -MINUTES_OFF_UTC, MINUTES_OFF_UTC) or 0
        try:
            day = date.fromisoformat(text) + timedelta(days_later)
        except (ValueError, OverflowError):
            raise HTTPException(400, f"'{name}' is a day, as in 2027-01-31.") from None
        return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() + 60 * behind

    async def form(self) -> dict[str, str]:
        size = self.request.headers.get("content-length", "")
        if not size.isdecimal() or int(size) > LARGEST_FORM:
            raise HTTPException(
                413, f"A form states its length, of at most {LARGEST_FORM:,} bytes."
            )
        limits = {"max_files": 0, "max_fields": MOST_FIELDS, "max_part_size": LARGEST_FORM}
        async with self.request.form(**limits) as form:
            return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}

    async def count_inbox(self) -> int:
        return await self.desk.store.database.scan(partial(count_waiting, reach=self.viewer.reach))

    async def page(
        self, name: str, status: int = 200, badge: int | None = None, **values: Any
    ) -> Response:
        """Render a page under the count of the viewer's inbox, which a caller may have at hand."""
        badge = await self.count_inbox() if badge is None else badge
        values = {"page": name, "viewer": self.viewer, "badge": badge, **values}
        return render(self.request, f"{name}.html", status, troubles=self.desk.troubles, **values)
