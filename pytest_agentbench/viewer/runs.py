"""The runs that the viewer may read. A name from a browser is looked up here, and never joined to a path."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

from pytest_agentbench.analysis.findings import Findings, build_findings
from pytest_agentbench.errors import AgentbenchError, UserError
from pytest_agentbench.report.run_summary import RunSummary, summarize
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal, JournalError
from pytest_agentbench.store.records import RunInfo
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.store.runs import StoredRun, run_folders, runs_in
from pytest_agentbench.viewer.task_table import TaskCounts, task_counts

T = TypeVar("T")


class NotFound(AgentbenchError):
    pass


class Runs:
    """What is costly to work out is kept until the run's journal changes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_name: dict[str, StoredRun] = {}
        self._results = lru_cache(4)(lambda folder, _: read_results(folder))
        self._kept: dict[tuple[str, str], tuple[object, object]] = {}
        self._compared = lru_cache(8)(
            lambda new, old: build_findings(self._results(*new), self._results(*old))
        )
        self.all()

    def all(self) -> list[StoredRun]:
        found = runs_in(self.root) if self.root.exists() else []
        self._by_name = {run.name: run for run in found}
        return found

    def named(self, name: str) -> StoredRun:
        if name not in self._by_name:
            self.all()
        if (run := self._by_name.get(name)) and (run.folder / JOURNAL).is_file():
            return replace(runs_in(run.folder)[0], name=name)
        raise NotFound(f"There is no run '{name}' in {self.root}.")

    def state(self, names: Sequence[str]) -> str:
        """Returns a text that changes when one of these runs, or with no names any, begins, ends or goes."""
        states: list[object] = []
        for name in names or sorted(run_folders(str(self.root))):
            with suppress(NotFound, UserError, JournalError, OSError):
                folder = self.named(name).folder if names else self.root / name
                if not is_locked(folder):
                    states.append(_state(folder))
                elif names:  # Its page follows the cells by itself, once it knows the arms.
                    with Journal.open(folder / JOURNAL, verify=False) as journal:
                        states.append([(each.name, len(each.arms)) for each in journal.suites().values()])
                else:
                    states.append(name)
        return hashlib.sha256(ascii(states).encode()).hexdigest()[:16]

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.root.resolve())

    def baseline_of(self, info: RunInfo) -> StoredRun | None:
        """The one that it was run with, if that is among these runs."""
        if info.baseline is None:
            return None
        place = Path(info.baseline).resolve()
        return next((run for run in self._by_name.values() if run.folder.resolve() == place), None)

    def results(self, run: StoredRun) -> Results:
        return read_results(run.folder) if is_locked(run.folder) else self._results(*_state(run.folder))

    def summary(self, run: StoredRun) -> RunSummary:
        with suppress(FileNotFoundError):
            return self._once("summary", run, lambda: summarize(run, self._baseline_results))
        return RunSummary(run, "removed")

    def task_counts(self, run: StoredRun) -> TaskCounts:
        return self._once("tasks", run, lambda: task_counts(self.results(run)))

    def compared(self, new: StoredRun, old: StoredRun) -> Findings:
        return self._compared(_state(new.folder), _state(old.folder))

    def _once(self, what: str, run: StoredRun, work_out: Callable[[], T]) -> T:
        state, kept = _state(run.folder), self._kept.get((what, run.name))
        if kept is None or kept[0] != state:
            kept = self._kept[what, run.name] = state, work_out()
        return cast("T", kept[1])

    def _baseline_results(self, results: Results) -> Results | None:
        baseline = self.baseline_of(results.run)
        return self.results(baseline) if baseline and (baseline.folder / JOURNAL).exists() else None


def _state(folder: Path) -> tuple[Path, object]:
    """Equal for as long as the run does not change."""
    if is_locked(folder):
        return folder, object()
    found = (folder / JOURNAL).stat()
    return folder, (found.st_mtime_ns, found.st_size)
