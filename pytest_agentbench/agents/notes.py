"""What is noted of an agent's work as it goes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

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
        end = len(self.transcript)
        while end and not (
            "message" in self.transcript[end - 1] or self.transcript[end - 1]["role"] == "user"
        ):
            end -= 1
        prompt = self.transcript[end - 1] if end else None
        if prompt and prompt["role"] == "user" and "message" not in prompt:
            for entry in entries:
                if entry["role"] == "request" and entry["text"].strip() == prompt["text"].strip():
                    # The prompt went to the model as it was, and is shown once.
                    entry["role"] = "user"
                    del self.transcript[end := end - 1]
                    break
        self.transcript[end:end] = entries
