"""A cell's working folder, and how it differs from the fixture that it was copied from."""

from __future__ import annotations

import os
import stat
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.limits import over_limit
from pytest_agentbench.store import trees
from pytest_agentbench.suite.jail import JailSettings

MAX_DEPTH = 100
_LONGEST_PATH = 2000
_FOLDER = (0, 0, 0, 0)

FileIndex = Mapping[str, tuple[int, int, int, int]]
"""No process can set a file's change time back, so equal entries mean an unchanged file."""


@dataclass(frozen=True)
class Changes:
    written: list[str]
    removed: list[str]

    @classmethod
    def between(cls, old: FileIndex, new: FileIndex) -> Changes:
        written = sorted(name for name, entry in new.items() if old.get(name) != entry)
        gone = old.keys() - new.keys()
        # Only the top of a removed tree is named, and nothing below a folder that became a file.
        parents = {name: name.rpartition("/")[0] for name in gone}
        return cls(
            written, sorted(name for name in gone if not parents[name] or new.get(parents[name]) == _FOLDER)
        )

    def __bool__(self) -> bool:
        return bool(self.written or self.removed)


class Workspace:
    def __init__(self, path: Path, fixture: Path | None, limits: JailSettings) -> None:
        self.path = path
        self.fixture = fixture
        self._limits = limits
        self.at_copy: FileIndex = {}

    def fill(self) -> None:
        self.path.mkdir()
        if self.fixture is None:
            return
        flags = ["-a", "--reflink=auto"] if sys.platform == "linux" else ["-Rp"]
        done = subprocess.run(
            ["cp", *flags, f"{self.fixture}/.", self.path], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise CellFault("setup", f"the fixture could not be copied: {done.stderr.strip()[:500]}")
        self.at_copy = self.snapshot()

    def snapshot(self) -> FileIndex:
        """Also makes all readable, drops pipes and sockets, and holds the limits. No process may be at work."""
        if self.path.is_symlink():
            raise CellFault("agent_error", "the workspace was replaced with a link")
        trees.make_folder(self.path)
        entries, size = {}, 0
        for name, found in trees.walk(self.path):
            mode = found.st_mode
            if stat.S_ISDIR(mode):
                if name.count("/") >= MAX_DEPTH or len(name) > _LONGEST_PATH:
                    raise CellFault(
                        "resource_limit", f"folders are nested past the limit of {MAX_DEPTH} levels"
                    )
                if mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(self.path / name, mode | stat.S_IRWXU)
                entries[name] = _FOLDER
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                if stat.S_ISREG(mode) and (not mode & stat.S_IRUSR or mode & (stat.S_ISUID | stat.S_ISGID)):
                    os.chmod(self.path / name, mode & 0o777 | stat.S_IRUSR)
                entries[name] = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
                size += found.st_size
            else:
                os.unlink(self.path / name)
            if len(entries) > self._limits.files:
                raise over_limit("the number of files", "files", self._limits.files, size=False)
        if size > self._limits.disk:
            raise over_limit("files' size", "disk", self._limits.disk)
        return entries
