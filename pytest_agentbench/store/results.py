"""A run read back from its journal: the one input of every report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.store.evidence import JOURNAL, evidence_path
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, Outcome, Request, RunInfo, SuiteInfo


@dataclass(frozen=True, slots=True)
class CellResult:
    key: CellKey
    order: int
    outcome: Outcome
    attempt: int | None = None
    """The attempt that the outcome is of."""
    requests: Sequence[Request] = ()
    """Of all its attempts: one that was run again keeps its cost."""
    stated_cost: int | None = None
    """From an external table, which has no requests."""


@dataclass(frozen=True)
class Results:
    run: RunInfo
    suites: Mapping[str, SuiteInfo]
    cells: Sequence[CellResult]
    """One for each planned cell, in order."""
    folder: Path | None = None

    def evidence(self, cell: CellResult) -> Path | None:
        if self.folder is None or cell.attempt is None:
            return None
        return self.folder / evidence_path(cell.key, cell.attempt)


def read_results(folder: Path) -> Results:
    with Journal.open(folder / JOURNAL) as journal:
        return results_of(journal, folder)


def results_of(journal: Journal, folder: Path) -> Results:
    """A cell with no result yet counts as `not_run`."""
    outcomes = journal.outcomes()
    cell_of_attempt = journal.attempts()
    requests = defaultdict(list)
    for request in journal.requests():
        requests[cell_of_attempt[request.attempt]].append(request)
    waiting = (None, Outcome.of("stopped"))
    cells = []
    for order, (key, cell) in enumerate(journal.cells().items(), 1):
        attempt, outcome = outcomes.get(cell, waiting)
        cells.append(CellResult(key, order, outcome, attempt, requests.get(cell, ())))
    return Results(journal.run(), journal.suites(), cells, folder)
