"""Carries connections from a jail's loopback to the host."""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from pytest_agentbench.jails.limits import TICK
from pytest_agentbench.jails.protocol import Door

MAX_CONNECTIONS = 128


def door_to(unix_socket: Path) -> Door:
    def serve(inside: socket.socket) -> None:
        with socket.socket(socket.AF_UNIX) as outside:
            outside.connect(str(unix_socket))
            splice(inside, outside)

    return serve


def splice(inside: socket.socket, outside: socket.socket) -> None:
    """Copies both ways until the outside has said all."""
    sender = threading.Thread(target=_pour, args=(inside, outside), daemon=True)
    sender.start()
    _pour(outside, inside)
    for end in (inside, outside):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    sender.join()


def _pour(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def keep_doors(listeners: Mapping[socket.socket, Door], pause: Callable[[], float | None]) -> None:
    """Serves each connection in a thread, until `pause` gives no time to wait for the next."""
    slots = threading.Semaphore(MAX_CONNECTIONS)

    def serve(door: Door, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                door(connection)
        finally:
            slots.release()

    with selectors.PollSelector() as selector:
        for listener, door in listeners.items():
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ, (listener, door))
        while seconds := pause():
            for key, _ in selector.select(seconds):
                if not slots.acquire(timeout=TICK):
                    continue
                listener, door = key.data
                try:
                    connection, _ = listener.accept()
                except OSError:
                    slots.release()
                    continue
                connection.setblocking(True)
                threading.Thread(target=serve, args=(door, connection), daemon=True).start()
    for listener in listeners:
        listener.close()
