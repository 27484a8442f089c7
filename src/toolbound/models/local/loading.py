"""From a model's name to a loaded engine: find, download, prepare once, load."""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from llguidance import LLTokenizer
from platformdirs import user_cache_path

from toolbound.core.errors import ModelError
from toolbound.models.local.engine import Engine
from toolbound.models.local.network import Network
from toolbound.models.local.shape import Shape
from toolbound.models.local.template import ChatTemplate

_FORMAT = 1  # of prepared folders; raise it when the graph or the quantization changes


def load(name: str, threads: int | None, context: int | None) -> Engine:
    folder = _prepared(name)
    shape = Shape.of(_read(folder / "config.json"))
    shape = replace(shape, context=min(shape.context, context or shape.context))
    network = Network(folder, shape, threads)
    return Engine(network, _tokenizer(folder), _template(folder), shape.context)


def _prepared(name: str) -> Path:
    """Return the model's folder in the cache, which appears only once it is complete."""
    cache = Path(os.environ.get("TOOLBOUND_CACHE") or user_cache_path("toolbound")) / "models"
    digest = hashlib.sha256(f"{_FORMAT} {_identity(name)}".encode()).hexdigest()[:12]
    folder = cache / f"{Path(name).name}-{digest}"
    if (folder / "model.onnx").exists():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "model.onnx").exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
            partial.mkdir()
            try:
                _prepare(name, partial)
                _sync(partial)
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def _prepare(name: str, target: Path) -> None:
    from toolbound.models.local import graph, published

    fetch_weights = published.fetch(name, target)
    # Each of these refuses a model that cannot run, before its weights are downloaded.
    shape = Shape.of(_read(target / "config.json"))
    _template(target)
    _tokenizer(target)
    graph.write_graph(fetch_weights(), shape, target)


def _sync(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _identity(name: str) -> str:
    """Return a text that changes when the files of a model on disk do."""
    path = Path(name).expanduser()
    if not path.exists():
        return name
    paths = path.iterdir() if path.is_dir() else [path]
    files = sorted((file.name, file.stat()) for file in paths if file.is_file())
    return f"{path.resolve()} {[(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]}"


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _added_tokens(folder: Path) -> dict[str, int]:
    added = _read(folder / "tokenizer.json").get("added_tokens", [])
    return {token["content"]: token["id"] for token in added}


def _named_token(folder: Path, key: str) -> str:
    token = _read(folder / "tokenizer_config.json").get(key) or ""
    return str(token["content"] if isinstance(token, dict) else token)


def _tokenizer(folder: Path) -> LLTokenizer:
    ends = [_added_tokens(folder).get(_named_token(folder, "eos_token"))]
    for name in ("config.json", "generation_config.json"):
        listed = _read(folder / name).get("eos_token_id")
        ends += listed if isinstance(listed, list) else [listed]
    known = [token for token in dict.fromkeys(ends) if token is not None]
    return LLTokenizer((folder / "tokenizer.json").read_text("utf-8"), eos_token=known)


def _template(folder: Path) -> ChatTemplate:
    source = _read(folder / "tokenizer_config.json").get("chat_template")
    if (file := folder / "chat_template.jinja").exists():
        source = file.read_text("utf-8-sig")
    elif isinstance(source, list):
        named = {each["name"]: each["template"] for each in source}
        source = named.get("tool_use") or named.get("default")
    if not source:
        raise ModelError("it has no chat template: choose a chat or instruct model")
    bos, eos = (_named_token(folder, key) for key in ("bos_token", "eos_token"))
    return ChatTemplate(source, bos, eos, _added_tokens(folder))
