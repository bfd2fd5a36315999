"""AWS's binary event stream."""

from __future__ import annotations

import struct
from collections.abc import Callable
from zlib import crc32

from pytest_agentbench.llm.framing import Event, Framing
from pytest_agentbench.llm.json_values import dump, load

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""Of a header's value, by its type. The other types state their length."""
_STRING = 7
_DAMAGED = dump({"error": {"message": "the event stream was damaged"}})


class FrameSplitter:
    """An event's `data` is its payload under the name of its type, or under `error`."""

    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def pending(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> list[Event]:
        self._pending += chunk
        events: list[Event] = []
        while len(self._pending) >= _PRELUDE.size:
            length, _, checksum = _PRELUDE.unpack_from(self._pending)
            if checksum != crc32(self._pending[:8]) or length < _PRELUDE.size + _CHECKSUM.size:
                self._pending.clear()
                return [*events, Event(b"", _DAMAGED)]
            if len(self._pending) < length:
                break
            events.append(_event(bytes(self._pending[:length])))
            del self._pending[:length]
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


def _parts(frame: bytes) -> tuple[bytes, bytes]:
    end = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
    return frame[_PRELUDE.size : end], frame[end : -_CHECKSUM.size]


def _event(frame: bytes) -> Event:
    if _CHECKSUM.pack(crc32(frame[: -_CHECKSUM.size])) != frame[-_CHECKSUM.size :]:
        return Event(b"", _DAMAGED)
    raw, payload = _parts(frame)
    headers, at = {}, 0
    while at + 1 < len(raw) and (kind_at := at + 1 + raw[at]) < len(raw):
        start = kind_at + (1 if raw[kind_at] in _SIZES else 3)
        end = start + _SIZES.get(raw[kind_at], int.from_bytes(raw[kind_at + 1 : start]))
        headers[raw[at + 1 : kind_at]], at = raw[start:end].decode(errors="replace"), end
    content = load(payload) or {}
    if headers.get(b":message-type") == "event":
        return Event(frame, dump({headers.get(b":event-type", ""): content}))
    kind = headers.get(b":exception-type") or headers.get(b":error-code")
    return Event(frame, dump({"error": {"message": headers.get(b":error-message"), **content, "type": kind}}))


def _rewrite(frame: bytes, change: Callable[[bytes], bytes]) -> bytes:
    if change(frame) == frame:
        return frame
    headers, payload = _parts(frame)
    return _frame(headers, change(payload))


EVENT_STREAM = Framing("application/vnd.amazon.eventstream", FrameSplitter, _rewrite)
