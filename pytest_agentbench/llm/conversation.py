"""A conversation in no provider's format, so that it can move from one model to another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.llm.json_values import dump, load
from pytest_agentbench.llm.tokens import Tokens


class ToolError(AgentbenchError):
    """Raised by a tool to tell the model that its call failed. The conversation goes on."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may call."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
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
    """A model's call of a tool."""

    id: str
    name: str
    arguments: dict[str, Any] | None
    """None if the model did not write a JSON object."""
    result: str | None = None
    """In a transcript, what the agent sent back. None if it sent nothing."""
    failed: bool = False
    """In a transcript, whether the agent marked that result as an error. Not every API has such a mark."""
    written: str = field(default="", compare=False, repr=False)
    """The arguments as the model wrote them, where that was text."""
    model: str = field(default="", compare=False, repr=False)
    """The id of the model that made it, which gets its `id` and `extra` back as it gave them."""
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What its provider added to it, such as a signature."""

    @classmethod
    def parse(cls, id: str, name: str, arguments: str) -> ToolCall:
        """A call whose arguments are JSON text."""
        return cls(id, name, load(arguments or "{}"), written=arguments)

    @property
    def arguments_text(self) -> str:
        """The arguments as text, whether or not they are valid JSON."""
        return self.written or dump(self.arguments or {}).decode()


class ToolOutput(str):
    """A tool's text, with the images that go with it. Each is a media type and its content in base64."""

    images: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation."""

    role: Literal["system", "user", "model", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call that a `tool` message is the result of."""
    failed: bool = False
    """Whether that call failed."""
    reasoning: Mapping[str, Sequence[dict[str, Any]]] = field(default_factory=dict, repr=False)
    """By model: signed thoughts, which the model that wrote them wants back and no other takes."""
    images: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Those of a tool's result, each as a media type and its content in base64."""

    @classmethod
    def result(cls, call: ToolCall, text: str, *, failed: bool = False) -> Message:
        """The message that answers a call."""
        return cls("tool", text, answers=call, failed=failed)


@dataclass(frozen=True)
class Conversation:
    """All that a request asks of a model."""

    system: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[Tool] = ()
    temperature: float | None = None
    max_output: int | None = None
    model: str = ""
    """Its id."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's next message, and what it took."""

    message: Message
    """To be added to the conversation."""
    tokens: Tokens
    finish_reason: str | None
    """In the provider's words."""

    @property
    def text(self) -> str:
        """The message's text."""
        return self.message.text

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The message's calls."""
        return self.message.tool_calls
