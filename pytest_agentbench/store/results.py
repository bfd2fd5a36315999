"""A run read back from its journal: the one input of every report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.evidence import JOURNAL, TRANSCRIPT, evidence_path, read_entries
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import (
    PENDING,
    RUNNING,
    CellKey,
    Inventory,
    Outcome,
    Request,
    Revision,
    Role,
    RunInfo,
    Slot,
    Status,
    SuiteInfo,
)
from pytest_agentbench.store.selection import Selection


@dataclass(frozen=True, slots=True)
class CellResult:
    """One planned cell, and what became of it."""

    key: CellKey
    order: int
    outcome: Outcome
    attempt: int | None = None
    """The attempt that the outcome is of."""
    requests: Sequence[Request] = ()
    """Of all its attempts: one that was run again keeps its cost."""
    stated_cost: int | None = None
    """From an external table, which has no requests."""
    side_requests: Sequence[Request] = ()
    """Those of its judges and its simulated user, which are in none of the arm's figures."""
    role: Role = "trial"
    reused_from: str | None = None
    """The id of the run that it first ran in."""
    stated_transcript: Callable[[], Iterable[TranscriptEntry]] | None = field(default=None, compare=False)
    """Reads the transcript from another harness's log."""


@dataclass(frozen=True)
class Results:
    """A whole run: its settings, its suites by name, and its cells."""

    run: RunInfo
    suites: Mapping[str, SuiteInfo]
    cells: Sequence[CellResult]
    """One for each planned cell, in order."""
    folder: Path | None = None
    revision: Revision | None = field(default=None, compare=False)
    inventories: Mapping[str, Inventory] = field(default_factory=dict, compare=False, repr=False)
    """The files, packages and programs that its arms could read, by the hashes in their `inputs`."""

    @property
    def has_evidence(self) -> bool:
        """Whether its cells have more to show than their figures."""
        return self.folder is not None or any(cell.stated_transcript for cell in self.cells)

    def evidence(self, cell: CellResult) -> Path | None:
        """The folder of the cell's transcript, diff and logs, if it has run."""
        if self.folder is None or cell.attempt is None:
            return None
        return self.folder / evidence_path(cell.key, cell.attempt)

    def transcript(self, cell: CellResult) -> Iterable[TranscriptEntry]:
        """The lines of the cell's transcript, from its folder or from another harness's log."""
        if folder := self.evidence(cell):
            return read_entries(folder / TRANSCRIPT)
        return cell.stated_transcript() if cell.stated_transcript else ()


def read_results(folder: Path) -> Results:
    """The run in this folder, at one moment. It may still be going."""
    with Journal.open(folder / JOURNAL) as journal:
        return results_of(journal, folder, in_progress=is_locked(folder))


def read_selected(folder: Path, selection: Selection) -> Results:
    """Without checking the whole journal, which would take as long as reading it."""
    with Journal.open(folder / JOURNAL, verify=False) as journal, journal.snapshot():
        journal.select(selection)
        return results_of(journal, folder, in_progress=is_locked(folder))


def results_of(journal: Journal, folder: Path, *, in_progress: bool = False) -> Results:
    with journal.snapshot():
        cells = cells_of(journal, in_progress=in_progress)
        return Results(
            journal.run(), journal.suites(), cells, folder, journal.revision(), journal.inventories()
        )


def cells_of(journal: Journal, *, in_progress: bool) -> list[CellResult]:
    """A cell with no result is `not_run`: `running` or `pending` in a run that is going, and else `stopped`."""
    with journal.snapshot():
        run, planned, slots = journal.run(), journal.cells(), journal.slots()
        outcomes, cell_of_attempt = journal.outcomes(), journal.attempts()
        requests: dict[tuple[int, bool], list[Request]] = defaultdict(list)
        for request in journal.requests():
            requests[cell_of_attempt[request.attempt], request.trace.purpose == "agent"].append(request)
    missing = (None, Outcome(Status.NOT_RUN, PENDING if in_progress else "stopped"))
    if in_progress:
        for cell, last in {cell: attempt for attempt, cell in cell_of_attempt.items()}.items():
            if last > run.earlier_attempts and outcomes.get(cell, missing)[0] != last:
                outcomes[cell] = (last, Outcome(Status.NOT_RUN, RUNNING))
    cells: list[CellResult] = []
    usual, unclaimed = Slot(), []
    for key, cell in planned.items():
        attempt, outcome = outcomes.get(cell, missing)
        own, side = requests.get((cell, True), ()), requests.get((cell, False), ())
        if (slot := slots.get(cell, usual)).needed:
            cells.append(
                CellResult(
                    key, len(cells) + 1, outcome, attempt, own, None, side, slot.role, slot.reused_from
                )
            )
        else:  # A judge may have regraded it before its reuse was given up, and that money is spent.
            unclaimed += [request for request in side if not request.reused]
    if unclaimed and cells:
        cells[0] = replace(cells[0], side_requests=[*cells[0].side_requests, *unclaimed])
    return cells
