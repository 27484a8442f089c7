"""Finding, refusing and preparing models: from folders, GGUF files and a hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest
from llguidance import LLTokenizer

from tests.local import published, tiny
from tests.local.asking import complete
from toolbound.core.errors import ModelError
from toolbound.models.local import graph, loading
from toolbound.models.local.job import Job
from toolbound.models.local.vocabulary import tokenizer_json

pytestmark = pytest.mark.usefixtures("cache")

PROMPT = "The quick brown fox jumps over the lazy dog. " * 7  # read in more than one chunk


def distance(name, kind, slowed=1):
    """How far the engine's odds of the next letter are from those of exact arithmetic."""
    exact = tiny.exact_logits(kind, list(PROMPT.encode()), slowed)[-1]
    exact = (exact - np.log(np.exp(exact).sum()))[33:127]
    odds = loading.load(str(name), 1, None).odds(Job(), PROMPT, [*map(chr, range(33, 127))])
    return np.abs(np.array(odds) - exact).mean()


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "smollm3"])
def test_quantized_odds_are_close_to_the_exact_ones(tmp_path, kind):
    assert distance(tiny.write_model(tmp_path / kind, kind), kind) < 0.08


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "smollm3"])
def test_a_gguf_file_gives_the_same_odds(tmp_path, kind):
    folder = tiny.write_model(tmp_path / kind, kind)
    assert distance(published.write_gguf(folder, tmp_path / "Tiny.GGUF", kind), kind) < 0.08


def test_llama_3_slows_the_slow_rotations(tmp_path):
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling["original_max_position_embeddings"] = 32
    folder = tiny.write_model(tmp_path / "tiny", rope_scaling=scaling)
    # Wavelengths of 6 and 20 tokens, and then six of more than 32.
    assert distance(folder, "llama", np.array([1, 3.3, 8, 8, 8, 8, 8, 8])) < 0.08
    assert distance(folder, "llama") > 0.12


def test_sentence_pieces_merge_by_score_and_fall_back_on_bytes():
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁a": -3}
    tokens = ["</s>", *(f"<0x{n:02X}>" for n in range(256)), *pieces]
    about = {
        "model": "llama",
        "tokens": tokens,
        "token_type": [3, *[6] * 256, *[1] * len(pieces)],
        "scores": [*[0] * 257, *pieces.values()],
    }
    tokenizer = LLTokenizer(json.dumps(tokenizer_json(about)), eos_token=0)
    numbers = tokenizer.tokenize_str("ab abcé")
    assert [tokens[n] for n in numbers] == ["ab", "▁a", "bc", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode_str(numbers) == "ab abcé"


def test_weights_are_prepared_once_and_again_when_they_change(folder, cache, tmp_path, capfd):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: loading.load(folder, 1, None), range(3)))
    assert "Preparing" in capfd.readouterr().err
    loading.load(folder, 1, None)
    assert capfd.readouterr() == ("", "")
    tiny.write_model(tmp_path / "tiny", "qwen2")
    loading.load(folder, 1, None)
    assert sum(path.is_dir() for path in cache.iterdir()) == 2


async def test_a_failed_preparation_leaves_nothing_and_can_be_retried(folder, cache, monkeypatch):
    def full_disk(matrix):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(graph, "_quantize", full_disk)
        with pytest.raises(ModelError, match="No space left"):
            await complete(folder, "Hi")
    assert not any(path.is_dir() for path in cache.iterdir())
    assert (await complete(folder, "Hi")).text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nowhere", "not a folder"), ("gone.gguf", "no such file"), ("{tmp}", "no config.json")],
)
async def test_a_bad_name_says_what_is_wrong(name, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        await complete(name.format(tmp=tmp_path), "Hi")


async def test_a_base_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="no chat template"):
        await complete(str(tiny.write_model(tmp_path / "base", template=None)), "Hi")


async def test_a_gguf_file_of_another_kind_is_refused(folder, tmp_path):
    files = {
        "architecture is gemma3": {"family": "gemma3"},
        "its tokenizer, tekken": {"rule": "tekken"},
    }
    for number, (cause, options) in enumerate(files.items()):
        path = published.write_gguf(tmp_path / "tiny", tmp_path / f"{number}.gguf", **options)
        with pytest.raises(ModelError, match=f"{cause}.*ollama:"):
            await complete(str(path), "Hi")


class Hub(BaseHTTPRequestHandler):
    """As much of the Hugging Face hub as a download needs, for one repository."""

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        name = path.rpartition("/")[2]
        if "/tree/" in path:
            listing = [
                {"type": "file", "path": each, "size": len(data), "oid": "0" * 40}
                for each, data in files.items()
            ]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            about = {"id": "owner/tiny", "sha": "1" * 40, "gguf": self.server.gguf}
            body = json.dumps(about | {"siblings": [{"rfilename": n} for n in files]}).encode()
        else:
            body = files[name]
            self.server.fetched += [name] if self.command == "GET" else []
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        server.fetched, server.gguf = [], None

        def ask(name, folder):
            server.files = {path.name: path.read_bytes() for path in folder.iterdir()}
            code = f"import toolbound as t; r = t.Agent(t.Model('local:{name}', max_tokens=2))"
            home = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf")}
            address = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
            return subprocess.check_output(
                [sys.executable, "-c", f"{code}.run('Hi'); print(r.status, r.reason)"],
                env=os.environ | home | address,
                text=True,
            )

        server.ask = ask
        yield server
        server.shutdown()


def test_a_hub_model_is_fetched_once(hub, tmp_path):
    folder = tiny.write_model(tmp_path / "tiny")
    assert hub.ask("owner/tiny", folder).startswith("stopped")
    assert "model.safetensors" in hub.fetched
    assert hub.ask("owner/tiny", folder).startswith("stopped")
    assert hub.fetched.count("config.json") == 1


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    folder = tiny.write_model(tmp_path / "tiny", "gemma3")
    assert "architecture is gemma3" in hub.ask("owner/tiny", folder)
    published.write_gguf(folder, folder / "tiny.gguf", "gemma3")
    hub.gguf = {"architecture": "gemma3"}
    assert "architecture is gemma3" in hub.ask("owner/tiny/tiny.gguf", folder)
    assert hub.fetched and all(name.endswith(".json") for name in hub.fetched)
