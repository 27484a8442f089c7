"""Finding hosted tools in the steps of Gemini's Interactions dialect."""

from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.models.hosted import HostedUses

# A step of any other type counts as a hosted tool.
_OWN_STEPS = ("thought", "model_output")
_NOT_CONTENT = ("signature", "search_type")
_TOOL_OF_CITATION = {
    "url_citation": "google_search",
    "file_citation": "file_search",
    "place_citation": "google_maps",
}


def add_step(hosted: HostedUses, step: JsonObject) -> None:
    """Add any step but a call that toolbound is to run."""
    kind = step["type"]
    if kind == "function_call":  # of a tool on an MCP server, which Google called
        hosted.add_use(step["name"], step.get("arguments"), step.get("id"))
    elif kind not in _OWN_STEPS:
        fields = {key: value for key, value in step.items() if value and key not in _NOT_CONTENT}
        if kind == "google_search_result":
            fields["result"] = _without_widgets(fields.get("result"))
        hosted.add_block(fields)


def add_source(hosted: HostedUses, annotation: JsonObject) -> None:
    """Add a cited source to its tool. No step says what a search found, so this is all there is."""
    name = _TOOL_OF_CITATION[annotation["type"]]
    if name == "google_search" and not hosted.count(name) and hosted.count("url_context"):
        name = "url_context"
    source = {k: v for k, v in annotation.items() if k not in ("type", "start_index", "end_index")}
    hosted.add_result(name, source)


def is_citation(annotation: JsonObject) -> bool:
    return annotation.get("type") in _TOOL_OF_CITATION


def _without_widgets(results: Any) -> list[JsonObject]:
    kept = ({k: v for k, v in one.items() if k != "search_suggestions"} for one in results or ())
    return list(filter(None, kept))
