"""Workers on other machines: a tunnel from each to the one gateway, and a heartbeat that tells when one is lost."""

from __future__ import annotations

import itertools
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_agentbench import unix_sockets
from pytest_agentbench.run.controller import Controller
from pytest_agentbench.run.model_sessions import GATEWAY_SOCKET

_HEARTBEAT = "heartbeat"
_HEARTBEAT_SECONDS = 1


def _host_timeout() -> float:
    return float(os.environ.get("AGENTBENCH_HOST_TIMEOUT", "60"))


class _Tunnel:
    """Many connections over one channel, as pairs of a number and bytes. Empty bytes end a connection."""

    def __init__(self, channel: Any, connect: Callable[[], socket.socket] | None) -> None:
        self._channel = channel
        self._connect = connect
        self._inboxes: dict[int, queue.SimpleQueue[bytes]] = {}
        self._heard = time.monotonic()
        self._closed = False
        channel.setcallback(self._receive, endmarker=None)

    def carry(self, number: int, connection: socket.socket) -> None:
        inbox = self._inboxes[number] = queue.SimpleQueue()
        if self._connect is None:
            self._channel.send((number, None))
        _start(self._pass_in, number, inbox, connection)
        _start(self._pass_out, number, connection)

    def watch(self, on_silence: Callable[[], None]) -> None:
        """A link that drops packets closes nothing, so only silence tells."""
        _start(self._send_heartbeats)
        while not self._closed:
            time.sleep(_HEARTBEAT_SECONDS)
            if time.monotonic() - self._heard > _host_timeout():
                self._receive(None)
                on_silence()

    def _send_heartbeats(self) -> None:
        with suppress(OSError):
            while not self._closed:
                self._channel.send(_HEARTBEAT)
                time.sleep(_HEARTBEAT_SECONDS)

    def _receive(self, message: Any) -> None:
        self._heard = time.monotonic()
        if message is None:
            self._closed = True
            for inbox in list(self._inboxes.values()):
                inbox.put(b"")
        elif message != _HEARTBEAT:
            number, data = message
            if data is None and self._connect:
                try:
                    self.carry(number, self._connect())
                except OSError:
                    self._channel.send((number, b""))
            elif waiting := self._inboxes.get(number):
                waiting.put(data)

    def _pass_in(self, number: int, inbox: queue.SimpleQueue[bytes], connection: socket.socket) -> None:
        with suppress(OSError):
            while data := inbox.get():
                connection.sendall(data)
            connection.shutdown(socket.SHUT_RDWR)
        del self._inboxes[number]

    def _pass_out(self, number: int, connection: socket.socket) -> None:
        with connection:
            with suppress(OSError):
                while data := connection.recv(2**16):
                    self._channel.send((number, data))
            with suppress(OSError):
                self._channel.send((number, b""))


def serve_tunnel(node: Any, channel: Any, controller: Controller) -> None:
    def connect() -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        unix_sockets.connect(connection, controller.scratch() / GATEWAY_SOCKET)
        return connection

    def cut() -> None:
        # execnet has no public way to drop a peer that does not answer. xdist then sees a crashed worker.
        link = node.gateway._io
        with suppress(OSError):
            link.sock.shutdown(socket.SHUT_RDWR) if hasattr(link, "sock") else link.kill()

    tunnel = _Tunnel(channel, connect)
    _start(tunnel.watch, cut)


def join_tunnel(channel: Any, scratch: Path) -> None:
    tunnel = _Tunnel(channel, None)
    listener = socket.socket(socket.AF_UNIX)
    unix_sockets.bind(listener, scratch / GATEWAY_SOCKET)
    listener.listen()

    def accept() -> None:
        with suppress(OSError):
            for number in itertools.count():
                tunnel.carry(number, listener.accept()[0])

    _start(accept)
    _start(tunnel.watch, lambda: os.kill(os.getpid(), signal.SIGINT))


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
