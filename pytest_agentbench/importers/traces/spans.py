"""One step of a trace, in no tool's format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pytest_agentbench.llm.conversation import Message, ToolCall
from pytest_agentbench.llm.json_values import Object


@dataclass(frozen=True)
class TraceSpan:
    id: str
    parent: str = ""
    start: float = 0
    session: str = ""
    kind: Literal["model", "tool", "other"] = "other"
    asked: Sequence[Message] = ()
    """A model's request, or the input of another step."""
    replied: Sequence[Message] = ()
    call: ToolCall | None = None
    """A tool's, with its result."""


def first(record: Object, *keys: str) -> object:
    """Returns the first of these keys' values that is not empty."""
    return next((record[key] for key in keys if record.get(key)), None)


def text_at(record: Object, *keys: str) -> str:
    return str(first(record, *keys) or "")


def time_of(value: object) -> float:
    """Returns a number that orders a trace's spans, from a count since 1970 or from an ISO date."""
    try:
        return float(str(value or 0))
    except ValueError:
        moment = datetime.fromisoformat(str(value))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
