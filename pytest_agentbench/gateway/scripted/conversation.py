"""A conversation as a script sees it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from random import Random

from pytest_agentbench.llm.apis.request import RequestFormat
from pytest_agentbench.llm.conversation import Conversation, Message
from pytest_agentbench.llm.json_values import Object, as_object


@dataclass(frozen=True)
class ScriptedConversation(Conversation):
    """With the cell that it belongs to. A model's `text` ends in the arguments of its calls."""

    task: str = ""
    arm: str = ""
    trial: int = 1
    seed: int = 0
    repeat: int = 0
    """How often this cell has made the very same request before."""
    random: Random = field(default_factory=Random, compare=False)
    """Seeded by the cell, the request and `repeat`."""

    @classmethod
    def read(cls, form: RequestFormat, body: Object, model: str) -> ScriptedConversation:
        if isinstance(items := body.get("input"), list):
            # A reference stands for an item of an earlier reply, which a real provider has kept.
            reply = {"role": "assistant", "content": ""}
            body = body | {
                "input": [
                    reply if as_object(each).get("type") == "item_reference" else each for each in items
                ]
            }
        asked = form.read(body)
        # Some programs send further instructions between the turns.
        later = (message.text for message in asked.messages if message.role == "system")
        system = "\n".join(filter(None, (asked.system, *later)))
        turns = tuple(_turns(asked, form.joins_turns))
        return cls(system, turns, asked.tools, asked.temperature, asked.max_output, model)

    @property
    def prompt(self) -> str:
        """What the user said last."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def step(self) -> int:
        """How many replies the model has given since the last prompt."""
        replies, previous = 0, ""
        for message in self.messages:
            if message.role == "user":
                replies = 0
            elif message.role == "model" and previous != "model":
                replies += 1
            previous = message.role
        return replies


def _turns(conversation: Conversation, joins_turns: bool) -> Iterator[Message]:
    turns: list[Message] = []
    for message in conversation.messages:
        if joins_turns and message.role == "user" and turns and turns[-1].role == "tool":
            # A program's remark beside a result is no new prompt.
            turns[-1] = replace(turns[-1], text=f"{turns[-1].text}\n{message.text}")
        elif message.role != "system":
            arguments = "".join(call.arguments_text for call in message.tool_calls)
            turns.append(replace(message, text=message.text + arguments) if arguments else message)
    return iter(turns)
