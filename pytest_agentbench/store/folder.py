"""Takes a run's folder for one process alone."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.store.evidence import JOURNAL

RUNS = Path(".agentbench", "runs")
_DRAFT = "journal.new"


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def latest_run(root: Path) -> Path:
    journals = list((root / RUNS).glob(f"*/{JOURNAL}"))
    if not journals:
        raise UserError("--resume found no run here. Name one with --run-dir.", root / RUNS)
    return max(journals, key=lambda path: path.stat().st_mtime_ns).parent


def holds_anything(folder: Path) -> bool:
    if folder.exists() and not folder.is_dir():
        raise UserError("this is a file. Name a folder for the run.", folder)
    return folder.is_dir() and bool(set(os.listdir(folder)) - {_DRAFT})


def is_locked(folder: Path) -> bool:
    """Whether a process is at work on the run."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # Some file systems have no locks.
    finally:
        os.close(descriptor)
    return False


class FolderLock:
    """The kernel drops it when its process dies, so no stale lock is ever left."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor: int | None = os.open(folder, os.O_RDONLY)
            folder.chmod(0o700)
        except OSError as error:
            raise UserError(
                f"cannot keep a run here: {error.strerror}. Choose another folder.", folder
            ) from None
        for _ in range(20):  # The jobs of a run that was just killed take a moment to go.
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.05)
        self.close()
        raise UserError("another process is using this run. Wait for it, or end it.", folder)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
