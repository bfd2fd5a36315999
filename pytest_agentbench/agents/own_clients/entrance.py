"""One address and one key that lead to the gateway as whichever cell this process is running.

A client that is made at import keeps both for good, and `--jobs` copies it into every job. So nothing listens at
the address of import time, and each process sends connections for it to a port of its own.
"""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pytest_agentbench.agents.client import ModelAccess
from pytest_agentbench.gateway.access import CELL_KEY_HEADER
from pytest_agentbench.jails.port_forward import forward_to, loopback_port_for

HOST = "127.0.0.1"
_LONGEST_HEAD = 2**16


class Entrance:
    def __init__(self) -> None:
        self.key = f"sk-agentbench-{secrets.token_hex(20)}"
        self._placeholder = socket.socket()
        self._placeholder.bind((HOST, 0))
        self.import_port: int = self._placeholder.getsockname()[1]
        self._ports: dict[int, int] = {}
        self._open: tuple[ModelAccess, Collection[str]] | None = None
        self._left_behind: list[tuple[threading.Thread, set[threading.Thread]]] = []
        connect = socket.socket.connect

        def redirected(connection: socket.socket, address: Any) -> None:
            connect(connection, self._destination(address))

        socket.socket.connect = redirected  # type: ignore[assignment, method-assign]

    @property
    def port(self) -> int:
        """This process's own, which the processes that an arm starts can reach too."""
        if os.getpid() not in self._ports:
            self._ports[os.getpid()] = loopback_port_for(self._serve)
        return self._ports[os.getpid()]

    @contextmanager
    def open_for(self, access: ModelAccess, other_keys: Collection[str]) -> Iterator[None]:
        """Enter it in the agent's thread. If another thread leaves it, the agent has run out of time."""
        agent, earlier = threading.current_thread(), set(threading.enumerate())
        self._open = access, (self.key, *other_keys)
        try:
            yield
        finally:
            self._open = None
            if threading.current_thread() is not agent:
                self._left_behind.append((agent, {agent, *set(threading.enumerate()) - earlier}))

    def _destination(self, address: Any) -> Any:
        if not isinstance(address, tuple):
            return address
        # Such a thread would spend as the next cell, or with the host's keys once those are back.
        thread = threading.current_thread()
        if any(agent.is_alive() and thread in threads for agent, threads in self._left_behind):
            raise ConnectionRefusedError("this thread's cell has run out of time")
        if address != (HOST, self.import_port):
            return address
        if self._open is None:
            raise ConnectionRefusedError(
                "this client was made for an arm, and works only in its cells. Ask the model in the arm's function."
            )
        return HOST, self.port

    def _serve(self, inside: socket.socket) -> None:
        opened, received = self._open, b""
        while b"\r\n\r\n" not in received and len(received) < _LONGEST_HEAD and (data := inside.recv(2**16)):
            received += data
        head, _, body = received.partition(b"\r\n\r\n")
        if opened is None:
            return
        access, keys = opened
        # A connection that stayed open would outlast its cell, and an async client's its event loop too.
        lines = [line for line in head.split(b"\r\n") if not line.lower().startswith(b"connection:")]
        lines.append(b"connection: close")
        if any(key.encode() in head for key in keys):  # Any user of this machine can connect.
            lines.append(f"{CELL_KEY_HEADER}: {access.key}".encode())
        forward_to(access.gateway, b"\r\n".join([*lines, b"", body]))(inside)


@cache
def entrance() -> Entrance:
    """Returns the one that all arms share, since they may share a module."""
    return Entrance()
