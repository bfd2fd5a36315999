"""The standard streams of a process in a container, as the engine carries them over one socket."""

from __future__ import annotations

import contextlib
import socket
import struct
from typing import Any, Self

STDOUT, STDERR = 1, 2
_HEADER = struct.Struct("!BxxxI")


class ProcessStreams:
    """The process must print nothing until it is sent something: the SDK drops what comes with the HTTP reply."""

    def __init__(self, raw: Any) -> None:
        # The SDK offers the connection only as a read-only file, and standard input needs a half-close.
        self._socket: socket.socket = raw._sock.dup()
        raw._response.close()
        self._socket.settimeout(None)
        self._buffer = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, data: bytes, *, last: bool = False) -> None:
        """A process need not read its input, so a failure to send is none."""
        with contextlib.suppress(OSError):
            self._socket.sendall(data)
            if last:
                self._socket.shutdown(socket.SHUT_WR)

    def receive(self) -> list[tuple[int, bytes]] | None:
        """Waits for more output: pieces, each with its stream's number. None at the end."""
        try:
            data = self._socket.recv(2**18)
        except OSError:
            return None
        self._buffer += data
        pieces = []
        while len(self._buffer) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._buffer)
            if len(self._buffer) < (end := _HEADER.size + size):
                break
            pieces.append((stream, bytes(self._buffer[_HEADER.size : end])))
            del self._buffer[:end]
        return pieces if data else None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
