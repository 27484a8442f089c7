"""The counts of tokens that Chat servers give, each in its own way."""

from msgspec import Raw

from toolbound.core.messages import JsonObject, Usage
from toolbound.models.reader import count
from toolbound.models.wire import as_text


def read_usage(usage: JsonObject) -> Usage:
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning and count(usage, "total_tokens") == prompt + completion + reasoning:
        completion += reasoning  # xAI counts reasoning beside the completion, not within it
    cost = usage.get("cost")
    return Usage(
        prompt,
        completion,
        count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "num_cached_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning,
        float(as_text(cost)) if isinstance(cost, Raw | int) else None,
    )
