"""Connections from the host to a process in a jail. No port leads in, so a small program inside connects out."""

from __future__ import annotations

import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from urllib.parse import urlsplit

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.limits import TICK
from pytest_agentbench.jails.port_forward import serve_forwards, splice
from pytest_agentbench.jails.protocol import Jail, argv_of
from pytest_agentbench.jails.services import BackgroundProcess

INBOUND = "inbound"
"""The name of the jail's forward that `Inbound` serves."""
_TOKEN_BYTES = 32
_SECONDS = 60
_CONNECT = """\
import os, socket, sys
host = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
host.sendall(sys.argv[2].encode())
"""
_AS_STREAMS = """\
os.dup2(host.fileno(), 0)
os.dup2(host.fileno(), 1)
try:
    os.execvp(sys.argv[3], sys.argv[3:])
except OSError as error:
    sys.exit(sys.argv[3] + ": " + error.strerror)
"""
_TO_PORT = """\
import threading, time
for tries_left in reversed(range(50)):  # An image's entry point may still be starting it.
    try:
        service = socket.create_connection((sys.argv[3], int(sys.argv[4])))
        break
    except ConnectionRefusedError:
        time.sleep(0.1) if tries_left else sys.exit()
service.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def copy(source, sink):
    for data in iter(lambda: source.recv(65536), b""):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
threading.Thread(target=copy, args=(host, service), daemon=True).start()
copy(service, host)
"""


class Inbound:
    """A `PortForward` that hands each connection to whoever waits for its token."""

    def __init__(self) -> None:
        self.waiting: dict[bytes, Future[socket.socket]] = {}

    def __call__(self, inside: socket.socket) -> None:
        if waiter := self.waiting.pop(inside.recv(_TOKEN_BYTES, socket.MSG_WAITALL), None):
            waiter.set_result(inside.dup())


def start_with_streams(
    jail: Jail, command: str | Sequence[str], env: Mapping[str, str]
) -> tuple[BackgroundProcess, socket.socket]:
    """The socket is the process's standard input and output."""
    argv, connection = _expect(jail, _AS_STREAMS, argv_of(command))
    process, deadline = BackgroundProcess(jail, ["exec", *argv], env), time.monotonic() + _SECONDS
    while not wait([connection], timeout=0.5).done:
        if (process.has_failed() or time.monotonic() > deadline) and not connection.done():
            raise CellFault(
                "setup", f"an MCP server's command needs {jail.python} in the jail\n{process.output()}"
            )
    return process, connection.result()


def loopback_port(url: str) -> int | None:
    parts = urlsplit(url)
    return parts.port if parts.hostname in ("127.0.0.1", "localhost", "0.0.0.0") else None


@contextlib.contextmanager
def exposed(jail: Jail, url: str) -> Iterator[str]:
    """For a URL as the jail sees it, one that leads there from the host."""
    parts, ended = urlsplit(url), threading.Event()
    host = "localhost" if loopback_port(url) else str(parts.hostname)

    def forward(client: socket.socket) -> None:
        with contextlib.suppress(CellFault, TimeoutError):
            argv, connection = _expect(jail, _TO_PORT, [host, str(parts.port or 80)])
            jail.start_relay(argv)
            with connection.result(_SECONDS) as service:
                splice(client, service)

    listener = socket.create_server(("127.0.0.1", 0))
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    arguments = ({listener: forward}, lambda: None if ended.is_set() else TICK)
    threading.Thread(target=serve_forwards, args=arguments, daemon=True).start()
    try:
        yield parts._replace(netloc=address).geturl()
    finally:
        ended.set()


def _expect(jail: Jail, program: str, arguments: Sequence[str]) -> tuple[list[str], Future[socket.socket]]:
    """A command that connects to us from inside and then runs the program, and that connection."""
    inbound = jail.spec.forwards.get(INBOUND)
    if not isinstance(inbound, Inbound):
        raise CellFault("setup", "this jail was made with no way in for MCP servers and HTTP arms")
    token, port = secrets.token_hex(_TOKEN_BYTES // 2), jail.forwarded_port(INBOUND)
    connection = inbound.waiting[token.encode()] = Future[socket.socket]()
    return [jail.python, "-I", "-S", "-c", _CONNECT + program, str(port), token, *arguments], connection
