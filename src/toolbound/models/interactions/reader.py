"""Replies in Gemini's Interactions dialect."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolbound.core.messages import JsonObject, Stop, ToolCall, Usage
from toolbound.models.base import Listener
from toolbound.models.failures import failure
from toolbound.models.gemini.reader import STOPS as FINISH_REASONS
from toolbound.models.interactions.hosted import add_source, add_step, is_citation
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, count, has_content
from toolbound.models.wire import as_text, decode, encode, members

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("completed", "requires_action"), "end"),
    # The last lasts until a later request finishes the turn.
    **dict.fromkeys(("incomplete", "budget_exceeded", "requires_continuation"), "length"),
}
# These errors are about what the model wrote. Most are generateContent's reasons, in lower case.
_ERROR_STOPS: dict[str, Stop] = {
    **{name.lower(): stop for name, stop in FINISH_REASONS.items() if stop != "end"},
    "content_blocked": "refusal",
}
# The model's own steps, and the field without which each is not worth replaying.
_NEEDED = {"thought": "signature", "model_output": "content"}
_MEDIA = ("image", "audio", "video", "document")


class _Event(Struct, gc=False):
    event_type: str = ""
    index: int = 0
    step: Any = None
    delta: Any = None
    interaction: Any = None
    continuation_token: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event, float_hook=Raw).decode


def calls_in(steps: list[JsonObject]) -> list[JsonObject]:
    """Return the calls that toolbound is to run: those that Google has not answered itself."""
    answered = {step.get("call_id") for step in steps if step["type"] == "function_result"} - {None}
    return [s for s in steps if s["type"] == "function_call" and s.get("id") not in answered]


class _Step:
    """One step, with the pieces of it that have been streamed."""

    def __init__(self, fields: JsonObject) -> None:
        self.fields = fields
        self.kind: str = fields["type"]
        self.pieces: list[str] = []  # of its arguments, or of the text at the end of its content
        self.stopped = False

    def content(self) -> list[JsonObject]:
        """Return its content or its summary, with the streamed text added."""
        name = "summary" if self.kind == "thought" else "content"
        items: list[JsonObject] = self.fields.get(name) or []
        if self.pieces and not (items and items[-1].get("type") == "text"):
            items.append({"type": "text", "text": ""})
        if self.pieces:
            items[-1]["text"] += "".join(self.pieces)
            self.pieces = []
        if items:
            self.fields[name] = items
        return items

    def whole(self) -> JsonObject:
        """Return its fields as a reply that is not streamed has them."""
        if self.kind in _NEEDED:
            self.content()
        elif (streamed := members("".join(self.pieces))) is not None:
            self.fields["arguments"] = streamed
        return self.fields

    def arguments(self, is_cut: bool) -> str:
        # A streamed call opens with empty arguments, which say nothing if the turn is then cut.
        opening = self.fields.get("arguments")
        return "".join(self.pieces) or ("" if is_cut and not opening else as_text(opening or {}))


class InteractionsReader(Reader):
    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        super().__init__(tools, listener)
        self._steps: list[_Step] = []
        self._open: dict[int, _Step] = {}  # by index, which each request counts from 0
        self._uses: list[_Step] = []
        self._ours = 0  # how many of the first uses are of offered tools, and so surely calls
        self._billed: dict[str, int] = {}
        self._status = self._token = ""

    def _event(self, data: bytes) -> bool:
        event = _decode_event(data)
        match event.event_type:
            case "step.delta":
                self._extend(self._open[event.index], event.delta)
                return has_content(event.delta)
            case "step.start":
                if event.index in self._open:
                    raise ValueError(f"step {event.index} began twice")
                self._open[event.index] = self._begin(event.step)
                return True
            case "step.stop":
                return self._close(self._open[event.index])
            case "interaction.created":
                self._identify(event.interaction)
            case "interaction.status_update":
                self._token = event.continuation_token or self._token
            case "interaction.completed":
                self._end(event.interaction)
            case kind if kind == "error" or event.error:
                self._fail(event.error)
        return False

    def _whole(self, body: bytes) -> None:
        interaction = decode(body)
        if not isinstance(interaction, dict) or "status" not in interaction:
            raise failure(msgspec.json.decode(body))
        self._end(interaction)

    def _begin(self, fields: JsonObject) -> _Step:
        step = _Step(fields)
        if step.kind in ("user_input", "system_input"):  # the request's own, given back
            return step
        self._steps.append(step)
        if step.kind == "function_call":
            self._ours += self._ours == len(self._uses) and fields["name"] in self._tools
            self._uses.append(step)
        elif step.kind == "thought":
            self._think(_text_of(step.content()), is_new=True)
        elif step.kind == "model_output":
            self._say(_text_of(step.content()))
        return step

    def _extend(self, step: _Step, delta: JsonObject) -> None:
        match delta["type"], step.kind:
            case "text", "model_output":
                self._say(delta["text"])
                step.pieces.append(delta["text"])
            case "thought_summary", "thought":
                if text := _text_of([delta.get("content") or {}]):
                    self._think(text, is_new=not (step.pieces or step.fields.get("summary")))
                    step.pieces.append(text)
            case "thought_signature", _:
                signed = step.fields.get("signature") or ""
                step.fields["signature"] = signed + (delta.get("signature") or "")
            case "arguments_delta", _:
                self._extend_arguments(step, delta.get("arguments") or "")
            case "text_annotation_delta", "model_output":
                texts = [item for item in step.content() if item.get("type") == "text"]
                for item in texts[-1:]:
                    known = item.get("annotations") or []
                    item["annotations"] = known + (delta.get("annotations") or [])
            case kind, "model_output" if kind in _MEDIA:
                step.fields["content"] = [*step.content(), delta]
            case _, kind if kind not in ("thought", "model_output", "function_call"):
                step.fields |= {key: value for key, value in delta.items() if key != "type"}

    def _extend_arguments(self, step: _Step, piece: str) -> None:
        if not isinstance(piece, str) or (piece and step.stopped):
            raise ValueError("a call's arguments are not text, or come after its end")
        step.pieces.append(piece)
        if step in self._uses[: self._ours]:
            self._stream_arguments(self._uses.index(step), step.fields["name"], piece)

    def _close(self, step: _Step) -> bool:
        was_stopped, step.stopped = step.stopped, True
        self._announce(self._uses[: self._ours], self._if_whole)
        return not was_stopped

    def _if_whole(self, step: _Step) -> ToolCall | None:
        return self._call(step) if step.stopped and step.arguments(is_cut=True) else None

    def _identify(self, interaction: JsonObject) -> None:
        self.id = interaction.get("id") or self.id
        self.served_model = str(interaction.get("model") or self.served_model)

    def _end(self, interaction: JsonObject) -> None:
        self._identify(interaction)
        self._bill(interaction.get("usage"))
        if not self._open:  # a stream's last event may repeat its steps
            for fields in interaction.get("steps") or ():
                self._begin(fields).stopped = True
        self._token = interaction.get("continuation_token") or self._token
        self._status, self.closed = interaction["status"], True
        errors = [step.fields["error"] for step in self._steps if step.fields.get("error")]
        if self._status in ("failed", "cancelled"):
            errors = interaction.get("errors") or errors or [f"the interaction is {self._status}"]
        if errors:
            self._fail(errors[0])
        else:
            self._finish(self._status, _STOPS)
        if self.stop == "end" and not all(use.stopped for use in self._uses):
            self.stop = "length"

    def _fail(self, error: Any) -> None:
        failed = failure({"error": msgspec.json.decode(encode(error))})
        if failed.code not in _ERROR_STOPS:
            raise failed
        self.finished = self.closed = True
        self.stop, self.detail = _ERROR_STOPS[failed.code], str(failed)

    def _bill(self, usage: Any) -> None:
        """Add the usage of one request. Each that continues a turn is billed anew."""
        listed = (usage or {}).get("grounding_tool_count") or ()
        counts = {str(tool.get("type")): count(tool, "count") for tool in listed}
        thoughts = count(usage, "total_thought_tokens")
        of_tools = count(usage, "total_tool_use_tokens")
        self._billed |= counts or ({"hosted_tool": of_tools} if of_tools else {})
        self.usage += Usage(
            count(usage, "total_input_tokens") + of_tools,
            count(usage, "total_output_tokens") + thoughts,
            count(usage, "total_cached_tokens"),
            reasoning_tokens=thoughts,
            web_searches=counts.get("google_search", 0),
        )

    def continuation(self) -> JsonObject | None:
        # The next request numbers its steps anew, so it cannot finish a call that was cut.
        is_whole = all(u.stopped and members(u.arguments(False)) is not None for u in self._uses)
        if self._status != "requires_continuation" or not self._token or not is_whole:
            return None
        fields = {"continuation_token": self._token}
        self._status = self._token = ""
        self._open, self.stop = {}, "end"
        self.finished = self.closed = False
        return fields

    def _call(self, step: _Step) -> ToolCall:
        arguments = step.arguments(is_cut=self.stop != "end")
        return self._declared(step.fields["name"], arguments, step.fields.get("id"))

    def _settle(self) -> list[JsonObject]:
        ours = {id(fields) for fields in calls_in([step.fields for step in self._steps])}
        for step in self._steps:
            if id(step.fields) in ours:
                self._calls.append(self._call(step))
                step.fields["arguments"] = {}  # the turn's calls hold them
            else:
                add_step(self._hosted, step.whole())
        start = 0
        for step in self._steps:
            for item in step.content() if step.kind == "model_output" else ():
                self._add_citations(item, start)
                start += len(_text_of([item]))
        self._hosted.add_billed(self._billed)
        return [s.fields for s in self._steps if s.fields.get(_NEEDED.get(s.kind, "type"))]

    def _add_citations(self, item: JsonObject, start: int) -> None:
        encoded = _text_of([item]).encode()
        for note in filter(is_citation, item.get("annotations") or ()):
            # Google counts bytes from the start of the item, and leaves out a start of 0.
            span = (count(note, "start_index"), note["end_index"]) if "end_index" in note else ()
            characters = [start + len(encoded[:n].decode(errors="ignore")) for n in span]
            url = note.get("url") or note.get("document_uri")
            title = note.get("title") or note.get("file_name") or note.get("name")
            self._cite(url, title, note.get("source"), *characters)
            add_source(self._hosted, note)


def _text_of(items: list[JsonObject]) -> str:
    return "".join(item["text"] for item in items if item.get("type") == "text")
