"""How one task went in each run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_agentbench.errors import UserError
from pytest_agentbench.store.journal import JournalError
from pytest_agentbench.store.results import CellResult, read_selected
from pytest_agentbench.store.runs import StoredRun
from pytest_agentbench.store.selection import of_task


@dataclass(frozen=True)
class TaskInRun:
    run: StoredRun
    suite_place: int
    arms: Mapping[str, Sequence[CellResult]]
    hash: str
    edited: bool = False
    """Since the run before."""


def history_of(suite: str, task: str, newest_first: Sequence[StoredRun]) -> list[TaskInRun]:
    found: list[TaskInRun] = []
    for run in newest_first:
        with suppress(UserError, JournalError):  # The list of runs names those that are damaged.
            results = read_selected(run.folder, of_task(suite, task))
            arms: dict[str, list[CellResult]] = {}
            for cell in sorted(results.cells, key=lambda cell: cell.key.trial):
                arms.setdefault(cell.key.arm, []).append(cell)
            if arms and (info := results.suites[suite].tasks.get(task)):
                if found and found[-1].hash != info.hash and found[-1].run.info.format == run.info.format:
                    found[-1] = replace(found[-1], edited=True)
                found.append(TaskInRun(run, list(results.suites).index(suite), arms, info.hash))
    return found
