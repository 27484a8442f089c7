"""One operation, read alike from Swagger 2.0 and OpenAPI 3: where each value goes, and how."""

import logging
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolbound.core.messages import JsonObject
from toolbound.openapi.document import PLACEHOLDER, Document
from toolbound.schema.loose import Unusable, is_true, items, mapping, shortened, strings, text

MAX_DESCRIPTION = 1024
JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)

Encoding = Literal["json", "form", "multipart", "raw"]
_PREFERRED: tuple[Encoding, ...] = ("json", "form", "multipart", "raw")
_USUAL_STYLES = {"path": "simple", "query": "form", "header": "simple", "cookie": "form"}
_COLLECTIONS = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_STYLES = {"simple", "form", "label", "matrix", "deepObject", "cookie", *_COLLECTIONS.values()}
# A name in a path's template, with any mark that says that its value spans several segments:
# {+name} of RFC 6570, {name=shelves/*} of Google, {name+} of AWS, and {*name} or {name:path}.
_IN_TEMPLATE = re.compile(r"([+*]*)(.*?)([+*]*|:path|=.*)", re.S)

log = logging.getLogger("toolbound")


@dataclass(frozen=True, slots=True)
class Field:
    """A parameter, or a top-level field of a body."""

    name: str
    place: str  # path, query, header, cookie or body
    style: str = ""  # with none, a structured value is written as JSON
    explode: bool = True
    allows_reserved: bool = False
    media_type: str = ""
    is_required: bool = False
    source: Any = None  # its schema, as the document has it
    description: str = ""


@dataclass(frozen=True, slots=True)
class Body:
    media_type: str
    source: Any
    is_required: bool
    description: str = ""
    fields: dict[str, Field] = field(default_factory=dict)  # those with an encoding of their own

    @property
    def is_merge_patch(self) -> bool:
        return "merge-patch+json" in self.media_type.lower()

    @property
    def encoding(self) -> Encoding:
        return encoding_of(self.media_type)


def encoding_of(media_type: str) -> Encoding:
    bare = media_type.partition(";")[0].strip().lower()
    if bare.endswith(("/json", "+json")):
        return "json"
    return "form" if bare == FORM else "multipart" if bare.startswith("multipart/") else "raw"


class Operation:
    def __init__(
        self, document: Document, method: str, path: str, item: JsonObject, source: Any
    ) -> None:
        if not isinstance(source, dict):
            raise Unusable("it is not an object")
        self.method = method.upper()
        # Documents tell operations on one path apart by a fragment, or fix a query in the path.
        template, _, query = path.partition("#")[0].partition("?")
        self.template = "/" + template.strip().removeprefix("/")
        self.fixed_query = [pair for pair in query.split("&") if pair and "{" not in pair]
        self.description = _description(source, item, f"{self.method} {self.template}")
        self.security = source.get("security", document.root.get("security"))
        declared = _declared(document, item, source)
        self.parameters = self._in_path(declared, document) + [
            _field(parameter, document)
            for (place, _), parameter in declared.items()
            if place in ("query", "header", "cookie")
        ]
        self.body = _body(document, source) or _swagger_body(document, source, declared)
        self.accept = _accept(document, source)

    def _in_path(
        self, declared: dict[tuple[str, str], JsonObject], document: Document
    ) -> list[Field]:
        """List the parameters that the path's template has, which documents often get wrong."""
        spanning = set()

        def bare(placeholder: re.Match[str]) -> str:
            written = placeholder[1].strip()
            before, name, after = _IN_TEMPLATE.fullmatch(written).groups()  # type: ignore[union-attr]
            if before or after not in ("", "*", "=*"):
                spanning.add(name)
            return "{" + name + "}"

        self.template = PLACEHOLDER.sub(bare, self.template)
        if re.search("[{}]", PLACEHOLDER.sub("", self.template)):
            raise Unusable("the braces in its path do not pair up")
        usual = {"in": "path", "type": "string"}
        fields = [
            _field(declared.get(("path", name), usual | {"name": name}), document)
            for name in dict.fromkeys(PLACEHOLDER.findall(self.template))
        ]
        return [replace(f, allows_reserved=True) if f.name in spanning else f for f in fields]


def _description(source: JsonObject, item: JsonObject, route: str) -> str:
    told = source if source.get("summary") or source.get("description") else item
    summary, more = text(told.get("summary")), text(told.get("description"))
    more = re.sub(r"</?(?:p|code|em|strong|a)(?: [^<>]*)?>", "", more[: 4 * MAX_DESCRIPTION])
    whole = more if more.startswith(summary) else f"{summary}\n\n{more}".strip()
    return shortened(
        "Deprecated. " * is_true(source.get("deprecated")) + (whole or route), MAX_DESCRIPTION
    )


def _declared(
    document: Document, item: JsonObject, source: JsonObject
) -> dict[tuple[str, str], JsonObject]:
    """Return the parameters by place and name. The operation's own replace those of its path."""
    found = {}
    for part in (item, source):
        if not isinstance(part.get("parameters") or [], list):
            raise Unusable('"parameters" is not a list')
        for parameter in map(document.resolved, filter(None, items(part.get("parameters")))):
            place, name = text(parameter.get("in")).lower(), parameter.get("name")
            name = str(name) if type(name) is int else text(name)
            if not name and place != "body":
                raise Unusable("a parameter has no name")
            if place not in (*_USUAL_STYLES, "body", "formdata"):
                raise Unusable(f"the parameter {name!r} has no known place (in: {place!r})")
            if place in ("header", "cookie") and not TOKEN.fullmatch(name):
                if is_true(parameter.get("required")):
                    raise Unusable(f"{name!r} cannot be the name of a {place}")
                log.warning("Left out the parameter %r, which cannot be a %s", name, place)
                continue
            key = name.lower() if place == "header" else "" if place == "body" else name
            found[place, key] = parameter | {"in": place, "name": name}
    return found


