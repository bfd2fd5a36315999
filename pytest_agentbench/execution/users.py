"""Who writes the prompts of a YAML task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Turn(NamedTuple):
    prompt: str
    answer: str


class User(Protocol):
    max_turns: int

    def next(self, turns: Sequence[Turn]) -> str | None:
        """The prompt that follows these turns, or None to end the conversation."""


class FixedTurns:
    def __init__(self, prompts: Sequence[str]) -> None:
        self._prompts = prompts
        self.max_turns = len(prompts)

    def next(self, turns: Sequence[Turn]) -> str | None:
        return self._prompts[len(turns)] if len(turns) < self.max_turns else None
