"""From a document to its tools: which operations, under what names, on which server."""

import functools
import logging
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.openapi.arguments import Layout
from toolbound.openapi.document import METHODS, Document
from toolbound.openapi.operation import TOKEN, Operation
from toolbound.openapi.tool import Endpoint, OperationTool, Settings
from toolbound.schema.dialects import Schemas
from toolbound.schema.loose import Unusable, mapping, strings, text
from toolbound.tools.tables import unique_labels
from toolbound.tools.tool import AnyTool

log = logging.getLogger("toolbound")


class Skipped(NamedTuple):
    name: str
    method: str
    path: str
    reason: str


class Operations(list[AnyTool]):
    """The tools of one document, in its order. `skipped` tells which were left out, and why."""

    def __init__(self, tools: Iterable[AnyTool] = (), skipped: Iterable[Skipped] = ()) -> None:
        super().__init__(tools)
        self.skipped = list(skipped)


class Entry(NamedTuple):
    """An operation that is known by name, and has not been read yet."""

    name: str
    method: str
    path: str
    item: JsonObject
    source: Any
    fault: str = ""

    @property
    def tags(self) -> list[str]:
        return strings(mapping(self.source).get("tags"))

    def matches(self, pattern: str) -> bool:
        labels = (self.name, f"{self.method.upper()} {self.path}")
        return any(label == pattern or fnmatchcase(label, pattern) for label in labels)

    def has_tag(self, tag: str) -> bool:
        return tag.casefold() in map(str.casefold, self.tags)


def entries(document: Document) -> list[Entry]:
    """List the operations. They are named over the whole document, so no filter changes a name."""
    found = list(_entries(document))
    if not found:
        log.warning("%s describes no operation, so it gives no tools", document.name)
    names = unique_labels(entry.name for entry in found)
    return [entry._replace(name=name) for entry, name in zip(found, names, strict=True)]


def _entries(document: Document) -> Iterator[Entry]:
    for path, declared in document.paths():
        try:
            item = document.resolved(declared)
        except Unusable as fault:
            yield Entry(path, "*", path, {}, None, str(fault))
            continue
        for key, source in item.items():
            if (method := key.lower()) in METHODS:
                yield _entry(document, method, path, item, source)
        for method, source in mapping(item.get("additionalOperations")).items():
            entry = _entry(document, method.lower(), path, item, source)
            is_usable = TOKEN.fullmatch(method) and method.upper() != "CONNECT"
            yield entry if is_usable else entry._replace(fault="its method cannot be sent")


def _entry(document: Document, method: str, path: str, item: JsonObject, source: Any) -> Entry:
    fault = ""
    try:
        source = document.resolved(source) if isinstance(source, dict) else source
    except Unusable as error:
        fault = str(error)
    given = mapping(source).get("operationId")
    name = str(given) if type(given) is int else text(given)
    name = name or "_".join([method, *re.findall(r"\w+", path)])
    return Entry(name, method, path, item, source, fault)


def chosen(
    found: list[Entry], tags: list[str] | None, include: list[str] | None, exclude: list[str]
) -> list[Entry]:
    """Filter the operations. Refuse a filter that fits none, as a misspelt `exclude` does."""
    for tag in tags or ():
        if not any(entry.has_tag(tag) for entry in found):
            known = ", ".join(sorted({tag for entry in found for tag in entry.tags})[:50])
            raise ConfigurationError(f"no operation has the tag {tag!r} (there are: {known})")
    for pattern in (*(include or ()), *exclude):
        if not any(entry.matches(pattern) for entry in found):
            raise ConfigurationError(f"{pattern!r} matches no operation")
    return [
        entry
        for entry in found
        if (tags is None or any(map(entry.has_tag, tags)))
        and (include is None or any(map(entry.matches, include)))
        and not any(map(entry.matches, exclude))
    ]


def imported(
    document: Document, wanted: list[Entry], settings: Settings, base_url: str | None, prefix: str
) -> Operations:
    is_old = document.version.startswith(("2", "3.0"))
    schemas = Schemas(document.target, ignores_siblings=is_old, for_request=True)
    tools = Operations()
    for entry in wanted:
        try:
            if entry.fault:
                raise Unusable(entry.fault)
            operation = Operation(document, entry.method, entry.path, entry.item, entry.source)
            supplies = functools.partial(settings.supplies, method=operation.method)
            endpoint = Endpoint(
                operation,
                Layout(operation, schemas, supplies),
                base_url or _named_server(document, entry, settings),
                settings,
                is_write=entry.method not in ("get", "head"),
            )
            tools.append(OperationTool(prefix + entry.name, endpoint, entry.tags))
        except (Unusable, RecursionError) as fault:
            reason = str(fault) if isinstance(fault, Unusable) else "it is nested too deeply"
            tools.skipped.append(Skipped(entry.name, entry.method.upper(), entry.path, reason))
            log.warning("Skipped the operation %r (%s %r): %s", *tools.skipped[-1])
        if lost := "; ".join(dict.fromkeys(schemas.lost)):
            log.warning("The operation %r is checked without: %.2000s", entry.name, lost)
            schemas.lost.clear()
    return tools


def _named_server(document: Document, entry: Entry, settings: Settings) -> str:
    try:
        server = checked_url(document.server(entry.source, entry.item))
    except ValueError:
        raise ConfigurationError("the document names no usable server; give base_url=") from None
    if document.url and settings.credentials and origin(server) != origin(document.url):
        raise ConfigurationError(
            f"the fetched document would send the credentials to {origin(server)}; "
            "if that is right, say so with base_url="
        )
    return server


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def checked_url(url: Any) -> str:
    """Return a server's URL, encoded and with no closing slash. No error repeats it."""
    try:
        parts = urlsplit(str(url).strip())
        host = parts.netloc.encode("idna").decode()
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s{}\\]", host) or "{" in parts.path:
        raise ConfigurationError("base_url must be a whole URL, such as https://api.example.com/v1")
    if "@" in host or parts.query or parts.fragment:
        raise ConfigurationError("base_url cannot hold a password or a query; use auth= or query=")
    return f"{parts.scheme}://{host}{quote(parts.path, safe='/%:@!$&()*+,;=')}".rstrip("/")
