"""Who writes the prompts of a YAML task."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.checks.reasoning import without_reasoning
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.side_models import SideModels
from pytest_agentbench.llm.conversation import Message
from pytest_agentbench.suite.tasks import SimulatedUser, Task

DONE = "[DONE]"
_SYSTEM = f"""\
You play a user who talks to an AI agent. Write only that user's next message, briefly and in your own words.
Give details when you are asked for them, and make up none. Never play the agent.
Once your goal is met, or plainly cannot be, reply with {DONE} and nothing else. The agent does not see that reply.

Who you are, and what you want:
"""
_DONE = re.compile(rf"[*`]*{re.escape(DONE)}[*`]*", re.IGNORECASE)
_ONLY_THANKS = re.compile(
    r"(?:\W|thanks|thank you|(?:so|very) much|a lot|for your help|(?:good)?bye)*", re.IGNORECASE
)
"""The agent's "You are welcome" would take the place of its answer."""
_OPENING = "Hello. How can I help you?"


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


class ModelUser:
    """It reads the agent's answers, and nothing of its calls or reasoning."""

    def __init__(self, user: SimulatedUser, task: Task, models: SideModels, notes: Notes) -> None:
        self._user, self._first_prompt, self._models, self._notes = user, task.prompt, models, notes
        self._history = [
            Message("model" if each.role == "user" else "user", each.content) for each in task.history
        ]
        self.max_turns = user.max_turns
        self._has_left = False

    def next(self, turns: Sequence[Turn]) -> str | None:
        if self._has_left or len(turns) >= self.max_turns:
            self._end("done" if self._has_left else "max_turns", turns)
            return None
        if self._first_prompt and not turns:
            return self._first_prompt
        text = self._write(turns) or self._write(turns)
        if not text:
            raise CellFault("user_error", "the simulated user was asked twice, and said nothing")
        words, ends = _DONE.subn("", text)
        if not ends or not _ONLY_THANKS.fullmatch(words):
            self._has_left = bool(ends and turns)  # After its opening words, the agent must get its chance.
            return words.strip()
        if not turns:
            raise CellFault(
                "user_error", "the simulated user ended before it began. Give the task a 'prompt'."
            )
        self._notes.say("user", text, "leaves")
        self._end("done", turns)
        return None

    def _write(self, turns: Sequence[Turn]) -> str:
        messages = [Message("user", _OPENING), *self._history]
        for prompt, answer in turns:
            messages += [Message("model", prompt), Message("user", answer.strip() or "(no reply)")]
        reply = self._models.client(self._user.model).chat(messages, system=_SYSTEM + self._user.goal)
        return without_reasoning(reply.text).strip()

    def _end(self, how: str, turns: Sequence[Turn]) -> None:
        self._notes.labels.setdefault("user_ended", how)
        self._notes.metrics.setdefault("user_turns", len(turns))
