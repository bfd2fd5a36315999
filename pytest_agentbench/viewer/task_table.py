"""How each task has gone on the main branch: newly failing, flaky, never passed or always passed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from pytest_agentbench.store.records import HISTORY_ROLES, Status
from pytest_agentbench.store.results import Results
from pytest_agentbench.store.runs import StoredRun
from pytest_agentbench.viewer.lineage import ArmInRun

STATES = {
    "newly failing": "bad",
    "flaky": "warn",
    "never passed": "",
    "newly passing": "good",
    "always passed": "good",
}
"""In the order of the table, each with its tone."""
_STEADY = 0.9


class TaskCount(NamedTuple):
    hash: str
    passed: int
    cells: int


class TaskRow(NamedTuple):
    task: str
    arm: str
    state: str
    runs: Sequence[TaskCount]
    """The oldest first, since the task was last edited."""
    since: ArmInRun | None
    """The run with which a new state began."""


TaskCounts = Mapping[tuple[str, str], Mapping[str, TaskCount]]
"""By suite and arm, and then by task."""


def task_counts(results: Results) -> TaskCounts:
    """Counts the cells that ran in this run, and that no result chose."""
    found: dict[tuple[str, str], dict[str, TaskCount]] = defaultdict(dict)
    for cell in results.cells:
        (suite, task, arm, _), status = cell.key, cell.outcome.status
        if status in (Status.PASSED, Status.FAILED) and cell.role in HISTORY_ROLES and not cell.reused_from:
            digest, passed, cells = found[suite, arm].get(task) or (
                results.suites[suite].tasks[task].hash,
                0,
                0,
            )
            found[suite, arm][task] = TaskCount(digest, passed + (status is Status.PASSED), cells + 1)
    return dict(found)


def task_rows(
    suite: str, history: Sequence[ArmInRun], counts_of: Callable[[StoredRun], TaskCounts]
) -> list[TaskRow]:
    runs: dict[tuple[str, str], list[tuple[ArmInRun, TaskCount]]] = defaultdict(list)
    for each in history:
        for task, counted in () if each.foreign else counts_of(each.run).get((suite, each.name), {}).items():
            runs[task, each.line].append((each, counted))
    rows = []
    for (task, arm), own in runs.items():
        alike = [pair for pair in own if pair[1].hash == own[-1][1].hash]
        counts = [counted for _, counted in alike]
        state, latest = _state(counts)
        rows.append(TaskRow(task, arm, state, counts, alike[-latest][0] if latest else None))
    return sorted(rows, key=lambda row: [*STATES].index(row.state))


def _state(runs: Sequence[TaskCount]) -> tuple[str, int]:
    """Also returns, for a new state, how many of the latest runs have it."""
    if not any(run.passed for run in runs):
        return "never passed", 0
    if all(run.passed == run.cells for run in runs):
        return "always passed", 0
    for state, passes in (("newly failing", False), ("newly passing", True)):
        latest = len([*takewhile(bool, (run.passed == run.cells * passes for run in reversed(runs)))])
        before = runs[: len(runs) - latest]
        rate = sum(run.passed for run in before) / sum(run.cells for run in before)
        if latest and (1 - rate if passes else rate) >= _STEADY:
            return state, latest
    return "flaky", 0
