"""Pages from templates. Every value is escaped, and its hidden characters are spelt out."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from toolbound.console.access import Viewer
from toolbound.console.desk import Desk
from toolbound.core.ids import digest
from toolbound.core.views import Pending
from toolbound.core.visible import visible
from toolbound.display import waiting, wording

LONGEST_EDITABLE = 20_000


@dataclass(frozen=True, slots=True)
class Visit:
    request: Request
    viewer: Viewer
    desk: Desk


def question_mark(call: Pending) -> str:
    """Names the question that a person saw, so that their answer cannot land on a later one."""
    return digest(call.id, call.arguments, call.expires)


def messages_mark(call: Pending) -> str:
    """Name the later messages that a person saw, so that they approve nothing with one unread."""
    return digest(call.later_messages) if call.later_messages else ""


def editable_arguments(call: Pending) -> list[tuple[str, str]]:
    texts = ((name, visible(wording.as_text(value))) for name, value in call.arguments.items())
    return [(name, text) for name, text in texts if len(text) <= LONGEST_EDITABLE]


def link(request: Request, path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return (
        f"{quote(request.scope.get('root_path', ''))}{path}{'?' if given else ''}{urlencode(given)}"
    )


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    page = _templates.get_template(template).render(link=partial(link, request), **values)
    return HTMLResponse(page, status)


def message_page(
    request: Request,
    text: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    run_id: str | None = None,
) -> Response:
    response = render(request, "message.html", status, text=text, is_ok=status < 400, run_id=run_id)
    response.headers.update(headers or {})
    return response


def _as_text(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("toolbound.console"),
    autoescape=True,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    tones=wording.RUN_TONES,
    follow_up=wording.FOLLOW_UP,
    kind_of=waiting.kind_of,
    second_person_scopes=waiting.second_person_scopes,
    call_state=wording.call_state,
    question_mark=question_mark,
    messages_mark=messages_mark,
    editable_arguments=editable_arguments,
)
_templates.filters.update(
    budget_words=waiting.budget_words,
    duration=wording.duration,
    dollars=wording.dollars,
    counted=wording.counted,
    as_text=wording.as_text,
    listed=wording.listed,
    percent=wording.percent,
    brief=wording.brief,
    grouped="{:,}".format,
    utc=lambda at: datetime.fromtimestamp(at, UTC),
)
