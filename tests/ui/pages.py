"""Pages that run in Node, and what each shows, in the same words for every protocol."""

import base64
import itertools
import json
from dataclasses import dataclass

from tests.boundary.common import eventually

_numbers = itertools.count()


@dataclass
class ShownCall:
    id: str
    tool: str
    arguments: dict
    result: object = None
    error: str | None = None
    parent: str | None = None


class Page:
    def __init__(self, node, **options):
        self._node, self._number, self.client = node, next(_numbers), options["client"]
        self.do("open", **options)

    def do(self, command, **options):
        print(
            json.dumps({"command": command, "page": self._number, **options}), file=self._node.stdin
        )
        self._node.stdin.flush()
        self.state = json.loads(self._node.stdout.readline())
        assert "crash" not in self.state, self.state["crash"]
        assert self.state["warnings"] == []
        return self

    def until(self, condition):
        eventually(lambda: condition(self.do("state")))
        return self

    def settled(self, fails=False):
        self.until(lambda page: not page.state["busy"])
        assert bool(self.error) == fails, self.error
        return self

    def start(self, text, file=None):
        upload = file and {
            "name": file.name,
            "type": file.mime_type,
            "data": base64.b64encode(file.data).decode(),
        }
        return self.do("send", text=text, **({"file": upload} if file else {}))

    def send(self, text, file=None):
        return self.start(text, file).settled()

    def load(self):
        return self.do("load").settled()

    def decide(self, approved=True, **options):
        return self.do("decide", id=self.questions[0], approved=approved, **options).settled()

    @property
    def error(self):
        return self.state.get("error")

    @property
    def messages(self):
        return self.state["messages"]

    @property
    def ran(self):
        return self.state["ran"]

    @property
    def said(self):
        """The user's and the assistant's words, in order."""
        return [text for kind, text in self.texts if kind in ("user", "answer")]

    def call(self, tool):
        (found,) = [call for call in self.calls if call.tool == tool]
        return found


class VercelPage(Page):
    @property
    def parts(self):
        """All but those of the steps that version 6 was told are void."""
        kept = []
        for message in self.messages:
            for part in message["parts"]:
                kept.append({**part, "role": message["role"]})
                if part["type"] == "data-discarded":
                    while kept.pop()["type"] != "step-start":
                        pass
        return kept

    @property
    def texts(self):
        def kind(part):
            marks = part.get("providerMetadata", {}).get("toolbound", {})
            usual = "reasoning" if part["type"] == "reasoning" else "answer"
            own = "child" if "parent" in marks else marks.get("kind", usual)
            return "user" if part["role"] == "user" else own

        return [(kind(part), part["text"]) for part in self.parts if "text" in part]

    @property
    def calls(self):
        def shown(part):
            is_waiting = part.get("resultProviderMetadata", {}).get("toolbound", {}).get("waiting")
            error = "DENIED" if part["state"] == "output-denied" else part.get("errorText")
            return ShownCall(
                part["toolCallId"],
                part["type"].removeprefix("tool-"),
                part.get("input"),
                part.get("output"),
                None if is_waiting or not error else error.split(":")[0],
                part.get("callProviderMetadata", {}).get("toolbound", {}).get("parent"),
            )

        return [shown(part) for part in self.parts if "toolCallId" in part]

    @property
    def questions(self):
        return [p["approval"]["id"] for p in self.parts if p.get("state") == "approval-requested"]

    @property
    def asked(self):
        (part,) = [p for p in self.parts if p["type"] == "tool-ask_user" and "output" not in p]
        return part["toolCallId"], part["input"]["question"]

    @property
    def uploads(self):
        return [(part["filename"], part["url"]) for part in self.parts if part["type"] == "file"]

    @property
    def links(self):
        return [part.get("url", "") for part in self.parts if part["type"].startswith("source-")]

    def notes(self, kind):
        return [part["data"] for part in self.parts if part["type"] == f"data-{kind}"]


class AgUiPage(Page):
    @property
    def texts(self):
        def kind(message):
            usual = "answer" if message["role"] == "assistant" else message["role"]
            marks = message.get("metadata", {}).get("toolbound", {})
            return "child" if "subagentRunId" in message else marks.get("kind", usual)

        def text(content):
            return (
                content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            )

        spoken = [m for m in self.messages if m["role"] in ("user", "assistant", "reasoning")]
        return [(kind(m), text(m["content"])) for m in spoken if "content" in m]

    @property
    def calls(self):
        def shown(call, parent):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            found = ShownCall(call["id"], name, _value(arguments), parent=parent)
            results = [m for m in self.messages if m.get("toolCallId") == call["id"]]
            assert len(results) <= 1
            for result in results:
                found.error = result.get("metadata", {}).get("toolbound", {}).get("error")
                if not (found.error or result["id"].endswith(":waiting")):
                    found.result = _value(result["content"])
            return found

        return [
            shown(c, m.get("subagentRunId")) for m in self.messages for c in m.get("toolCalls", ())
        ]

    @property
    def questions(self):
        return [i["id"] for i in self.state["interrupts"] if i["reason"] != "input_required"]

    @property
    def asked(self):
        (interrupt,) = self.state["interrupts"]
        return interrupt["id"], interrupt["message"]

    @property
    def uploads(self):
        lists = [m["content"] for m in self.messages if isinstance(m.get("content"), list)]
        parts = [part for content in lists for part in content if "source" in part]
        return [(part["metadata"]["filename"], part["source"]["value"]) for part in parts]

    @property
    def links(self):
        return [note["url"] for note in self.notes("citation")]

    def notes(self, kind):
        return [m["content"] for m in self.messages if m.get("activityType") == kind]


def _value(text):
    try:
        return json.loads(text)
    except ValueError:
        return text
