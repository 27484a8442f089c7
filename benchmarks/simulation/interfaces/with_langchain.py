"""The LangChain adapter, under a chat model of that framework's own interface."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.simulation.interfaces.base import ANA
from benchmarks.simulation.interfaces.framework import Delivery, Framework, Question
from benchmarks.simulation.ledger import Action
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound import AsyncToolbox
from toolbound.adapters.langchain import ToolboxMiddleware


class LangChain(Framework):
    """Each delivery has a thread of its own, which starts from the chat's history."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._checkpoints = InMemorySaver()

    def conversation_of(self, message: Message) -> str:
        return message.chat

    def make_agent(self, box: AsyncToolbox) -> Any:
        return create_agent(
            _FakeModel(interface=self),
            middleware=[ToolboxMiddleware(box, user=ANA, conversation=self.conversation)],
            checkpointer=self._checkpoints,
        )

    async def run(self, delivery: Delivery) -> list[Any] | None:
        if delivery.paused is None:
            start: Any = {"messages": [*delivery.history, HumanMessage(delivery.message.words)]}
        else:
            answers = {
                question.key: {"id": question.id, "approved": delivery.answers[question.key]}
                for question in delivery.questions
            }
            start = Command(resume=answers)
        config = {"configurable": {"thread_id": delivery.id}}
        state = await self.app.agent.ainvoke(start, config, context=self.deps(delivery))
        if "__interrupt__" not in state:
            return state["messages"]
        questions = []
        for asked in state["__interrupt__"]:
            shown = asked.value
            action = Action(shown["tool"], shown["arguments"]["target"])
            questions.append(Question(asked.id, action, shown["id"], shown["preview"]))
        return self.pause(delivery, delivery.id, questions)


class _FakeModel(BaseChatModel):
    interface: Any

    @property
    def _llm_type(self) -> str:
        return "simulation"

    def bind_tools(self, tools: Any, **options: Any) -> "_FakeModel":
        return self

    def _generate(self, messages: list[BaseMessage], *more: Any, **options: Any) -> ChatResult:
        turn = self.interface.next_turn(_answers(messages), [each.content for each in messages])
        if isinstance(turn, str):
            reply = AIMessage(turn)
        else:
            calls = [
                {
                    "name": call.intent.tool,
                    "args": call.intent.arguments,
                    "id": self.interface.wire_id(call.id, place),
                }
                for place, call in enumerate(turn)
            ]
            reply = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _answers(messages: list[BaseMessage]) -> list[list[str]]:
    """The results of each turn since the user's last message, in the order of the calls."""
    turns: list[dict[Any, str]] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            turns[-1][message.tool_call_id] = str(message.content)
        elif isinstance(message, AIMessage) and message.tool_calls:
            turns.append(dict.fromkeys((call["id"] for call in message.tool_calls), ""))
        elif isinstance(message, AIMessage):  # the history holds only runs that came to their end
            turns.clear()
    return [list(turn.values()) for turn in turns]
