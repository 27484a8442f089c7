"""Anthropic's counts of tokens, some of which stand outside its totals."""

from msgspec.structs import replace

from toolbound.core.messages import JsonObject, Usage
from toolbound.models.pricing import price_of
from toolbound.models.reader import count

_OF_OTHER_MODELS = ("advisor_message", "fallback_message")


def read_usage(counts: JsonObject, searches_seen: int, model: str) -> Usage:
    """Return all that a reply is billed for."""
    billed = counts.get("server_tool_use")
    # A search that failed is not billed, so the blocks are counted only as a last resort.
    searches = Usage(web_searches=count(billed, "web_search_requests") if billed else searches_seen)
    iterations: list[JsonObject] = counts.get("iterations") or []
    apart = [each for each in iterations if each.get("type") in ("compaction", "advisor_message")]
    # The totals leave out compaction and advice, and perhaps a model that declined to answer.
    parts = max([counts, *apart], iterations, key=lambda parts: _sum(parts).total_tokens)
    reasoning = count(counts, "output_tokens_details", "thinking_tokens")
    usage = replace(_sum(parts) + searches, reasoning_tokens=reasoning)
    if not any(each.get("type") in _OF_OTHER_MODELS for each in iterations):
        return usage
    costs = [price_of(f"anthropic:{part.get('model') or model}", _tokens(part)) for part in parts]
    costs.append(price_of(f"anthropic:{model}", searches))
    return usage if None in costs else replace(usage, cost=sum(filter(None, costs)))


def _sum(parts: list[JsonObject]) -> Usage:
    return sum(map(_tokens, parts), Usage())


def _tokens(counts: JsonObject) -> Usage:
    read = count(counts, "cache_read_input_tokens")
    written = count(counts, "cache_creation_input_tokens")
    # The last event of a stream can lower the total and leave its breakdown as it was.
    long = min(written, count(counts, "cache_creation", "ephemeral_1h_input_tokens"))
    return Usage(
        count(counts, "input_tokens") + read + written,
        count(counts, "output_tokens"),
        read,
        written,
        long_cache_write_tokens=long,
    )