def _field(parameter: JsonObject, document: Document) -> Field:
    place = parameter["in"].replace("formdata", "body")
    usual = _USUAL_STYLES.get(place, "form")
    style, media_type = text(parameter.get("style")) or usual, ""
    if style not in _STYLES:
        log.warning("The parameter %r has the unknown style %r", parameter["name"], style)
    explode = is_true(parameter.get("explode", style in ("form", "cookie")))
    if document.is_swagger or "collectionFormat" in parameter:
        collection = text(parameter.get("collectionFormat"))
        style, explode = _COLLECTIONS.get(collection, usual), collection == "multi"
    source = parameter.get("schema")
    if content := mapping(parameter.get("content")):
        media_type, described = next(iter(content.items()))
        source = mapping(described).get("schema")
    elif source is None:
        source = {key: value for key, value in parameter.items() if key != "required"}
    return Field(
        parameter["name"],
        place,
        style,
        explode,
        is_true(parameter.get("allowReserved")) or is_true(parameter.get("x-ms-skip-url-encoding")),
        media_type,
        place == "path" or is_true(parameter.get("required")),
        source,
        text(parameter.get("description")),
    )


def _body(document: Document, source: JsonObject) -> Body | None:
    declared = document.resolved(source.get("requestBody"))
    content = mapping(declared.get("content"))
    if not content:
        return None
    chosen, media_type = _best_type(
        {name: document.resolved(mapping(each).get("schema")) for name, each in content.items()}
    )
    described = mapping(content[chosen])
    return Body(
        media_type,
        described.get("schema"),
        is_true(declared.get("required")),
        text(declared.get("description")),
        {n: _encoded(n, mapping(how)) for n, how in mapping(described.get("encoding")).items()},
    )


def _encoded(name: str, how: JsonObject) -> Field:
    is_styled = not how.keys().isdisjoint({"style", "explode", "allowReserved"})
    style = text(how.get("style")) or "form" * is_styled
    media_type = text(how.get("contentType")).partition(",")[0]
    return Field(
        name,
        "body",
        style,
        is_true(how.get("explode", style in ("form", ""))),
        media_type="" if is_styled or "*" in media_type else media_type,
    )


def _swagger_body(
    document: Document, source: JsonObject, declared: dict[tuple[str, str], JsonObject]
) -> Body | None:
    consumes = strings(source.get("consumes", document.root.get("consumes")))
    if whole := declared.get(("body", "")):
        schema = whole.get("schema")
        _, media_type = _best_type(dict.fromkeys(consumes or ["*/*"], document.resolved(schema)))
        told = text(whole.get("description"))
        return Body(media_type, schema, is_true(whole.get("required")), told)
    fields = [_field(p, document) for (place, _), p in declared.items() if place == "formdata"]
    if not fields:
        return None
    encodings = set(map(encoding_of, consumes))
    has_file = any(mapping(each.source).get("type") == "file" for each in fields)
    is_multipart = has_file or ("multipart" in encodings and "form" not in encodings)
    required = [each.name for each in fields if each.is_required]
    schema = {"properties": {each.name: each.source for each in fields}, "required": required}
    return Body(
        MULTIPART if is_multipart else FORM,
        schema,
        bool(required),
        fields={each.name: each for each in fields},
    )


def _best_type(schemas: dict[str, JsonObject]) -> tuple[str, str]:
    """Choose one of a body's types. Return its name, and the type to send for it."""
    sent = {name: _concrete(name, schema) for name, schema in schemas.items()}

    def rank(name: str) -> tuple[bool, int, bool, bool]:
        encoding, is_unusual = _rank(sent[name])
        is_file = schemas[name].get("format") == "binary"
        # Kubernetes offers every kind of patch for one object, but a JSON Patch is a list.
        is_misfit = "json-patch" in name and schemas[name].get("type") != "array"
        return is_file and encoding_of(sent[name]) != "raw", encoding, is_misfit, is_unusual

    best = min(sent, key=rank)
    return best, sent[best]


def _concrete(media_type: str, schema: JsonObject) -> str:
    """Return a type that can be sent, for one that may be a range such as */*."""
    if re.fullmatch(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", media_type := media_type.strip(), re.A):
        return media_type
    if schema.get("format") == "binary" or media_type.startswith(("image/", "audio/", "video/")):
        return "application/octet-stream"
    return {"text/*": "text/plain", "multipart/*": MULTIPART}.get(media_type, JSON)


def _rank(media_type: str) -> tuple[int, bool]:
    return _PREFERRED.index(encoding_of(media_type)), media_type.partition(";")[0] != JSON


def _accept(document: Document, source: JsonObject) -> str:
    offered = strings(source.get("produces", document.root.get("produces")))
    for status, response in mapping(source.get("responses")).items():
        if status.startswith("2"):
            try:
                offered += mapping(document.resolved(response).get("content"))
            except Unusable:
                continue  # the request does not depend on it
    usable = [name for name in offered if name == _concrete(name, {})]
    return f"{min(usable, key=_rank)}, */*;q=0.5" if usable else f"{JSON}, */*;q=0.5"
