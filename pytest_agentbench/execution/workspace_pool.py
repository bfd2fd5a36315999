"""Keeps a large workspace for the next cell of the same fixture, which then copies only what was changed in it.

An overlay would be as quick, but on one that needs no privileges a folder of the fixture cannot be renamed.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from subprocess import Popen

from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.workspace import Workspace
from pytest_agentbench.store import trees
from pytest_agentbench.store.file_systems import file_system_of
from pytest_agentbench.suite.tasks import Task

_MANY_FILES, _MANY_BYTES = 1000, 20 * 2**20
_MOST_SPARE = 2
_STAMPS_EVERY_WRITE = ("ext4", "xfs", "btrfs", "zfs", "apfs", "overlay")
"""On tmpfs, a write through a memory map may leave a file's times as they were."""


class WorkspacePool:
    """One process's."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._taken: dict[Path, tuple[object, Workspace]] = {}
        self._spare: dict[object, Workspace] = {}

    def acquire(self, folder: Path, task: Task) -> Workspace:
        """Returns the task's fixture, untouched, in this folder."""
        trees.remove(folder)
        workspace = Workspace(folder, task.fixture if isinstance(task.fixture, Path) else None, task)
        key = (workspace.fixture, task.environment and task.environment.keep)
        if earlier := self._spare.pop(key, None):
            with suppress(CellFault, OSError):  # What passed a limit is not worth mending.
                workspace.reset(earlier)
        if not workspace.at_copy:
            trees.remove(folder)
            workspace.fill()
        self._taken[folder] = key, workspace
        return workspace

    def release(self, folder: Path) -> Popen[bytes] | None:
        """Its jails must have ended. A large folder is removed by a process that the caller waits for later."""
        key, workspace = self._taken.pop(folder, (None, None))
        if not (workspace and _is_large(workspace) and folder.is_dir() and not folder.is_symlink()):
            trees.remove(folder)
            return None
        if key in self._spare or not self._sees_every_write:
            return trees.start_removing(folder)
        workspace.path = folder.rename(f"{folder}-spare")  # A Python arm that has timed out may still write.
        self._spare[key] = workspace
        if len(self._spare) > _MOST_SPARE:
            return trees.start_removing(self._spare.pop(next(iter(self._spare))).path)
        return None

    @cached_property
    def _sees_every_write(self) -> bool:
        return file_system_of(self._scratch) in _STAMPS_EVERY_WRITE


def _is_large(workspace: Workspace) -> bool:
    files = workspace.at_copy
    return len(files) > _MANY_FILES or sum(size for _, size, _, _ in files.values()) > _MANY_BYTES
