"""What every dialect is asked for."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pytest_agentbench.agents.conversation import Message, Tool, ToolCall
from pytest_agentbench.gateway.shapes import Object, load
from pytest_agentbench.gateway.wires.base import Wire


@dataclass(frozen=True, slots=True)
class Question:
    messages: Sequence[Message]
    system: str | None = None
    tools: Sequence[Tool] = ()
    temperature: float | None = None
    max_output: int | None = None


@dataclass(slots=True)
class PartialCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


class Dialect(ABC):
    """One request and its reply."""

    wire: ClassVar[Wire]

    def __init__(self, model_id: str, question: Question) -> None:
        self.model_id = model_id
        self.question = question
        self._text: list[str] = []
        self._calls: dict[object, PartialCall] = {}
        self._reasoning: dict[object, Object] = {}

    @property
    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def body(self) -> Object: ...

    @abstractmethod
    def read(self, event: Object) -> None:
        """Takes one event of a stream, or the whole reply of a server that does not stream."""

    def message(self) -> Message:
        calls = tuple(
            ToolCall(
                call.id or f"call_{len(self.question.messages)}_{number}",
                call.name,
                load(call.arguments or "{}"),
            )
            for number, call in enumerate(self._calls.values())
        )
        reasoning = {self.model_id: list(self._reasoning.values())} if self._reasoning else {}
        return Message("model", "".join(self._text), calls, reasoning=reasoning)


def portable_id(call: ToolCall) -> str:
    """An id that every provider takes, whichever one made the call."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id):
        return call.id
    return f"call_{hashlib.sha256(ascii(call.id).encode()).hexdigest()[:24]}"


def alternating(turns: Iterable[tuple[str, list[Object]]], key: str) -> list[Object]:
    """Joins neighbours of one role and drops empty turns, for the APIs that take neither."""
    joined: list[Object] = []
    for role, parts in turns:
        if joined and joined[-1]["role"] == role:
            joined[-1][key] += parts
        elif parts:
            joined.append({"role": role, key: parts})
    return joined


def given(**values: object) -> Object:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
