"""The dimensions of a decoder, for the families of models that the graph describes."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from toolbound.core.errors import ModelError

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
ROTATION = 64  # activations are rotated in blocks of this many values
_LONGEST = 32768  # tokens of context


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    epsilon: float
    frequencies: NDArray[np.float64]  # how fast each pair of a head's values turns with position
    rotary: list[int]  # for each layer, 1 if it turns them at all

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Shape":
        """Read a `config.json`, and refuse anything that the graph would get wrong."""
        check_family(config.get("model_type"))
        if config.get("quantization_config"):
            refuse("its weights are already quantized for another engine")
        if config.get("hidden_act", "silu") != "silu" or config.get("use_sliding_window"):
            refuse("its activation or its attention is of another kind")
        layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        widths = (config["hidden_size"], config["intermediate_size"], heads * head_size)
        if any(width % ROTATION for width in widths) or head_size % 16:
            refuse(f"its widths are not multiples of {ROTATION}")
        # Within Mistral's sliding window, attention is the same as without one.
        window = config.get("sliding_window") if config["model_type"] == "mistral" else None
        return cls(
            layers=layers,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            context=min(config["max_position_embeddings"], window or _LONGEST, _LONGEST),
            epsilon=config["rms_norm_eps"],
            frequencies=_frequencies(config, head_size),
            rotary=config.get("no_rope_layers") or [1] * layers,
        )


def check_family(family: object) -> None:
    if family not in FAMILIES:
        refuse(f"its architecture is {family}, and only {', '.join(FAMILIES)} run in this process")


def refuse(reason: str) -> NoReturn:
    raise ModelError(f"{reason}. Serve it with Ollama or llama.cpp, and use ollama: or llamacpp:")


def _frequencies(config: dict[str, Any], head_size: int) -> NDArray[np.float64]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = float(rope.get("rope_theta") or config.get("rope_theta", 10000))
    plain: NDArray[np.float64] = np.power(theta, -np.arange(0, head_size, 2) / head_size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("default", "linear"):
        return plain / np.asarray(rope.get("factor", 1), np.float64)
    if kind != "llama3":
        refuse(f"it scales positions with {kind}")
    # Pairs that turn slowly are slowed further, fast ones are left, and those between are blended.
    turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return np.asarray(plain * np.interp(turns, bounds, (1 / rope["factor"], 1)))
