"""AWS's binary event stream. botocore reads it, and has nothing that writes it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from typing import Any
from zlib import crc32

from pytest_agentbench.llm.framing import Event, Framing
from pytest_agentbench.llm.json_values import dump, load

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_STRING = 7
_DAMAGED = dump({"error": {"message": "the event stream was damaged"}})


class FrameSplitter:
    """An event's `data` is its payload under the name of its type, or under `error`."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._decoder: Any = EventStreamBuffer()
        self._pending = bytearray()

    @property
    def pending(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> list[Event]:
        from botocore.eventstream import ParserError

        self._pending += chunk
        self._decoder.add_data(chunk)
        events: list[Event] = []
        try:
            for message in self._decoder:
                length = message.prelude.total_length
                events.append(Event(bytes(self._pending[:length]), _data(message.headers, message.payload)))
                del self._pending[:length]
        except (ParserError, struct.error, LookupError, ValueError):
            events.append(Event(b"", _DAMAGED))
        return events

    def flush(self) -> list[Event]:
        return []


def encode_frame(kind: str, payload: object, message_type: str = "event") -> bytes:
    named = {
        ":message-type": message_type,
        f":{message_type}-type": kind,
        ":content-type": "application/json",
    }
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), _STRING, len(value)) + value.encode()
        for name, value in named.items()
    )
    return _frame(headers, dump(payload))


def _frame(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM.size, len(headers))
    frame = lengths + _CHECKSUM.pack(crc32(lengths)) + headers + payload
    return frame + _CHECKSUM.pack(crc32(frame))


def _data(headers: Mapping[str, str], payload: bytes) -> bytes:
    content = load(payload) or {}
    if headers.get(":message-type") == "event":
        return dump({headers.get(":event-type", ""): content})
    kind = headers.get(":exception-type") or headers.get(":error-code")
    return dump({"error": {"message": headers.get(":error-message"), **content, "type": kind}})


def _rewrite(frame: bytes, change: Callable[[bytes], bytes]) -> bytes:
    if change(frame) == frame:
        return frame
    end = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
    return _frame(frame[_PRELUDE.size : end], change(frame[end : -_CHECKSUM.size]))


EVENT_STREAM = Framing("application/vnd.amazon.eventstream", FrameSplitter, _rewrite)
