"""A session's temporary folder: snapshots of inputs, workspaces and the gateway's socket."""

from __future__ import annotations

import fcntl
import os
import tempfile
from pathlib import Path

from pytest_agentbench.store import trees

_PREFIX = "agentbench-run-"
_LOCK = "lock"


class Scratch:
    """Locked while its process lives. Making one removes those that killed processes have left."""

    def __init__(self) -> None:
        for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            if not is_alive(old):
                trees.remove(old)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._lock = os.open(self.path / f"{_LOCK}.new", os.O_CREAT | os.O_RDWR)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        os.rename(self.path / f"{_LOCK}.new", self.path / _LOCK)

    def close(self) -> None:
        trees.remove(self.path)
        os.close(self._lock)


def is_alive(scratch: Path) -> bool:
    """In doubt it is: the folder may be another user's, or just being made."""
    try:
        if scratch.lstat().st_uid != os.getuid():
            return True
    except FileNotFoundError:
        return False
    try:
        with open(scratch / _LOCK, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return scratch.exists()
    return False
