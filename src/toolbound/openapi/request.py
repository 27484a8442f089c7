"""From validated arguments to the bytes of a request. No I/O happens here."""

import dataclasses
import json
import mimetypes
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

from toolbound.core.messages import Media
from toolbound.core.values import from_base64
from toolbound.openapi.arguments import Layout
from toolbound.openapi.document import PLACEHOLDER
from toolbound.openapi.operation import Body, Field, Operation, encoding_of
from toolbound.openapi.styles import as_json, as_text, escaped, in_segments, pairs, single
from toolbound.tools.encoding import encode_json
from toolbound.tools.validation import Invalid

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[^;,]*)*),", re.A)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_LITERAL = "/%:@!$&'()*+,;="
_OCTETS = "application/octet-stream"
_ABSENT: Any = object()


@dataclasses.dataclass(slots=True, repr=False)
class Request:
    method: str
    target: str  # the path and the query, encoded
    headers: dict[str, str]
    body: bytes | None


def build(
    operation: Operation,
    layout: Layout,
    arguments: Mapping[str, Any],
    supplied: Iterable[tuple[Field, Any]] = (),
) -> Request:
    """Build a request, or raise `Invalid`. A supplied value replaces an argument of its name."""
    places: dict[str, dict[str, tuple[Field, Any]]] = {
        place: {} for place in ("path", "query", "header", "cookie", "body")
    }
    given = [(f, arguments[name]) for name, f in layout.fields.items() if name in arguments]
    others = [
        (Field(name, "body"), value)
        for name, value in arguments.items()
        if name not in layout.fields and name != layout.whole
    ]
    own = [(_as_issued(field), value) for field, value in supplied]
    for field, value in (*others, *given, *own):
        key = field.name.lower() if field.place == "header" else field.name
        places[field.place][key] = field, _plain(value)
    declared = [*layout.fields.values(), *layout.supplied]
    query = [quote(pair, safe=_LITERAL) for pair in operation.fixed_query]
    query += map("=".join, _pairs(places["query"].values(), declared))
    target = _path(operation.template, places["path"]) + ("?" + "&".join(query) if query else "")
    headers = _headers(operation, places["header"].values())
    if cookies := list(map("=".join, _pairs(places["cookie"].values(), declared))):
        headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), *cookies]))
    content = None
    if operation.body:
        whole = arguments.get(layout.whole, _ABSENT) if layout.whole else _ABSENT
        with _faults_of(layout.whole or "the body"):
            _check_spelling([arguments] if layout.is_open else whole, layout, declared)
            if encoded := _body(operation.body, layout, _plain(whole), places["body"]):
                content, media_type = encoded
                if operation.body.encoding == "multipart" or "content-type" not in headers:
                    headers["content-type"] = media_type
    return Request(operation.method, target, headers, content)


def _as_issued(field: Field) -> Field:
    """Mark a supplied cookie as encoded already, since it came from the server."""
    return dataclasses.replace(field, style="cookie") if field.place == "cookie" else field


