"""The runs that the viewer may read. A name from a browser is looked up here, and never joined to a path."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.report.findings import Findings, build_findings
from pytest_agentbench.report.run_summary import RunSummary, summarize
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.records import RunInfo
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.store.runs import StoredRun, runs_in


class NotFound(AgentbenchError):
    pass


class Runs:
    """What is costly to work out is kept until the run's journal changes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_name: dict[str, StoredRun] = {}
        self._results = lru_cache(4)(lambda folder, _: read_results(folder))
        self._summary = lru_cache(256)(lambda name, _: summarize(self._by_name[name], self._baseline_results))
        self._compared = lru_cache(8)(
            lambda new, old: build_findings(self._results(*new), self._results(*old))
        )
        self.all()

    def all(self) -> list[StoredRun]:
        found = runs_in(self.root)
        self._by_name = {run.name: run for run in found}
        return found

    def named(self, name: str) -> StoredRun:
        if name not in self._by_name:
            self.all()
        if run := self._by_name.get(name):
            return run
        raise NotFound(f"There is no run '{name}' in {self.root}.")

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.root.resolve())

    def baseline_of(self, info: RunInfo) -> StoredRun | None:
        """The one that it was run with, if that is among these runs."""
        if info.baseline is None:
            return None
        place = Path(info.baseline).resolve()
        return next((run for run in self._by_name.values() if run.folder.resolve() == place), None)

    def results(self, run: StoredRun) -> Results:
        return read_results(run.folder) if is_locked(run.folder) else self._results(*_state(run))

    def summary(self, run: StoredRun) -> RunSummary:
        return summarize(run) if run.problem else self._summary(run.name, _state(run))

    def compared(self, new: StoredRun, old: StoredRun) -> Findings:
        return self._compared(_state(new), _state(old))

    def _baseline_results(self, results: Results) -> Results | None:
        baseline = self.baseline_of(results.run)
        return self.results(baseline) if baseline else None


def _state(run: StoredRun) -> tuple[Path, object]:
    """Equal for as long as the run does not change."""
    if is_locked(run.folder):
        return run.folder, object()
    found = (run.folder / JOURNAL).stat()
    return run.folder, (found.st_mtime_ns, found.st_size)
