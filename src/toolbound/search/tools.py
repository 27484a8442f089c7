"""Ranking tools against a request. Import it on use: numpy and bm25s take a while to load."""

from collections.abc import Iterator, Sequence
from typing import Any

from toolbound.core.messages import ToolSpec
from toolbound.search.index import Index
from toolbound.search.mode import Mode
from toolbound.search.words import split_name

_DEEPEST = 3  # levels of a schema that say something about the tool


class ToolIndex(Index):
    """Building one takes a while, so keep it for as long as the tools stay the same."""

    def __init__(self, specs: Sequence[ToolSpec], mode: Mode = "lexical") -> None:
        super().__init__(map(_all_words, specs), map(_gist, specs), mode)


def _gist(spec: ToolSpec) -> str:
    arguments = ", ".join(map(split_name, spec.parameters.get("properties") or ()))
    return f"{split_name(spec.name)}: {spec.description} {arguments}"


def _all_words(spec: ToolSpec) -> str:
    return " ".join([spec.name, spec.name, spec.description, *_schema_words(spec.parameters)])


def _schema_words(schema: Any, depth: int = 0) -> Iterator[str]:
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return
    if isinstance(description := schema.get("description"), str):
        yield description
    if isinstance(values := schema.get("enum"), list):
        yield from (value for value in values if isinstance(value, str))
    if isinstance(properties := schema.get("properties"), dict):
        for name, inner in properties.items():
            yield name
            yield from _schema_words(inner, depth + 1)
    yield from _schema_words(schema.get("items"), depth + 1)
