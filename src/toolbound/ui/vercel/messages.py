"""Making a stored `UIMessage` of a stream's chunks, as the SDK's client does."""

from toolbound.core.messages import JsonObject


def message_of(chunks: list[JsonObject]) -> JsonObject:
    message: JsonObject = {"role": "assistant"}
    parts: dict[object, JsonObject] = {}  # in order, by what later chunks call them
    for index, chunk in enumerate(chunks):
        kind: str = chunk["type"]
        family, _, stage = kind.partition("-")
        if "messageId" in chunk:
            message["id"] = chunk["messageId"]
        if "messageMetadata" in chunk:
            message["metadata"] = chunk["messageMetadata"]
        if kind == "start-step":
            parts[index] = {"type": "step-start"}
        elif kind == "reset-step":
            while next(reversed(parts.values()))["type"] != "step-start":
                parts.popitem()
        elif family in ("text", "reasoning"):
            blank = {"type": family, "text": "", "state": "done"}
            part = parts.setdefault((family, chunk["id"]), blank)
            part["text"] += chunk.get("delta", "")
            if "providerMetadata" in chunk:
                part["providerMetadata"] = chunk["providerMetadata"]
        elif family == "tool":
            call_id = chunk["toolCallId"]
            _update_call(parts.setdefault(call_id, {"toolCallId": call_id}), stage, chunk)
        elif family in ("data", "source"):
            parts[kind, chunk.get("id", index)] = chunk
    return {**message, "parts": list(parts.values())}


def _update_call(part: JsonObject, stage: str, chunk: JsonObject) -> None:
    if stage == "approval-request":
        approval = {"id": chunk["approvalId"], "descriptor": chunk.get("approvalDescriptor")}
        part.update(state="approval-requested", approval=approval)
    elif stage == "output-denied":
        part.update(state=stage, approval={"id": part["approval"]["id"], "approved": False})
    elif stage != "input-delta":
        part["state"] = "input-streaming" if stage == "input-start" else stage
        copied = ("input", "output", "errorText", "providerExecuted")
        part.update({name: chunk[name] for name in copied if name in chunk})
        if "toolName" in chunk:
            part["type"] = f"tool-{chunk['toolName']}"
        if "providerMetadata" in chunk:
            name = "callProviderMetadata" if "toolName" in chunk else "resultProviderMetadata"
            part[name] = chunk["providerMetadata"]
