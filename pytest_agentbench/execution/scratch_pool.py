"""The scratch folders of jails, kept from cell to cell: making and removing them is slow beside a short cell."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_agentbench.jails.protocol import READ_ONLY_PART, WRITABLE_PARTS, make_parts
from pytest_agentbench.store import trees


class ScratchPool:
    """One process's. What a jail has touched is replaced, never cleaned, so that nothing passes to the next."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._free: list[Path] = []

    @contextmanager
    def acquire(self) -> Iterator[Path]:
        """The jail must have ended before this does."""
        folder = self._free.pop() if self._free else Path(tempfile.mkdtemp(prefix="jail-", dir=self._scratch))
        make_parts(folder)
        stamps = {name: _stamp(f"{folder}/{name}") for name in WRITABLE_PARTS}
        try:
            yield folder
        finally:
            try:
                _reset(folder, stamps)
            except OSError:
                trees.remove(folder)
            else:
                self._free.append(folder)


def _stamp(path: str) -> object:
    """No process can set a change time back. The rest is for a change within one tick of the clock."""
    found = os.lstat(path)
    return found.st_ino, found.st_ctime_ns, found.st_mtime_ns, found.st_mode


def _reset(folder: Path, stamps: dict[str, object]) -> None:
    for name in os.listdir(folder):
        path = f"{folder}/{name}"
        if name == READ_ONLY_PART:
            for given in os.listdir(path):
                os.unlink(f"{path}/{given}")
        elif stamps.get(name) != _stamp(path) or os.listdir(path):
            trees.remove(Path(path))
            if os.path.lexists(path):
                raise FileExistsError(path)
