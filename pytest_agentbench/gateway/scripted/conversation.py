"""A request and its answer as a script sees them, in no wire format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal

from pytest_agentbench.store.records import Tokens


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "model", "tool"]
    text: str
    """For the model's, with the arguments of its tool calls."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Its JSON Schema."""


@dataclass(frozen=True, slots=True)
class Conversation:
    system: str = ""
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    temperature: float | None = None
    max_output: int | None = None
    model: str = ""
    task: str = ""
    arm: str = ""
    trial: int = 1
    seed: int = 0
    repeat: int = 0
    """How often this cell has made the very same request before."""
    random: Random = field(default_factory=Random, compare=False)
    """Seeded by the cell, the request and `repeat`."""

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


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    model: str
    text: str
    tool: str | None
    arguments: Mapping[str, Any]
    tokens: Tokens | None
    """None for a reply that does not report its usage."""
    cut_off: bool = False
    """It reached the request's output limit."""

    @property
    def pieces(self) -> list[str]:
        """The text as a stream delivers it."""
        size = max(16, len(self.text) // 64)
        return [self.text[start : start + size] for start in range(0, len(self.text), size)]
