"""A real decoder with random weights, small enough to build in a test, and its exact outputs."""

import json

import numpy as np
from safetensors.numpy import save_file

SPECIAL = ["<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WIDTH, HEADS, KV_HEADS, HEAD, LAYERS, VOCABULARY = 64, 4, 2, 16, 4, 258


def write_model(folder, kind="llama", template=CHATML, context=4096, **more):
    folder.mkdir(exist_ok=True)
    config = {
        "model_type": kind,
        "hidden_act": "silu",
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
        "vocab_size": VOCABULARY,
        **({"no_rope_layers": [1, 1, 1, 0]} if kind == "smollm3" else {}),
        **more,
    }
    settings = {"chat_template": template, "eos_token": SPECIAL[1]}
    for name, data in [("config", config), ("tokenizer_config", settings), ("tokenizer", _bytes())]:
        (folder / f"{name}.json").write_text(json.dumps(data))
    save_file(weights(kind), folder / "model.safetensors")
    return folder


def _bytes():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocab = {
        chr(byte if byte in visible else 256 + hidden.index(byte)): byte for byte in range(256)
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags}
            for n, token in enumerate(SPECIAL, 256)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }


def weights(kind):
    sizes = {"lm_head.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    sizes["model.embed_tokens.weight"] = (VOCABULARY, WIDTH)
    layer = {
        "input_layernorm.weight": (WIDTH,),
        "post_attention_layernorm.weight": (WIDTH,),
        "self_attn.o_proj.weight": (WIDTH, WIDTH),
        "mlp.gate_proj.weight": (2 * WIDTH, WIDTH),
        "mlp.up_proj.weight": (2 * WIDTH, WIDTH),
        "mlp.down_proj.weight": (WIDTH, 2 * WIDTH),
    }
    for part, heads in {"q": HEADS, "k": KV_HEADS, "v": KV_HEADS}.items():
        layer[f"self_attn.{part}_proj.weight"] = (heads * HEAD, WIDTH)
        if kind == "qwen2":
            layer[f"self_attn.{part}_proj.bias"] = (heads * HEAD,)
        if kind == "qwen3" and part != "v":
            layer[f"self_attn.{part}_norm.weight"] = (HEAD,)
    sizes |= {f"model.layers.{n}.{k}": size for n in range(LAYERS) for k, size in layer.items()}
    random = np.random.default_rng(0)
    return {
        name: (random.normal(size=size) / size[-1] ** 0.5 + ("norm" in name)).astype(np.float32)
        for name, size in sizes.items()
    }


def exact_logits(kind, tokens, slowed=1):
    w, count = weights(kind), len(tokens)
    angles = np.outer(np.arange(count), 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD) / slowed)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def heads(x, name):
        y = linear(x, f"{name}_proj").reshape(count, -1, HEAD).transpose(1, 0, 2)
        y = norm(y, f"{name}_norm") if f"{name}_norm.weight" in w else y
        return y.repeat(HEADS // len(y), axis=0)

    def turned(x):
        z = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * np.exp(1j * angles)
        return np.concatenate([z.real, z.imag], -1)

    x = w["model.embed_tokens.weight"][tokens]
    for name in (f"model.layers.{n}" for n in range(LAYERS)):
        h = norm(x, f"{name}.input_layernorm")
        q, k, v = (heads(h, f"{name}.self_attn.{part}") for part in "qkv")
        if (kind, name) != ("smollm3", "model.layers.3"):
            q, k = turned(q), turned(k)
        shares = np.tril(np.exp(q @ k.transpose(0, 2, 1) / HEAD**0.5))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).transpose(1, 0, 2)
        x = x + linear(mixed.reshape(count, -1), f"{name}.self_attn.o_proj")
        h = norm(x, f"{name}.post_attention_layernorm")
        gate, up = linear(h, f"{name}.mlp.gate_proj"), linear(h, f"{name}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{name}.mlp.down_proj")
    return linear(norm(x, "model.norm"), "lm_head")
