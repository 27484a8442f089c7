"""Bedrock's side of Converse: its frames, and its rules as botocore and its manual give them."""

import base64
import json
import re
import struct
import zlib
from functools import cache

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.serialize import create_serializer

from tests.models.replies import pieces

USAGE = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 45}
USAGE |= {"cacheReadInputTokens": 20, "cacheWriteInputTokens": 10}
TRAILER = {"usage": USAGE, "metrics": {"latencyMs": 1}}


@cache
def operation(name):
    model = Loader().load_service_model("bedrock-runtime", "service-2")
    return ServiceModel(model).operation_model(name)


def as_parameters(value, shape):
    """Give JSON as botocore takes it, and check the limits that its validator leaves out."""
    if shape.type_name == "blob":
        return base64.b64decode(value, validate=True)
    if shape.type_name == "list":
        return [as_parameters(item, shape.member) for item in value]
    if shape.type_name == "structure" and not shape.is_document_type:
        return {name: as_parameters(item, shape.members[name]) for name, item in value.items()}
    if shape.type_name == "string":
        assert not shape.enum or value in shape.enum, f"{value!r} is no {shape.name}"
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value), f"bad {shape.name}"
        assert len(value) <= shape.metadata.get("max", len(value)), f"long {shape.name}"
    return value


def check_request(seen, model):
    """Check that botocore validates the request, and writes the same address and body for it."""
    called = operation("ConverseStream" if seen.path.endswith("-stream") else "Converse")
    parameters = as_parameters(seen.body, called.input_shape) | {"modelId": model}
    written = create_serializer("rest-json").serialize_to_request(parameters, called)
    assert seen.path == written["url_path"]
    assert seen.body == json.loads(written["body"])
    check_messages(seen.body)


def check_messages(body):
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles must alternate"
    waiting, ids, names = [], [], []
    for message in messages:
        blocks = [block for block in message["content"] if "cachePoint" not in block]
        kinds = {kind for block in blocks for kind in block}
        assert blocks and all(block.get("text", "x").strip() for block in blocks), "blank"
        assert "document" not in kinds or "text" in kinds, "a document has no text"
        assert "toolConfig" in body or not kinds & {"toolUse", "toolResult"}, "no toolConfig"
        names += [block["document"]["name"] for block in blocks if "document" in block]
        if message["role"] == "user":
            results = [b["toolResult"]["toolUseId"] for b in blocks if "toolResult" in b]
            assert results == waiting, "results must come next, one for each call"
            assert not results or kinds == {"toolResult"}, "results must stand alone"
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        waiting = [use["toolUseId"] for use in uses if "type" not in use]
        ids += waiting
        assert all(isinstance(use["input"], dict) for use in uses), "input is not an object"
    assert len(set(ids)) == len(ids) and len(set(names)) == len(names), "colliding ids or names"
    assert all(re.fullmatch(r"([A-Za-z0-9()\[\]-] ?)+", name) for name in names), "bad name"


def frame(payload, **headers):
    encoded = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        encoded += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload, ensure_ascii=False).encode()
    prelude = struct.pack(">II", 16 + len(encoded) + len(body), len(encoded))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + encoded + body
    return message + struct.pack(">I", zlib.crc32(message))


def event(kind, **fields):
    return frame(fields | {"p": "padding"}, message_type="event", event_type=kind)


def delta(index, **fields):
    return event("contentBlockDelta", contentBlockIndex=index, delta=fields)


def start(index, **fields):
    return event("contentBlockStart", contentBlockIndex=index, start=fields)


def whole(*blocks, stop="end_turn"):
    message = {"role": "assistant", "content": list(blocks)}
    return {"output": {"message": message}, "stopReason": stop, **TRAILER}


def stream(*blocks, stop="end_turn"):
    frames = [event("messageStart", role="assistant")]
    for index, block in enumerate(blocks):
        frames += [*_frames(index, block), event("contentBlockStop", contentBlockIndex=index)]
    return [*frames, event("messageStop", stopReason=stop), event("metadata", **TRAILER)]


def _frames(index, block):
    [(kind, value)] = block.items()
    if kind == "text":
        return [delta(index, text=piece) for piece in pieces(value)]
    if kind == "citationsContent":
        cited = [delta(index, citation=citation) for citation in value["citations"]]
        return cited + _frames(index, value["content"][0])
    if kind == "reasoningContent":
        fields = dict(value.get("reasoningText", value))
        said = [{"text": piece} for piece in pieces(fields.pop("text", ""))]
        return [delta(index, reasoningContent=part) for part in [*said, fields] if part]
    opening = start(index, **{kind: {k: v for k, v in value.items() if k not in _STREAMED}})
    if kind == "toolResult":
        return [opening, delta(index, toolResult=value["content"])]
    arguments = json.dumps(value["input"], separators=(",", ":")) if value["input"] else ""
    return [opening, *(delta(index, toolUse={"input": piece}) for piece in pieces(arguments))]


_STREAMED = ("input", "content")
