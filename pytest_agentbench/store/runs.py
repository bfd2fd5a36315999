"""The runs in a folder: finding them, and removing one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import FolderLock
from pytest_agentbench.store.journal import read_run_info
from pytest_agentbench.store.records import RunInfo

_DEEPEST = 3
_REPORTS = ("results.jsonl", "report.json", "report.md", "junit.xml", "report.html")
# The journal is last, so that a removal that is cut short leaves a run to remove.
_OWN_NAMES = (
    "cells",
    "fixtures",
    *_REPORTS,
    f"{JOURNAL}-wal",
    f"{JOURNAL}-shm",
    f"{JOURNAL}-journal",
    JOURNAL,
)


@dataclass(frozen=True)
class StoredRun:
    name: str
    """Its path from the folder that it was found in."""
    folder: Path
    info: RunInfo
    problem: str | None = None
    """Why its journal cannot be read. `info` is empty then."""


def runs_in(root: Path) -> list[StoredRun]:
    """The newest first. `root` may be a run itself."""
    if not root.is_dir():
        raise UserError("there is no such folder. Name a run, or a folder of runs.", root)
    found = [_stored(name or root.resolve().name, root / name) for name in run_folders(str(root))]
    return sorted(found, key=lambda run: (run.info.started, run.name), reverse=True)


def remove_run(folder: Path) -> bool:
    """Removes what the run wrote. Returns whether the folder is gone too, which it is not if others put files in it."""
    with closing(FolderLock(folder)):
        for name in _OWN_NAMES:
            trees.remove(folder / name)
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()


def run_folders(root: str, name: str = "", depth: int = 0) -> Iterator[str]:
    """Yields their paths from `root`. It follows no link, since one could lead out of `root`."""
    try:
        with os.scandir(os.path.join(root, name)) as listing:
            entries = list(listing)
    except OSError:
        return
    if any(entry.name == JOURNAL and entry.is_file(follow_symlinks=False) for entry in entries):
        yield name
    elif depth < _DEEPEST:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from run_folders(root, os.path.join(name, entry.name), depth + 1)


def _stored(name: str, folder: Path) -> StoredRun:
    try:
        return StoredRun(name, folder, read_run_info(folder / JOURNAL))
    except UserError as error:
        return StoredRun(name, folder, RunInfo(), str(error))
