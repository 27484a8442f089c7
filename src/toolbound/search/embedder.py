"""Sentence vectors from a small ONNX model, and their cache on disk."""

import atexit
import functools
import hashlib
import json
import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")

_TOKENS = 128
_TRUNCATION = {"max_length": _TOKENS, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
_CHARACTERS = 16 * _TOKENS
_BATCH = 500  # vectors saved at a time, so that an interrupted build keeps its work
_CACHE_BYTES = 2**32

log = logging.getLogger("toolbound")

_loading = threading.Lock()
_caching = threading.Lock()  # a process may have the database open only once
_computing = threading.RLock()
# A daemon thread that is inside onnxruntime when the interpreter ends aborts the process.
atexit.register(_computing.acquire, timeout=5)


class Embedder:
    def __init__(self, tokenizer_file: Path, model_file: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime  # type: ignore[import-untyped]
        import tokenizers

        onnxruntime.disable_telemetry_events()
        # Only the file's format is common to tokenizers 1 and to 0, which transformers needs.
        described = json.loads(tokenizer_file.read_bytes())
        described["padding"], described["truncation"] = None, _TRUNCATION
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(described))
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are the application's
        weights = model_file.read_bytes()
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._identity = hashlib.sha256(weights).digest()

    def vector(self, text: str) -> Vectors:
        """Return a unit vector. Texts are not batched, which would change a quantized result."""
        with _computing:
            ids = np.array([self._tokenizer.encode(_bytes(text).decode()).ids], np.int64)
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            mean: Vectors = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    def pieces_per_word(self, text: str) -> float:
        """Return how finely the model must cut a text up: little for the words that it knows."""
        shown = _bytes(text[:400]).decode()
        with _computing:
            pieces = len(self._tokenizer.encode(shown).ids) - 2
        return pieces / max(1, len(re.findall(r"[^\W_]+|[^\w\s]", shown)))

    def vectors(self, texts: Sequence[str]) -> Vectors:
        """Return a row for each text, computed only if the cache lacks it."""
        rows: list[bytes] = []
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            keys = [hashlib.sha256(self._identity + _bytes(text)).digest() for text in batch]
            known = _recall(keys)
            new = {
                key: self.vector(text).tobytes()
                for key, text in zip(keys, batch, strict=True)
                if key not in known
            }
            if new:
                _remember(new)
            rows += [known.get(key) or new[key] for key in keys]
        return np.frombuffer(b"".join(rows), np.float32).reshape(len(texts), -1)


def _bytes(text: str) -> bytes:
    return text[:_CHARACTERS].encode(errors="replace")


def load_embedder() -> Embedder:
    with _loading:
        return _embedder_in(os.environ.get("TOOLBOUND_EMBEDDER", ""))


@functools.cache
def _embedder_in(folder: str) -> Embedder:
    files = [Path(folder).expanduser() / name if folder else _from_hub(name) for name in FILES]
    for file in files:
        file.stat()  # for an error that names the file
    with _computing:
        return Embedder(*files)


def _from_hub(name: str) -> Path:
    """Return the path of a model's file. One that is on disk already costs no request."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True  # in case the application imported it first
    return Path(hf_hub_download(MODEL, name, revision=REVISION, token=False, etag_timeout=10))


@contextmanager
def _transaction(write: bool) -> Iterator[Any]:
    import lmdb
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("TOOLBOUND_CACHE") or user_cache_path("toolbound")) / "vectors"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with _caching, lmdb.open(str(folder), _CACHE_BYTES) as cache, cache.begin(write=write) as t:
            yield t
    except lmdb.Error as error:
        raise OSError(f"{folder}: {error}") from error


def _recall(keys: list[bytes]) -> dict[bytes, bytes]:
    try:
        with _transaction(write=False) as transaction:
            return {key: vector for key in keys if (vector := transaction.get(key))}
    except OSError:
        return {}  # saving will fail too, and says why


def _remember(vectors: dict[bytes, bytes]) -> None:
    try:
        with _transaction(write=True) as transaction:
            for key, vector in vectors.items():
                transaction.put(key, vector)
    except OSError as error:
        log.warning("Search vectors cannot be cached; set TOOLBOUND_CACHE to a folder: %s", error)
