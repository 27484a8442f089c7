"""Writing the events of AG-UI 1.0."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from toolbound.core.messages import Citation, JsonObject
from toolbound.core.views import Call, Pending, Run
from toolbound.ui.agui.messages import messages_of
from toolbound.ui.encoder import (
    Encoder,
    Text,
    Upload,
    error_text,
    failure_of,
    link_of,
    ours,
    question_details,
)
from toolbound.ui.posts import AGAIN, ShownCall

# Each of these follows a call's id.
RESULT = ":result"  # the message with its result
WAITING = ":waiting"  # a message that stands in for its result
ANSWER = ":answer"  # the interrupt of `ask_user`

_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object"},
    },
    "required": ["approved"],
}


@dataclass(frozen=True, slots=True)
class Client:
    """What a client has said of itself."""

    thread_id: str = ""
    run_id: str = ""  # its name for this request, which is not the run's id
    messages: list[JsonObject] = field(default_factory=list)
    calls: list[ShownCall] = field(default_factory=list)
    result_ids: Mapping[str, str] = field(default_factory=dict)  # of its tool messages, by call
    browser_tools: frozenset[str] = frozenset()


class AgUiEncoder(Encoder):
    """A child agent is a subagent, whose id is that of the call that started it."""

    can_reset = True

    def __init__(self, client: Client | None = None) -> None:
        super().__init__()
        self._client = client or Client()
        self._earlier, self._result_ids = self._client.messages, self._client.result_ids
        self._ids: Iterator[str] = iter(())
        self._prefix = ""
        self._turn_start = 0
        self._void: set[int] = set()  # the indexes of the events that were taken back
        self._message_of: dict[str | None, str] = {}  # which takes new calls, by parent
        self._streaming: dict[str, ShownCall] = {}
        self._calls = {call.id: call for call in self._client.calls}
        self._children: list[str] = []
        self._interrupts: dict[str, JsonObject] = {}  # by call
        self._handed_over: list[str] = []

    def _write(self, kind: str, parent: str | None = None, **fields: object) -> None:
        if parent:
            self._start_child(parent)
            fields["subagentRunId"] = parent
        self.events.append({"type": kind, **fields})

    def _start_child(self, call_id: str) -> None:
        if call_id not in self._children:
            self._children.append(call_id)
            call = self._calls.get(call_id) or ShownCall(call_id, "agent")
            names = {"parentToolCallId": call_id, "name": call.tool}
            if call.parent and call.parent in self._children:
                names["parentSubagentRunId"] = call.parent
            self.events.append(_child_event("STARTED", call_id, **names))

    def start(self) -> None:
        self._write("RUN_STARTED", threadId=self._client.thread_id, runId=self._client.run_id)

    def reset(self, history: list[JsonObject]) -> None:
        # The client keeps the messages that it knows in their places, so those go first.
        if self._earlier:
            self._replace(self._earlier, [])
        self._earlier, self._result_ids = history, {}
        self._snapshot(history, owns_activity=True)

    def _replace(self, old: list[JsonObject], new: list[JsonObject]) -> None:
        """Remove messages. A snapshot may leave reasoning in place, so that first changes role."""
        kept = {message["id"] for message in new}
        gone = [
            each["id"] for each in old if each["role"] == "reasoning" and each["id"] not in kept
        ]
        if gone:
            self._snapshot([*new, *({"id": each, "role": "assistant"} for each in gone)])
        self._snapshot(new, owns_activity=not new)

    def _snapshot(self, messages: list[JsonObject], owns_activity: bool = False) -> None:
        scope: JsonObject = {"authoritativeActivityTypes": None if owns_activity else []}
        self._write("MESSAGES_SNAPSHOT", messages=messages, metadata={"@ag-ui/client": scope})

    def start_answer(self, run_id: str, message_id: str) -> None:
        taken = {message["id"] for message in self._earlier}
        ids = (f"{message_id}:{number}" for number in itertools.count(1))
        self._prefix, self._ids = message_id, (each for each in ids if each not in taken)

    def start_turn(self) -> None:
        self._turn_start, self._message_of = len(self.events), {}

    def discard_turn(self, calls: list[ShownCall]) -> None:
        for call in calls:  # with no result, the client would count it as one for it to run
            self._end_arguments(call.id)
            self._write_result(call, call.id + RESULT, "")
        old = self.messages()
        self._void.update(range(self._turn_start, len(self.events)))
        self._replace(old, messages_of(self._valid_events(), self._earlier))
        self.start_turn()

    def _valid_events(self) -> list[JsonObject]:
        return [event for index, event in enumerate(self.events) if index not in self._void]

    def open_text(self, text: Text) -> None:
        text.id = next(self._ids)
        if text.kind == "reasoning":
            self._write("REASONING_START", text.parent, messageId=text.id)
            self._write("REASONING_MESSAGE_START", text.parent, messageId=text.id, role="reasoning")
        else:
            marks = {"metadata": ours(kind=text.kind)} if text.kind == "commentary" else {}
            self._message_of[text.parent] = text.id
            self._write(
                "TEXT_MESSAGE_START", text.parent, messageId=text.id, role="assistant", **marks
            )

    def add_text(self, text: Text, delta: str) -> None:
        kind = "REASONING_MESSAGE_CONTENT" if text.kind == "reasoning" else "TEXT_MESSAGE_CONTENT"
        self._write(kind, text.parent, messageId=text.id, delta=delta)

    def close_text(self, text: Text, is_discarded: bool = False) -> None:
        marks = {"metadata": ours(discarded=True)} if is_discarded else {}
        if text.kind == "reasoning":
            self._write("REASONING_MESSAGE_END", text.parent, messageId=text.id, **marks)
            self._write("REASONING_END", text.parent, messageId=text.id)
        else:
            self._write("TEXT_MESSAGE_END", text.parent, messageId=text.id, **marks)

    def open_call(self, call: ShownCall) -> None:
        if call.parent not in self._message_of:
            self._message_of[call.parent] = next(self._ids)
        self._calls[call.id] = self._streaming[call.id] = call
        names = {"toolCallName": call.tool, "parentMessageId": self._message_of[call.parent]}
        self._write("TOOL_CALL_START", call.parent, toolCallId=call.id, **names)

    def add_arguments(self, call: ShownCall, delta: str) -> None:
        self._write("TOOL_CALL_ARGS", call.parent, toolCallId=call.id, delta=delta)

    def _end_arguments(self, call_id: str) -> None:
        if call := self._streaming.pop(call_id, None):
            self._write("TOOL_CALL_END", call.parent, toolCallId=call_id)

    def show_call(self, call: ShownCall) -> None:
        self._end_arguments(call.id)
        if call.streamed_arguments() != call.arguments:  # to start a call again replaces them
            self.open_call(call)
            self.add_arguments(call, _as_text(call.arguments))
            self._end_arguments(call.id)

    def ask(self, call: ShownCall, question: Pending) -> None:
        self._interrupt(
            question,
            id=question.id,
            reason="confirmation" if question.id.endswith(AGAIN) else "tool_call",
            message=question.reason,
            responseSchema=_VERDICT,
            metadata=ours(**question_details(question)),
        )

    def hand_over(self, call: ShownCall, deferred: Pending) -> None:
        self._interrupts.pop(call.id, None)
        if deferred.asks_user:
            self._interrupt(
                deferred,
                id=call.id + ANSWER,
                reason="input_required",
                message=deferred.arguments["question"],
                responseSchema={"type": "string"},
            )
        else:
            self._handed_over.append(call.id)

    def _interrupt(self, waiting: Pending, **fields: object) -> None:
        if waiting.expires:
            fields["expiresAt"] = datetime.fromtimestamp(waiting.expires, UTC).isoformat()
        if waiting.parent:
            fields["subagentRunId"] = waiting.parent
        self._interrupts[waiting.call_id] = {"toolCallId": waiting.call_id, **fields}

    def show_result(self, call: ShownCall, finished: Call, is_own_decision: bool) -> None:
        error = finished.error and error_text(finished.error)
        if call.id in self._children:
            self._children.remove(call.id)
            if error:
                self.events.append(_child_event("ERROR", call.id, message=error))
            else:
                self.events.append(_child_event("FINISHED", call.id))
        marks = {"metadata": ours(error=finished.error.code)} if finished.error else {}
        self._write_result(call, call.id + RESULT, error or _as_text(finished.result), **marks)

    def _write_result(self, call: ShownCall, own_id: str, content: str, **fields: object) -> None:
        self._interrupts.pop(call.id, None)
        self._handed_over = [each for each in self._handed_over if each != call.id]
        names = {"toolCallId": call.id, "messageId": self._result_ids.get(call.id, own_id)}
        self._write(
            "TOOL_CALL_RESULT", call.parent, **names, role="tool", content=content, **fields
        )

    def note(self, kind: str, key: str, data: JsonObject) -> None:
        if kind == "waiting":
            self._interrupts.pop(key, None)
        own_id = f"{self._prefix}:{kind}:{key}"
        self._write("ACTIVITY_SNAPSHOT", messageId=own_id, activityType=kind, content=data)

    def cite(self, citation: Citation) -> None:
        data = {"url": link_of(citation), "title": citation.title, "quote": citation.quote}
        own_id = next(self._ids)
        self._write("ACTIVITY_SNAPSHOT", messageId=own_id, activityType="citation", content=data)

    def finish(self, run: Run[object], position: int, blocked: list[ShownCall]) -> None:
        if not self._interrupts and not self._handed_over:
            # With none named, a client runs every call that has no result, approved or not.
            for call in blocked:
                if call.tool in self._client.browser_tools:
                    self._write_result(call, call.id + WAITING, '{"status":"waiting"}')
        for child in reversed(self._children):
            self.events.append(_child_event("FINISHED", child, outcome={"type": "suspended"}))
        self._children = []
        if failure := failure_of(run):
            self.fail(failure)
        else:
            self._finish_as(self._outcome(run), metadata=ours(runId=run.id, status=run.status))

    def _outcome(self, run: Run[object]) -> JsonObject:
        if self._interrupts:
            return {"type": "interrupt", "interrupts": list(self._interrupts.values())}
        if self._handed_over:
            return {"type": "success", "pendingToolCallIds": self._handed_over}
        return {"type": "cancelled" if run.status == "cancelled" else "success"}

    def _finish_as(self, outcome: JsonObject, **fields: object) -> None:
        names = {"threadId": self._client.thread_id, "runId": self._client.run_id}
        self.events.append({"type": "RUN_FINISHED", **names, "outcome": outcome, **fields})

    def finish_empty(self) -> None:
        self._finish_as({"type": "success"})

    def fail(self, message: str) -> None:
        self._write("RUN_ERROR", message=message)

    def user_message(self, message_id: str, text: str, uploads: list[Upload]) -> JsonObject:
        words = [{"type": "text", "text": text}] if text else []
        content = words + [_upload_part(each) for each in uploads] if uploads else text
        return {"id": message_id, "role": "user", "content": content}

    def assistant_message(self, message_id: str, text: str) -> JsonObject:
        return {"id": message_id, "role": "assistant", "content": text}

    def messages(self) -> list[JsonObject]:
        return messages_of(self._valid_events())


def _child_event(kind: str, child: str, **fields: object) -> JsonObject:
    return {"type": f"SUBAGENT_{kind}", "subagentRunId": child, **fields}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _upload_part(upload: Upload) -> JsonObject:
    family = upload.mime_type.partition("/")[0]
    return {
        "type": family if family in ("image", "audio", "video") else "document",
        "source": {"type": "url", "value": upload.url, "mimeType": upload.mime_type},
        "metadata": {"filename": upload.name},
    }
