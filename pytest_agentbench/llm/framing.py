"""How a stream is cut into events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Event(NamedTuple):
    raw: bytes
    """As it came."""
    data: bytes
    """The JSON in it. Empty for a comment."""


class Splitter(Protocol):
    @property
    def pending(self) -> int:
        """How many bytes wait for the rest of their event."""

    def feed(self, chunk: bytes) -> list[Event]: ...
    def flush(self) -> list[Event]: ...


@dataclass(frozen=True, slots=True)
class Framing:
    content_type: str
    splitter: Callable[[], Splitter]
    rewrite: Callable[[bytes, Callable[[bytes], bytes]], bytes]
    """Changes the content of one event, and leaves it well-formed."""
