"""What a session has to do with the cells that it was given: run them, only grade them, or leave them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.run.messages import Plan
from pytest_agentbench.run.run_folder import regradable
from pytest_agentbench.store.evidence import has_evidence
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, Slot, Status, Work


@dataclass(frozen=True)
class Due:
    cells: set[CellKey]
    work: dict[CellKey, tuple[int, Work]]
    """The stored work that needs only grading, with its attempt."""
    retried: set[CellKey]
    """The cells that ended in an error before."""
    runs_agents: bool = True
    """If not, a cell that is cut off keeps what it has, and so does the run."""


def due_to_run(journal: Journal, folder: Path, plan: Plan) -> Due:
    """Returns all that has no result for good yet."""
    ids = journal.cells()
    statuses = {cell: outcome.status for cell, (_, outcome) in journal.outcomes().items()}
    finished = {cell for cell, status in statuses.items() if status.final}
    stored = journal.gradable_work(finished)
    work = {key: stored[cell] for key, cell in ids.items() if cell in stored}
    return Due(
        {key for key in plan.cells if ids.get(key) not in finished},
        {key: found for key, found in work.items() if has_evidence(folder, key, found[0], found[1].evidence)},
        {key for key, cell in ids.items() if statuses.get(cell) is Status.ERROR},
    )


def due_to_regrade(journal: Journal, folder: Path, plan: Plan) -> Due:
    """Returns all stored work that today's checks can grade."""
    ids, slots, recorded, stored = journal.cells(), journal.slots(), journal.suites(), journal.gradable_work()
    tasks = {each.info.name: set(regradable(recorded[each.info.name], each.info)) for each in plan.suites}
    work = {
        key: stored[ids[key]]
        for key in plan.cells
        if ids.get(key) in stored and slots.get(ids[key], Slot()).needed and key.task in tasks[key.suite]
    }
    return Due(set(work), work, set(), runs_agents=False)
