"""Writing the UI message stream of the Vercel AI SDK, versions 6 and 7."""

import itertools

from toolbound.core.errors import Code
from toolbound.core.messages import Citation, JsonObject
from toolbound.core.views import Call, Pending, Run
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
from toolbound.ui.posts import ShownCall
from toolbound.ui.vercel.messages import message_of

_NOT_YET = "Not finished yet: this call goes on once the approval has been answered."
_DISCARDED = "The model's reply was asked for again, so this call is void."


class VercelEncoder(Encoder):
    """One run is one assistant message, and one turn is one step of it.

    `providerExecuted` is true unless the browser is to run a call now. Otherwise the client's
    `onToolCall` would get the server's tools too, and those that wait for approval.
    """

    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    trailer = b"data: [DONE]\n\n"

    def __init__(self, version: int, continued: str | None = None) -> None:
        super().__init__()
        self._version, self._continued = version, continued
        self._numbers = itertools.count(1)
        self._is_in_step = False
        self._asked: set[str] = set()
        self._cited: set[tuple[str, str]] = set()

    def _write(self, kind: str, **fields: object) -> None:
        self.events.append({"type": kind, **fields})

    def start(self) -> None:
        pass  # its first event names the message

    def start_answer(self, run_id: str, message_id: str) -> None:
        metadata = ours(runId=run_id, status="running")
        own_id = self._continued or f"{message_id}:answer"
        self._write("start", messageId=own_id, messageMetadata=metadata)

    def start_turn(self) -> None:
        self._end_step()
        self._write("start-step")
        self._is_in_step = True

    def _end_step(self) -> None:
        if self._is_in_step:
            self._write("finish-step")
        self._is_in_step = False

    def discard_turn(self, calls: list[ShownCall]) -> None:
        if self._version >= 7:
            self._write("reset-step")
            return
        for call in calls:
            self._write_output("error", call, errorText=_DISCARDED)
        self._write("data-discarded", data={})
        self.start_turn()

    def open_text(self, text: Text) -> None:
        text.id = str(next(self._numbers))
        self._write(f"{_part_type(text)}-start", id=text.id, **_marks(text))

    def add_text(self, text: Text, delta: str) -> None:
        self.events.append({"type": f"{_part_type(text)}-delta", "id": text.id, "delta": delta})

    def close_text(self, text: Text, is_discarded: bool = False) -> None:
        marks = _marks(text, discarded=True) if is_discarded else {}
        self._write(f"{_part_type(text)}-end", id=text.id, **marks)

    def open_call(self, call: ShownCall) -> None:
        self._write(
            "tool-input-start", toolCallId=call.id, toolName=call.tool, providerExecuted=True
        )

    def add_arguments(self, call: ShownCall, delta: str) -> None:
        self._write("tool-input-delta", toolCallId=call.id, inputTextDelta=delta)

    def show_call(self, call: ShownCall) -> None:
        if call.is_in_step:  # the client would not find one of an earlier step, and add another
            self._write_input(call, is_for_browser=False)

    def _write_input(self, call: ShownCall, is_for_browser: bool) -> None:
        self._write(
            "tool-input-available",
            toolCallId=call.id,
            toolName=call.tool,
            input=call.arguments,
            providerExecuted=not is_for_browser,
            **({"providerMetadata": ours(parent=call.parent)} if call.parent else {}),
        )

    def ask(self, call: ShownCall, question: Pending) -> None:
        self._asked.add(call.id)
        self._write(
            "tool-approval-request",
            approvalId=question.id,
            toolCallId=call.id,
            reason=question.reason,
            # The arguments too, since those of an earlier step cannot be replaced.
            approvalDescriptor={**question_details(question), "arguments": question.arguments},
        )

    def hand_over(self, call: ShownCall, deferred: Pending) -> None:
        self._write_input(call, is_for_browser=True)

    def show_result(self, call: ShownCall, finished: Call, is_own_decision: bool) -> None:
        self._asked.discard(call.id)
        is_denied = finished.error and finished.error.code == Code.DENIED
        if finished.error is None:
            self._write_output("available", call, output=finished.result)
        elif is_denied and (call.is_asked or is_own_decision):
            if not call.is_asked:  # a denied part has an approval, and a replay leaves that out
                self._write("tool-approval-request", approvalId=call.id, toolCallId=call.id)
            self._write("tool-output-denied", toolCallId=call.id)
        else:
            self._write_output("error", call, errorText=error_text(finished.error))

    def _write_output(
        self, kind: str, call: ShownCall, is_waiting: bool = False, **fields: object
    ) -> None:
        if kind == "error":  # always said, since the client keeps the last that it was given
            fields["providerMetadata"] = ours(waiting=is_waiting)
        self._write(f"tool-output-{kind}", toolCallId=call.id, providerExecuted=True, **fields)

    def note(self, kind: str, key: str, data: JsonObject) -> None:
        self._write(f"data-{kind}", id=key, data=data)

    def cite(self, citation: Citation) -> None:
        url, title = link_of(citation), citation.title
        if (url, title) in self._cited:
            return
        self._cited.add((url, title))
        source: JsonObject = {"sourceId": f"source-{len(self._cited)}", "title": title}
        if citation.quote:
            source["providerMetadata"] = ours(quote=citation.quote)
        if url:
            self._write("source-url", url=url, **source)
        else:
            self._write("source-document", mediaType="text/plain", **source)

    def finish(self, run: Run[object], position: int, blocked: list[ShownCall]) -> None:
        # The SDK posts an approval by itself only once every other call of its step has an
        # output. An error is the one output that cannot be taken for the call's effect.
        for call in blocked if self._asked and run.status == "waiting" else ():
            if call.is_in_step:
                self._write_output("error", call, is_waiting=True, errorText=_NOT_YET)
        self._end_step()
        metadata = ours(runId=run.id, status=run.status, position=position)
        if failure := failure_of(run):
            self._write("message-metadata", messageMetadata=metadata)
            self.fail(failure)
        else:
            reason = {"done": "stop", "waiting": "tool-calls"}.get(run.status, "other")
            self._write("finish", finishReason=reason, messageMetadata=metadata)

    def fail(self, message: str) -> None:
        self._write("error", errorText=message)

    def user_message(self, message_id: str, text: str, uploads: list[Upload]) -> JsonObject:
        parts = [
            {"type": "file", "url": each.url, "mediaType": each.mime_type, "filename": each.name}
            for each in uploads
        ]
        words = [{"type": "text", "text": text}] if text else []
        return {"id": message_id, "role": "user", "parts": parts + words}

    def assistant_message(self, message_id: str, text: str) -> JsonObject:
        parts = [{"type": "step-start"}, {"type": "text", "text": text, "state": "done"}]
        return {"id": message_id, "role": "assistant", "parts": parts}

    def messages(self) -> list[JsonObject]:
        return [message_of(self.events)]


def _part_type(text: Text) -> str:
    """Choose a part's type. A child agent's words are no answer, so they go as reasoning."""
    return "reasoning" if text.parent or text.kind == "reasoning" else "text"


def _marks(text: Text, **more: object) -> JsonObject:
    if text.parent:
        more |= {"parent": text.parent, "kind": text.kind}
    elif text.kind == "commentary":
        more["kind"] = text.kind
    return {"providerMetadata": ours(**more)} if more else {}
