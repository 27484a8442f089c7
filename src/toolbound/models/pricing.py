"""Prices and context windows, from the data bundled with genai-prices."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from toolbound.core.messages import Usage
from toolbound.models.providers import PROVIDERS

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo
    from genai_prices.types import Provider as Seller


class Price(Struct, frozen=True):
    """US dollars for a million tokens, and for a thousand hosted searches.

    Unless given, cached tokens cost as other input, a cache write for an hour costs twice that,
    and searches cost what the bundled data says for the model.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    web_searches: float | None = None
    file_searches: float | None = None
    long_cache_write: float | None = None

    def of(self, usage: Usage, model: str = "") -> float:
        """Return the cost in US dollars of one request to "provider:name"."""
        cost = self._of_tokens(usage)
        for searches, price, alone in (
            (usage.web_searches, self.web_searches, Usage(web_searches=usage.web_searches)),
            (usage.file_searches, self.file_searches, Usage(file_searches=usage.file_searches)),
        ):
            if searches:
                cost += (price_of(model, alone) or 0.0) if price is None else searches * price / 1e3
        return cost

    def _of_tokens(self, usage: Usage) -> float:
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        cached = self.input if self.cached is None else self.cached
        written = self.input if self.cache_write is None else self.cache_write
        long = self.long_cache_write
        long = max(written, 2 * self.input) if long is None else long
        return (
            fresh * self.input
            + usage.cached_tokens * cached
            + (usage.cache_write_tokens - usage.long_cache_write_tokens) * written
            + usage.long_cache_write_tokens * long
            + usage.output_tokens * self.output
        ) / 1e6


def price_of(model: str, usage: Usage) -> float | None:
    """Return the cost in US dollars of one request to "provider:name", or None if unknown.

    Price each turn by itself: some models charge more for a long request.
    """
    if usage.cost is not None:
        return usage.cost
    if (known := _look_up(model)) is None:
        return None
    from genai_prices import Usage as Tokens

    # Before Gemini 3, a grounded request is billed once, however many searches it took.
    is_billed_once = known[1].id.startswith(("gemini-1", "gemini-2"))
    tokens = Tokens(
        input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.long_cache_write_tokens or None,
        web_searches=(min(usage.web_searches, 1) if is_billed_once else usage.web_searches) or None,
        storage_searches=usage.file_searches or None,
    )
    return float(known[1].calc_price(tokens, known[0]).total_price)


def context_window_of(model: str) -> int | None:
    known = _look_up(model)
    return known[1].context_window if known else None


@lru_cache(maxsize=256)
def _look_up(model: str) -> "tuple[Seller, ModelInfo] | None":
    prefix, _, name = model.partition(":")
    provider = PROVIDERS.get(prefix)
    if provider is None or provider.self_hosted:
        return None
    # Loading the data takes a noticeable part of a second, so it waits until it is needed.
    from genai_prices.data_snapshot import get_snapshot

    if provider.prices in ("aws", "google"):
        name = name.rpartition("/")[2]  # of an ARN or a resource's path
    try:
        return get_snapshot().find_provider_model(name, None, provider.prices, None)
    except LookupError:
        if provider.prices != "aws":
            return None
    # The data lacks some geographies, and the plain names that have no date or version.
    seller = get_snapshot().find_provider(name, "aws", None)
    scope = "global" if name.startswith("global.") else "regional"
    plain = re.sub(r"^[a-z-]+\.(?=[a-z]+\.)", "", name)
    ids = re.compile(rf"({scope}\.)?{re.escape(plain)}(-\d{{8}})?(-v?\d+:\d+)?")
    return next(((seller, known) for known in seller.models if ids.fullmatch(known.id)), None)
