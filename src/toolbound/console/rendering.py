"""The console's pages and links, and the page that a refusal gets."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from toolbound.core import errors
from toolbound.display import waiting, wording
from toolbound.display.templates import templates_of

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # not SVG, which can hold a script

_STATUSES: dict[type[errors.ToolboundError], int] = {
    errors.ConfigurationError: 400,
    errors.NotAllowed: 403,
    errors.NotFound: 404,
    errors.AlreadyDecided: 409,
    errors.Conflict: 409,
}
REFUSALS = tuple(_STATUSES)


def status_of(refusal: Exception) -> int:
    return next(code for kind, code in _STATUSES.items() if isinstance(refusal, kind))


def sentence(refusal: Exception) -> str:
    """Make a sentence of an error's text, unless it starts with the name of an argument."""
    text = str(refusal).removesuffix(".")
    return f"{text if text.split(' ')[0].endswith(':') else text[:1].upper() + text[1:]}."


def link(request: Request, path: str, /, **query: object) -> str:
    given = urlencode({name: v for name, v in query.items() if v not in (None, "")}, doseq=True)
    return f"{quote(request.scope.get('root_path', ''))}{path}{given and '?'}{given}"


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


_templates = templates_of("toolbound.console")
_templates.globals.update(
    tones=wording.RUN_TONES,
    follow_up=wording.FOLLOW_UP,
    images=IMAGES,
    second_person_scopes=waiting.second_person_scopes,
    refusals={},
    typed={},
)
_templates.filters.update(budget_words=waiting.budget_words)
