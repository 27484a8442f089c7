"""Published weights, turned into an int8 ONNX graph with a key-value cache.

Integer matrix products are several times faster than float ones, but a few huge activations
would use up their range. Both sides of each product are therefore rotated by a Hadamard matrix,
which leaves the product alone and spreads the outliers, and each token gets a scale of its own.
"""

from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from tqdm import tqdm

from toolbound.models.local.shape import ROTATION, Shape

# Seven bits: without VNNI, x86 sums pairs of products in 16 bits, which eight would overflow.
_WEIGHT_RANGE = 63
_PAGE = 65536
_HADAMARD = (
    reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (ROTATION.bit_length() - 1)) / ROTATION**0.5
).astype(np.float32)


class Weights(Protocol):
    """A model's tensors, by the names that they have in published safetensors files."""

    def __getitem__(self, name: str) -> NDArray[np.float32]: ...
    def __contains__(self, name: object) -> bool: ...


def write_graph(weights: Weights, shape: Shape, target: Path) -> None:
    """Write `model.onnx` and `weights.bin` into the folder `target`."""
    with (target / "weights.bin").open("wb") as data:
        graph = _Graph(weights, shape, data)
        hidden = graph.embed()
        for layer in tqdm(range(shape.layers), desc="Preparing the model (once)", unit="layer"):
            hidden = graph.feed_forward(graph.attend(hidden, layer), layer)
        (target / "model.onnx").write_bytes(graph.finish(hidden))


class _Graph:
    def __init__(self, weights: Weights, shape: Shape, data: BinaryIO) -> None:
        self.weights = weights
        self.shape = shape
        self.data = data
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.hadamard = self.constant(_HADAMARD)

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"c{len(self.constants)}"
        if array.nbytes < _PAGE:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
        tensor.data_location = TensorProto.EXTERNAL
        offset = self.data.seek(-self.data.tell() % _PAGE, 1)  # aligned, so that it can be mapped
        self.data.write(array.tobytes())
        for key, entry in {"location": "weights.bin", "offset": offset}.items():
            tensor.external_data.add(key=key, value=str(entry))
        self.constants.append(tensor)
        return name

    def op(self, kind: str, *inputs: Any, also: tuple[str, ...] = (), **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output, *also], **attributes))
        return output

    def norm(self, x: str, name: str) -> str:
        gain = self.weights[f"{name}.weight"]
        return self.op("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=self.shape.epsilon)

    def project(self, x: str, *names: str) -> list[str]:
        """Multiply `x` by each of the named matrices."""
        matrices = [_quantize(self.weights[f"{name}.weight"]) for name in names]
        x = self.op("MatMul", self.op("Reshape", x, [-1, ROTATION]), self.hadamard)
        x = self.op("Reshape", x, [1, -1, len(matrices[0][0])])
        peak = self.op("Max", self.op("ReduceMax", self.op("Abs", x), [-1]), np.float32(1e-12))
        step, zero = self.constant(np.float32(1 / 127)), self.constant(np.uint8(128))
        x = self.op("QuantizeLinear", self.op("Div", x, peak), step, zero)
        outputs = []
        for name, (matrix, scales) in zip(names, matrices, strict=True):
            y = self.op(
                "MatMulIntegerToFloat", x, matrix, step, scales, zero, domain="com.microsoft"
            )
            y = self.op("Mul", y, peak)
            biased = f"{name}.bias" in self.weights
            outputs.append(self.op("Add", y, self.weights[f"{name}.bias"]) if biased else y)
        return outputs

    def embed(self) -> str:
        angles = np.outer(np.arange(self.shape.context), self.shape.frequencies)
        self.rotary = [self.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]
        self.last = self.op("Reshape", self.op("Sub", "length", np.int32(1)), [1])
        table = self.weights["model.embed_tokens.weight"].astype(np.float16)
        return self.op("Cast", self.op("Gather", table, "tokens"), to=TensorProto.FLOAT)

    def norm_heads(self, x: str, name: str) -> str:
        if f"{name}.weight" not in self.weights:
            return x
        x = self.norm(self.op("Reshape", x, [0, 0, -1, self.shape.head_size]), name)
        return self.op("Reshape", x, [0, 0, -1])

    def attend(self, hidden: str, layer: int) -> str:
        name = f"model.layers.{layer}.self_attn"
        x = self.norm(hidden, f"model.layers.{layer}.input_layernorm")
        query, key, value = self.project(x, *(f"{name}.{part}_proj" for part in "qkv"))
        x = self.op(
            "GroupQueryAttention",
            self.norm_heads(query, f"{name}.q_norm"),
            self.norm_heads(key, f"{name}.k_norm"),
            value,
            *(f"past{2 * layer}", f"past{2 * layer + 1}", self.last, "length", *self.rotary),
            also=(f"present{2 * layer}", f"present{2 * layer + 1}"),
            domain="com.microsoft",
            num_heads=self.shape.heads,
            kv_num_heads=self.shape.kv_heads,
            do_rotary=self.shape.rotary[layer],
        )
        return self.op("Add", hidden, *self.project(x, f"{name}.o_proj"))

    def feed_forward(self, hidden: str, layer: int) -> str:
        name = f"model.layers.{layer}.mlp"
        x = self.norm(hidden, f"model.layers.{layer}.post_attention_layernorm")
        gate, up = self.project(x, f"{name}.gate_proj", f"{name}.up_proj")
        x = self.op("Mul", self.op("QuickGelu", gate, alpha=1.0, domain="com.microsoft"), up)
        return self.op("Add", hidden, *self.project(x, f"{name}.down_proj"))

    def finish(self, hidden: str) -> bytes:
        x = self.norm(self.op("Gather", hidden, "rows", axis=1), "model.norm")
        head = "lm_head" if "lm_head.weight" in self.weights else "model.embed_tokens"
        self.nodes.append(helper.make_node("Identity", self.project(x, head), ["logits"]))
        declare, real = helper.make_tensor_value_info, TensorProto.FLOAT
        cache: list[int | str] = [1, self.shape.kv_heads, "room", self.shape.head_size]
        halves = range(2 * self.shape.layers)
        inputs = [
            declare("tokens", TensorProto.INT64, [1, "new"]),
            declare("length", TensorProto.INT32, []),
            declare("rows", TensorProto.INT64, ["wanted"]),
            *(declare(f"past{half}", real, cache) for half in halves),
        ]
        outputs = [
            declare(name, real, None) for name in ("logits", *map("present{}".format, halves))
        ]
        model = helper.make_model(
            helper.make_graph(self.nodes, "decoder", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        return bytes(model.SerializeToString())


def _quantize(matrix: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    rotated = (matrix.reshape(-1, ROTATION) @ _HADAMARD).reshape(matrix.shape)
    peaks = np.maximum(rotated.max(axis=1), -rotated.min(axis=1))
    scales = np.maximum(peaks, 1e-12) / _WEIGHT_RANGE
    rotated /= scales[:, None]  # in place, since the largest matrix takes a gigabyte
    return np.rint(rotated, out=rotated).astype(np.int8).T, scales.astype(np.float32)
