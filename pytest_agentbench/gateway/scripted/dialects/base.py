"""What every dialect does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from pytest_agentbench.gateway.scripted.conversation import Answer, Conversation, Tool
from pytest_agentbench.gateway.shapes import Object, as_object, as_text
from pytest_agentbench.gateway.wires.base import Wire
from pytest_agentbench.store.records import Tokens


class Dialect(ABC):
    wire: ClassVar[Wire]
    closing_events: ClassVar[int]
    """How many events a broken stream lacks."""

    @abstractmethod
    def conversation(self, body: Object) -> Conversation: ...

    @abstractmethod
    def whole(self, answer: Answer) -> Object: ...

    @abstractmethod
    def events(self, answer: Answer, body: Object) -> Iterator[bytes]: ...

    def billable(self, tokens: Tokens) -> Tokens:
        """The same tokens, in the classes that this format has."""
        return replace(tokens, cache_write_1h=None)


def tool_from(declared: Object, *schema_keys: str) -> Tool:
    schema = next(filter(None, map(declared.get, schema_keys)), None)
    return Tool(as_text(declared.get("name")), as_text(declared.get("description")), as_object(schema))


def temperature_in(holder: Object) -> float | None:
    value = holder.get("temperature")
    return value if isinstance(value, int | float) else None


def openai_usage(tokens: Tokens, input_key: str, output_key: str) -> Object:
    return {
        input_key: (tokens.total or 0) - (tokens.output or 0),
        f"{input_key}_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        output_key: tokens.output,
        f"{output_key}_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.total,
    }
