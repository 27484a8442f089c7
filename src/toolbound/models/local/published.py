"""A model's published files, from a folder, a GGUF file or the Hugging Face hub."""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from toolbound.core.errors import ModelError
from toolbound.models.local.gguf_file import GgufFile
from toolbound.models.local.graph import Weights
from toolbound.models.local.shape import check_family, refuse

_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
]
_WEIGHTS = "model*.safetensors"
_REPOSITORY = r"\w[\w.-]*/[\w.-]+"


def fetch(name: str, target: Path) -> Callable[[], Weights]:
    """Put a model's small files into `target`, and return a function that fetches its weights.

    In between, the caller can refuse the model, before gigabytes are downloaded.
    """
    if name.lower().endswith(".gguf"):
        file = GgufFile(_gguf_path(name))
        for small, contents in file.small_files().items():
            (target / small).write_text(json.dumps(contents), "utf-8")
        return lambda: file
    folder = model_folder(name, _SMALL_FILES)
    for needed in ("config.json", "tokenizer.json"):
        _require(folder, needed)
    for small in _SMALL_FILES:
        if (folder / small).exists():
            shutil.copyfile(folder / small, target / small)
    return lambda: _Safetensors(model_folder(name, [_WEIGHTS]))


def model_folder(name: str, files: list[str]) -> Path:
    """Return the folder of this name, or else download these files of a hub repository."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not re.fullmatch(_REPOSITORY, name):
        raise ModelError("it is not a folder, a .gguf file or a hub name such as owner/model")
    return Path(_hub().snapshot_download(name, allow_patterns=files))


class _Safetensors:
    def __init__(self, folder: Path) -> None:
        self._paths: dict[str, Path] = {}
        for path in _require(folder, _WEIGHTS):
            self._paths |= dict.fromkeys(_open(path).keys(), path)

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        # Opened anew each time, or all that has been read would stay in memory.
        return np.asarray(_open(self._paths[name]).get_tensor(name), np.float32)

    def __contains__(self, name: object) -> bool:
        return name in self._paths


def _open(path: Path) -> Any:
    return safe_open(path, "numpy")


def _require(folder: Path, pattern: str) -> list[Path]:
    if not (paths := sorted(folder.glob(pattern))):
        raise ModelError(f"it has no {pattern}; for a GGUF model, name the .gguf file itself")
    return paths


def _gguf_path(name: str) -> Path:
    """Return a file on disk, or download `owner/repository/file.gguf` from the hub."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if not (parts := re.fullmatch(f"({_REPOSITORY})/(.+)", name)):
        raise ModelError("there is no such file")
    hub = _hub()
    if isinstance(cached := hub.try_to_load_from_cache(parts[1], parts[2]), str):
        return Path(cached)
    if re.search(r"-of-\d{5}\.gguf$", name):
        refuse("it is split into several files")
    if about := hub.model_info(parts[1], expand=["gguf"], timeout=30).gguf:
        check_family(about.get("architecture"))
    return Path(hub.hf_hub_download(parts[1], parts[2]))


def _hub() -> ModuleType:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub.constants

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # if the application imported it
    return huggingface_hub