@contextmanager
def _faults_of(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise Invalid([f"{name}: is not valid Unicode"]) from None
    except (ValueError, TypeError) as error:
        raise Invalid([f"{name}: {error}"]) from None


def _check_spelling(body: Any, layout: Layout, declared: Iterable[Field]) -> None:
    """Refuse a field's name in another letter case, which would undo `bind` in Go and .NET."""
    known = {*layout.inner, *(field.name for field in declared if field.place == "body")}
    folded = {name.casefold(): name for name in known}
    known |= layout.fields.keys() if layout.is_open else set()
    for fields in body if isinstance(body, list) else [body]:
        for name in fields if isinstance(fields, dict) else ():
            if name not in known and (meant := folded.get(str(name).casefold())):
                raise ValueError(f"{name!r} is another spelling of the field {meant!r}")


def _plain(value: Any) -> Any:
    """Convert a bound value, which may be a UUID, a date or a Decimal, to JSON's types."""
    if value is None or value is _ABSENT or type(value) in (str, int, float, bool, bytes, Media):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return json.loads(encode_json(value))


def _path(template: str, values: Mapping[str, tuple[Field, Any]]) -> str:
    segments = []
    for segment in re.split(r"/(?![^{}]*\})", template):
        words = PLACEHOLDER.split(segment)
        names = words[1::2]
        words[::2] = [quote(literal, safe=_LITERAL) for literal in words[::2]]
        words[1::2] = [_path_value(*values[name]) if name in values else "_" for name in names]
        segments.append("".join(words))
        # Some proxies decode a slash first, and resolve the dots afterwards.
        if names and {".", ".."} & set(re.split(r"[/\\]", unquote(segments[-1]))):
            raise Invalid([f'{names[0]}: "." and ".." cannot stand in a path'])
    return "/".join(segments)


def _path_value(field: Field, value: Any) -> str:
    with _faults_of(field.name):
        escape = in_segments if field.allows_reserved and value != "" else escaped
        if value is None or not (written := single(field, value, escape)):
            raise ValueError("is part of the path, and cannot be empty")
        return written


def _pairs(
    values: Collection[tuple[Field, Any]], declared: Iterable[Field], escape: Any = escaped
) -> Iterator[tuple[str, str]]:
    taken = {(f.place, f.name.casefold()) for f in (*declared, *(field for field, _ in values))}
    for field, value in values:
        with _faults_of(field.name):
            if isinstance(value, dict) and field.explode and field.style not in ("", "deepObject"):
                # Its keys become names of their own, and must not stand in for a bound one.
                names = {k.partition("[")[0].casefold() for k in value} - {field.name.casefold()}
                if not field.media_type and any((field.place, name) in taken for name in names):
                    raise ValueError("has a key that is the name of another parameter")
            yield from pairs(field, value, escape)


def _headers(operation: Operation, values: Iterable[tuple[Field, Any]]) -> dict[str, str]:
    headers = {"accept": operation.accept}
    for field, value in values:
        with _faults_of(field.name):
            if value is not None:
                written = headers[field.name.lower()] = single(field, value, str).strip()
                if _CONTROL.search(written):
                    raise ValueError("a header cannot hold a line break or a control character")
    return headers


def _body(
    body: Body, layout: Layout, whole: Any, fields: dict[str, tuple[Field, Any]]
) -> tuple[bytes, str] | None:
    values = {name: value for name, (_, value) in fields.items()}
    if values and layout.is_object and (whole is _ABSENT or whole is None):
        whole = {}  # a bound filter goes along even if the model gives no body
    if whole is _ABSENT and (layout.whole or not (values or body.is_required)):
        return None
    if body.encoding == "raw":
        if not layout.files:
            return as_text(whole).encode(), body.media_type
        return _file(whole, "body", body.media_type)[0], body.media_type
    if isinstance(whole, dict):
        values = whole | values
    elif isinstance(whole, list) and body.encoding == "json":
        return as_json(
            [i | values if isinstance(i, dict) else i for i in whole]
        ).encode(), body.media_type
    elif whole is not _ABSENT:
        if body.encoding != "json" and (layout.inner or body.encoding == "multipart"):
            raise ValueError("must be an object")
        return (as_json if body.encoding == "json" else as_text)(whole).encode(), body.media_type
    if body.encoding == "json":
        return as_json(values).encode(), body.media_type
    encoded = [(body.fields.get(n) or Field(n, "body"), value) for n, value in values.items()]
    if body.encoding == "form":
        return "&".join(map("=".join, _pairs(encoded, ()))).encode(), body.media_type
    return _multipart(body, encoded, layout.files)


def _multipart(
    body: Body, values: list[tuple[Field, Any]], files: Collection[str]
) -> tuple[bytes, str]:
    boundary = secrets.token_hex(16)
    chunks = []
    # Servers that stream an upload want to know about it before it starts.
    for field, value in sorted(values, key=lambda each: each[0].name in files):
        for name, data, media_type, filename in _parts(field, value, field.name in files, values):
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
            head += f'; filename="{_quoted(filename)}"' if filename else ""
            head += f"\r\nContent-Type: {_quoted(media_type)}" if media_type else ""
            chunks += [head.encode(), b"\r\n\r\n", data, b"\r\n"]
    chunks.append(f"--{boundary}--\r\n".encode())
    return b"".join(chunks), f"{body.media_type.partition(';')[0]}; boundary={boundary}"


def _parts(
    field: Field, value: Any, is_file: bool, others: list[tuple[Field, Any]]
) -> Iterator[tuple[str, bytes, str, str]]:
    if value is None:
        return
    each = value if isinstance(value, list) else [value]
    if is_file:
        yield from ((field.name, *_file(item, field.name, field.media_type)) for item in each)
    elif field.style or encoding_of(field.media_type) == "json":
        for name, written in _pairs([(field, value)], [other for other, _ in others], str):
            yield name, written.encode(), field.media_type, ""
    else:
        for item in each:
            usual = "application/json" if isinstance(item, dict | list) else ""
            yield field.name, as_text(item).encode(), field.media_type or usual, ""


def _quoted(name: str) -> str:
    return re.sub(r'["\\\x00-\x1f\x7f]', lambda found: escaped(found[0]), name)


def _file(value: Any, name: str, declared: str) -> tuple[bytes, str, str]:
    """Return a file's content, type and name. A model's text is never read as a path."""
    filename = ""
    if isinstance(value, Media):
        data, media_type = value.data, value.mime_type
    elif isinstance(value, bytes):
        data, media_type = value, declared or _OCTETS
    elif url := _DATA_URL.match(content := as_text(value)):
        options = dict(option.partition("=")[::2] for option in url[2].split(";"))
        data, media_type = unquote_to_bytes(content[url.end() :]), url[1] or declared or _OCTETS
        filename = re.split(r"[/\\]", unquote(options.get("name", "")))[-1].lstrip(".")
        if "base64" in options:
            data = from_base64(data.decode("latin-1"))
    else:
        data, media_type = content.encode(), declared or "text/plain"
    return data, media_type, filename or name + (mimetypes.guess_extension(media_type) or "")
