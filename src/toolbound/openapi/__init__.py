"""Tools from an OpenAPI 3 or Swagger 2.0 document."""

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack
from urllib.parse import urlsplit

from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError
from toolbound.files import MAX_BYTES, parse_data
from toolbound.openapi import importer
from toolbound.openapi.credentials import Credentials, Value, Values
from toolbound.openapi.document import Document
from toolbound.openapi.files import Folder, leniently
from toolbound.openapi.importer import Operations, Skipped
from toolbound.openapi.operation import TOKEN
from toolbound.openapi.request import Request
from toolbound.openapi.tool import Settings
from toolbound.tools.declare import configure
from toolbound.tools.encoding import MAX_MEDIA_BYTES

__all__ = ["LoadOptions", "Operations", "Skipped", "load", "load_async"]

FETCH_SECONDS = 60.0
MAX_SCHEMA_CHARACTERS = 20_000

Source = str | os.PathLike[str] | Mapping[str, Any]


class LoadOptions(TypedDict, total=False):
    base_url: str | None  # replaces the document's servers, their paths included
    auth: Value | tuple[str, str] | Mapping[str, Value]
    headers: Values | None
    query: Values | None
    tags: str | Iterable[str] | None
    include: str | Iterable[str] | None  # names, or "GET /pets/*"; globs are allowed
    exclude: str | Iterable[str] | None
    namespace: str | None
    rules: Mapping[str, Mapping[str, Any]] | None  # as in `toolbound.configure`
    idempotency_key: str | None  # the header or field that takes it
    response_headers: str | Iterable[str] | None
    redirect_hosts: str | Iterable[str] | None
    max_response: int  # bytes
    max_schema: int  # characters sent to a model for one tool


def load(path_or_url: Source, **options: Unpack[LoadOptions]) -> Operations:
    """Return a tool for each operation of a document, given as a file, a URL or a dict."""
    _check(options)
    if _is_url(path_or_url):
        from toolbound.blocking import wait_for

        return wait_for(lambda: load_async(path_or_url, **options))
    return _tools(_read(path_or_url), options)


async def load_async(path_or_url: Source, **options: Unpack[LoadOptions]) -> Operations:
    """Do what `load` does, without blocking the event loop."""
    _check(options)
    if not _is_url(path_or_url):
        return await in_thread(lambda: _tools(_read(path_or_url), options))
    url = str(path_or_url)
    name = importer.origin(url) + urlsplit(url).path  # the rest may hold a credential
    data = await _download(url, name, options)
    parse = functools.partial(parse_data, data, name)
    return await in_thread(lambda: _tools(Document(leniently(parse), name, name), options))


def _is_url(source: Source) -> bool:
    return isinstance(source, str) and bool(re.match("https?://", source, re.I))


def _check(options: LoadOptions) -> None:
    if unknown := options.keys() - LoadOptions.__annotations__.keys():
        raise ConfigurationError(
            f"there is no option {min(unknown)!r} (there are: "
            f"{', '.join(LoadOptions.__annotations__)}); options of tools go in rules="
        )
    for name in ("max_response", "max_schema"):
        if type(size := options.get(name, 1)) is not int or size < 1:
            raise ConfigurationError(f"{name} must be a positive whole number, not {size!r}")
    name_of_key: Any = options.get("idempotency_key")
    if name_of_key is not None and not (
        isinstance(name_of_key, str) and TOKEN.fullmatch(name_of_key)
    ):
        raise ConfigurationError('idempotency_key names a header or a field, as "Idempotency-Key"')


def _read(source: Source) -> Document:
    if isinstance(source, str | os.PathLike):
        folder = Folder(source)
        return Document(folder.root, os.fspath(source), folder=folder)
    if not isinstance(source, Mapping):
        raise ConfigurationError(
            f"a document is a path, a URL or a dict, not {type(source).__name__}"
        )
    try:
        # A YAML library leaves numbers as keys and dates as values; and the caller keeps theirs.
        return Document(json.loads(json.dumps(dict(source), default=str)), "the document")
    except (TypeError, ValueError, RecursionError) as error:
        if isinstance(error, ConfigurationError):
            raise
        raise ConfigurationError(f"the document is not JSON data: {error}") from None


async def _download(url: str, name: str, options: LoadOptions) -> bytes:
    from yarl import URL

    from toolbound.openapi import client

    headers = {"accept": "application/json, application/yaml, */*;q=0.5"}
    fixed = options.get("headers")
    base_url = options.get("base_url") or url
    if isinstance(fixed, Mapping) and importer.origin(str(base_url)) == importer.origin(url):
        headers |= {n.lower(): value for n, value in fixed.items() if isinstance(value, str)}
    try:
        answer = await client.fetch(
            URL(url),
            Request("GET", "", headers, None),
            seconds=FETCH_SECONDS,
            limit=MAX_BYTES,
            may_go=lambda _: True,
        )
    except (client.NoAnswer, ValueError) as error:
        reason = error if isinstance(error, client.NoAnswer) else "it is not a valid URL"
        raise ConfigurationError(f"cannot fetch {name}: {reason}") from None
    if answer.is_too_large:
        raise ConfigurationError(f"{name} is larger than {MAX_BYTES:,} bytes")
    if answer.status != 200 or answer.is_cut_off:
        reason = "the answer broke off" if answer.is_cut_off else f"HTTP {answer.status}"
        raise ConfigurationError(f"cannot fetch {name}: {reason}")
    return answer.data


def _tools(document: Document, options: LoadOptions) -> Operations:
    credentials = Credentials(
        document, options.get("auth"), options.get("headers"), options.get("query")
    )
    settings = Settings(
        credentials,
        options.get("idempotency_key"),
        _listed(options.get("response_headers")) or (),
        _listed(options.get("redirect_hosts")) or (),
        options.get("max_response", MAX_MEDIA_BYTES),
        options.get("max_schema", MAX_SCHEMA_CHARACTERS),
    )
    wanted = importer.chosen(
        importer.entries(document),
        _listed(options.get("tags")),
        _listed(options.get("include")),
        _listed(options.get("exclude")) or [],
    )
    base_url, namespace = options.get("base_url"), options.get("namespace")
    server = None if base_url is None else importer.checked_url(base_url)
    prefix = f"{namespace}__" if namespace else ""
    tools = importer.imported(document, wanted, settings, server, prefix)
    credentials.check_all_used()
    return Operations(configure(tools, options.get("rules") or {}), tools.skipped)


def _listed(given: str | Iterable[str] | None) -> list[str] | None:
    return None if given is None else [given] if isinstance(given, str) else list(given)
