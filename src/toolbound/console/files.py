"""Whole results, and the files in prompts and results. None of their bytes can run as a page."""

from urllib.parse import quote

import msgspec
from starlette.responses import Response

from toolbound.console.rendering import IMAGES
from toolbound.console.visit import Visit
from toolbound.core.background import in_thread
from toolbound.core.errors import NotFound
from toolbound.core.messages import Media
from toolbound.core.redaction import MASK, Redactor
from toolbound.core.results import to_json
from toolbound.store import reading
from toolbound.store.results import StoredResult, stored_result

PAGE_CHARACTERS = 50_000


async def attachment(visit: Visit) -> Response:
    row = await visit.desk.readable_run(visit.viewer, visit.text("run"))
    return _file(await visit.desk.records.attachment(row.root, visit.text("digest")))


async def media(visit: Visit) -> Response:
    stored, _, _ = await _result(visit, whole=False)
    files, number = stored.outcome.media, int(visit.number("number", 0, 1e6) or 0)
    if stored.is_secret or number >= len(files):
        raise NotFound("this result has no such file")
    return _file(
        Media(files[number].data, files[number].mime_type, f"{visit.text('call')}-{number}")
    )


async def result(visit: Visit) -> Response:
    stored, redactor, root = await _result(visit)
    text = await in_thread(lambda: _masked(stored, redactor))
    pages = max(-(-len(text) // PAGE_CHARACTERS), 1)
    number = int(visit.number("page", 1, pages) or 1)
    return await visit.page(
        "result",
        call=visit.text("call"),
        tool=redactor.text(stored.tool),
        root=root,
        text=text[(number - 1) * PAGE_CHARACTERS : number * PAGE_CHARACTERS],
        number=number,
        pages=pages,
    )


async def download(visit: Visit) -> Response:
    stored, redactor, _ = await _result(visit)
    text = await in_thread(lambda: _masked(stored, redactor))
    name = f"{visit.text('call')}.{'txt' if stored.outcome.is_text else 'json'}"
    return _file(Media(text.encode(), "", name))


async def _result(visit: Visit, whole: bool = True) -> tuple[StoredResult, Redactor, str]:
    """Return a call's result, the secrets of its conversation, and its root run."""
    store, call_id = visit.desk.store, visit.text("call")
    row = await store.run_of_call(call_id)
    if not visit.viewer.may_read(row.owner):
        raise NotFound(f"there is no call {call_id}")
    stored = await stored_result(store.database, call_id, None, whole=whole)
    secrets = await store.database.read(lambda sql: reading.secrets(sql, row.conversation))
    return stored, Redactor(secrets), row.root


def _masked(stored: StoredResult, redactor: Redactor) -> str:
    if stored.is_secret:
        return MASK
    if stored.outcome.is_text or stored.outcome.error:
        return redactor.text(stored.whole)
    return msgspec.json.format(to_json(redactor.value(stored.value)) if redactor else stored.whole)


def _file(file: Media) -> Response:
    """Serve a picture as one, and anything else, SVG and HTML too, only to be saved."""
    is_image = file.mime_type in IMAGES
    name = quote(file.name or "attachment", safe="")
    headers = {
        "content-disposition": f"{'inline' if is_image else 'attachment'}; filename*=UTF-8''{name}",
        "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
        "cross-origin-resource-policy": "same-origin",
    }
    return Response(
        file.data, 200, headers, file.mime_type if is_image else "application/octet-stream"
    )
