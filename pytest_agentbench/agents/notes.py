"""What is noted of an agent's work as it goes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import Claim

_SPOKEN = ("user", "model", "call", "tool")


@dataclass
class Notes:
    """What an agent says of its own work, in one list with what the gateway saw of it."""

    transcript: list[TranscriptEntry] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    candidates: list[str] = field(default_factory=list)
    claim: Claim | None = None
    failed_calls: set[tuple[str, str]] = field(default_factory=set)
    """The tool and the result of each. OpenAI's formats have no mark for them that the gateway could see."""

    def say(self, role: str, text: str, name: str | None = None) -> None:
        """Adds an entry to the transcript."""
        places = reversed(range(len(self.transcript)))
        last = next((place for place in places if self.transcript[place]["role"] in _SPOKEN), -1)
        said = self.transcript[last] if last >= 0 else None
        if role == "agent" and said and said["role"] == "model" and said["text"].strip() == text.strip():
            # The model's last reply is the answer, and is shown once.
            self.transcript.append(self.transcript.pop(last))
            said["role"] = role
        elif text:
            self.transcript.append(
                {"role": role, "text": text, "name": name} if name else {"role": role, "text": text}
            )

    def add_recorded(self, entries: Sequence[TranscriptEntry]) -> None:
        """Puts the gateway's entries after the turn's prompt, and before the agent's own notes on that turn."""
        for entry in entries if self.failed_calls else ():
            if entry["role"] == "tool" and (entry.get("name"), entry["text"]) in self.failed_calls:
                entry["failed"] = True
        end = len(self.transcript)
        while end and not (
            "message" in self.transcript[end - 1] or self.transcript[end - 1]["role"] == "user"
        ):
            end -= 1
        prompt = self.transcript[end - 1] if end else None
        if prompt and prompt["role"] == "user" and "message" not in prompt:
            # The prompt stays ahead of its turn's replies, and after a task's history that may have the same words.
            for entry in reversed(list(takewhile(lambda entry: "request" not in entry, entries))):
                if entry["role"] == "request" and entry["text"].strip() == prompt["text"].strip():
                    # The prompt went to the model as it was, and is shown once.
                    entry["role"] = "user"
                    del self.transcript[end := end - 1]
                    break
        self.transcript[end:end] = entries
