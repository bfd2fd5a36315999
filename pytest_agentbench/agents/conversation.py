"""A conversation in no provider's format, so that it can move from one model to another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.store.records import Tokens


class ToolError(AgentbenchError):
    """Raised by a tool to tell the model that its call failed. The conversation goes on."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """The JSON Schema of its arguments."""
    run: Callable[[dict[str, Any]], object] | None = None
    """Gets the arguments. Only a `ToolLoop` needs it."""

    @classmethod
    def of(cls, function: Callable[..., object]) -> Tool:
        """A tool with the function's name and docstring, whose arguments are checked against its annotations."""
        adapter: TypeAdapter[object] = TypeAdapter(function)  # type: ignore[arg-type]

        def run(arguments: dict[str, Any]) -> object:
            try:
                return adapter.validate_python(arguments)
            except ValidationError as error:
                problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
                raise ToolError("; ".join(problems)) from None

        return cls(function.__name__, inspect.getdoc(function) or "", adapter.json_schema(), run)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] | None
    """None if the model did not write a JSON object."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "model", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call that a `tool` message is the result of."""
    failed: bool = False
    """Whether that call failed."""
    reasoning: Mapping[str, Sequence[dict[str, Any]]] = field(default_factory=dict, repr=False)
    """By model: signed thoughts, which the model that wrote them wants back and no other takes."""

    @classmethod
    def result(cls, call: ToolCall, text: str, *, failed: bool = False) -> Message:
        return cls("tool", text, answers=call, failed=failed)


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    """To be added to the conversation."""
    tokens: Tokens
    finish_reason: str | None
    """In the provider's words."""

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.message.tool_calls
