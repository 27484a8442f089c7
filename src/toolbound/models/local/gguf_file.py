"""A GGUF file, read as the files and weights that a hub repository would have."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from toolbound.core.messages import JsonObject
from toolbound.models.local.shape import check_family, refuse
from toolbound.models.local.vocabulary import tokenizer_json

_CONFIG = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
}
_SMOLLM3_UNTURNED = 4  # every fourth layer has no positions, which its files do not say


class GgufFile:
    """Its weights as floats, under their published names."""

    def __init__(self, path: Path) -> None:
        reader = gguf.GGUFReader(path)
        self._fields = {name: field.contents() for name, field in reader.fields.items()}
        self._tensors = {tensor.name: tensor for tensor in reader.tensors}
        self._family = str(self._fields.get("general.architecture"))
        check_family(self._family)
        if self._own("expert_count") or self._fields.get("split.count", 1) > 1:
            refuse("it is a mixture of experts, or split into several files")
        # Qwen3 has every kind of tensor that the other families have, under the same names.
        self._names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, self._own("block_count"))

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        tensor = self._tensors[self._stored_as(name)]
        values = np.asarray(gguf.dequantize(tensor.data, tensor.tensor_type), np.float32)
        heads = self._own("attention.head_count")
        turned = {"q_proj": heads, "k_proj": self._own("attention.head_count_kv") or heads}
        if not self._family.startswith("qwen") and (count := turned.get(name.split(".")[-2])):
            # GGUF pairs neighbouring values for rotation, where published weights pair halves.
            pairs = values.reshape(count, -1, 2, *values.shape[1:])
            return pairs.swapaxes(1, 2).reshape(values.shape)
        return values

    def __contains__(self, name: object) -> bool:
        return self._stored_as(str(name)) in self._tensors

    def small_files(self) -> dict[str, JsonObject]:
        """Return the contents of a repository's JSON files, by name."""
        about = {name.removeprefix("tokenizer.ggml."): v for name, v in self._fields.items()}
        ends = [about.get(f"{end}_token_id") for end in ("eos", "eot", "eom")]
        named = {
            f"{end}_token": about["tokens"][about[f"{end}_token_id"]]
            for end in ("bos", "eos")
            if f"{end}_token_id" in about
        }
        template = self._fields.get("tokenizer.chat_template")
        return {
            "config.json": {**self._config(), "eos_token_id": ends},
            "tokenizer.json": tokenizer_json(about),
            "tokenizer_config.json": {**named, "chat_template": template},
        }

    def _config(self) -> JsonObject:
        config = {name: self._own(key) for name, key in _CONFIG.items() if self._own(key)}
        scaling = self._own("rope.scaling.type") or "none"
        if divisors := self._tensors.get("rope_freqs.weight"):
            config["rope_scaling"] = {"type": "linear", "factor": divisors.data.tolist()}
        elif scaling != "none":
            config["rope_scaling"] = {"type": scaling, "factor": self._own("rope.scaling.factor")}
        if self._family == "smollm3":
            layers = range(1, config["num_hidden_layers"] + 1)
            config["no_rope_layers"] = [int(n % _SMOLLM3_UNTURNED > 0) for n in layers]
        return {**config, "model_type": self._family}

    def _own(self, key: str) -> Any:
        return self._fields.get(f"{self._family}.{key}")

    def _stored_as(self, name: str) -> str:
        return self._names.get_name(name, try_suffixes=(".weight", ".bias")) or name
