"""Whether to search by words alone, or by meaning too."""

import os
from importlib.util import find_spec
from typing import Literal

from toolbound.core.errors import ConfigurationError, MissingExtra

Mode = Literal["auto", "lexical", "hybrid"]

# All of them: other packages bring the first three, and that is no request for a download.
_EXTRA = ("onnxruntime", "tokenizers", "huggingface_hub", "lmdb", "platformdirs")


def chosen_mode(given: str | None) -> Mode:
    """Return the mode to use. It is "auto" only if the extra is installed."""
    mode = given or os.environ.get("TOOLBOUND_SEARCH", "").strip().lower() or "auto"
    if mode == "lexical":
        return "lexical"
    if mode not in ("auto", "hybrid"):
        raise ConfigurationError(
            f'search (or TOOLBOUND_SEARCH) is "auto", "lexical" or "hybrid", not {mode!r}'
        )
    is_installed = all(map(find_spec, reversed(_EXTRA)))
    if mode == "auto":
        return "auto" if is_installed else "lexical"
    if not is_installed:
        raise MissingExtra("Hybrid search", "search")
    return "hybrid"
