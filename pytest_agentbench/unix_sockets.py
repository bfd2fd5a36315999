"""Unix sockets in a folder of any depth. The system allows a socket's path only about 100 bytes."""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_PATH = 100


def bind(listener: socket.socket, path: Path) -> None:
    with _short(path) as name:
        listener.bind(name)


def connect(connection: socket.socket, path: Path) -> None:
    with _short(path) as name:
        connection.connect(name)


@contextmanager
def _short(path: Path) -> Iterator[str]:
    if len(bytes(path)) <= _LONGEST_PATH:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.symlink(path.absolute().parent, f"{folder}/link")
        yield f"{folder}/link/{path.name}"
