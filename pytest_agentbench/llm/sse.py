"""Server-sent events: splits a stream's bytes into whole events, and writes them."""

from __future__ import annotations

import re

from pytest_agentbench.llm.framing import Event, Framing
from pytest_agentbench.llm.json_values import dump

# A CR at the very end of the data may be half of a CRLF, so a blank line cannot end there.
_BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n)(?:\r\n|\r(?=[^\n])|\n)")
_MARK = b"\xef\xbb\xbf"


class EventSplitter:
    """Gives the same events however the bytes are cut, and their `raw` parts add up to the stream."""

    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def pending(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> list[Event]:
        # Earlier bytes were searched before. Searching them again would make a long event quadratic.
        position = max(len(self._pending) - 3, 0)
        self._pending += chunk
        events, start = [], 0
        while end := self._end_of_event(position):
            events.append(_event(bytes(self._pending[start:end])))
            start = position = end
        del self._pending[:start]
        return events

    def flush(self) -> list[Event]:
        """What is left when the stream ends with no blank line."""
        rest, self._pending = bytes(self._pending), bytearray()
        return [_event(rest)] if rest else []

    def _end_of_event(self, position: int) -> int:
        # Nearly every stream uses LF alone, which `find` scans far faster than a pattern does.
        plain = self._pending.find(b"\n\n", position)
        if self._pending.find(b"\r", position, len(self._pending) if plain < 0 else plain) < 0:
            return 0 if plain < 0 else plain + 2
        found = _BLANK_LINE.search(self._pending, position)
        return found.end() if found else 0


def encode_event(data: object, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + dump(data) + b"\n\n"


def _event(raw: bytes) -> Event:
    lines = raw.removeprefix(_MARK).splitlines()
    return Event(
        raw, b"\n".join([line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")])
    )


SERVER_SENT_EVENTS = Framing("text/event-stream", EventSplitter, lambda event, change: change(event))
