"""A cell's working folder, and how it differs from the fixture that it was copied from."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.limits import over_limit
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task

MAX_DEPTH = 100
_LONGEST_PATH = 2000
_READABLE_FILE = stat.S_IFREG | stat.S_IRUSR
_UNUSUAL = 0o170000 | stat.S_IRUSR | stat.S_ISUID | stat.S_ISGID
FOLDER = (0, 0, 0, 0)

FileIndex = Mapping[str, tuple[int, int, int, int]]
"""No process can set a file's change time back, so equal entries mean an unchanged file."""


def _entry(found: os.stat_result) -> tuple[int, int, int, int]:
    return (
        FOLDER
        if stat.S_ISDIR(found.st_mode)
        else (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    )


def _reset_folder(folder: str, source: str) -> None:
    """Gives a folder its source's mode, time and attributes, which a `FileIndex` does not hold."""
    found, wanted = os.lstat(folder), os.lstat(source)
    if sys.platform == "linux" and (attributes := os.listxattr(folder)):
        for name in set(attributes).difference(os.listxattr(source)):
            os.removexattr(folder, name)
    if (found.st_mode, found.st_mtime_ns) != (wanted.st_mode, wanted.st_mtime_ns):
        shutil.copystat(source, folder)


@dataclass(frozen=True)
class Changes:
    written: list[str]
    removed: list[str]

    @classmethod
    def between(cls, old: FileIndex, new: FileIndex) -> Changes:
        if old == new:
            return cls([], [])
        written = sorted([name for name, entry in new.items() if old.get(name) != entry])
        gone = old.keys() - new.keys()
        # Only the top of a removed tree is named, and nothing below a folder that became a file.
        parents = {name: name.rpartition("/")[0] for name in gone}
        return cls(
            written, sorted(name for name in gone if not parents[name] or new.get(parents[name]) == FOLDER)
        )

    def __bool__(self) -> bool:
        return bool(self.written or self.removed)


class Workspace:
    def __init__(self, path: Path, fixture: Path | None, task: Task) -> None:
        self.path = path
        self.fixture = fixture
        self._limits = task.jail
        self._apart = frozenset(task.environment.keep if task.environment else ())
        """The environment's folders, which each jail gets anew. They are no part of the work."""
        self.at_copy: FileIndex = {}

    def fill(self) -> None:
        self.path.mkdir()
        if self.fixture is None:
            return
        if problem := trees.copy_folder(self.fixture, self.path):
            raise CellFault("setup", f"the fixture could not be copied: {problem}")
        self._remove_apart()
        self.at_copy = self.snapshot()

    def reset(self, earlier: Workspace) -> None:
        """Takes over the folder that an earlier cell had of the same fixture, and undoes all that changed in it."""
        assert self.fixture is not None
        earlier.path.rename(self.path)
        self._remove_apart()
        now = self.snapshot()
        changes = Changes.between(earlier.at_copy, now)
        names = {*changes.written, *changes.removed}
        tops = [name for name in names if names.isdisjoint(map(str, PurePosixPath(name).parents))]
        index = dict(earlier.at_copy)
        for name in tops:
            trees.remove(self.path / name)
            if name in index:
                trees.copy_entry(self.fixture / name, self.path, name)
                index[name] = _entry(os.lstat(self.path / name))
                if index[name] == FOLDER:
                    index |= {
                        f"{name}/{inner}": _entry(found) for inner, found in trees.walk(self.path / name)
                    }
        for name in ("", *(name for name, entry in index.items() if entry == FOLDER)):
            _reset_folder(f"{self.path}/{name}", f"{self.fixture}/{name}")
        self.at_copy = index

    def _remove_apart(self) -> None:
        for name in self._apart:
            if os.path.lexists(self.path / name):
                trees.remove(trees.make_way(self.path, name))

    def snapshot(self) -> FileIndex:
        """Also makes all readable, drops pipes and sockets, and holds the limits. No process may be at work."""
        if self.path.is_symlink():
            raise CellFault("agent_error", "the workspace was replaced with a link")
        trees.make_folder(self.path)
        entries, size = {}, 0
        for name, found in trees.walk(self.path, self._apart.__contains__ if self._apart else None):
            mode = found.st_mode
            if mode & _UNUSUAL == _READABLE_FILE:  # Nearly all are, so this case is kept quick.
                entries[name] = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
                size += found.st_size
            elif stat.S_ISDIR(mode):
                if name.count("/") >= MAX_DEPTH or len(name) > _LONGEST_PATH:
                    raise CellFault(
                        "resource_limit", f"folders are nested past the limit of {MAX_DEPTH} levels"
                    )
                if mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(self.path / name, mode | stat.S_IRWXU)
                entries[name] = FOLDER
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                if stat.S_ISREG(mode):
                    os.chmod(self.path / name, mode & 0o777 | stat.S_IRUSR)
                entries[name] = _entry(found)
                size += found.st_size
            else:
                os.unlink(self.path / name)
            if len(entries) > self._limits.files:
                raise over_limit("the number of files", "files", self._limits.files, size=False)
        if size > self._limits.disk:
            raise over_limit("files' size", "disk", self._limits.disk)
        return entries
