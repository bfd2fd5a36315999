"""`agent: chat`, one request for each turn and no tools."""

from __future__ import annotations

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.client import declining_as_no_answer
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.llm.conversation import Message


class ChatAgent(Agent):
    keys = frozenset({"system"})
    needs_model = takes_history = True
    runs_programs = False

    def act(self, cell: Cell) -> str:
        messages: list[Message] = cell.state.setdefault("messages", cell.earlier_messages)
        messages.append(Message("user", cell.prompt))
        with declining_as_no_answer(cell.notes):
            reply = cell.model().chat(messages, system=cell.system)
            messages.append(reply.message)
            return reply.text
        return ""
