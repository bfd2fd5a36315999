"""A conversation in which a model calls tools until it has an answer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.toolbox import NAMES, Toolbox
from pytest_agentbench.errors import CellFault, suggest
from pytest_agentbench.llm.conversation import Message, Reply, Tool, ToolCall, ToolError, ToolOutput
from pytest_agentbench.suite.arms import MAIN_ROLE
from pytest_agentbench.text import clip

DEFAULT_TURNS = 50
LONGEST_RESULT = 16_000
_CHARACTERS_A_TOKEN = 4


def loop_defaults() -> dict[str, object]:
    """What a loop tells a model, and where it stops, unless its arm says otherwise."""
    tools = {name: getattr(Toolbox, name) for name in NAMES}
    described = {name: [inspect.getdoc(tool), str(inspect.signature(tool))] for name, tool in tools.items()}
    return {"built-in tools": described, "built-in limits": [DEFAULT_TURNS, LONGEST_RESULT]}


class ToolLoop:
    """`run` does it all. To steer each turn, call `say` once, and then `propose` and `accept` in turn."""

    def __init__(
        self,
        cell: Cell,
        tools: Iterable[Tool | Callable[..., object]] | None = None,
        *,
        system: str | None = None,
        max_turns: int | None = None,
    ) -> None:
        """By default it has the tools of the jail and the MCP servers, and the cell's system prompt and limits."""
        if (offered := tools) is None:
            offered = {tool.name: tool for tool in (*Toolbox(cell).tools(), *cell.mcp.tools())}.values()
        self.tools = [tool if isinstance(tool, Tool) else Tool.of(tool) for tool in offered]
        self.system = system or cell.system
        self.max_turns = max_turns or cell.arm.max_turns or DEFAULT_TURNS
        self.messages = cell.earlier_messages
        self.turns = 0
        self._cell = cell
        self._counted = (0, 0)
        """How many messages the provider has counted, and their tokens."""
        cell.count("turns", 0)
        cell.count("tool_errors", 0)

    def run(self, prompt: str, role: str = MAIN_ROLE) -> str:
        """Goes on until the model replies without a tool call, and returns that reply's text."""
        self.say(prompt)
        while True:
            reply = self.propose(role)
            if not self.accept(reply):
                return reply.text

    def say(self, prompt: str) -> None:
        """Adds a message from the user."""
        self.messages.append(Message("user", prompt))

    def propose(
        self, role: str = MAIN_ROLE, *, temperature: float | None = None, max_output: int | None = None
    ) -> Reply:
        """Asks a model for the next turn. The conversation stays as it is, so another can be asked instead."""
        if self.turns >= self.max_turns:
            raise CellFault("turn_limit", f"the agent did not end in {self.max_turns} turns (max_turns)")
        if (limit := self._cell.arm.max_context) and (size := self._size()) > limit:
            raise CellFault(
                "context_limit", f"the conversation has about {size:,} tokens, of {limit:,} (max_context)"
            )
        return self._cell.model(role).chat(
            self.messages,
            system=self.system,
            tools=self.tools,
            temperature=temperature,
            max_output=max_output,
        )

    def accept(self, reply: Reply) -> list[Message]:
        """Adds the reply to the conversation, runs its tool calls, and returns their results."""
        self.turns += 1
        self._cell.count("turns")
        self.messages.append(reply.message)
        if reply.tokens.total is not None:
            self._counted = (len(self.messages), reply.tokens.total)
        results = [self._answer(call) for call in reply.tool_calls]
        self.messages += results
        return results

    def _answer(self, call: ToolCall) -> Message:
        try:
            text, failed = self._run(call), False
        except ToolError as error:
            text, failed = f"Error: {error}", True
            self._cell.count("tool_errors")
            self._cell.notes.failed_calls.add((call.name, str(clip(text, LONGEST_RESULT))))
        result = Message.result(call, str(clip(text, LONGEST_RESULT)) or "(no output)", failed=failed)
        return replace(result, images=text.images) if isinstance(text, ToolOutput) else result

    def _run(self, call: ToolCall) -> str:
        functions = {tool.name: tool.run for tool in self.tools if tool.run}
        if call.name not in functions:
            raise ToolError(f"there is no tool '{call.name}'. {suggest(call.name[:200], functions)}")
        if call.arguments is None:
            raise ToolError("the arguments were not a JSON object")
        result = functions[call.name](call.arguments)
        if inspect.iscoroutine(result):
            import asyncio

            with ThreadPoolExecutor(1) as pool:  # This thread may have an event loop running.
                result = pool.submit(asyncio.run, result).result()
        return "" if result is None else result if isinstance(result, ToolOutput) else str(result)

    def _size(self) -> int:
        messages, tokens = self._counted
        fresh = sum(len(message.text) for message in self.messages[messages:])
        return tokens + fresh // _CHARACTERS_A_TOKEN
