"""Port forwarding for a container. It uses an exec's streams, as Docker Desktop cannot mount a socket."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Mapping
from pathlib import Path

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.docker import multiplexer
from pytest_agentbench.jails.docker.container import Container
from pytest_agentbench.jails.docker.engine import ENGINE_ERRORS
from pytest_agentbench.jails.docker.process_streams import STDOUT, ProcessStreams
from pytest_agentbench.jails.port_forward import serve_in_thread
from pytest_agentbench.jails.protocol import PortForward

NOBODY = "65534:65534"
"""Not the agent's user, so that its `pkill python` spares the multiplexer."""
_LAUNCH = 'read -r _ && exec python3 -I -S -c "$0" "$@"'


def open_forwards(container: Container, forwards: Mapping[int, PortForward]) -> bool:
    """Serves them until the container ends. False if it has no Python to listen with."""
    link = _start_multiplexer(container, forwards)
    if link:
        threading.Thread(target=_keep_open, args=(container, forwards, link), daemon=True).start()
    return link is not None


def _start_multiplexer(container: Container, forwards: Mapping[int, PortForward]) -> ProcessStreams | None:
    argv = ["/bin/sh", "-c", _LAUNCH, Path(multiplexer.__file__).read_text(), *map(str, forwards)]
    _, link = container.start(argv, NOBODY, {})
    link.send(b"\n")
    while (pieces := link.receive()) is not None:
        if (STDOUT, multiplexer.READY) in pieces:
            return link
    link.close()
    return None


def _keep_open(
    container: Container, forwards: Mapping[int, PortForward], link: ProcessStreams | None
) -> None:
    """An agent that is root can kill the multiplexer. It is then started again."""
    with contextlib.suppress(*ENGINE_ERRORS, CellFault):
        while link:
            with link, contextlib.suppress(OSError):
                _carry(link, forwards)
            link = None if container.counters() is None else _start_multiplexer(container, forwards)


def _carry(link: ProcessStreams, forwards: Mapping[int, PortForward]) -> None:
    slots = threading.Semaphore(2 * multiplexer.MAX_CHANNELS)

    def connect(port: int) -> socket.socket | None:
        if port not in forwards or not slots.acquire(blocking=False):
            return None
        ours, theirs = socket.socketpair()
        serve_in_thread(forwards[port], theirs, slots)
        return ours

    # The multiplexer reads and writes plain bytes without waiting; these threads deal with the engine.
    plain, framed = socket.socketpair()
    pumps = [threading.Thread(target=pump, args=(link, framed), daemon=True) for pump in (_unframe, _forward)]
    for pump in pumps:
        pump.start()
    with framed, plain, plain.dup() as sink:
        multiplexer.Multiplexer(plain.fileno(), sink.fileno(), [], connect).run()


def _unframe(link: ProcessStreams, framed: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while (pieces := link.receive()) is not None:
            framed.sendall(b"".join(data for stream, data in pieces if stream == STDOUT))
        framed.shutdown(socket.SHUT_WR)


def _forward(link: ProcessStreams, framed: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := framed.recv(2**18):
            link.send(data)
