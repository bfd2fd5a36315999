"""A cell's conversation as checks and people read it, whatever the agent and the API."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any, Literal, Required, TypedDict

from pytest_agentbench.llm.conversation import Message, ToolCall

_JSON_FORMAT = 1
_ROLES: dict[str, Literal["system", "user", "model", "tool"]] = {
    "system": "system",
    "user": "user",
    "request": "user",
    "agent": "model",
    "model": "model",
    "call": "model",
    "tool": "tool",
}


class TranscriptEntry(TypedDict, total=False):
    """One line of `transcript.jsonl`: a message, a call, a result, or a note such as a command's output."""

    role: Required[str]
    text: Required[str]
    name: str
    """The tool, or the role of the arm's model where that is not the main one."""
    message: int
    """Which message it is a part of. Only what the gateway saw has this."""
    request: int
    """On what a model wrote: the row of the ledger that paid for it."""
    call: int
    """On a call and on its result: the call's number."""
    id: str
    failed: bool


@dataclass(frozen=True)
class Transcript:
    """What passed between an agent and its models, with each message once."""

    messages: list[Message] = field(default_factory=list)
    """In order. For an agent that asked no model, the prompts and its answers."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """Those that a model made, or an MCP server of the cell served, each with its `result`.

    Examples that the agent wrote into a request are not here.
    """
    observed: bool = False
    """Whether the gateway saw the conversation. If not, there may have been calls that are not here."""

    @property
    def system(self) -> str:
        """The first system prompt."""
        return next((message.text for message in self.messages if message.role == "system"), "")

    def calls(self, name: str = "*") -> list[ToolCall]:
        """The calls of the tools with this name or glob."""
        return [call for call in self.tool_calls if call.name == name or fnmatchcase(call.name, name)]

    def to_json(self) -> dict[str, Any]:
        """As `$AGENTBENCH_TRANSCRIPT_FILE` holds it."""
        messages = [
            {"role": each.role, "text": each.text, "tool_calls": list(map(_call_json, each.tool_calls))}
            for each in self.messages
        ]
        return {
            "format": _JSON_FORMAT,
            "observed": self.observed,
            "system": self.system,
            "messages": messages,
            "tool_calls": list(map(_call_json, self.tool_calls)),
        }

    @classmethod
    def of(cls, entries: Iterable[TranscriptEntry]) -> Transcript:
        """From the lines of `transcript.jsonl`."""
        spoken = [entry for entry in entries if entry["role"] in _ROLES]
        seen = sorted((entry for entry in spoken if "message" in entry), key=lambda entry: entry["message"])
        lines = seen or _numbered(spoken)
        results = {entry["call"]: entry for entry in lines if entry["role"] == "tool" and "call" in entry}
        calls = {
            entry["call"]: _call(entry, results.get(entry["call"]))
            for entry in lines
            if entry["role"] == "call"
        }
        messages = [
            _message(list(parts), calls) for _, parts in groupby(lines, lambda entry: entry["message"])
        ]
        made = [calls[entry["call"]] for entry in lines if entry["role"] == "call" and "request" in entry]
        return cls(messages, made, observed=bool(seen))


def _numbered(notes: Iterable[TranscriptEntry]) -> list[TranscriptEntry]:
    """An agent's own account, where there is no other. Its results follow its calls in order."""
    lines: list[TranscriptEntry] = []
    waiting: list[int] = []
    for number, note in enumerate(notes):
        lines.append(line := note.copy())
        line["message"] = number
        if note["role"] == "call":
            waiting.append(number)
            line["call"], line["request"] = number, 0
        elif note["role"] == "tool" and waiting:
            line["call"] = waiting.pop(0)
    return lines


def _call(entry: TranscriptEntry, result: TranscriptEntry | None) -> ToolCall:
    call = ToolCall.parse(entry.get("id", ""), entry.get("name", ""), entry["text"])
    return replace(call, result=result["text"], failed=result.get("failed", False)) if result else call


def _message(parts: list[TranscriptEntry], calls: dict[int, ToolCall]) -> Message:
    first = parts[0]
    if first["role"] == "tool":
        answered = calls.get(first.get("call", -1))
        return Message("tool", first["text"], answers=answered, failed=first.get("failed", False))
    text = "".join(part["text"] for part in parts if part["role"] != "call")
    return Message(
        _ROLES[first["role"]], text, tuple(calls[part["call"]] for part in parts if part["role"] == "call")
    )


def _call_json(call: ToolCall) -> dict[str, Any]:
    return {key: getattr(call, key) for key in ("id", "name", "arguments", "result", "failed")}
