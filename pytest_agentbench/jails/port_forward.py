"""Carries connections from a jail's loopback to the host."""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from pytest_agentbench import unix_sockets
from pytest_agentbench.jails.limits import TICK
from pytest_agentbench.jails.protocol import PortForward

MAX_CONNECTIONS = 128


def forward_to(unix_socket: Path, opening: bytes = b"") -> PortForward:
    """`opening` is sent first, in place of what the caller has already read."""

    def serve(inside: socket.socket) -> None:
        with socket.socket(socket.AF_UNIX) as outside:
            unix_sockets.connect(outside, unix_socket)
            outside.sendall(opening)
            splice(inside, outside)

    return serve


@cache
def loopback_address(unix_socket: Path) -> str:
    """A URL that leads to the socket for as long as this process lives, for clients that cannot open one."""
    return f"http://127.0.0.1:{loopback_port_for(forward_to(unix_socket))}"


def loopback_port_for(forward: PortForward) -> int:
    """Returns a new port, whose connections go to `forward` for as long as this process lives."""
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve_forwards, args=({listener: forward}, lambda: 3600), daemon=True).start()
    return int(listener.getsockname()[1])


def splice(inside: socket.socket, outside: socket.socket) -> None:
    """Copies both ways until the outside has said all."""
    sender = threading.Thread(target=_copy, args=(inside, outside), daemon=True)
    sender.start()
    _copy(outside, inside)
    for end in (inside, outside):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    sender.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve_in_thread(forward: PortForward, connection: socket.socket, slots: threading.Semaphore) -> None:
    """Gives back the caller's slot when the connection ends."""

    def serve() -> None:
        try:
            with connection, contextlib.suppress(OSError):
                forward(connection)
        finally:
            slots.release()

    threading.Thread(target=serve, daemon=True).start()


def serve_forwards(listeners: Mapping[socket.socket, PortForward], pause: Callable[[], float | None]) -> None:
    """Serves each connection in a thread, until `pause` gives no time to wait for the next."""
    slots = threading.Semaphore(MAX_CONNECTIONS)
    with selectors.PollSelector() as selector:
        for listener, forward in listeners.items():
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ, (listener, forward))
        while seconds := pause():
            for key, _ in selector.select(seconds):
                if not slots.acquire(timeout=TICK):
                    continue
                listener, forward = key.data
                try:
                    connection, _ = listener.accept()
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                except OSError:
                    slots.release()
                    continue
                connection.setblocking(True)
                serve_in_thread(forward, connection, slots)
    for listener in listeners:
        listener.close()
