"""Making AG-UI's messages of its events, as its client does."""

import copy
from collections.abc import Sequence

from toolbound.core.messages import JsonObject


def messages_of(events: list[JsonObject], earlier: Sequence[JsonObject] = ()) -> list[JsonObject]:
    messages = {message["id"]: copy.deepcopy(message) for message in earlier}
    calls = {
        call["id"]: call["function"]
        for message in messages.values()
        for call in message.get("toolCalls") or ()
    }

    def add(event: JsonObject, message_id: str, **fields: object) -> JsonObject:
        kept: JsonObject = {
            name: event[name] for name in ("subagentRunId", "metadata") if name in event
        }
        messages[message_id] = {"id": message_id, **fields, **kept}
        return messages[message_id]

    for event in events:
        own_id = event.get("messageId", "")
        match event["type"]:
            case "TEXT_MESSAGE_START" | "REASONING_MESSAGE_START":
                add(event, own_id, role=event["role"], content="")
            case "TEXT_MESSAGE_CONTENT" | "REASONING_MESSAGE_CONTENT":
                messages[own_id]["content"] += event["delta"]
            case "TEXT_MESSAGE_END" | "REASONING_MESSAGE_END" if "metadata" in event:
                messages[own_id]["metadata"] = event["metadata"]
            case "TOOL_CALL_START":
                call_id, holder_id = event["toolCallId"], event["parentMessageId"]
                if call_id not in calls:
                    holder = messages.get(holder_id) or add(event, holder_id, role="assistant")
                    function = calls[call_id] = {}
                    call = {"id": call_id, "type": "function", "function": function}
                    holder.setdefault("toolCalls", []).append(call)
                calls[call_id].update(name=event["toolCallName"], arguments="")
            case "TOOL_CALL_ARGS":
                calls[event["toolCallId"]]["arguments"] += event["delta"]
            case "TOOL_CALL_RESULT":
                result = {"toolCallId": event["toolCallId"], "content": event["content"]}
                add(event, own_id, role="tool", **result)
            case "ACTIVITY_SNAPSHOT":
                activity = {"activityType": event["activityType"], "content": event["content"]}
                add(event, own_id, role="activity", **activity)
    return list(messages.values())
