"""Finding hosted tools in Gemini's replies: in parts, and in a candidate's metadata."""

from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from toolbound.core.messages import JsonObject
from toolbound.models.hosted import HostedUses
from toolbound.models.reader import has_content

# Any other field of a part counts as a hosted tool, except one that describes the part.
_OWN_FIELDS = frozenset(
    {"text", "thought", "thoughtSignature", "functionCall", "inlineData", "fileData"}
    | {"mediaResolution", "audioTranscription"}
)
# Gemini sends some of these whenever search is offered, even if it was not used.
_NOT_GROUNDING = ("searchEntryPoint", "retrievalMetadata", "googleMapsWidgetContextToken")
_QUERIES = ("webSearchQueries", "imageSearchQueries", "retrievalQueries")
_TOOL_OF_SOURCE = {"retrievedContext": "file_search", "maps": "google_maps"}


def add_parts(hosted: HostedUses, parts: list[JsonObject]) -> None:
    for part in parts:
        for key, value in part.items():
            if key not in _OWN_FIELDS and not key.endswith("Metadata"):
                _add_field(hosted, key, value if isinstance(value, dict) else {key: value})


def _add_field(hosted: HostedUses, key: str, fields: JsonObject) -> None:
    use_id = fields.get("id")
    if key == "executableCode":
        hosted.add_use("code_execution", fields, use_id)
    elif key == "codeExecutionResult":
        hosted.add_result("code_execution", fields, use_id)
    elif key == "toolCall":
        hosted.add_use(_tool_name(fields), fields.get("args"), use_id)
    elif key == "toolResponse":
        response = fields.get("response")
        if isinstance(response, dict):  # the suggestions are a widget's HTML
            response = {k: v for k, v in response.items() if k != "search_suggestions"}
        hosted.add_result(_tool_name(fields), response, use_id)
    else:
        hosted.add_result(to_snake(key), fields, use_id)


def _tool_name(fields: JsonObject) -> str:
    name = str(fields.get("toolName") or str(fields.get("toolType") or "").lower())
    return "google_search" if name.startswith("google_search") else name


def add_grounding(hosted: HostedUses, pieces: list[JsonObject]) -> int:
    """Add what a reply was grounded in, and return the number of web searches that it took."""
    found: dict[str, list[Any]] = {}
    for piece in pieces:
        for key, value in piece.items():
            if value and key not in _NOT_GROUNDING:
                kept = found.setdefault(key, [])
                kept += [
                    v for v in (value if isinstance(value, list) else [value]) if v not in kept
                ]
    queries = {key: [query for query in found.pop(key, ()) if query] for key in _QUERIES}
    searches = len(queries["webSearchQueries"]) + len(queries["imageSearchQueries"])
    if not found and not any(queries.values()):
        return 0
    kinds = {key for chunk in found.get("groundingChunks", ()) for key in chunk}
    other = next((tool for kind, tool in _TOOL_OF_SOURCE.items() if kind in kinds), None)
    if other is None and not searches and hosted.count("url_context"):
        other = "url_context"
    name = "google_search" if searches or other is None else other
    if not hosted.count(name):
        asked = [query for key in _QUERIES for query in queries[key]]
        hosted.add_use(name, {"queries": asked} if asked else None)
    hosted.add_result(name, found.get("groundingChunks") or found)
    return searches or int(name == "google_search" and "web" in kinds)


def add_fetched(hosted: HostedUses, pieces: list[JsonObject]) -> None:
    """Add the pages that the URL context tool fetched. A stream may list them more than once."""
    for position, piece in enumerate(pieces):
        if has_content(piece) and piece not in pieces[:position]:
            hosted.add_result("url_context", piece.get("urlMetadata") or piece)


def cited_sources(pieces: list[JsonObject], text: str) -> Iterator[tuple[Any, ...]]:
    """Yield the address, title, quote, start and end of each citation in a reply's grounding."""
    sources: list[JsonObject] = []
    supports: list[JsonObject] = []
    for piece in pieces:
        inner = [next(iter(chunk.values()), None) for chunk in piece.get("groundingChunks") or ()]
        chunks = [chunk if isinstance(chunk, dict) else {} for chunk in inner]
        # A stream either repeats the whole list or sends only what is new.
        sources = chunks if chunks[: len(sources)] == sources else sources + chunks
        supports += piece.get("groundingSupports") or ()
    cited = [
        (index, _span(support.get("segment") or {}, text))
        for support in supports
        for index in support.get("groundingChunkIndices") or ()
        if 0 <= index < len(sources)
    ]
    for index, span in cited or [(index, ()) for index in range(len(sources))]:
        source = sources[index]
        yield source.get("uri"), source.get("title"), source.get("text"), *span


def _span(segment: JsonObject, text: str) -> tuple[int, ...]:
    """Return a segment's place in characters. Gemini counts bytes, and within one part."""
    data = text.encode()
    start, end = (
        len(data[: segment.get(key) or 0].decode(errors="ignore"))
        for key in ("startIndex", "endIndex")
    )
    if not (words := segment.get("text")):
        return start, end
    start = text.find(words, start) if words in text[start:] else text.find(words)
    return (start, start + len(words)) if start >= 0 else ()
