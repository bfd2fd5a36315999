"""Completes a transcript with what a cell's MCP servers were really asked, and really said."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytest_agentbench.llm.conversation import ToolCall
from pytest_agentbench.llm.json_values import load
from pytest_agentbench.llm.transcript import TranscriptEntry

_WRAPPERS = ("result", "error")
"""Frameworks put a server's text under one of these keys. One rule on results must serve every arm."""


class _Unasked(NamedTuple):
    call: ToolCall
    before: int
    """The number of the model's call that was served next, or -1."""


class ServedCalls:
    def __init__(self) -> None:
        self.new: list[ToolCall] = []
        """Each with its result, in the order of their answers."""
        self._open: dict[int, ToolCall] = {}
        self._served: dict[int, ToolCall] = {}
        self._added = 0
        self._last_message: int | None = None

    def merged_with(self, recorded: Sequence[TranscriptEntry]) -> list[TranscriptEntry]:
        """The gateway's latest entries, and among them the calls that the agent made with no model asking."""
        for entry in recorded:
            if entry["role"] == "call" and "request" in entry:
                self._open[entry["call"]] = ToolCall.parse("", entry["name"], entry["text"])
        unasked = self._match()
        merged: list[TranscriptEntry] = []
        message_of = {each["call"]: each["message"] for each in recorded if each["role"] == "call"}
        for entry in recorded:
            while unasked and message_of.get(unasked[0].before) == entry["message"]:
                merged += self._entries_of(unasked.pop(0).call)
            if entry["role"] == "tool" and (served := self._served.get(entry.get("call", -1))):
                _unwrap(entry, served)
            self._last_message = entry["message"] = entry["message"] + 2 * self._added
            merged.append(entry)
        # With nothing from the gateway, the calls that it might have seen are unknown, and must stay so.
        for each in unasked if self._last_message is not None else ():
            merged += self._entries_of(each.call)
        return merged

    def _match(self) -> list[_Unasked]:
        """Equal arguments pair first. A framework may have filled in defaults, so then the name is enough."""
        calls = [self.new.pop(0) for _ in range(len(self.new))]
        numbers: dict[int, int] = {}
        for by_name in (False, True):
            for place, call in enumerate(calls):
                fitting = (
                    number
                    for number, asked in self._open.items()
                    if asked.name.rpartition("__")[2] == call.name.rpartition("__")[2]
                    and (by_name or asked.arguments == call.arguments)
                )
                if place not in numbers and (number := next(fitting, None)) is not None:
                    del self._open[number]
                    numbers[place], self._served[number] = number, call
        return [
            _Unasked(call, next((numbers[later] for later in sorted(numbers) if later > place), -1))
            for place, call in enumerate(calls)
            if place not in numbers
        ]

    def _entries_of(self, call: ToolCall) -> list[TranscriptEntry]:
        self._added += 1
        first = 0 if self._last_message is None else self._last_message + 1
        self._last_message, number = first + 1, -1 - self._added
        own: TranscriptEntry = {
            "role": "call",
            "text": call.arguments_text,
            "name": call.name,
            "call": number,
        }
        result: TranscriptEntry = {"role": "tool", "text": call.result or "", "failed": call.failed}
        return [own | {"message": first, "request": 0}, own | result | {"message": first + 1}]


def _unwrap(entry: TranscriptEntry, served: ToolCall) -> None:
    wrapper = load(entry["text"]) if entry["text"] != served.result else None
    if wrapper and len(wrapper) == 1 and any(isinstance(wrapper.get(key), str) for key in _WRAPPERS):
        entry["text"] = served.result or ""
    if served.failed:
        entry["failed"] = True
